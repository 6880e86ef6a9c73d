//! Configs laid out for vector instructions, and their prices.
//!
//! The latency is written for vectors. The plain loops around it are left to the compiler, which
//! uses the instructions of the `Arch` that they are dispatched on.

use std::hint::select_unpredictable;

use pulp::{Arch, Simd, WithSimd};

use super::analysis::Analysis;
use super::footprint::Footprint;
use super::lanes::{Lanes, Vector, WHOLE};
use super::results::Results;
use super::tables::PriceTables;
use super::tiling::Tiling;
use super::uniform::Uniform;
use super::zones::Zones;
use crate::schedule::{Code, Traversal};

/// A set of a block's rows.
pub(super) type RowSet = u64;
pub(super) const BLOCK: usize = RowSet::BITS as usize;

#[inline(always)]
pub(super) fn first_rows(count: usize) -> RowSet {
    RowSet::MAX.unbounded_shr((BLOCK - count) as u32)
}

#[inline(always)]
pub(super) fn rows_where(is_in: impl Fn(usize) -> bool) -> RowSet {
    (0..BLOCK).fold(0, |rows, row| rows | RowSet::from(is_in(row)) << row)
}

/// `w`, `h` and `k`. Every row holds positive sizes, whether or not it is in use.
#[derive(Clone, Debug)]
#[repr(align(64))]
pub(super) struct Block(pub [[f64; BLOCK]; 3]);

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
    fn vectors<S: Simd>(&self) -> [&[S::f64s]; 3] {
        let [w, h, k] = &self.0;
        [S::as_simd_f64s(w).0, S::as_simd_f64s(h).0, S::as_simd_f64s(k).0]
    }

    #[inline(always)]
    pub fn tiling(&self, row: usize) -> Tiling {
        Tiling { w: self.0[0][row] as u32, h: self.0[1][row] as u32, k: self.0[2][row] as u32 }
    }
}

/// What prices the blocks of one regime in one order. The tables must have a formula.
#[derive(Clone, Copy)]
pub(super) struct BlockPricer<'a> {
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
        if analysis.is_uniform() && tables.uniform.is_plain() {
            arch.dispatch(Totals {
                formula: &Plain(&tables.uniform),
                traversal,
                block,
                wanted,
                totals,
            });
        } else if analysis.is_uniform() {
            arch.dispatch(Totals { formula: &tables.uniform, traversal, block, wanted, totals });
        } else {
            arch.dispatch(Totals { formula: &tables.zones, traversal, block, wanted, totals });
        }
    }

    /// Writes a result for each of the first rows. Only those that are `wanted` mean anything.
    #[inline(never)]
    pub(super) fn price(self, block: &Block, wanted: RowSet, results: Results<'_>) {
        self.arch.dispatch(Prices { pricer: self, block, wanted, results });
    }
}

struct Prices<'a> {
    pricer: BlockPricer<'a>,
    block: &'a Block,
    wanted: RowSet,
    results: Results<'a>,
}

impl WithSimd for Prices<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { pricer, block, wanted, results } = self;
        let (capacity, bandwidth) =
            (pricer.analysis.hardware.capacity as i64, pricer.analysis.hardware.bandwidth);
        let (mut working_sets, mut totals) = (Column([0; BLOCK]), Column([0.0; BLOCK]));
        fill_working_sets(simd, &pricer.tables.footprint, block, &mut working_sets.0);
        let fitting = rows_where(|row| working_sets.0[row] <= capacity);
        pricer.totals(block, wanted & fitting, &mut totals.0);
        let count = results.latencies.len();
        write_prices(
            &totals.0[..count],
            &working_sets.0[..count],
            capacity,
            bandwidth,
            results.latencies,
            results.statuses,
        );
        results.working_sets.copy_from_slice(&working_sets.0[..count]);
    }
}

/// No vector of it straddles a cache line.
#[repr(align(64))]
struct Column<T>([T; BLOCK]);

/// In floating point, where that is exact. So fused operations change nothing here.
#[inline(always)]
fn fill_working_sets<S: Simd>(
    simd: S,
    footprint: &Footprint,
    block: &Block,
    working_sets: &mut [i64; BLOCK],
) {
    let polynomials = footprint.coefficients();
    let [w, h, k] = block.vectors::<S>();
    let (whole, mut largest) = (simd.splat_f64s(WHOLE), simd.splat_f64s(0.0));
    for (at, working_set) in S::as_mut_simd_i64s(working_sets).0.iter_mut().enumerate() {
        let mut rooms = [whole; 4];
        for (room, [fixed, per_w, per_h, per_area]) in rooms.iter_mut().zip(polynomials) {
            let flat = simd.mul_add_e_f64s(simd.splat_f64s(per_w), w[at], simd.splat_f64s(fixed));
            let row = simd.mul_add_e_f64s(simd.splat_f64s(per_area), w[at], simd.splat_f64s(per_h));
            *room = simd.mul_add_e_f64s(row, h[at], flat);
        }
        let held = simd.mul_add_e_f64s(rooms[1], k[at], rooms[0]);
        let room = simd.add_f64s(held, simd.max_f64s(rooms[2], rooms[3]));
        largest = simd.max_f64s(largest, room);
        // The whole number lands in the low bits.
        let shifted = simd.transmute_i64s_f64s(simd.add_f64s(room, whole));
        *working_set = simd.sub_i64s(shifted, simd.transmute_i64s_f64s(whole));
    }
    if simd.reduce_max_f64s(largest) >= WHOLE {
        for (row, working_set) in working_sets.iter_mut().enumerate() {
            *working_set = Results::signed(footprint.at(block.tiling(row)));
        }
    }
}

#[inline(always)]
fn write_prices(
    totals: &[f64],
    working_sets: &[i64],
    capacity: i64,
    bandwidth: f64,
    latencies: &mut [f64],
    statuses: &mut [u8],
) {
    for ((latency, total), &working_set) in latencies.iter_mut().zip(totals).zip(working_sets) {
        *latency = select_unpredictable(working_set > capacity, f64::INFINITY, total / bandwidth);
    }
    for (status, &working_set) in statuses.iter_mut().zip(working_sets) {
        *status = u8::from(working_set > capacity) * Code::OutOfMemory as u8;
    }
}

/// Each is compiled into a loop of its own, which keeps its coefficients in registers.
trait Formula {
    fn totals<L: Lanes>(&self, sizes: [L; 3], traversal: Traversal) -> L;
}

struct Plain<'a>(&'a Uniform);

impl Formula for Plain<'_> {
    #[inline(always)]
    fn totals<L: Lanes>(&self, sizes: [L; 3], traversal: Traversal) -> L {
        self.0.plain(sizes, traversal)
    }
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
        let [w, h, k] = self.block.vectors::<S>();
        for (at, total) in S::as_mut_simd_f64s(self.totals).0.iter_mut().enumerate() {
            if self.wanted >> (at * S::F64_LANES) & first_rows(S::F64_LANES) != 0 {
                let vector = |values| Vector { simd, values };
                let sizes = [vector(w[at]), vector(h[at]), vector(k[at])];
                *total = self.formula.totals(sizes, self.traversal).values;
            }
        }
    }
}
