//! The mapper's space as rows of numbers, for other searches. The manual's page on it has the genes.
//!
//! `structure` finds a row's kernels and holds, `kernels` tiles and prices each, and `decode` repairs
//! what does not fit. `vary` makes new rows, `encode` finds a mapping's, and `batch` shares them out.

mod batch;
mod decode;
mod encode;
mod kernels;
mod replay;
mod structure;
mod vary;

use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use rustc_hash::FxHashMap;

pub use super::kernel::{Band, MOST_TILE_GENE, Trait};
pub use batch::{Column, Priced, PricedKernel, PricedRow, Rows, Stray};
pub use decode::KernelTask;
pub use encode::Foreign;

use super::catalog::Roles;
use super::checks::{NoMapping, check_constraints};
use super::constraints::Constraints;
use super::graph::makers;
use super::kernel::tiling_traits;
use super::order::fusion_order;
use super::segment::op_shapes;
use crate::bound::ON_LANES;
use crate::chip::Chip;
use crate::workload::Workload;
use decode::Decoder;

/// Ops are alike if they are equal, and so are as many on each side of them.
const NEIGHBOURS: usize = 3;
/// One in so many values of a delay's gene is a delay.
const DELAY_ODDS: i32 = 8;

#[derive(Clone, Copy, Debug)]
pub struct Gene {
    pub op: usize,
    pub says: Trait,
    /// The least is 0.
    pub most: i32,
}

/// Where an op's genes lie in a row.
#[derive(Clone, Default)]
struct Places {
    leader: usize,
    follows: Option<usize>,
    /// All the others, of which the tiling ones are the last.
    own: Range<usize>,
    tiling: usize,
    /// From the first of its own.
    delay: Option<usize>,
    fused: Option<usize>,
}

/// An op's last access of a tensor.
#[derive(Clone, Copy)]
struct Touch {
    op: usize,
    /// From the first of the op's own genes.
    hold: Option<usize>,
}

/// What a space of one kernel knows of the mapping around it.
struct Surroundings {
    roles: Roles,
    /// The held bytes that only pass through.
    passing: u64,
}

pub struct MapSpace {
    workload: Workload,
    chip: Chip,
    constraints: Constraints,
    /// The usual order of the ops, which is also that of their genes.
    order: Vec<usize>,
    pub genes: Vec<Gene>,
    /// Their greatest values again, side by side.
    highs: Vec<i32>,
    /// For each op.
    positions: Vec<usize>,
    op_shapes: Vec<u32>,
    places: Vec<Places>,
    /// The tensors that several ops touch, in the usual order.
    touches: Vec<(usize, Vec<Touch>)>,
    /// For each tensor.
    bytes: Vec<u64>,
    all_bytes: u64,
    surroundings: Option<Surroundings>,
    /// What a row becomes if no repair helps.
    last_resort: OnceLock<Option<Vec<i32>>>,
    /// They keep what they have priced from call to call.
    idle: Mutex<Vec<Decoder>>,
}

impl MapSpace {
    pub fn op_count(&self) -> usize {
        self.order.len()
    }

    /// If it `is_tied`, ops that are alike have no genes of their own.
    pub fn new(
        workload: &Workload,
        chip: &Chip,
        constraints: Constraints,
        is_tied: bool,
    ) -> Result<Self, NoMapping> {
        check_constraints(workload, chip, &constraints)?;
        let order =
            fusion_order(workload, chip, &constraints).map_err(|op| NoMapping::Circular { op })?;
        let mut space = Self::without_genes(workload.clone(), chip, constraints, order, None);
        space.add_genes(is_tied);
        Ok(space)
    }

    fn without_genes(
        workload: Workload,
        chip: &Chip,
        constraints: Constraints,
        order: Vec<usize>,
        surroundings: Option<Surroundings>,
    ) -> Self {
        let mut positions = vec![0; order.len()];
        order.iter().enumerate().for_each(|(position, &op)| positions[op] = position);
        let bytes: Vec<u64> = workload.tensors.iter().map(|tensor| tensor.bytes_on(chip)).collect();
        Self {
            op_shapes: op_shapes(&workload, &constraints),
            places: vec![Places::default(); order.len()],
            all_bytes: bytes.iter().copied().fold(0, u64::saturating_add),
            bytes,
            genes: Vec::new(),
            highs: Vec::new(),
            touches: Vec::new(),
            last_resort: OnceLock::new(),
            idle: Mutex::default(),
            chip: *chip,
            workload,
            constraints,
            order,
            positions,
            surroundings,
        }
    }

