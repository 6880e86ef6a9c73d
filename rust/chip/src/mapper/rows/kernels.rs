//! What one thread remembers of the kernels that it has met, so that none is priced twice.

use std::ops::Range;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{MapSpace, Trait};
use crate::bound::MOST_KERNEL_OPS;
use crate::chip::{Bytes, Chip, CountedWords, RateWords, fits};
use crate::cost::{Figures, Pricer};
use crate::mapper::catalog::Roles;
use crate::mapper::graph::{Set, may_be_kernel};
use crate::mapper::kernel::{Genome, Role, Space, Task, Trees, Wiring, repaired, tiling_traits};
use crate::mapper::segment::Segment;
use crate::workload::Workload;

/// A thread that remembers about this much starts afresh.
const MOST_BYTES: usize = 96 << 20;
const BYTES_A_TREE: usize = 4 << 10;
const BYTES_A_SHAPE: usize = 64 << 10;

pub(super) struct Shape {
    pub workload: Workload,
    pub space: Space,
    pub wiring: Wiring,
    pub usual: OnceLock<Vec<Genome>>,
}

impl Shape {
    pub fn task<'a>(&'a self, chip: &'a Chip, roles: &'a [Role], room: Bytes) -> Task<'a> {
        Task::unsearched(&self.workload, chip, &self.space, roles, room)
    }
}

/// Ops that the rules allow to be one kernel.
pub(super) struct Run {
    pub shape: usize,
    pub tensors: SmallVec<[usize; 16]>,
    /// For each of those, whether it is made here.
    pub is_made: SmallVec<[bool; 16]>,
}

/// All that a kernel's price depends on, but for its chip and its genes.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub shape: usize,
    pub roles: &'a Roles,
    pub room: Bytes,
    /// Whether it must make do with the smallest tiles, if no others fit.
    pub is_bare: bool,
}

pub(super) struct Price {
    pub figures: Figures,
    /// The genes that it has, if those that were asked for needed repair.
    pub genes: Option<Box<[i32]>>,
    /// Within its run.
    pub moved: SmallVec<[usize; 8]>,
}

/// Numbers a chip, and what of it a tree depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct ChipId {
    pub counted: i32,
    whole: i32,
}

#[derive(Default)]
pub(super) struct Kernels {
    run_ids: FxHashMap<Box<[usize]>, Option<usize>>,
    pub runs: Vec<Run>,
    shape_ids: FxHashMap<SmallVec<[u32; 64]>, usize>,
    pub shapes: Vec<Shape>,
    counted_ids: FxHashMap<CountedWords, i32>,
    chip_ids: FxHashMap<(i32, RateWords), i32>,
    trees: FxHashMap<(usize, Roles, i32), Trees>,
    /// By chip, shape, roles and genes; a repair also by its room. `None` if nothing fits.
    price_ids: FxHashMap<Box<[i32]>, Option<usize>>,
    pub prices: Vec<Price>,
    key: Vec<i32>,
    pricer: Option<Pricer>,
    bytes: usize,
    /// Since it was last taken, in a meter's units.
    pub effort: usize,
}

impl Kernels {
    pub fn is_full(&self) -> bool {
        self.bytes > MOST_BYTES
    }

    pub fn chip_id(&mut self, chip: &Chip) -> ChipId {
        let ((counted, rates), next) = (chip.words(), self.counted_ids.len() as i32);
        let counted = *self.counted_ids.entry(counted).or_insert(next);
        let next = self.chip_ids.len() as i32;
        let whole = *self.chip_ids.entry((counted, rates)).or_insert(next);
        self.bytes += if whole == next { 4 * size_of::<CountedWords>() } else { 0 };
        ChipId { counted, whole }
    }

    /// `None` if they cannot be one kernel.
    #[inline]
    pub fn run(&mut self, space: &MapSpace, ops: &[usize]) -> Option<usize> {
        self.run_ids.get(ops).copied().unwrap_or_else(|| self.add_run(space, ops))
    }

