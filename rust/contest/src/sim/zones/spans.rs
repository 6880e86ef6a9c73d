//! How many tiles of each size a zone has, and how many of them are entered in each way.
//!
//! A condition is a factor of 0 or 1, so that each lane can have its own.

use super::{Entry, FEW_SHAPES, Place, Way};
use crate::sim::lanes::Lanes;

/// For the tiles of a span before its last, and for the last.
pub(super) type Pair<L> = [L; 2];

/// The rows or the columns of the grid.
pub(super) struct Axis<L> {
    pub run: L,
    /// Where each span starts, in tiles, and then where the last ends.
    edges: [L; FEW_SHAPES + 1],
    spans: usize,
}

impl<L: Lanes> Axis<L> {
    #[inline(always)]
    pub fn new(extents: &[u32], run: L) -> Self {
        let mut edges = [run.splat(0.0); FEW_SHAPES + 1];
        for (edge, &extent) in edges[1..].iter_mut().zip(extents) {
            *edge = run.splat(extent.into()).runs_of(run);
        }
        Self { run, edges, spans: extents.len() }
    }

    #[inline(always)]
    pub fn tiles(&self, span: usize) -> Pair<L> {
        let last = self.has_tiles(span);
        [self.edges[span + 1] - self.edges[span] - last, last]
    }

    /// Where the span's last tile starts, in elements.
    #[inline(always)]
    pub fn last_start(&self, span: usize) -> L {
        (self.edges[span + 1] - self.run.splat(1.0)) * self.run
    }

    #[inline(always)]
    fn has_tiles(&self, span: usize) -> L {
        self.edges[span].below(self.edges[span + 1])
    }

    #[inline(always)]
    fn first_tile(&self, span: usize) -> Pair<L> {
        let [others, last] = self.tiles(span);
        let first = others.min(last);
        [first, last - first]
    }

    #[inline(always)]
    fn last_tile(&self, span: usize) -> Pair<L> {
        [self.run.splat(0.0), self.has_tiles(span)]
    }

    /// Whether the spans between these two have no tiles. `later` may be one past the last.
    #[inline(always)]
    fn are_next(&self, earlier: usize, later: usize) -> L {
        self.run.splat(1.0) - self.edges[earlier + 1].below(self.edges[later])
    }

    /// The span's tiles with odd numbers, and whether its first is one.
    #[inline(always)]
    fn odd_tiles(&self, span: usize) -> (Pair<L>, L) {
        let (start, end) = (self.edges[span], self.edges[span + 1]);
        let (before, through) = (start.half(), end.half());
        let last = self.has_tiles(span) * (self.run.splat(1.0) - (end - through - through));
        ([through - before - last, last], start - before - before)
    }
}

#[inline(always)]
fn scaled<L: Lanes>([others, last]: Pair<L>, factor: L) -> Pair<L> {
    [others * factor, last * factor]
}

#[inline(always)]
fn without<L: Lanes>(all: Pair<L>, some: Pair<L>) -> Pair<L> {
    [all[0] - some[0], all[1] - some[1]]
}

impl Entry {
    /// Its tiles in the zone at `place` are those of so many lines, and so many along each.
    #[inline(always)]
    pub(super) fn tiles<L: Lanes>(
        &self,
        axes: &[Axis<L>; 2],
        place: Place,
        axis: usize,
        snakes: bool,
    ) -> [Pair<L>; 2] {
        let (lines, along) = (&axes[axis], &axes[1 - axis]);
        let (line, span) = (place[axis], place[1 - axis]);
        let (from_line, from_span) = (self.from[axis], self.from[1 - axis]);
        let in_line = match self.way {
            Way::Start => return [lines.first_tile(0), along.first_tile(0)],
            Way::Forward => {
                let follows = along.has_tiles(from_span) * along.are_next(from_span, span);
                scaled(along.first_tile(span), follows)
            }
            Way::Backward => {
                let follows = along.has_tiles(from_span) * along.are_next(span, from_span);
                scaled(along.last_tile(span), follows)
            }
            Way::NearTurn => along.first_tile(0),
            Way::FarTurn => scaled(along.last_tile(span), along.are_next(span, along.spans)),
            Way::Wrap => {
                let is_end = along.has_tiles(from_span) * along.are_next(from_span, along.spans);
                scaled(along.first_tile(0), is_end)
            }
        };
        // The lines that run in this direction, and the span's first if it is one of them.
        let (mut all, mut first) = (lines.tiles(line), lines.first_tile(line));
        if snakes {
            let (odd, starts_odd) = lines.odd_tiles(line);
            let odd_first = scaled(first, starts_odd);
            (all, first) = match self.way {
                Way::Backward | Way::FarTurn => (odd, odd_first),
                _ => (without(all, odd), without(first, odd_first)),
            };
        }
        let of_lines = match self.way {
            Way::Forward | Way::Backward => all,
            _ if from_line == line => without(all, first),
            _ => scaled(first, lines.has_tiles(from_line) * lines.are_next(from_line, line)),
        };
        [of_lines, in_line]
    }
}
