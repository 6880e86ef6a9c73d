//! `fuseplan.solve`, the baselines and the lower bound.

use fuseplan_common::ids::{OpId, TensorId};
use fuseplan_common::meter::Stopped;
use fuseplan_common::stop::StopReason;
use fuseplan_contest::bound::{Effort, lower_bound};
use fuseplan_contest::schedule::Planned;
use fuseplan_contest::search::{Baseline, NoSchedule, Options, Solution, Start, baseline, solve};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::anytime::{budget, run_watched};
use crate::contest::simulate::graph::NativeGraph;
use crate::contest::simulate::write;
use crate::signals::{ACTIONS_BETWEEN_POLLS, interruptible, metered};

pyo3::import_exception!(fuseplan, NoScheduleError);

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(solve_graph, module)?)?;
    module.add_function(wrap_pyfunction!(baseline_schedule, module)?)?;
    module.add_function(wrap_pyfunction!(full_lower_bound, module)?)
}

/// `fuseplan._core.contest.solve.Settings`.
#[derive(FromPyObject)]
struct Settings {
    time_limit: Option<f64>,
    iterations: Option<u64>,
    seed: u64,
    threads: Option<usize>,
    operand_fusion: bool,
    /// The ops and retained tensors of a legal schedule.
    initial: Option<Vec<(Vec<u32>, Vec<u32>)>>,
}

impl TryFrom<Settings> for Options {
    type Error = PyErr;

    fn try_from(settings: Settings) -> PyResult<Self> {
        let Settings { time_limit, iterations, seed, threads, operand_fusion, initial } = settings;
        let start = |(ops, retain): (Vec<u32>, Vec<u32>)| Start {
            ops: ops.into_iter().map(OpId).collect(),
            retain: retain.into_iter().map(TensorId).collect(),
        };
        Ok(Self {
            budget: budget(time_limit, iterations)?,
            initial: initial.map(|actions| actions.into_iter().map(start).collect()),
            seed,
            threads,
            operand_fusion,
        })
    }
}

type Actions<'py> = Vec<Bound<'py, PyAny>>;

fn actions<'py>(py: Python<'py>, schedule: &[Planned]) -> PyResult<Actions<'py>> {
    schedule.iter().map(|planned| write::planned(py, planned)).collect()
}

/// The actions, latency, lower bound, stop reason and iterations.
fn found(py: Python<'_>, solution: &Solution) -> PyResult<Py<PyAny>> {
    let Solution { schedule, lower_bound, iterations, stop_reason } = solution;
    let reason = stop_reason.map(StopReason::name);
    (actions(py, schedule)?, solution.latency(), lower_bound, reason, iterations).into_py_any(py)
}

fn no_schedule(none: NoSchedule) -> PyErr {
    NoScheduleError::new_err((none.to_string(), none.op.0, none.enough, none.proved))
}

/// The best schedule, and the exception that stopped the search, if one did.
#[pyfunction]
fn solve_graph(
    py: Python<'_>,
    graph: &NativeGraph,
    settings: Settings,
    callback: Option<Py<PyAny>>,
) -> PyResult<(Py<PyAny>, Option<PyErr>)> {
    let options = settings.try_into()?;
    let error = |none: Option<_>| no_schedule(none.expect("only an exception stops the search"));
    run_watched(py, callback, &found, error, |watcher| {
        solve(&graph.graph, &options, watcher).map_err(|Stopped| None)?.map_err(Some)
    })
}

#[pyfunction]
fn baseline_schedule<'py>(
    py: Python<'py>,
    graph: &NativeGraph,
    fuse: bool,
    operand_fusion: bool,
) -> PyResult<Actions<'py>> {
    let kind = if fuse { Baseline::Greedy { operand_fusion } } else { Baseline::Unfused };
    let schedule = metered(py, true, |meter| baseline(&graph.graph, kind, meter))?;
    let schedule = schedule.map_err(no_schedule)?;
    let mut all = Vec::with_capacity(schedule.len());
    for some in schedule.chunks(ACTIONS_BETWEEN_POLLS) {
        py.check_signals()?;
        all.extend(actions(py, some)?);
    }
    Ok(all)
}

#[pyfunction]
fn full_lower_bound(py: Python<'_>, graph: &NativeGraph) -> PyResult<f64> {
    interruptible(py, |keep_going| lower_bound(&graph.graph, Effort::Full, keep_going))
}
