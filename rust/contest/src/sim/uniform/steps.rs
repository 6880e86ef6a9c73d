//! The time of a tile's steps, summed over the tiles of each size.

use super::{Counts, Depth, GridAxis, SAME_COLUMN, SAME_ROW, Uniform};
use crate::sim::lanes::Lanes;
use crate::sim::work::{ByLoop, Work};

/// The steps of a tile at one `k`, for any tile size. Without `KEEPS`, `kept` must be zero.
pub(super) struct TileSteps<'a, L, const KEEPS: bool> {
    depths: &'a [Depth],
    whole: f64,
    k: L,
    count: L,
    last_length: L,
    kept: ByLoop<L>,
    /// What the first step needs and the last no longer holds.
    dropped: ByLoop<L>,
    closing: ByLoop<L>,
}

impl<'a, L: Lanes, const KEEPS: bool> TileSteps<'a, L, KEEPS> {
    #[inline(always)]
    pub fn new<const RELAXED: bool>(uniform: &Uniform, depths: &'a [Depth], k: L) -> Self {
        let one = k.splat(1.0);
        let mut steps = Self {
            depths,
            whole: uniform.whole,
            k,
            count: one,
            last_length: k,
            kept: ByLoop::splat(&uniform.kept, k),
            dropped: ByLoop::splat(&ByLoop::default(), k),
            closing: ByLoop::splat(&uniform.closing, k),
        };
        let Some((deepest, shallower)) = depths.split_last() else { return steps };
        let extent = k.splat(deepest.extent);
        if RELAXED {
            steps.count = extent / k;
        } else {
            steps.count = extent.runs_of(k);
            steps.last_length = extent - (steps.count - one) * k;
        }
        for depth in shallower {
            let count = k.splat(depth.extent).runs_of(k);
            let ends_early = count.below(steps.count);
            steps.dropped.add_scaled(&depth.dropped, ends_early);
            steps.kept.add_scaled(&depth.dropped, one - ends_early);
            steps.closing.add_scaled(&depth.resumed, (count + one).below(steps.count));
        }
        steps
    }

    /// `shared` says what the tiles in each column of `counts` share with the one before.
    #[inline(always)]
    pub(super) fn total<const WAYS: usize>(
        &self,
        rows: &GridAxis<L>,
        columns: &GridAxis<L>,
        shared: [usize; WAYS],
        counts: &Counts<L, WAYS>,
    ) -> L {
        let ([h, last_h], [w, last_w]) = (rows.length, columns.length);
        (self.class::<true, WAYS>(h, w, shared, counts[0][0])
            + self.class::<false, WAYS>(h, last_w, shared, counts[0][1]))
            + (self.class::<false, WAYS>(last_h, w, shared, counts[1][0])
                + self.class::<false, WAYS>(last_h, last_w, shared, counts[1][1]))
    }

    /// The time of the tiles of one size, and of the very first tile too if `FIRST`.
    #[inline(always)]
    fn class<const FIRST: bool, const WAYS: usize>(
        &self,
        h: L,
        w: L,
        shared: [usize; WAYS],
        counts: [L; WAYS],
    ) -> L {
        let mut tiles = counts[0];
        for &count in &counts[1..] {
            tiles = tiles + count;
        }
        if !FIRST && !tiles.any_positive() {
            return h.splat(0.0);
        }
        let (opening, later) = self.on(h, w);
        let (by_row, by_column) = (self.kept.row.stretched(h), self.kept.column.stretched(w));
        let apart = if KEEPS { opening + by_column + by_row } else { opening };
        let mut total = tiles * later;
        if FIRST {
            let mut start = if KEEPS { apart + self.kept.neither } else { apart };
            start.moved = start.moved + h.splat(self.whole);
            total = total + later + start.duration();
        }
        for way in 0..WAYS {
            let first_step = match shared[way] {
                _ if !KEEPS => opening,
                SAME_ROW => opening + by_column,
                SAME_COLUMN => opening + by_row,
                _ => apart,
            };
            total = total + counts[way] * first_step.duration();
        }
        total
    }

    /// The part of the first step that no earlier tile can spare, and the time of all later steps.
    #[inline(always)]
    fn on(&self, h: L, w: L) -> (Work<L>, L) {
        let (zero, one, k) = (h.splat(0.0), h.splat(1.0), self.k);
        let own = self.kept.both.stretched(h * w);
        let Some((deepest, shallower)) = self.depths.split_last() else { return (own, zero) };
        let rate = deepest.own.on_tile(h, w);
        let all = if shallower.is_empty() { rate } else { self.depths[0].onward.on_tile(h, w) };
        let mut opening = if KEEPS { own + all * k } else { all * k };
        let mut last = self.closing.on_tile(h, w);
        let (mut time, mut done) = (zero, one);
        if !shallower.is_empty() {
            opening += self.dropped.on_tile(h, w);
            // The short final runs of the depths that finish in the coming step.
            let mut tails = Work::splat(Work::default(), k);
            for (depth, next) in shallower.iter().zip(&self.depths[1..]) {
                let extent = k.splat(depth.extent);
                let count = extent.runs_of(k);
                let (is_split, full) = (one.below(count), count - one);
                time = time + (full - done).max(zero) * k * depth.onward.on_tile(h, w).duration();
                tails += depth.own.on_tile(h, w) * (extent - full * k);
                let ends = count.below(k.splat(next.extent).runs_of(k));
                time = time + ends * is_split * (tails + next.onward.on_tile(h, w) * k).duration();
                tails = tails * (one - ends);
                done = full + ends;
            }
            last += tails;
        }
        let middle = (self.count - one - done) * k * rate.duration();
        let time = if shallower.is_empty() { middle } else { time + middle };
        (opening, time + (last + rate * self.last_length).duration())
    }
}
