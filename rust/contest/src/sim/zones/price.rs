//! Adds up the steps of each zone, for its four sizes of tile side by side.

use std::ops::{Add, Mul};

use super::spans::{Axis, Pair};
use super::{Gate, Rate, Sum, Zone, Zones};
use crate::schedule::Traversal;
use crate::sim::lanes::Lanes;
use crate::sim::tiling::Tiling;

impl Zones {
    /// [`Self::named`] for one config, compiled once for all its callers.
    #[inline(never)]
    pub fn total(&self, tiling: Tiling, traversal: Traversal) -> f64 {
        self.named(tiling.sizes(), traversal)
    }

    /// Latency × bandwidth in a prepared order.
    #[inline(always)]
    pub fn named<L: Lanes>(&self, [w, h, k]: [L; 3], traversal: Traversal) -> L {
        let (axis, snakes) = (traversal.line_axis(), traversal != Traversal::Raster);
        let axes = [Axis::new(&self.extents[0], h), Axis::new(&self.extents[1], w)];
        let mut entries = &self.entries[traversal as usize][..];
        assert!(!entries.is_empty(), "the order has not been prepared");
        let mut total = BySize([k.splat(0.0); 4]);
        for (at, zone) in self.zones.iter().enumerate() {
            if zone.live == 0 {
                continue;
            }
            let [row, column] = zone.place;
            let last_starts = [axes[0].last_start(row), axes[1].last_start(column)];
            let tile = ZoneTile { zones: self, runs: [h, w], last_starts, k };
            let mut tiles = BySize::product(axes[0].tiles(row), axes[1].tiles(column));
            let mut stepped = tile.work(&Sum::default());
            if !zone.rates.is_empty() {
                let later;
                (stepped, later) = tile.steps(zone);
                total = total + tiles * later;
            }
            while let [entry, rest @ ..] = entries
                && entry.zone == at
            {
                entries = rest;
                let [lines, along] = entry.tiles(&axes, zone.place, axis, snakes);
                let entered = match axis {
                    0 => BySize::product(lines, along),
                    _ => BySize::product(along, lines),
                };
                total = total + entered * (stepped + tile.work(&entry.sum)).duration();
                tiles = tiles.without(entered);
            }
            total = total + tiles * (stepped + tile.work(&zone.within[axis])).duration();
        }
        let BySize([full, narrow, low, corner]) = total;
        (full + low) + (narrow + corner)
    }
}

/// The tiles of one zone.
struct ZoneTile<'a, L> {
    zones: &'a Zones,
    runs: [L; 2],
    last_starts: [L; 2],
    k: L,
}

impl<L: Lanes> ZoneTile<'_, L> {
    /// The MatMuls' part of the first step, and the time of all later steps.
    #[inline(always)]
    fn steps(&self, zone: &Zone) -> (SizedWork<L>, BySize<L>) {
        let (k, one) = (self.k, self.k.splat(1.0));
        let rates = &self.zones.rates[zone.rates.clone()];
        // It walks back from the last step. `step` is the one numbered `at`, where a depth ends.
        let (mut at, rest) = self.last_step(&rates[0]);
        let mut deeper = self.work(&rates[0].sum);
        let mut step = self.work(&zone.closing) + deeper * rest;
        let mut time = BySize([k.splat(0.0); 4]);
        for rate in &rates[1..] {
            let ((end, rest), own) = (self.last_step(rate), self.work(&rate.sum));
            let is_apart = end.below(at);
            time =
                time + step.duration() * is_apart + deeper.duration() * ((at - end - is_apart) * k);
            step = step * (one - is_apart) + deeper * (k * is_apart) + own * rest;
            (at, deeper) = (end, deeper + own);
        }
        (deeper * k, time + step.duration() + deeper.duration() * ((at - one) * k))
    }

    /// The number of the step in which a depth ends, and how much is left of it then.
    #[inline(always)]
    fn last_step(&self, rate: &Rate) -> (L, L) {
        let (k, depth, one) = (self.k, self.k.splat(rate.depth), self.k.splat(1.0));
        let number = depth.runs_of(k) - one;
        (number, depth - number * k)
    }

    #[inline(always)]
    fn work(&self, sum: &Sum) -> SizedWork<L> {
        let k = self.k;
        let (mut compute, mut moved) =
            (k.splat(sum.fixed.compute), BySize([k.splat(sum.fixed.moved); 4]));
        for piece in &self.zones.pieces[sum.pieces.clone()] {
            let mut unit = k.splat(piece.work.moved);
            if let Some(Gate { shallow, deep, gap }) = piece.gate {
                let finish = k.splat(shallow.into()).runs_of(k) + k.splat(gap.into());
                let is_open = finish.below(k.splat(deep.into()).runs_of(k));
                compute = compute + k.splat(piece.work.compute) * is_open;
                unit = unit * is_open;
            }
            let [h, last_h] = self.lengths(0, piece.extents[0]);
            moved = moved
                + BySize::product([unit * h, unit * last_h], self.lengths(1, piece.extents[1]));
        }
        SizedWork { compute, moved }
    }

    #[inline(always)]
    fn lengths(&self, axis: usize, extent: f64) -> Pair<L> {
        let run = self.runs[axis];
        if extent == 0.0 {
            return [run.splat(1.0); 2];
        }
        [run, run.min(run.splat(extent) - self.last_starts[axis])]
    }
}

/// A number for each size of tile: by the row's [`Pair`], and then by the column's.
#[derive(Clone, Copy)]
struct BySize<L>([L; 4]);

macro_rules! by_size {
    (|$size:ident| $value:expr) => {
        BySize([
            by_size!($size = 0, $value),
            by_size!($size = 1, $value),
            by_size!($size = 2, $value),
            by_size!($size = 3, $value),
        ])
    };
    ($size:ident = $at:literal, $value:expr) => {{
        let $size = $at;
        $value
    }};
}

impl<L: Lanes> BySize<L> {
    #[inline(always)]
    fn product(rows: Pair<L>, columns: Pair<L>) -> Self {
        by_size!(|size| rows[size >> 1] * columns[size & 1])
    }

    #[inline(always)]
    fn without(self, other: Self) -> Self {
        by_size!(|size| self.0[size] - other.0[size])
    }
}

impl<L: Lanes> Add for BySize<L> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        by_size!(|size| self.0[size] + other.0[size])
    }
}

impl<L: Lanes> Mul for BySize<L> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        by_size!(|size| self.0[size] * other.0[size])
    }
}

impl<L: Lanes> Mul<L> for BySize<L> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, times: L) -> Self {
        self * Self([times; 4])
    }
}

/// A `Work` for each size of tile. The array pads, so all have the same compute.
#[derive(Clone, Copy)]
struct SizedWork<L> {
    compute: L,
    moved: BySize<L>,
}

impl<L: Lanes> SizedWork<L> {
    #[inline(always)]
    fn duration(self) -> BySize<L> {
        by_size!(|size| self.compute.max(self.moved.0[size]))
    }
}

impl<L: Lanes> Add for SizedWork<L> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self { compute: self.compute + other.compute, moved: self.moved + other.moved }
    }
}

impl<L: Lanes> Mul<L> for SizedWork<L> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, times: L) -> Self {
        Self { compute: self.compute * times, moved: self.moved * times }
    }
}
