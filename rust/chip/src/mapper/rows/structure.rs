//! A row's order of ops, its kernels, and what is held between them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::kernels::Kernels;
use super::{DELAY_ODDS, MapSpace};
use crate::bound::MOST_KERNEL_OPS;
use crate::chip::Chip;
use crate::mapper::catalog::Roles;
use crate::mapper::graph::makers;
use crate::mapper::holds::MOST_HELD;
use crate::mapper::kernel::Role;

#[derive(Clone)]
pub(super) struct Part {
    /// Its places in the order.
    pub ops: Range<usize>,
    pub run: usize,
    /// The tensors that are held into it or out of it, and their bytes.
    held: usize,
    held_bytes: u64,
}

impl Part {
    /// Whether there is no hold to give up, and nothing to cut.
    pub fn is_bare(&self) -> bool {
        self.held == 0 && self.ops.len() == 1
    }
}

/// A tensor that is held from one kernel that touches it to the next.
#[derive(Clone, Copy)]
pub(super) struct Stay {
    pub tensor: usize,
    pub from: usize,
    pub to: usize,
    pub gene: usize,
}

/// A kernel's tiling genes, side by side.
pub(super) struct Tiling {
    /// In the row.
    pub places: Vec<usize>,
    pub genes: Vec<i32>,
}

impl Tiling {
    pub fn write_to(&self, row: &mut [i32]) {
        self.places.iter().zip(&self.genes).for_each(|(&gene, &value)| row[gene] = value);
    }
}

#[derive(Default)]
pub(super) struct Structure {
    pub order: Vec<usize>,
    /// For each op: where its genes start, and its kernel.
    pub starts: Vec<usize>,
    pub homes: Vec<usize>,
    pub parts: Vec<Part>,
    /// Each tensor's stand together, in order.
    pub stays: Vec<Stay>,
    /// For each tensor: its stays, and whether a kernel takes it from DRAM after another has touched it.
    own_stays: Vec<Range<usize>>,
    is_reloaded: Vec<bool>,
    /// The ops that are fused to the next whatever their genes, since they do not fit alone.
    pub forced: Vec<usize>,
}

impl MapSpace {
    pub(super) fn delay_of(&self, gene: i32) -> usize {
        (gene - (DELAY_ODDS - 1) * self.longest_delay()).max(0) as usize
    }

    pub(super) fn gene_of_delay(&self, delay: usize) -> i32 {
        if delay == 0 { 0 } else { delay as i32 + (DELAY_ODDS - 1) * self.longest_delay() }
    }
}

impl Structure {
    /// The gene by which the op at a position is fused to the next.
    pub fn fused_gene(&self, space: &MapSpace, position: usize) -> Option<usize> {
        let op = self.order[position];
        space.places[op].fused.map(|at| self.starts[op] + at)
    }

    pub fn tiling_genes(
        &self,
        space: &MapSpace,
        kernel: usize,
    ) -> impl Iterator<Item = Range<usize>> + Clone {
        self.order[self.parts[kernel].ops.clone()].iter().map(|&op| {
            let (start, own) = (self.starts[op], &space.places[op]);
            start + own.tiling..start + own.own.len()
        })
    }

    pub fn tiling(&self, space: &MapSpace, row: &[i32], kernel: usize) -> Tiling {
        let mut tiling = Tiling { places: Vec::with_capacity(64), genes: Vec::with_capacity(64) };
        for own in self.tiling_genes(space, kernel) {
            tiling.genes.extend_from_slice(&row[own.clone()]);
            tiling.places.extend(own);
        }
        tiling
    }

    /// Cuts what cannot be one kernel, and says whether that has changed the row.
    pub fn find_kernels(
        &mut self,
        space: &MapSpace,
        kernels: &mut Kernels,
        row: &mut [i32],
    ) -> bool {
        self.starts.clear();
        self.starts.extend((0..space.order.len()).map(|op| space.start(row, op)));
        self.find_order(space, row);
        self.parts.clear();
        self.homes.resize(self.order.len(), 0);
        let held_bytes =
            space.workload.resident.iter().map(|&x| space.bytes[x]).fold(0, u64::saturating_add);
        let (mut end, mut has_changed) = (self.order.len(), false);
        while end > 0 {
            let is_joined = |position: usize| {
                space.surroundings.is_some()
                    || self.fused_gene(space, position).is_some_and(|gene| row[gene] == 1)
                    || self.forced.contains(&self.order[position])
            };
            let joined =
                (0..end - 1).rev().take(MOST_KERNEL_OPS - 1).take_while(|&x| is_joined(x)).count();
            let mut legal = (end - 1 - joined..end)
                .filter_map(|x| Some((x, kernels.run(space, &self.order[x..end])?)));
            let (start, run) = legal.next().expect("one op is a kernel");
            if let Some(gene) =
                start.checked_sub(1).and_then(|before| self.fused_gene(space, before))
            {
                has_changed |= std::mem::take(&mut row[gene]) == 1;
            }
            self.parts.push(Part { ops: start..end, run, held: 0, held_bytes });
            end = start;
        }
        self.parts.reverse();
        for (at, part) in self.parts.iter().enumerate() {
            self.order[part.ops.clone()].iter().for_each(|&op| self.homes[op] = at);
        }
        has_changed
    }

