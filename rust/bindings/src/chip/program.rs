//! A kernel's program and events as plain tuples, for `fuseplan._core.chip.program`.

use fuseplan_chip::chip::Memory;
use fuseplan_chip::cost::Pricer;
use fuseplan_chip::place::{Placed, Role};
use fuseplan_chip::plan::{Plan, Unit};
use fuseplan_chip::program::events::Event;
use fuseplan_chip::program::sites::{Action, Sites, Wait, is_barrier};
use fuseplan_chip::program::{Item, Program};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

/// What a site does, and to which tensor or op of the workload.
type PlainAction = (&'static str, Option<usize>);
/// A site's action, unit, number of its buffer if it has one, and whether it passes through the shared
/// buffer; and for a mark, its wait.
pub(super) type PlainSite =
    (PlainAction, Option<&'static str>, Option<usize>, bool, Option<PlainWait>);
/// A site, an age, and whether it is for the result.
type PlainWait = (u16, u8, bool);
pub(super) type PlainBlocks = Vec<Vec<Py<PyAny>>>;
pub(super) type PlainEvent = (PlainAction, &'static str, f64, f64, f64);
/// A buffer's number and tensor; the piece's role, address, bytes for each copy, copies and memory.
pub(super) type PlainPiece = (usize, usize, &'static str, u64, u64, u64, &'static str);

fn action(plan: &Plan, action: Action) -> PlainAction {
    match action {
        Action::Barrier => ("barrier", None),
        Action::SharedBarrier => ("shared_barrier", None),
        Action::Gather(at) => ("gather", Some(plan.computes[at].op)),
        Action::Add(at) => ("add", Some(plan.computes[at].op)),
        Action::Put(at) => ("put", Some(plan.computes[at].op)),
        Action::Mark(..) => ("mark", None),
        Action::Load(at) => ("load", Some(plan.buffers[at].tensor)),
        Action::Store(at) => ("store", Some(plan.buffers[at].tensor)),
        Action::Release(at) => ("release", Some(plan.buffers[at].tensor)),
        Action::Rescale(at) => ("rescale", Some(plan.computes[at].op)),
        Action::Compute(at) => ("compute", Some(plan.computes[at].op)),
    }
}

fn unit(unit: Unit) -> &'static str {
    match unit {
        Unit::Dma | Unit::Fetch => "dma",
        Unit::Link => "link",
        Unit::Matrix => "matrix",
        Unit::Vector => "vector",
    }
}

fn wait(wait: Wait) -> PlainWait {
    (wait.site, wait.age, wait.is_for_result)
}

pub(super) fn sites(plan: &Plan, sites: &Sites) -> Vec<PlainSite> {
    let plain = sites.all.iter().map(|site| {
        let (buffer, marked) = match site.action {
            Action::Load(at) | Action::Store(at) | Action::Release(at) => (Some(at), None),
            Action::Mark(own, _) => (None, Some(wait(own))),
            _ => (None, None),
        };
        let passes = site.unit == Some(Unit::Dma) && plan.chip.has(Memory::Shared);
        (action(plan, site.action), site.unit.map(unit), buffer, passes, marked)
    });
    plain.collect()
}

/// An instruction is its site, cycles, the amounts of all its cores and of the busiest, and its waits. A repeat is its loop's number, its trips
/// and its block's number.
pub(super) fn blocks(py: Python<'_>, pricer: &Pricer, program: &Program) -> PyResult<PlainBlocks> {
    let kinds = &pricer.counts.kinds;
    let plain = |item: &Item| match item {
        Item::Repeat { body, trips, block } => {
            (body - 1, trips.value(&kinds.trips), block).into_py_any(py)
        }
        Item::Instruction(own) => {
            let timed = program.sites.get(own.site).unit.zip(own.amount.map(|at| at as usize));
            let (cycles, amount) = timed.map_or((0.0, (0.0, 0.0)), |(unit, at)| {
                (pricer.cycles(unit, at), (kinds.total(at), kinds.amounts[at]))
            });
            let waits: Vec<_> = match is_barrier(own.site) {
                true => program.sites.barrier_waits(own.site).map(wait).collect(),
                false => program.forms.waits(own.form).iter().copied().map(wait).collect(),
            };
            (own.site, cycles, amount, waits).into_py_any(py)
        }
    };
    program.blocks.iter().map(|block| block.iter().map(plain).collect()).collect()
}

pub(super) fn event(plan: &Plan, event: Event) -> PlainEvent {
    (action(plan, event.action), unit(event.unit), event.start, event.end, event.result)
}

pub(super) fn piece(plan: &Plan, Placed { buffer, piece, address }: Placed) -> PlainPiece {
    let role = match piece.role {
        Role::Box => "box",
        Role::Accumulator => "accumulator",
        Role::Statistics => "statistics",
        Role::Parts => "parts",
    };
    let memory = match piece.memory {
        Memory::Scratchpad => "scratchpad",
        Memory::Shared => "shared",
        Memory::Accumulators => "accumulators",
    };
    (buffer, plan.buffers[buffer].tensor, role, address, piece.bytes, piece.copies, memory)
}
