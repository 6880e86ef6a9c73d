//! The classes of `fuseplan._core.contest.records`, looked up once.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;

pub(super) struct Models {
    pub action: Py<PyType>,
    pub config: Py<PyType>,
    pub entry: Py<PyType>,
    pub subgraph_report: Py<PyType>,
    /// The members of `Traversal`, in the order of the core's `Traversal::ALL`.
    pub traversals: [Py<PyAny>; 3],
    pub as_config: Py<PyAny>,
    pub as_order: Py<PyAny>,
}

#[inline]
pub(super) fn models(py: Python<'_>) -> PyResult<&Models> {
    static MODELS: PyOnceLock<Models> = PyOnceLock::new();
    MODELS.get_or_try_init(py, || {
        let module = py.import("fuseplan._core.contest.records")?;
        let class = |name| PyResult::Ok(module.getattr(name)?.cast_into::<PyType>()?.unbind());
        let member = |name| PyResult::Ok(module.getattr("Traversal")?.getattr(name)?.unbind());
        Ok(Models {
            action: class("Action")?,
            config: class("Config")?,
            entry: class("SubgraphEntry")?,
            subgraph_report: class("SubgraphReport")?,
            traversals: [member("RASTER")?, member("ROW_SNAKE")?, member("COLUMN_SNAKE")?],
            as_config: module.getattr("as_config")?.unbind(),
            as_order: module.getattr("as_order")?.unbind(),
        })
    })
}
