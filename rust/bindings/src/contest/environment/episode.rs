//! One episode. Its calls nearly always take microseconds, so they keep the GIL.

use std::sync::Arc;

use fuseplan_contest::environment::Episode;
use pyo3::prelude::*;

use super::observation::{Parts, observed};
use super::task::NativeTask;
use crate::contest::stepper::candidate_to_python;
use crate::signals::attached;

type Candidates<'py> = PyResult<Vec<Bound<'py, PyAny>>>;

#[pyclass(module = "fuseplan._native")]
pub(super) struct NativeEpisode(pub(super) Episode);

#[pymethods]
impl NativeEpisode {
    #[new]
    fn new(task: &NativeTask) -> Self {
        Self(Episode::idle(Arc::clone(&task.0)))
    }

    fn clone(&self) -> Self {
        Self(self.0.clone())
    }

    fn start(&mut self, py: Python<'_>, task: &NativeTask) -> PyResult<()> {
        self.0 = attached(py, |meter| Episode::start(Arc::clone(&task.0), meter))?;
        Ok(())
    }

    /// The reward, and whether the action was forbidden.
    fn step(&mut self, py: Python<'_>, action: i64) -> PyResult<(f64, bool)> {
        let (next, outcome) = attached(py, |meter| self.0.after(action, meter))?;
        self.0 = next;
        Ok((outcome.reward, outcome.is_forbidden))
    }

    fn observe<'py>(&self, py: Python<'py>) -> PyResult<Parts<'py>> {
        let (parts, ()) = observed(py, self.0.task().rules().layout(), 1, |row| {
            row.write(&self.0);
            Ok(())
        })?;
        Ok(parts)
    }

    #[getter]
    fn is_under_way(&self) -> bool {
        self.0.is_under_way()
    }

    #[getter]
    fn action_count(&self) -> usize {
        self.0.offered().len()
    }

    #[getter]
    fn latency(&self) -> f64 {
        self.0.latency()
    }

    fn offered<'py>(&self, py: Python<'py>) -> Candidates<'py> {
        self.0.offered().iter().map(|candidate| candidate_to_python(py, candidate)).collect()
    }

    fn taken<'py>(&self, py: Python<'py>) -> Candidates<'py> {
        self.0.taken().map(|candidate| candidate_to_python(py, candidate)).collect()
    }
}
