//! The graph and the simulator, and the conversions that the other bindings share.

pub(crate) mod errors;
pub(crate) mod graph;
pub(crate) mod read;

use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("DEBUG_BUILD", cfg!(debug_assertions))?;
    module.add_class::<graph::NativeGraph>()
}
