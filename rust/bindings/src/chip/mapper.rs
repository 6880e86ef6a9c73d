//! `fuseplan.chip.solve`, the lower bound and `why_not_fused`.

use fuseplan_chip::mapper::{
    self, Constraints, NoMapping, Objective, Options, Rule, Solution, Verdict,
};
use fuseplan_chip::plan::MappingPlan;
use fuseplan_chip::tree::Kernel;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::convert::{self, NativeWorkload, PlainChip, PlainKernel, mapping_error};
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

/// `fuseplan._core.chip.constraints.NativeConstraints`.
pub(super) type PlainConstraints = (Vec<(usize, Option<bool>, Vec<u64>)>, Vec<Vec<usize>>);

/// The objective, and what else is asked of a mapping.
type Goal = (String, PlainConstraints);

pub(super) fn constraints((rules, kernels): PlainConstraints) -> Constraints {
    let rule = |(op, on_vector_unit, multiples)| (op, Rule { on_vector_unit, multiples });
    Constraints::new(rules.into_iter().map(rule).collect(), kernels)
}

pub(super) fn kernels(plain: Vec<PlainKernel<'_>>) -> PyResult<Vec<Kernel>> {
    plain.into_iter().map(convert::kernel).collect()
}

pub(super) fn no_mapping(none: NoMapping) -> PyErr {
    let (cause, op, figures) = match none {
        NoMapping::Room { memory, op, enough } => (memory.name(), op, Vec::from_iter(enough)),
        NoMapping::Dram { op, least, enough } => ("dram", op, vec![least, enough]),
        NoMapping::Unlinked { ops } => ("unlinked", ops[0], vec![ops[1] as u64]),
        NoMapping::Awaits { op, tensor } => ("awaits", op, vec![tensor as u64]),
        NoMapping::Unit { op } => ("unit", op, Vec::new()),
        NoMapping::Resident => ("resident", 0, Vec::new()),
        NoMapping::Circular { op } => ("circular", op, Vec::new()),
    };
    _NoMappingFound::new_err((cause, op, figures))
}

/// The best mapping with the lower bound, the stop reason, the iterations and whether it is unfinished; and the exception that
/// stopped the search, if one did.
#[pyfunction]
pub(super) fn map_workload(
    py: Python<'_>,
    workload: Py<NativeWorkload>,
    chip: PlainChip,
    goal: Goal,
    rules: StopRules,
    initial: Vec<PlainKernel<'_>>,
    callback: Option<Py<PyAny>>,
) -> PyResult<(Py<PyAny>, Option<PyErr>)> {
    let options = Options {
        objective: objective(&goal.0)?,
        constraints: constraints(goal.1),
        budget: budget(rules.time_limit, rules.iterations)?,
        seed: rules.seed,
        threads: rules.threads,
        initial: kernels(initial)?,
    };
    let chip = chip.into();
    let found = |py: Python<'_>, solution: &Solution| {
        let mapping = NativeMapping::of(workload.clone_ref(py), &chip, solution.kernels.clone());
        let reason = solution.stop_reason.map(|reason| reason.name());
        (mapping, solution.lower_bound, reason, solution.iterations, solution.is_unfinished)
            .into_py_any(py)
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
    resident_bytes: u64,
) -> PyResult<f64> {
    Ok(mapper::lower_bound(&workload.workload, &chip.into(), objective(goal)?, resident_bytes))
}

/// `mapping` is a legal one's kernels.
#[pyfunction]
pub(super) fn meets_constraints(
    workload: &NativeWorkload,
    chip: PlainChip,
    asked: PlainConstraints,
    mapping: Vec<PlainKernel<'_>>,
) -> PyResult<bool> {
    let (workload, kernels) = (&workload.workload, kernels(mapping)?);
    let plan = MappingPlan::new(workload, &chip.into(), &kernels);
    Ok(constraints(asked).are_met(workload, &kernels, &plan.plans))
}

/// The kind of verdict, the ops that it names, its figures, and the mapping that was found.
type PlainVerdict = (&'static str, Vec<usize>, Vec<u64>, Option<NativeMapping>);

#[pyfunction]
#[pyo3(signature = (workload, chip, goal, mapping, pair, seconds))]
pub(super) fn search_fusion(
    workload: &Bound<'_, NativeWorkload>,
    chip: PlainChip,
    goal: &str,
    mapping: Vec<PlainKernel<'_>>,
    pair: [usize; 2],
    seconds: Option<f64>,
) -> PyResult<PlainVerdict> {
    let (own, chip, goal) = (&workload.get().workload, chip.into(), objective(goal)?);
    let (kernels, budget) = (kernels(mapping)?, budget(seconds, None)?);
    let verdict =
        workload.py().detach(|| mapper::why_not_fused(own, &chip, goal, &kernels, pair, budget));
    let (kind, ops, figures) = match verdict.map_err(mapping_error)? {
        Verdict::Unlinked => ("unlinked", vec![], vec![]),
        Verdict::Awaits { op, tensor } => ("awaits", vec![op], vec![tensor as u64]),
        Verdict::TooMany { ops } => ("too_many", vec![], vec![ops as u64]),
        Verdict::Unrelated => ("unrelated", vec![], vec![]),
        Verdict::TooLong { ops, limit } => ("too_long", vec![], vec![ops as u64, limit as u64]),
        Verdict::MeetsLate { op } => ("meets_late", vec![op], vec![]),
        Verdict::OutOfTime => ("out_of_time", vec![], vec![]),
        Verdict::NoRoom { ops, enough } => ("no_room", ops, enough.map_or(vec![], Vec::from)),
        Verdict::Fused { ops, kernels } => {
            let found = NativeMapping::of(workload.clone().unbind(), &chip, kernels.into());
            return Ok(("fused", ops, vec![], Some(found)));
        }
    };
    Ok((kind, ops, figures, None))
}
