//! The charges of [`Mixed::for_each_charge`] for a whole line, as ranges of its bands.
//!
//! Along a line, sinks only drop out and tiles only take fewer steps. So each condition of the rule
//! holds on a few ranges, which end where a sink or a depth does.

use std::ops::Range;

use super::lines::{Line, Tour};
use super::{Charge, Mixed, Need, Term};
use crate::graph::Shape;
use crate::sim::grid::Arrival;
use crate::sim::work::Work;

/// Each tile of `bands` pays `work`: however it was reached, or only after `arrival`.
#[derive(Clone, Debug)]
pub(super) struct RangeCharge {
    pub charge: Charge,
    pub arrival: Option<Arrival>,
    pub bands: Range<u32>,
    pub work: Work,
}

pub(super) struct LineCharges<'a> {
    mixed: &'a Mixed,
    tour: Tour<'a>,
    /// How many bands of rows, and of columns, each sink group overlaps, and each need.
    group_ends: Vec<[u32; 2]>,
    need_ends: Vec<[u32; 2]>,
    line: Line,
    /// For each band of the line in which a sink is live, the depth of the deepest MatMul.
    depths: Vec<u32>,
}

fn extents(shape: Shape) -> [u32; 2] {
    [shape.height, shape.width]
}

impl<'a> LineCharges<'a> {
    pub fn new(mixed: &'a Mixed, tour: Tour<'a>) -> Self {
        let ends = |shape: Shape| {
            let last_tile = [(shape.height - 1) / tour.tiling.h, (shape.width - 1) / tour.tiling.w];
            tour.bands.around(last_tile).map(|band| band + 1)
        };
        Self {
            mixed,
            tour,
            group_ends: tour.analysis.groups.iter().map(|group| ends(group.shape)).collect(),
            need_ends: mixed.needs.iter().map(|need| ends(need.shape)).collect(),
            line: Line { axis: 0, first: 0 },
            depths: Vec::new(),
        }
    }

    pub fn move_to(&mut self, line: Line) {
        self.line = line;
        self.depths.clear();
        for (group, ends) in self.tour.analysis.groups.iter().zip(&self.group_ends) {
            if self.is_live(group.shape) {
                let last = ends[1 - line.axis] as usize - 1;
                self.depths.resize(self.depths.len().max(last + 1), 0);
                self.depths[last] = self.depths[last].max(group.depth);
            }
        }
        for band in (1..self.depths.len()).rev() {
            self.depths[band - 1] = self.depths[band - 1].max(self.depths[band]);
        }
    }

    /// Tiles past these bands have no live sink.
    pub fn depths(&self) -> &[u32] {
        &self.depths
    }

    /// How many bands have a MatMul that is deeper than `depth`. They are the first ones.
    #[inline]
    pub fn deeper_than(&self, depth: u32) -> u32 {
        match self.depths.first() {
            Some(&deepest) if deepest > depth => self.depths.partition_point(|&d| d > depth) as u32,
            _ => 0,
        }
    }

    /// The tile's lengths across the line and along it.
    #[inline]
    fn runs(&self) -> [u32; 2] {
        let runs = [self.tour.tiling.h, self.tour.tiling.w];
        [runs[self.line.axis], runs[1 - self.line.axis]]
    }

    /// How many of the rows or columns that the line starts with are left in `shape`.
    #[inline]
    fn left_of(&self, shape: Shape) -> u32 {
        extents(shape)[self.line.axis].saturating_sub(self.line.first * self.runs()[0])
    }

    #[inline]
    fn is_live(&self, shape: Shape) -> bool {
        self.left_of(shape) > 0
    }

