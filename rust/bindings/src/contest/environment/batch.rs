//! A step of many episodes, which releases the GIL if it is long.

use std::collections::HashMap;

use fuseplan_contest::environment::{Batch, Move};
use numpy::PyArray1;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::episode::NativeEpisode;
use super::observation::{Parts, observed};
use super::task::{NativeRules, NativeTask};
use crate::arrays::{Array, copied};
use crate::signals::{is_long, metered};

pyo3::import_exception!(gymnasium.error, ResetNeeded);

/// Beside the observations: the rewards, the latencies, the step counts, whether each episode has
/// ended, and whether its action was forbidden.
type Stepped<'py> = (
    Parts<'py>,
    Array<'py, f64>,
    Array<'py, f64>,
    Array<'py, i64>,
    Array<'py, bool>,
    Array<'py, bool>,
);

#[pyclass(module = "fuseplan._native")]
pub(super) struct NativeBatch(Batch);

#[pymethods]
impl NativeBatch {
    #[new]
    fn new(threads: Option<usize>) -> Self {
        Self(Batch::new(threads))
    }

    /// Each episode takes its action, unless `starts` has a task at its index. After an error or a
    /// stop, none has changed.
    fn step<'py>(
        &mut self,
        rules: &NativeRules,
        mut episodes: Vec<PyRefMut<'py, NativeEpisode>>,
        actions: &Array<'py, i64>,
        starts: HashMap<usize, Py<NativeTask>>,
    ) -> PyResult<Stepped<'py>> {
        let (py, layout, actions) = (actions.py(), rules.0.layout(), copied(actions)?);
        let mut moves = Vec::with_capacity(episodes.len());
        for (at, (episode, &action)) in episodes.iter().zip(&actions).enumerate() {
            let (task, chosen) = match starts.get(&at) {
                Some(task) => (&task.get().0, Move::Start(&task.get().0)),
                None if episode.0.is_under_way() => {
                    (episode.0.task(), Move::Take(&episode.0, action))
                }
                None => {
                    let message = format!("environment {at} has no episode under way; reset it");
                    return Err(ResetNeeded::new_err(message));
                }
            };
            if task.rules().layout() != layout {
                let message = format!("environment {at} has other spaces than the rest");
                return Err(PyValueError::new_err(message));
            }
            moves.push(chosen);
        }
        let batch = &mut self.0;
        let is_long = is_long(batch.expected_work(moves.len()));
        let (parts, results) = observed(py, layout, moves.len(), |observations| {
            metered(py, is_long, |meter| batch.step(&moves, layout, observations, meter))
        })?;
        let each = || results.iter();
        let stepped = (
            parts,
            PyArray1::from_iter(py, each().map(|(_, outcome)| outcome.reward)),
            PyArray1::from_iter(py, each().map(|(episode, _)| episode.latency())),
            PyArray1::from_iter(py, each().map(|(episode, _)| episode.step_count() as i64)),
            PyArray1::from_iter(py, each().map(|(episode, _)| !episode.is_under_way())),
            PyArray1::from_iter(py, each().map(|(_, outcome)| outcome.is_forbidden)),
        );
        for (place, (episode, _)) in episodes.iter_mut().zip(results) {
            std::mem::swap(&mut place.0, episode);
        }
        Ok(stepped)
    }
}
