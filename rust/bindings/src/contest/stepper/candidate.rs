//! A list of candidates, whose members become Python objects only when asked for.

use std::sync::Arc;

use fuseplan_contest::schedule::Order;
use fuseplan_contest::stepper::Candidate;
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyTuple, PyType};
use pyo3::{IntoPyObjectExt, intern};

use crate::contest::simulate::write;

#[pyclass(frozen, sequence, module = "fuseplan._native")]
pub(super) struct NativeCandidates(pub(super) Arc<[Candidate]>);

#[pymethods]
impl NativeCandidates {
    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn __getitem__<'py>(&self, py: Python<'py>, index: usize) -> PyResult<Bound<'py, PyAny>> {
        to_python(py, self.0.get(index).ok_or_else(|| PyIndexError::new_err(index))?)
    }

    fn to_list<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.0.iter().map(|candidate| to_python(py, candidate)).collect()
    }
}

pub(crate) fn to_python<'py>(
    py: Python<'py>,
    candidate: &Candidate,
) -> PyResult<Bound<'py, PyAny>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let Candidate { ops, retain, best } = candidate;
    let ops = PyTuple::new(py, ops.iter().map(|op| op.0))?;
    let retain = PyTuple::new(py, retain.iter().map(|tensor| tensor.0))?;
    let fields = [
        (intern!(py, "operation_ids"), ops.into_any()),
        (intern!(py, "config"), write::config(py, best.tiling.into())?),
        (intern!(py, "tensors_to_retain"), retain.into_any()),
        (intern!(py, "traversal_order"), write::order(py, Order::Named(best.traversal))?),
        (intern!(py, "latency"), best.latency.into_bound_py_any(py)?),
        (intern!(py, "working_set"), best.working_set.into_bound_py_any(py)?),
    ];
    crate::instances::instance(CLASS.import(py, "fuseplan", "Candidate")?, fields)
}