    #[cold]
    fn add_run(&mut self, space: &MapSpace, ops: &[usize]) -> Option<usize> {
        let workload = &space.workload;
        let is_legal = ops.len() <= MOST_KERNEL_OPS
            && may_be_kernel(workload, &Set::from_iter(ops.iter().copied()));
        let id = is_legal.then(|| {
            let segment = Segment::new(workload, ops);
            let shape = *self
                .shape_ids
                .entry(segment.key(&|op| space.op_shapes[op]))
                .or_insert_with(|| {
                    self.shapes.push(shape_of(space, &segment));
                    (self.bytes, self.effort) =
                        (self.bytes + BYTES_A_SHAPE, self.effort + BYTES_A_SHAPE);
                    self.shapes.len() - 1
                });
            let is_made =
                self.shapes[shape].workload.producer.iter().map(Option::is_some).collect();
            self.runs.push(Run { shape, tensors: segment.tensors, is_made });
            self.runs.len() - 1
        });
        self.bytes += 2 * size_of::<Run>() + size_of_val(ops);
        self.run_ids.insert(ops.into(), id);
        id
    }

    /// That of a kernel with `genes`, repaired if it must be. `None` if nothing fits `room`.
    #[inline]
    pub fn price<'a>(
        &mut self,
        (chip, id): (&Chip, ChipId),
        setting @ Setting { shape, roles, room, is_bare }: Setting<'_>,
        genes: impl Iterator<Item = &'a [i32]>,
    ) -> Option<usize> {
        self.key.clear();
        self.key.extend([id.whole, shape as i32]);
        self.key.extend(Role::packed(roles));
        let start = self.key.len();
        genes.for_each(|own| self.key.extend_from_slice(own));
        let genes = start..self.key.len();
        match self.price_ids.get(&self.key[..]) {
            Some(&Some(known)) if fits(self.prices[known].figures.placed_bytes, room) => {
                return Some(known);
            }
            _ => self
                .key
                .extend(room.into_iter().flat_map(|bytes| [bytes as i32, (bytes >> 32) as i32])),
        }
        self.key.push(is_bare.into());
        let known = self.price_ids.get(&self.key[..]).copied();
        known.unwrap_or_else(|| self.add_price((chip, id), setting, genes))
    }

    /// `key` has the `genes`, and then the room.
    fn add_price(
        &mut self,
        (chip, id): (&Chip, ChipId),
        Setting { shape: at, roles, room, is_bare }: Setting<'_>,
        genes: Range<usize>,
    ) -> Option<usize> {
        let shape = &self.shapes[at];
        let trees =
            self.trees.entry((at, roles.clone(), id.counted)).or_insert_with(|| Trees::new(roles));
        let (known, genome) =
            (trees.count(), shape.wiring.genome(&shape.space, &self.key[genes.clone()]));
        let found =
            repaired(&shape.task(chip, roles, room), trees, &mut self.pricer, &genome, is_bare);
        self.bytes += (trees.count() - known) * BYTES_A_TREE
            + 3 * (size_of::<Price>() + size_of_val(&self.key[..]));
        self.effort += 1000 + self.pricer.as_mut().map_or(0, Pricer::take_effort);
        let Some(found) = found else {
            self.price_ids.insert(self.key[..].into(), None);
            return None;
        };
        let (figures, price) = (found.figures, self.prices.len());
        let repair = found.genome.map(|genome| {
            self.price_ids.insert(self.key[..].into(), Some(price));
            shape.wiring.write(&shape.space, &genome, &mut self.key[genes.clone()]);
            Box::from(&self.key[genes.clone()])
        });
        self.prices.extend(repair.map(|own| Price {
            figures,
            genes: Some(own),
            moved: found.moved.clone(),
        }));
        self.price_ids.insert(self.key[..genes.end].into(), Some(self.prices.len()));
        self.prices.push(Price { figures, genes: None, moved: found.moved });
        Some(price)
    }
}

/// Its ladders are the space's chip's, so that a row has the same tiles on any other.
fn shape_of(space: &MapSpace, segment: &Segment<'_>) -> Shape {
    let workload = segment.extracted();
    let rules = space.constraints.rules_within(segment.ops, &workload);
    let own = Space::new(&workload, &space.chip, &rules, true);
    let traits =
        workload.ops.iter().zip(&rules).map(|(op, rule)| tiling_traits(op, &space.chip, rule));
    let wiring = Wiring::new(&workload, &own, &traits.collect::<Vec<Vec<(Trait, i32)>>>());
    Shape { workload, space: own, wiring, usual: OnceLock::new() }
}