    fn add_genes(&mut self, is_tied: bool) {
        let (workload, count) = (&self.workload, self.order.len());
        let mut touches = vec![Vec::<Touch>::new(); workload.tensors.len()];
        for &op in &self.order {
            for tensor in workload.ops[op].touched() {
                let is_new = touches[tensor].last().is_none_or(|last| last.op != op);
                touches[tensor].extend(is_new.then_some(Touch { op, hold: None }));
            }
        }
        let (may_wait, mut leaders) = (self.may_wait(), FxHashMap::default());
        let any_may_wait = may_wait.contains(&true);
        for (position, &op) in self.order.iter().enumerate() {
            let mut traits = Vec::new();
            if self.surroundings.is_none() {
                traits.extend(
                    may_wait[position].then_some((Trait::Delay, DELAY_ODDS * self.longest_delay())),
                );
                traits.extend(
                    (count > 1 && (position + 1 < count || any_may_wait))
                        .then_some((Trait::Fused, 1)),
                );
                for (slot, tensor) in self.holdable(op) {
                    let is_touched_again = touches[tensor].len() > 1;
                    let own = touches[tensor].iter_mut().find(|touch| touch.op == op);
                    if let Some(own) = own.filter(|touch| is_touched_again && touch.hold.is_none())
                    {
                        own.hold = Some(traits.len());
                        traits.push((Trait::Hold(slot), 1));
                    }
                }
            }
            let (tiling, place_of) = (traits.len(), |says| traits.iter().position(|x| x.0 == says));
            let (delay, fused) = (place_of(Trait::Delay), place_of(Trait::Fused));
            traits.extend(tiling_traits(&workload.ops[op], &self.chip, self.constraints.rule(op)));

            let near = (0..=2 * NEIGHBOURS)
                .map(|x| self.order.get((position + x).wrapping_sub(NEIGHBOURS)));
            let likeness: Vec<_> = near.map(|op| op.map(|&op| self.op_shapes[op])).collect();
            let leader = *leaders.entry((likeness, traits.clone())).or_insert(op);
            let leader = if self.surroundings.is_some() { op } else { leader };
            if is_tied && leader != op {
                self.places[op] = self.places[leader].clone();
                continue;
            }
            let follows = (leader != op).then_some(self.genes.len());
            self.genes.extend(follows.map(|_| Gene { op, says: Trait::Follows, most: 1 }));
            let own = self.genes.len()..self.genes.len() + traits.len();
            self.genes.extend(traits.into_iter().map(|(says, most)| Gene { op, says, most }));
            self.places[op] = Places { leader, follows, own, tiling, delay, fused };
        }
        self.highs = self.genes.iter().map(|gene| gene.most).collect();
        self.touches = touches.into_iter().enumerate().filter(|(_, own)| own.len() > 1).collect();
    }

    /// For each position, whether some later op does not depend on its op.
    fn may_wait(&self) -> Vec<bool> {
        let (mut earliest, mut may_wait) = (usize::MAX, vec![false; self.order.len()]);
        for (position, &op) in self.order.iter().enumerate().rev() {
            may_wait[position] = earliest <= position;
            let after = makers(&self.workload, op).map(|maker| self.positions[maker] + 1).max();
            earliest = earliest.min(after.unwrap_or(0));
        }
        may_wait
    }

    fn longest_delay(&self) -> i32 {
        2 * self.order.len() as i32
    }

    /// An op's slots whose tensors the rules let a kernel hold. That of a table is the last.
    fn holdable(&self, op: usize) -> impl Iterator<Item = (usize, usize)> + use<'_> {
        let own = &self.workload.ops[op];
        // A table is the last input, and only a lookup on the lanes reads it on the chip.
        let may_hold_table = self.constraints.rule(op).allows(ON_LANES);
        let inputs = own.inputs().take(own.reads.len() + usize::from(may_hold_table));
        let slots = [own.output.tensor].into_iter().chain(inputs).enumerate();
        slots.filter(|&(_, tensor)| {
            self.chip.holding_memory().is_some()
                && self.bytes[tensor] > 0
                && !self.workload.is_resident(tensor)
        })
    }

    /// Where the genes that count for an op start in a row.
    #[inline]
    fn start(&self, row: &[i32], op: usize) -> usize {
        let own = &self.places[op];
        let follows = own.follows.is_some_and(|at| row[at] == 1);
        if follows { self.places[own.leader].own.start } else { own.own.start }
    }

    /// Gives an op that follows a copy of the genes that it has followed.
    fn unfollow(&self, row: &mut [i32], op: usize) {
        let (own, start) = (&self.places[op], self.start(row, op));
        row.copy_within(start..start + own.own.len(), own.own.start);
        own.follows.into_iter().for_each(|at| row[at] = 0);
    }
}
