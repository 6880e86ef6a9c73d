//! The class behind `fuseplan.ScheduleEditor`.

mod arguments;
mod class;

use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<class::NativeEditor>()
}
