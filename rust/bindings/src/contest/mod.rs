//! The contest's model.

mod editor;
mod environment;
mod explain;
mod partition;
mod search;
mod simulate;
mod stepper;

use pyo3::prelude::*;

pub(crate) use simulate::graph::NativeGraph;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    simulate::register(module)?;
    search::register(module)?;
    stepper::register(module)?;
    editor::register(module)?;
    environment::register(module)?;
    partition::register(module)?;
    explain::register(module)
}
