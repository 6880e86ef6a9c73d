//! The classes behind `fuseplan.gym`.

mod batch;
mod episode;
mod observation;
mod task;

use fuseplan_contest::stepper::{ACTION_FEATURES, OP_FEATURES, STATE_FEATURES, TENSOR_FEATURES};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    module.add("STATE_FEATURES", PyTuple::new(py, STATE_FEATURES)?)?;
    module.add("OP_FEATURES", PyTuple::new(py, OP_FEATURES)?)?;
    module.add("ACTION_FEATURES", PyTuple::new(py, ACTION_FEATURES)?)?;
    module.add("TENSOR_FEATURES", PyTuple::new(py, TENSOR_FEATURES)?)?;
    module.add_function(wrap_pyfunction!(task::graph_extents, module)?)?;
    module.add_class::<task::NativeRules>()?;
    module.add_class::<task::NativeTask>()?;
    module.add_class::<episode::NativeEpisode>()?;
    module.add_class::<batch::NativeBatch>()
}
