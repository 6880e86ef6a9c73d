//! `fuseplan.chip.solve` and the lower bound.

use std::time::Instant;

use fuseplan_chip::mapper::{self, NoMapping, Objective, Options, Solution, Surroundings};
use fuseplan_chip::tree::Kernel;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::convert::{self, NativeWorkload, PlainChip, PlainKernel};
use super::mapping::NativeMapping;
use crate::anytime::{budget, run_watched};

pyo3::import_exception!(fuseplan._core.chip.solve, _NoMappingFound);

/// `fuseplan._core.stopping.StopRules`.
#[derive(FromPyObject)]
pub(super) struct StopRules {
    time_limit: Option<f64>,
    iterations: Option<u64>,
    seed: u64,
    threads: Option<usize>,
}

fn objective(name: &str) -> PyResult<Objective> {
    match name {
        "latency" => Ok(Objective::Latency),
        "traffic" => Ok(Objective::Traffic),
        "energy" => Ok(Objective::Energy),
        "edp" => Ok(Objective::EnergyDelay),
        _ => Err(PyValueError::new_err("no such objective")),
    }
}

fn no_mapping(none: NoMapping) -> PyErr {
    _NoMappingFound::new_err((none.op, none.enough))
}

/// The best mapping with the lower bound, the stop reason and the iterations; and the exception that
/// stopped the search, if one did.
#[pyfunction]
pub(super) fn map_workload(
    py: Python<'_>,
    workload: Py<NativeWorkload>,
    chip: PlainChip,
    goal: &str,
    rules: StopRules,
    initial: Vec<PlainKernel<'_>>,
    callback: Option<Py<PyAny>>,
) -> PyResult<(Py<PyAny>, Option<PyErr>)> {
    let options = Options {
        objective: objective(goal)?,
        budget: budget(rules.time_limit, rules.iterations)?,
        seed: rules.seed,
        threads: rules.threads,
        initial: initial.into_iter().map(convert::kernel).collect::<PyResult<_>>()?,
    };
    let chip = chip.into();
    let found = |py: Python<'_>, solution: &Solution| {
        let mapping = NativeMapping::of(workload.clone_ref(py), &chip, solution.kernels.clone());
        let reason = solution.stop_reason.map(|reason| reason.name());
        (mapping, solution.lower_bound, reason, solution.iterations).into_py_any(py)
    };
    run_watched(py, callback, &found, no_mapping, |watcher| {
        mapper::solve(&workload.get().workload, &chip, &options, watcher)
    })
}

#[pyfunction]
pub(super) fn mapping_lower_bound(
    workload: &NativeWorkload,
    chip: PlainChip,
    goal: &str,
) -> PyResult<f64> {
    Ok(mapper::lower_bound(&workload.workload, &chip.into(), objective(goal)?))
}

/// One kernel of `ops`, or else `None` and the room that its smallest tiles take. `tensors` are
/// those that are resident, held and needed.
#[pyfunction]
#[pyo3(signature = (workload, chip, goal, ops, tensors, room, seconds=None))]
pub(super) fn search_kernel(
    workload: &Bound<'_, NativeWorkload>,
    chip: PlainChip,
    goal: &str,
    ops: Vec<usize>,
    tensors: [Vec<usize>; 3],
    room: u64,
    seconds: Option<f64>,
) -> PyResult<Py<PyAny>> {
    let [resident, hold, needed] = tensors;
    let around = Surroundings { ops, resident, hold, needed, room };
    let (py, started) = (workload.py(), Instant::now());
    let (workload, chip, goal) = (&workload.get().workload, chip.into(), objective(goal)?);
    let has_time = || seconds.is_none_or(|limit| started.elapsed().as_secs_f64() < limit);
    match py.detach(|| mapper::search_kernel(workload, &chip, goal, &around, &has_time)) {
        Ok(body) => {
            let kernel = convert::plain_kernel(py, &Kernel { body, hold: around.hold })?;
            (kernel, py.None()).into_py_any(py)
        }
        Err(least) => (py.None(), least).into_py_any(py),
    }
}