    /// Of the ops that are ready, that one runs whose usual position and delay add up to least.
    fn find_order(&mut self, space: &MapSpace, row: &[i32]) {
        let delay = |op: usize| {
            space.places[op].delay.map_or(0, |at| space.delay_of(row[self.starts[op] + at]))
        };
        self.order.clear();
        if space.order.iter().all(|&op| delay(op) == 0) {
            return self.order.extend_from_slice(&space.order);
        }
        let (mut awaited, mut waiting) =
            (vec![0; space.order.len()], vec![Vec::new(); space.order.len()]);
        for (op, maker) in
            space.order.iter().flat_map(|&op| makers(&space.workload, op).map(move |x| (op, x)))
        {
            awaited[op] += 1;
            waiting[maker].push(op);
        }
        let entry = |op: usize| Reverse((space.positions[op] + delay(op), space.positions[op]));
        let mut ready: BinaryHeap<_> =
            space.order.iter().filter(|&&op| awaited[op] == 0).map(|&op| entry(op)).collect();
        while let Some(Reverse((_, position))) = ready.pop() {
            self.order.push(space.order[position]);
            for &op in &waiting[space.order[position]] {
                awaited[op] -= 1;
                ready.extend((awaited[op] == 0).then(|| entry(op)));
            }
        }
    }

    /// Gives up the holds that the memory has no room for, and says whether that has changed the row.
    pub fn find_stays(&mut self, space: &MapSpace, chip: &Chip, row: &mut [i32]) -> bool {
        let (mut has_changed, mut moved) = (false, Vec::new());
        self.stays.clear();
        self.own_stays.resize(space.bytes.len(), 0..0);
        self.is_reloaded.resize(space.bytes.len(), false);
        let is_usual = self.order == space.order;
        for (tensor, touches) in &space.touches {
            let (tensor, bytes, first) = (*tensor, space.bytes[*tensor], self.stays.len());
            if !is_usual {
                moved.clone_from(touches);
                let place = |op: usize| {
                    self.order[self.parts[self.homes[op]].ops.clone()].iter().position(|&x| x == op)
                };
                moved.sort_by_key(|touch| (self.homes[touch.op], place(touch.op)));
            }
            self.is_reloaded[tensor] = false;
            for pair in if is_usual { touches } else { &moved }.windows(2) {
                let (from, to) = (self.homes[pair[0].op], self.homes[pair[1].op]);
                let gene = pair[0]
                    .hold
                    .map(|at| self.starts[pair[0].op] + at)
                    .filter(|&gene| row[gene] == 1);
                let Some(gene) = gene.filter(|_| from < to) else {
                    self.is_reloaded[tensor] |= from < to;
                    continue;
                };
                let is_resident = self.stays[first..].last().is_some_and(|stay| stay.to == from);
                let parts = &mut self.parts[from + usize::from(is_resident)..=to];
                if parts
                    .iter()
                    .all(|x| x.held < MOST_HELD && x.held_bytes + bytes <= chip.holding_bytes())
                {
                    parts
                        .iter_mut()
                        .for_each(|x| (x.held, x.held_bytes) = (x.held + 1, x.held_bytes + bytes));
                    self.stays.push(Stay { tensor, from, to, gene });
                } else {
                    (row[gene], has_changed) = (0, true);
                }
            }
            self.own_stays[tensor] = first..self.stays.len();
        }
        has_changed
    }

    /// Those of a kernel's tensors, and the held bytes that only pass through it.
    #[inline]
    pub fn roles(&self, space: &MapSpace, kernels: &Kernels, kernel: usize) -> (Roles, u64) {
        if let Some(around) = &space.surroundings {
            return (around.roles.clone(), around.passing);
        }
        let (run, mut passing) =
            (&kernels.runs[self.parts[kernel].run], self.parts[kernel].held_bytes);
        let role = |(&tensor, &is_made): (&usize, &bool)| {
            let stays = &self.stays[self.own_stays[tensor].clone()];
            let is_resident =
                stays.iter().any(|stay| stay.to == kernel) || space.workload.is_resident(tensor);
            let is_kept = !is_resident && stays.iter().any(|stay| stay.from == kernel);
            passing -= if is_resident || is_kept { space.bytes[tensor] } else { 0 };
            let is_needed =
                is_made && (self.is_reloaded[tensor] || space.workload.tensors[tensor].is_result);
            Role { is_resident, is_kept, is_needed }
        };
        let roles = run.tensors.iter().zip(&run.is_made).map(role).collect();
        (roles, passing)
    }
}
