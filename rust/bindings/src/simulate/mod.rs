//! The graph and the simulator, and the conversions that the other bindings share.

mod batch;
pub(crate) mod errors;
mod evaluate;
pub(crate) mod graph;
mod models;
mod packed;
pub(crate) mod read;
pub(crate) mod signals;
mod subgraph;
pub(crate) mod write;

use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("DEBUG_BUILD", cfg!(debug_assertions))?;
    module.add_class::<graph::NativeGraph>()?;
    module.add_class::<subgraph::NativeSubgraph>()?;
    module.add_class::<packed::NativePacked>()?;
    module.add_function(wrap_pyfunction!(evaluate::evaluate_schedule, module)?)
}
