//! Configs laid out for vector instructions, and their prices.
//!
//! The latency is written for vectors. The plain loops around it are left to the compiler, which
//! uses the instructions of the `Arch` that they are dispatched on.

use pulp::{Arch, Simd, WithSimd};

use super::Results;
use crate::schedule::{Code, Traversal};
use crate::sim::analysis::Analysis;
use crate::sim::grid::Tiling;
use crate::sim::lanes::{Lanes, Vector, WHOLE};
use crate::sim::pricer::PriceTables;
use crate::sim::uniform::Uniform;
use crate::sim::zones::Zones;

/// A set of a block's rows.
pub(in crate::sim) type RowSet = u64;
pub(in crate::sim) const BLOCK: usize = RowSet::BITS as usize;

#[inline(always)]
pub(in crate::sim) fn first_rows(count: usize) -> RowSet {
    RowSet::MAX.unbounded_shr((BLOCK - count) as u32)
}

#[inline(always)]
pub(super) fn rows_where(is_in: impl Fn(usize) -> bool) -> RowSet {
    (0..BLOCK).fold(0, |rows, row| rows | RowSet::from(is_in(row)) << row)
}

/// `w`, `h` and `k`. Every row holds positive sizes, whether or not it is in use.
#[derive(Clone, Debug)]
#[repr(align(64))]
pub(in crate::sim) struct Block(pub [[f64; BLOCK]; 3]);

impl Default for Block {
    fn default() -> Self {
        Self([[1.0; BLOCK]; 3])
    }
}

impl Block {
    #[inline(always)]
    pub fn set(&mut self, row: usize, tiling: Tiling) {
        [self.0[0][row], self.0[1][row], self.0[2][row]] = tiling.sizes();
    }

    #[inline(always)]
    pub fn tiling(&self, row: usize) -> Tiling {
        Tiling { w: self.0[0][row] as u32, h: self.0[1][row] as u32, k: self.0[2][row] as u32 }
    }
}

/// What prices the blocks of one regime in one order. The tables must have a formula.
#[derive(Clone, Copy)]
pub(in crate::sim) struct BlockPricer<'a> {
    pub arch: Arch,
    pub analysis: &'a Analysis,
    pub tables: &'a PriceTables,
    pub traversal: Traversal,
}

impl BlockPricer<'_> {
    /// Latency × bandwidth of the `wanted` rows. What it leaves for the others means nothing.
    #[inline(never)]
    pub fn totals(self, block: &Block, wanted: RowSet, totals: &mut [f64; BLOCK]) {
        let Self { arch, analysis, tables, traversal } = self;
        if analysis.is_uniform() {
            arch.dispatch(Totals { formula: &tables.uniform, traversal, block, wanted, totals });
        } else {
            arch.dispatch(Totals { formula: &tables.zones, traversal, block, wanted, totals });
        }
    }

    /// Writes a result for each of the first rows. Only those that are `wanted` mean anything.
    #[inline(never)]
    pub(super) fn price(self, block: &Block, wanted: RowSet, results: Results<'_>) {
        self.arch.dispatch(
            #[inline(always)]
            || {
                let hardware = self.analysis.hardware;
                let working_sets = self.working_sets(block);
                let fitting = rows_where(|row| working_sets[row] <= hardware.capacity as i64);
                let mut totals = [0.0; BLOCK];
                self.totals(block, wanted & fitting, &mut totals);
                let count = results.latencies.len();
                results.working_sets.copy_from_slice(&working_sets[..count]);
                let outputs = results.latencies.iter_mut().zip(results.statuses);
                for ((latency, status), (total, room)) in
                    outputs.zip(totals.iter().zip(&working_sets))
                {
                    let is_over = *room > hardware.capacity as i64;
                    *latency = if is_over { f64::INFINITY } else { total / hardware.bandwidth };
                    *status = u8::from(is_over) * Code::OutOfMemory as u8;
                }
            },
        );
    }

    #[inline(always)]
    fn working_sets(self, block: &Block) -> [i64; BLOCK] {
        let footprint = &self.tables.footprint;
        let polynomials = footprint.coefficients().map(|room| room.map(|term| term as f64));
        let (mut working_sets, mut is_inexact) = ([0; BLOCK], false);
        for (row, working_set) in working_sets.iter_mut().enumerate() {
            let (w, h, k) = (block.0[0][row], block.0[1][row], block.0[2][row]);
            let on_tile = |room: usize| {
                let [fixed, per_w, per_h, per_area] = polynomials[room];
                (fixed + per_w * w) + (per_h + per_area * w) * h
            };
            let room = on_tile(0) + on_tile(1) * k + Lanes::max(on_tile(2), on_tile(3));
            is_inexact |= room >= WHOLE;
            // The whole number lands in the low bits, which is quicker than a checked cast.
            *working_set = ((room + WHOLE).to_bits() - WHOLE.to_bits()) as i64;
        }
        if is_inexact {
            for (row, working_set) in working_sets.iter_mut().enumerate() {
                *working_set = Results::signed(footprint.at(block.tiling(row)));
            }
        }
        working_sets
    }
}

/// Each has a loop of its own, since one for both takes far longer to compile.
trait Formula {
    fn totals<L: Lanes>(&self, sizes: [L; 3], traversal: Traversal) -> L;
}

impl Formula for Uniform {
    #[inline(always)]
    fn totals<L: Lanes>(&self, sizes: [L; 3], traversal: Traversal) -> L {
        self.named::<L, false>(sizes, traversal)
    }
}

impl Formula for Zones {
    #[inline(always)]
    fn totals<L: Lanes>(&self, sizes: [L; 3], traversal: Traversal) -> L {
        self.named(sizes, traversal)
    }
}

struct Totals<'a, F> {
    formula: &'a F,
    traversal: Traversal,
    block: &'a Block,
    wanted: RowSet,
    totals: &'a mut [f64; BLOCK],
}

impl<F: Formula> WithSimd for Totals<'_, F> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let [w, h, k] = self.block.0.each_ref().map(|sizes| S::as_simd_f64s(sizes).0);
        for (at, total) in S::as_mut_simd_f64s(self.totals).0.iter_mut().enumerate() {
            if self.wanted >> (at * S::F64_LANES) & first_rows(S::F64_LANES) != 0 {
                let vector = |values| Vector { simd, values };
                let sizes = [vector(w[at]), vector(h[at]), vector(k[at])];
                *total = self.formula.totals(sizes, self.traversal).values;
            }
        }
    }
}
