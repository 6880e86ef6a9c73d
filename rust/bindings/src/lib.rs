//! `fuseplan._native`: converts values, releases the GIL and maps errors.
//!
//! The logic is in one crate for each model, and each has a module of its name here.

mod anytime;
mod arrays;
mod instances;
mod json;
mod signals;

mod chip;
mod contest;
mod pipeline;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("DEBUG_BUILD", cfg!(debug_assertions))?;
    module.add_function(wrap_pyfunction!(json::blank_json_comments, module)?)?;
    chip::register(module)?;
    contest::register(module)?;
    pipeline::register(module)
}
