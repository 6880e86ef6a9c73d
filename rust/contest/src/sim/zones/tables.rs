//! The rule of [`Mixed::for_each_charge`], applied to whole zones.

use std::ops::Range;

use super::{Entry, Gate, Piece, Place, Rate, Sum, Terms, Way, Zone, Zones};
use crate::graph::Shape;
use crate::schedule::Traversal;
use crate::sim::analysis::Analysis;
use crate::sim::bits::members;
use crate::sim::mixed::{Mixed, Term};
use crate::sim::needs::Steps;
use crate::sim::tiling::Tiling;
use crate::sim::work::Work;

impl Zones {
    /// Any `tiling` of the regime gives the same tables.
    #[inline]
    pub fn prepare(
        &mut self,
        analysis: &Analysis,
        mixed: &Mixed,
        tiling: Tiling,
        traversal: Traversal,
    ) {
        if self.zones.is_empty() {
            self.fill_zones(analysis, mixed, tiling);
        }
        if self.entries[traversal as usize].is_empty() {
            self.fill_entries(mixed, traversal);
        }
    }

    fn fill_zones(&mut self, analysis: &Analysis, mixed: &Mixed, tiling: Tiling) {
        let hardware = &analysis.hardware;
        self.cut(0, &analysis.heights, tiling.h, hardware.native_h);
        self.cut(1, &analysis.widths, tiling.w, hardware.native_w);
        self.moving = [0; 2];
        for (at, term) in mixed.terms.iter().enumerate() {
            self.moving[0] |= Terms::from(term.by_row) << at;
            self.moving[1] |= Terms::from(term.by_column) << at;
        }
        for row in 0..self.extents[0].len() {
            for column in 0..self.extents[1].len() {
                let zone = self.zone(analysis, mixed, [row, column], tiling.k);
                self.zones.push(zone);
            }
        }
    }

    fn cut(&mut self, axis: usize, extents: &[u32], run: u32, native: u32) {
        let covered = extents.partition_point(|&extent| extent <= run);
        self.longest[axis] = extents.get(covered).map_or(native, |next| native.min(next - 1));
        self.extents[axis].clear();
        self.extents[axis].push(extents[0]);
        self.extents[axis].extend(&extents[covered.max(1)..]);
    }

    fn zone(&mut self, analysis: &Analysis, mixed: &Mixed, place: Place, k: u32) -> Zone {
        let mut zone = Zone { place, ..Zone::default() };
        for (at, group) in analysis.groups.iter().enumerate() {
            if self.is_live(group.shape, place) {
                zone.live |= 1 << at;
                zone.depth = zone.depth.max(group.depth);
            }
        }
        let (mut stepped, mut closing): (Terms, Terms) = (0, 0);
        for (at, term) in mixed.terms.iter().enumerate() {
            let (steps, bit) = (self.steps(mixed, term, place), |is| Terms::from(is) << at);
            if steps == Steps::default() {
                continue;
            }
            if term.depth.is_some() {
                stepped |= bit(true);
                continue;
            }
            let is_held = steps.last || steps.depth == zone.depth;
            zone.needed |= bit(steps.depth > 0 || zone.depth <= k);
            zone.held |= bit(is_held);
            zone.maybe_held |= bit(!is_held);
            closing |= bit(steps.last && zone.depth > steps.depth.max(k));
        }
        zone.rates = self.add_rates(analysis, mixed, stepped);
        zone.closing = self.sum(mixed, closing, |zones, _, term| {
            let shallow = zones.steps(mixed, term, place).depth;
            (shallow > 0).then_some(Gate { shallow, deep: zone.depth, gap: 1 })
        });
        zone
    }

    fn add_rates(&mut self, analysis: &Analysis, mixed: &Mixed, mut left: Terms) -> Range<usize> {
        let start = self.rates.len();
        while let Some(deepest) = members(left).filter_map(|at| mixed.terms[at].depth).max() {
            let own = members(left).filter(|&at| mixed.terms[at].depth == Some(deepest));
            let own = own.fold(0, |terms, at| terms | 1 << at);
            let sum = self.sum(mixed, own, |_, _, _| None);
            self.rates.push(Rate { depth: analysis.depths[deepest].into(), sum });
            left &= !own;
        }
        start..self.rates.len()
    }

