//! The rules between kernels: what has been made, what is held, and what must be stored.

use fuseplan_common::text::{grouped, listed};

use super::Plan;
use crate::chip::Chip;
use crate::fault::{Fault, require};
use crate::tree::{Kernel, Node, visit};
use crate::workload::{Kind, Workload};

/// What a kernel's price depends on outside its tree.
pub struct Context<'a> {
    /// Held by the kernel before.
    pub resident: &'a [usize],
    pub hold: &'a [usize],
    /// For each tensor, whether it is a result or some kernel takes it from DRAM.
    pub is_needed: &'a [bool],
}

/// A mapping's kernels, up to the first that is illegal whatever its tiles.
pub struct MappingPlan {
    pub plans: Vec<Plan>,
    /// It stands unless one of `plans` fails first, for its tiles.
    pub fault: Option<Fault>,
}

impl MappingPlan {
    pub fn new(workload: &Workload, chip: &Chip, kernels: &[Kernel]) -> Self {
        let mut plans = Vec::with_capacity(kernels.len());
        let fault = plan_kernels(workload, chip, kernels, None, &mut plans).err();
        Self { plans, fault }
    }

    /// Some kernels from the middle of a mapping. What they read and do not make is in DRAM, or is
    /// `resident`. What other ops read is stored, unless the last kernel holds it.
    pub fn of_part(
        workload: &Workload,
        chip: &Chip,
        kernels: &[Kernel],
        resident: &[usize],
    ) -> Self {
        let mut plans = Vec::with_capacity(kernels.len());
        let fault = plan_kernels(workload, chip, kernels, Some(resident), &mut plans).err();
        Self { plans, fault }
    }
}

/// Only a part has tensors that are resident `before` it.
fn plan_kernels(
    workload: &Workload,
    chip: &Chip,
    kernels: &[Kernel],
    before: Option<&[usize]>,
    plans: &mut Vec<Plan>,
) -> Result<(), Fault> {
    let mut is_needed = needed_tensors(workload, kernels);
    let mut progress = Progress {
        has_run: vec![false; workload.ops.len()],
        exists: (workload.producer.iter().zip(&workload.tensors))
            .map(|(maker, tensor)| maker.is_none() && tensor.rows.is_none())
            .collect(),
        caches: (0..workload.tensors.len())
            .filter_map(|cache| Some((workload.tensors[cache].rows?, cache)))
            .collect(),
    };
    let mut resident = before.unwrap_or(&workload.resident);
    if before.is_some() {
        progress.assume_the_rest(workload, kernels, &mut is_needed);
        progress.check_holds(workload, chip, resident)?;
    }
    for (at, kernel) in kernels.iter().enumerate() {
        let context = Context { resident, hold: &kernel.hold, is_needed: &is_needed };
        let plan = progress
            .advance(workload, chip, kernel)
            .and_then(|()| Plan::new(workload, chip, &kernel.body, &context));
        plans.push(plan.map_err(|fault| fault.in_kernel(at))?);
        resident = &kernel.hold;
    }
    if before.is_some() {
        return Ok(());
    }
    let missing = workload.ops.iter().zip(&progress.has_run).filter(|(_, has_run)| !**has_run);
    let names = listed(missing.map(|(op, _)| &op.name), ", ");
    require!(names.is_empty(), OpsMissing, "no kernel computes {names}");
    check_dram(workload, chip, plans.iter().map(|plan| plan.moved.iter().copied()))
}

/// `kernels` has the tensors that each moves.
pub fn check_dram(
    workload: &Workload,
    chip: &Chip,
    kernels: impl ExactSizeIterator<Item = impl Iterator<Item = usize>>,
) -> Result<(), Fault> {
    let Some(capacity) = chip.dram_capacity_bytes else { return Ok(()) };
    bytes_in_dram(workload, chip, kernels).enumerate().try_for_each(|(at, bytes)| {
        check_fits_dram(bytes, capacity).map_err(|fault| fault.in_kernel(at))
    })
}

/// During each kernel. Inputs, weights and results stay throughout; the rest from its store to its
/// last load.
pub fn bytes_in_dram(
    workload: &Workload,
    chip: &Chip,
    kernels: impl ExactSizeIterator<Item = impl Iterator<Item = usize>>,
) -> impl Iterator<Item = u64> {
    let (tensors, count) = (&workload.tensors, kernels.len());
    let mut lives: Vec<_> = (tensors.iter().zip(&workload.producer))
        .map(|(tensor, maker)| {
            let is_source = maker.is_none() && tensor.rows.is_none();
            (is_source || maker.is_some() && tensor.is_result && !tensor.is_only_rows)
                .then_some((0, count.saturating_sub(1)))
        })
        .collect();
    for (at, moved) in kernels.enumerate() {
        for tensor in moved.filter(|&tensor| tensors[tensor].rows.is_none()) {
            let (_, last) = lives[tensor].get_or_insert((at, at));
            *last = at.max(*last);
        }
    }
    let mut changes = vec![0i128; count.max(1) + 1];
    for (tensor, (first, last)) in
        tensors.iter().zip(lives).filter_map(|(x, life)| Some((x, life?)))
    {
        changes[first] += i128::from(tensor.bytes_on(chip));
        changes[last + 1] -= i128::from(tensor.bytes_on(chip));
    }
    changes.into_iter().take(count.max(1)).scan(0, |bytes, change| {
        *bytes += change;
        Some(u64::try_from(*bytes).unwrap_or(u64::MAX))
    })
}

fn check_fits_dram(bytes: u64, capacity: u64) -> Result<(), Fault> {
    require!(
        bytes <= capacity,
        OutOfDram,
        "{} bytes live in DRAM, which has {}",
        grouped(bytes),
        grouped(capacity)
    );
    Ok(())
}

