//! What one tiling of a plan does: its kinds of tile, and its totals.
//!
//! A loop's full tiles are translations of each other, so they are of one *kind*, up to the next at
//! which an index crosses the edge of its tensor or of a band. A loop is thus a few *runs* of equal
//! tiles, however many trips it has, and counting visits one tile of each run.
//!
//! Nothing here depends on a rate or a capacity of the chip.

mod boxes;
mod kinds;
mod walk;

pub use kinds::{BoxFlags, Kinds, MANY_TRIPS, PatternReader};

use crate::masks::{Mask, has};
use crate::plan::Plan;
use boxes::Run;

/// How closely tiles are counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Care {
    Exact,
    /// For a search: under a mask a few tiles stand for the others, and the work limit is low.
    Hurried,
}

/// Over the whole kernel.
#[derive(Clone, Copy, Debug, Default)]
pub struct BufferCounts {
    /// Those loaded, and those stored.
    pub bursts: [f64; 2],
    /// The most elements in one box.
    pub largest: u64,
}

/// Over the whole kernel.
#[derive(Clone, Copy, Debug, Default)]
pub struct ComputeCounts {
    pub runs: f64,
    pub points: f64,
    pub outputs: f64,
    /// The sum of its [amounts](Kinds::amounts).
    pub amount: f64,
    /// Elements that flow into an array from the side, stay in it, and flow through it from the top.
    pub fed: f64,
    pub kept: f64,
    pub drained: f64,
    /// The most sums in flight, and the most rows of a streamed softmax among them.
    pub in_flight: u64,
    pub rows: u64,
}

/// Counting again reuses its memory.
#[derive(Debug, Default)]
pub struct Counts {
    pub kinds: Kinds,
    pub buffers: Vec<BufferCounts>,
    pub computes: Vec<ComputeCounts>,
    /// Those of buffers, without lookups.
    pub transfers: f64,
    /// The work of the last count, in a meter's units.
    pub effort: usize,
    /// The computes that have partial results.
    partial: Mask,
    runs: Vec<Run>,
}

impl Counts {
    /// `tiles` has one for each loop, and none is 0. `None` if there are too many kinds of tile.
    #[inline]
    pub fn count(&mut self, plan: &Plan, tiles: &[u64], care: Care) -> Option<()> {
        self.kinds.clear();
        refill(&mut self.buffers, plan.buffers.len());
        refill(&mut self.computes, plan.computes.len());
        (self.transfers, self.effort, self.partial) = (0.0, 0, 0);
        for (at, compute) in plan.computes.iter().enumerate() {
            let is_cut =
                compute.summing_loops.iter().any(|&(body, extent)| tiles[body - 1] < extent);
            self.partial |= Mask::from(compute.rates.is_always_partial || is_cut) << at;
        }
        let mut runs = std::mem::take(&mut self.runs);
        runs.resize(plan.extents.len() * plan.geometry.depth, (0, 0));
        runs.iter_mut().zip(&plan.extents).for_each(|(run, &extent)| *run = (0, extent));
        let counted = walk::walk(plan, tiles, care, &mut runs, self);
        self.runs = runs;
        counted
    }

    #[inline]
    pub fn is_partial(&self, compute: usize) -> bool {
        has(self.partial, compute)
    }

    /// The width of a compute's output until that is finished.
    #[inline]
    pub fn partial_bits(&self, plan: &Plan, at: usize) -> f64 {
        let compute = &plan.computes[at];
        if self.is_partial(at) {
            compute.rates.partial_bits
        } else {
            plan.buffers[compute.target].bits
        }
    }
}

#[inline]
fn refill<T: Clone + Default>(list: &mut Vec<T>, len: usize) {
    list.clear();
    list.resize(len, T::default());
}