    fn fill_entries(&mut self, mixed: &Mixed, traversal: Traversal) {
        let axis = traversal.line_axis();
        let mut start = self.sum(mixed, self.zones[0].needed, |_, _, _| None);
        start.fixed.moved += mixed.whole;
        let start = Entry { zone: 0, from: [0; 2], way: Way::Start, sum: start };
        self.entries[traversal as usize].push(start);

        let spans = self.extents[1 - axis].len();
        let place = |line, span| if axis == 0 { [line, span] } else { [span, line] };
        for zone in 0..self.zones.len() {
            let here = self.zones[zone].place;
            let (line, span) = (here[axis], here[1 - axis]);
            if self.zones[zone].needed == 0 {
                continue;
            }
            self.zones[zone].within[axis] =
                self.first_step(mixed, zone, zone, self.moving[1 - axis]);
            let (earlier, later) = (self.before(1 - axis, span), self.after(1 - axis, span));
            let (lines_before, last_spans) =
                (self.before(axis, line), self.before(1 - axis, spans));
            let mut enter = |way, from| self.add_entry(mixed, traversal, zone, way, from);
            earlier.for_each(|other| enter(Way::Forward, place(line, other)));
            if traversal != Traversal::Raster {
                later.for_each(|other| enter(Way::Backward, place(line, other)));
            }
            for other in lines_before.start..=line {
                if traversal == Traversal::Raster {
                    let ends = last_spans.clone().filter(|_| span == 0);
                    ends.for_each(|end| enter(Way::Wrap, place(other, end)));
                    continue;
                }
                if span == 0 {
                    enter(Way::NearTurn, place(other, span));
                }
                if last_spans.contains(&span) {
                    enter(Way::FarTurn, place(other, span));
                }
            }
        }
    }

    fn add_entry(
        &mut self,
        mixed: &Mixed,
        traversal: Traversal,
        zone: usize,
        way: Way,
        from: Place,
    ) {
        let axis = traversal.line_axis();
        let moved_on = match way {
            Way::Forward | Way::Backward => self.moving[1 - axis],
            Way::NearTurn | Way::FarTurn => self.moving[axis],
            Way::Start | Way::Wrap => self.moving[0] | self.moving[1],
        };
        let previous = from[0] * self.extents[1].len() + from[1];
        let (here, before) = (&self.zones[zone], &self.zones[previous]);
        let spared = |before: &Zone, moved_on: Terms| {
            [before.held, before.maybe_held].map(|held| held & here.needed & !moved_on)
        };
        let [surely, maybe] = spared(before, moved_on);
        let is_as_within = [surely, maybe] == spared(here, self.moving[1 - axis])
            && (maybe == 0 || before.live == here.live);
        if !is_as_within {
            let sum = self.first_step(mixed, zone, previous, moved_on);
            self.entries[traversal as usize].push(Entry { zone, from, way, sum });
        }
    }

    /// What a tile of `zone` pays first after one of `previous`, whose slices of the terms
    /// `moved_on` are other ones.
    fn first_step(&mut self, mixed: &Mixed, zone: usize, previous: usize, moved_on: Terms) -> Sum {
        let Zone { place, depth: deep, held, maybe_held, .. } = self.zones[previous];
        self.sum(mixed, self.zones[zone].needed & !(held & !moved_on), |zones, at, term| {
            ((maybe_held & !moved_on) >> at & 1 == 1).then(|| Gate {
                shallow: zones.steps(mixed, term, place).depth,
                deep,
                gap: 0,
            })
        })
    }

    #[inline]
    fn sum(
        &mut self,
        mixed: &Mixed,
        terms: Terms,
        gate_of: impl Fn(&Self, usize, &Term) -> Option<Gate>,
    ) -> Sum {
        let (start, mut fixed) = (self.pieces.len(), Work::default());
        for at in members(terms) {
            let term = &mixed.terms[at];
            let Shape { height, width } = mixed.needs[term.needs.start].shape;
            let extents = [height * u32::from(term.by_row), width * u32::from(term.by_column)];
            let (mut work, gate) = (term.work, gate_of(self, at, term));
            if gate.is_none() {
                fixed.compute += std::mem::take(&mut work.compute);
                if extents == [0; 2] || work.moved == 0.0 {
                    fixed.moved += work.moved;
                    continue;
                }
            }
            let extents = extents.map(f64::from);
            match self.pieces[start..].iter_mut().find(|p| (p.extents, p.gate) == (extents, gate)) {
                Some(twin) => twin.work += work,
                None => self.pieces.push(Piece { work, extents, gate }),
            }
        }
        Sum { fixed, pieces: start..self.pieces.len() }
    }

    #[inline]
    fn is_live(&self, shape: Shape, [row, column]: Place) -> bool {
        shape.height >= self.extents[0][row] && shape.width >= self.extents[1][column]
    }

    #[inline]
    fn steps(&self, mixed: &Mixed, term: &Term, place: Place) -> Steps {
        let needs = mixed.needs[term.needs.clone()].iter();
        let live = needs.filter(|need| self.is_live(need.shape, place));
        live.fold(Steps::default(), |all, need| all.union(need.steps))
    }

    /// Whether the span can end in the same tile as the one before, and so have none of its own.
    fn may_be_empty(&self, axis: usize, span: usize) -> bool {
        let extents = &self.extents[axis];
        span > 0 && extents[span] - extents[span - 1] < self.longest[axis]
    }

    /// The spans that the tile just before this one's first can lie in.
    fn before(&self, axis: usize, span: usize) -> Range<usize> {
        (0..span).rfind(|&other| !self.may_be_empty(axis, other)).unwrap_or(0)..span
    }

    /// The spans that the tile just after this one's last can lie in.
    fn after(&self, axis: usize, span: usize) -> Range<usize> {
        let count = self.extents[axis].len();
        let sure = (span + 1..count).find(|&other| !self.may_be_empty(axis, other));
        span + 1..sure.map_or(count, |sure| sure + 1)
    }
}