    /// Calls `pay` for all that the line's tiles pay, whole inputs aside. No range is empty.
    #[inline]
    pub fn for_each(&self, mut pay: impl FnMut(&Term, RangeCharge)) {
        let (k, several_steps) = (self.tour.tiling.k, self.deeper_than(self.tour.tiling.k));
        let (mut held, mut carried) = (Cover::default(), Cover::default());
        for term in &self.mixed.terms {
            let needs = &self.mixed.needs[term.needs.clone()];
            // Where it is needed at all, in a tile's first step, and in the last.
            let (mut live, mut first, mut last) = (0, 0, 0);
            // Where a MatMul needs it until the last step, and until the one before.
            held.clear();
            carried.clear();
            for (&Need { shape, steps, .. }, ends) in
                needs.iter().zip(&self.need_ends[term.needs.clone()])
            {
                if !self.is_live(shape) {
                    continue;
                }
                let end = ends[1 - self.line.axis];
                live = live.max(end);
                last = last.max(if steps.last { end } else { 0 });
                if steps.depth > 0 && term.depth.is_none() {
                    first = first.max(end);
                    let finish = steps.depth.next_multiple_of(k);
                    held.add(self.deeper_than(finish)..end);
                    carried.add(self.deeper_than(finish + k)..end);
                }
            }
            if live == 0 {
                continue;
            }
            let slice = self.slice(term, live);
            let mut pay = |charge, arrival, bands| {
                slice.for_each_size(bands, |bands, work| {
                    pay(term, RangeCharge { charge, arrival, bands, work });
                });
            };
            if let Some(depth) = term.depth {
                pay(Charge::PerDepth(depth), None, 0..live);
                continue;
            }
            carried.for_each_gap(last.min(several_steps), |bands| pay(Charge::Last, None, bands));
            // Where a tile has one step, the last is also the first.
            let wanted = [0..first, first.max(several_steps)..live];
            for wanted in wanted.iter().filter(|bands| !bands.is_empty()) {
                if slice.moves_along {
                    pay(Charge::First, None, wanted.clone());
                    continue;
                }
                pay(Charge::First, Some(Arrival::Apart), wanted.clone());
                held.add(0..last);
                held.for_each_gap(live + 1, |Range { start, end }| {
                    // The tile before must lie in the gap. No tile goes forward into band 0.
                    let mut pay = |arrival, start: u32, end: u32| {
                        pay(
                            Charge::First,
                            Some(arrival),
                            start.max(wanted.start)..end.min(wanted.end),
                        );
                    };
                    pay(Arrival::Within, start, end);
                    pay(Arrival::Forward, start + u32::from(start > 0), end + 1);
                    pay(Arrival::Backward, start.max(1) - 1, end - 1);
                });
            }
        }
    }

    #[inline(always)]
    fn slice(&self, term: &Term, live: u32) -> LineSlice {
        let (shape, axis) = (self.mixed.needs[term.needs.start].shape, self.line.axis);
        let (moves, [across, along]) = ([term.by_row, term.by_column], self.runs());
        let work = term
            .work
            .stretched(if moves[axis] { across.min(self.left_of(shape)) } else { 1 }.into());
        if !moves[1 - axis] {
            return LineSlice { moves_along: false, full_bands: live, full: work, ragged: work };
        }
        let rest = extents(shape)[1 - axis] % along;
        LineSlice {
            moves_along: true,
            full_bands: live - u32::from(rest > 0),
            full: work.stretched(along.into()),
            ragged: work.stretched(rest.into()),
        }
    }
}

/// What a term costs on the tiles of one line.
struct LineSlice {
    /// Whether each tile of the line has its own, so that none is held over.
    moves_along: bool,
    full_bands: u32,
    full: Work,
    ragged: Work,
}

impl LineSlice {
    #[inline(always)]
    fn for_each_size(
        &self,
        Range { start, end }: Range<u32>,
        mut visit: impl FnMut(Range<u32>, Work),
    ) {
        if start < end.min(self.full_bands) {
            visit(start..end.min(self.full_bands), self.full);
        }
        if start.max(self.full_bands) < end {
            visit(self.full_bands..end, self.ragged);
        }
    }
}

/// A union of ranges.
#[derive(Default)]
struct Cover {
    /// It holds all the bands before this one. Nearly always that is all there is.
    front: u32,
    others: Vec<Range<u32>>,
}

impl Cover {
    #[inline]
    fn clear(&mut self) {
        self.front = 0;
        self.others.clear();
    }

    #[inline]
    fn add(&mut self, bands: Range<u32>) {
        if bands.start <= self.front {
            self.front = self.front.max(bands.end);
        } else if !bands.is_empty() {
            self.others.push(bands);
        }
    }

    /// The ranges below `end` that it does not hold.
    #[inline]
    fn for_each_gap(&mut self, end: u32, mut visit: impl FnMut(Range<u32>)) {
        if self.others.len() > 1 {
            self.others.sort_unstable_by_key(|bands| bands.start);
        }
        let mut start = self.front;
        for bands in self.others.iter().take_while(|bands| bands.start < end) {
            if start < bands.start {
                visit(start..bands.start);
            }
            start = start.max(bands.end);
        }
        if start < end {
            visit(start..end);
        }
    }
}
