//! Runs an anytime search without the GIL. Ctrl-C or a Python callback can stop it, and its best
//! answer so far is kept.

use std::time::Duration;

use fuseplan_common::progress::Watcher;
use fuseplan_common::stop::Budget;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// A solution as the Python value that the callback and the caller get.
pub(crate) type ToPython<'a, Solution> =
    dyn Fn(Python<'_>, &Solution) -> PyResult<Py<PyAny>> + Sync + 'a;

pub(crate) fn budget(seconds: Option<f64>, iterations: Option<u64>) -> PyResult<Budget> {
    let time = seconds.map(Duration::try_from_secs_f64).transpose();
    Ok(Budget { time: time.map_err(|error| PyValueError::new_err(error.to_string()))?, iterations })
}

/// The best solution, and the exception that stopped the search, if one did. If the search fails
/// after such an exception, that is raised in place of the search's own error.
pub(crate) fn run_watched<Solution: Send, Error: Send>(
    py: Python<'_>,
    callback: Option<Py<PyAny>>,
    to_python: &ToPython<'_, Solution>,
    to_exception: fn(Error) -> PyErr,
    search: impl FnOnce(&mut dyn Watcher<Solution>) -> Result<Solution, Error> + Send,
) -> PyResult<(Py<PyAny>, Option<PyErr>)> {
    let mut watcher = PythonWatcher { callback, to_python, raised: None };
    match py.detach(|| search(&mut watcher)) {
        Ok(solution) => {
            let solution = to_python(py, &solution)?;
            // A signal since the last poll would otherwise be raised on return, losing the result.
            let late = py.check_signals().err();
            Ok((solution, watcher.raised.or(late)))
        }
        Err(error) => Err(watcher.raised.unwrap_or_else(|| to_exception(error))),
    }
}

/// Stops the search at the first exception from a signal handler or the callback, and keeps it.
struct PythonWatcher<'a, Solution> {
    callback: Option<Py<PyAny>>,
    to_python: &'a ToPython<'a, Solution>,
    raised: Option<PyErr>,
}

impl<Solution> PythonWatcher<'_, Solution> {
    fn succeeds(&mut self, call: impl FnOnce(Python<'_>, &Self) -> PyResult<()>) -> bool {
        self.raised = Python::try_attach(|py| call(py, self).err()).flatten();
        self.raised.is_none()
    }
}

impl<Solution> Watcher<Solution> for PythonWatcher<'_, Solution> {
    fn keep_going(&mut self) -> bool {
        self.succeeds(|py, _| py.check_signals())
    }

    fn wants_progress(&self) -> bool {
        self.callback.is_some()
    }

    fn improved(&mut self, solution: &Solution) -> bool {
        self.succeeds(|py, watcher| match &watcher.callback {
            Some(callback) => callback.call1(py, ((watcher.to_python)(py, solution)?,)).map(drop),
            None => Ok(()),
        })
    }
}
