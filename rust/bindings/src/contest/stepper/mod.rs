//! The class behind `fuseplan.ScheduleBuilder`, and what the environment needs from it.

mod candidate;
mod class;

use fuseplan_contest::stepper::{ACTION_FEATURES, OP_FEATURES, STATE_FEATURES};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

pub(super) use candidate::to_python as candidate_to_python;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    module.add("STATE_FEATURES", PyTuple::new(py, STATE_FEATURES)?)?;
    module.add("OP_FEATURES", PyTuple::new(py, OP_FEATURES)?)?;
    module.add("ACTION_FEATURES", PyTuple::new(py, ACTION_FEATURES)?)?;
    module.add_class::<class::NativeBuilder>()?;
    module.add_class::<candidate::NativeCandidates>()
}