/// The ops that a kernel puts on the vector unit by choice.
fn on_lanes(kernel: &Kernel) -> Vec<usize> {
    let mut ops = Vec::new();
    visit(&kernel.body, &mut |node| match node {
        Node::Compute { op, choices } if choices.on_vector_unit => ops.push(*op),
        _ => {}
    });
    ops
}

fn needed_tensors(workload: &Workload, kernels: &[Kernel]) -> Vec<bool> {
    let mut is_needed: Vec<bool> = workload.tensors.iter().map(|tensor| tensor.is_result).collect();
    // The last kernel that has each tensor on the chip without loading it.
    let mut local_to = vec![usize::MAX; is_needed.len()];
    for (at, kernel) in kernels.iter().enumerate() {
        let ops = kernel.ops();
        ops.iter().for_each(|&op| local_to[workload.ops[op].output.tensor] = at);
        let read = ops.iter().flat_map(|&op| &workload.ops[op].reads).map(|x| x.access.tensor);
        let on_chip = on_lanes(kernel);
        let tables = ops.iter().filter_map(|&op| Some((op, workload.ops[op].table()?)));
        for (op, table) in tables {
            is_needed[table] |= !on_chip.contains(&op) || local_to[table] != at;
        }
        for tensor in read.chain(kernel.hold.iter().copied()) {
            is_needed[tensor] |= local_to[tensor] != at;
        }
        kernel.hold.iter().for_each(|&tensor| local_to[tensor] = at + 1);
    }
    is_needed
}

struct Progress {
    has_run: Vec<bool>,
    exists: Vec<bool>,
    /// Each cache that is written in place, after the tensor of its new rows.
    caches: Vec<(usize, usize)>,
}

impl Progress {
    /// The ops outside `kernels` have made what these read, and will read what these make.
    fn assume_the_rest(&mut self, workload: &Workload, kernels: &[Kernel], is_needed: &mut [bool]) {
        let mut is_outside = vec![true; workload.ops.len()];
        kernels.iter().flat_map(Kernel::ops).for_each(|op| is_outside[op] = false);
        let kept = kernels.last().map_or(&[][..], |last| &last.hold);
        for op in workload.ops.iter().zip(is_outside).filter_map(|(op, x)| x.then_some(op)) {
            self.exists[op.output.tensor] = true;
            for tensor in op.inputs() {
                is_needed[tensor] |= !kept.contains(&tensor);
            }
        }
        self.caches.iter().for_each(|&(rows, cache)| self.exists[cache] = self.exists[rows]);
    }

    fn check_holds(&self, workload: &Workload, chip: &Chip, hold: &[usize]) -> Result<(), Fault> {
        let name = |tensor: usize| &workload.tensors[tensor].name;
        for &tensor in hold {
            require!(
                chip.holding_memory().is_some(),
                BadHold,
                "it holds {}, but several cores can hold a tensor only in a shared buffer",
                name(tensor)
            );
            require!(self.exists[tensor], BadHold, "it holds {} before that is made", name(tensor));
            let is_filled = workload.tensors[tensor].elements() > 0;
            require!(is_filled, BadHold, "it holds {}, which is empty", name(tensor));
        }
        Ok(())
    }

    fn advance(&mut self, workload: &Workload, chip: &Chip, kernel: &Kernel) -> Result<(), Fault> {
        let (ops, name) = (kernel.ops(), |tensor: usize| &workload.tensors[tensor].name);
        require!(!ops.is_empty(), BadOps, "it computes nothing");
        for &op in &ops {
            let is_first = !std::mem::replace(&mut self.has_run[op], true);
            require!(is_first, BadOps, "{} is computed twice", workload.ops[op].name);
        }
        for op in on_lanes(kernel).into_iter().map(|op| &workload.ops[op]) {
            require!(
                op.kind != Kind::Contraction || op.may_use_lanes(chip),
                BadUnit,
                "{} multiplies two matrices, which the vector unit does only with vector_matmul",
                op.name
            );
        }
        check_links(workload, &ops)?;
        for op in ops.iter().map(|&op| &workload.ops[op]) {
            for tensor in op.inputs() {
                let is_made = self.exists[tensor];
                require!(
                    is_made,
                    InputUnavailable,
                    "{} reads {} before it is made",
                    op.name,
                    name(tensor)
                );
            }
            if let Some(table) = op.table() {
                let is_stored = workload.producer[table].is_none_or(|maker| !ops.contains(&maker));
                require!(
                    is_stored,
                    InputUnavailable,
                    "{} looks up {} in DRAM, so an earlier kernel must make that",
                    op.name,
                    name(table)
                );
            }
            self.exists[op.output.tensor] = true;
        }
        self.check_holds(workload, chip, &kernel.hold)?;
        self.caches.retain(|&(rows, cache)| {
            self.exists[cache] = self.exists[rows];
            !self.exists[cache]
        });
        Ok(())
    }
}

fn check_links(workload: &Workload, ops: &[usize]) -> Result<(), Fault> {
    let touched = |op: usize| workload.ops[op].touched();
    let mut linked: rustc_hash::FxHashSet<usize> = touched(ops[0]).collect();
    let mut others = ops[1..].to_vec();
    while let Some(at) = others.iter().position(|&op| touched(op).any(|x| linked.contains(&x))) {
        linked.extend(touched(others.remove(at)));
    }
    require!(
        others.is_empty(),
        Disconnected,
        "no chain of tensors links {} to {}",
        workload.ops[others[0]].name,
        workload.ops[ops[0]].name
    );
    Ok(())
}
