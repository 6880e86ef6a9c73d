//! Python models as core values.

use fuseplan_core::problem::{Hardware, ProblemError};
use pyo3::intern;
use pyo3::prelude::*;

use super::errors::problem_error;

/// A `HardwareSpec`.
pub(crate) fn hardware(spec: &Bound<'_, PyAny>) -> PyResult<Hardware> {
    let py = spec.py();
    let out_of_range =
        |key: &str| problem_error(ProblemError(format!("{key} has a number that is out of range")));
    let (capacity, native) = ("fast_memory_capacity", "native_granularity");
    let capacity = spec.getattr(capacity)?.extract().map_err(|_| out_of_range(capacity))?;
    let native: Vec<i64> = spec.getattr(native)?.extract().map_err(|_| out_of_range(native))?;
    let bandwidth = spec.getattr(intern!(py, "slow_memory_bandwidth"))?.extract()?;
    Hardware::new(capacity, bandwidth, &native).map_err(problem_error)
}
