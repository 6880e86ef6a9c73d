//! The class behind `fuseplan.ScheduleBuilder`.

mod candidate;
mod class;

use pyo3::prelude::*;

pub(super) use candidate::to_python as candidate_to_python;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<class::NativeBuilder>()?;
    module.add_class::<candidate::NativeCandidates>()
}
