//! `fuseplan._native`: converts values, releases the GIL and maps errors. The logic is in the core.

mod builder;
mod explain;
mod pipeline;
mod search;
mod simulate;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    simulate::register(module)?;
    search::register(module)?;
    builder::register(module)?;
    explain::register(module)?;
    pipeline::register(module)
}
