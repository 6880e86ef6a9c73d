//! Counts what one group's loops do, by visiting one tile of each kind.
//!
//! A loop's full tiles are translations of each other, so one visit stands for all of them, up to
//! the next tile at which some index crosses the edge of its tensor. Only the tiles that straddle
//! an edge are visited one by one.

use super::row::{BODY_COUNTS, Layout, ROOM_COUNTS, WORK_COUNTS};
use crate::masks::{Mask, has, members};
use crate::plan::Plan;
use crate::plan::walks::{Axis, Level, Measure, Span, View};
use crate::workload::reach;

/// How many measures one walk may take.
pub(super) const MOST_MEASURES: usize = 1 << 24;
const MOST_AXES: usize = 16;

/// From the first value to one past the last.
type Run = (i64, i64);

pub(super) struct Walker<'a> {
    plan: &'a Plan,
    tiles: &'a [u64],
    layout: Layout,
    row: &'a mut [f64],
    measures: usize,
}

impl<'a> Walker<'a> {
    /// Fills `row`, and returns how many measures that took. `runs` is room for every rank's tile
    /// at each depth.
    pub(super) fn count(
        plan: &'a Plan,
        group: &[Level],
        tiles: &'a [u64],
        layout: Layout,
        runs: &mut [Run],
        row: &'a mut [f64],
    ) -> Option<usize> {
        row.fill(0.0);
        runs.iter_mut().zip(&plan.extents).for_each(|(run, &extent)| *run = (0, extent));
        let mut walker = Self { plan, tiles, layout, row, measures: 0 };
        walker.visit(group, runs, plan.bodies[0].works, 1.0)?;
        Some(walker.measures)
    }

    /// `levels` are one and those inside it. `runs` starts with its tiles, and `busy` are the works
    /// that have anything to do in it.
    fn visit(&mut self, levels: &[Level], runs: &mut [Run], busy: Mask, times: f64) -> Option<()> {
        let (level, mut inside) = (&levels[0], &levels[1..]);
        self.measures += level.effort;
        if self.measures > MOST_MEASURES {
            return None;
        }
        let (own, deeper) = runs.split_at_mut(self.plan.extents.len());
        for measure in level.measures.of(&self.plan.walks.measures) {
            self.take(measure, own, busy, times);
        }
        while let Some(next) = inside.first() {
            let (inner, later) = inside.split_at(1 + next.inside);
            self.run_loop(inner, own, deeper, busy, times)?;
            inside = later;
        }
        Some(())
    }

    fn run_loop(
        &mut self,
        levels: &[Level],
        outer: &[Run],
        runs: &mut [Run],
        busy: Mask,
        times: f64,
    ) -> Option<()> {
        let (plan, level) = (self.plan, &levels[0]);
        let drivers = plan.bodies[level.body].drivers.iter().filter(|&&(work, _)| has(busy, work));
        let drivers = drivers.map(|&(work, rank)| (work, plan.works[work].first_rank + rank));
        let Some((first, end)) = drivers.clone().map(|(_, rank)| outer[rank]).reduce(hull) else {
            return Some(());
        };
        let tile = self.tiles[level.body - 1].min((end - first) as u64) as i64;
        runs[..outer.len()].copy_from_slice(outer);
        let mut start = first;
        while start < end {
            let (mut inner, mut alike) =
                (0, if level.begins_sums && start == first { 1 } else { i64::MAX });
            for (work, rank) in drivers.clone() {
                let (low, high) = outer[rank];
                runs[rank] = (start.max(low), (start + tile).min(high));
                inner |= Mask::from(runs[rank].0 < runs[rank].1) << work;
                alike = alike.min(tiles_alike((start - low, start + tile - low), high - low, tile));
            }
            inner = self.follow(level, runs, busy, inner);
            for edge in level.edges.of(&plan.walks.edges).iter().filter(|x| has(inner, x.work)) {
                let (run, step) = (self.reach(&edge.axis, runs), edge.speed.saturating_mul(tile));
                alike = alike.min(tiles_alike(run, edge.axis.size, step));
            }
            if inner != 0 {
                self.visit(levels, runs, inner, times * alike as f64)?;
                if end - start < tile {
                    self.row[BODY_COUNTS * level.body + 1] -=
                        times * (start + tile - end) as f64 / tile as f64;
                }
            }
            start += alike * tile;
        }
        Some(())
    }

    /// Gives each follower the tile that its readers need, and adds those with one to `inner`.
    #[inline]
    fn follow(&self, level: &Level, runs: &mut [Run], busy: Mask, mut inner: Mask) -> Mask {
        for follower in level.followers.of(&self.plan.walks.followers) {
            let first_rank = self.plan.works[follower.work].first_rank;
            let mut is_needed = false;
            for view in self.busy_views(follower.views, inner) {
                if !has(busy, follower.work) || !self.touches(view, runs) {
                    continue;
                }
                for (rank, axis) in members(follower.ranks).zip(self.axes(view)) {
                    let (run, own) = (self.clipped(axis, runs), &mut runs[first_rank + rank]);
                    *own = if is_needed { hull(*own, run) } else { run };
                }
                is_needed = true;
            }
            inner |= Mask::from(is_needed) << follower.work;
        }
        inner
    }

    #[inline]
    fn busy_views(&self, views: Span, busy: Mask) -> impl Iterator<Item = &'a View> + use<'a> {
        views.of(&self.plan.walks.views).iter().filter(move |view| has(busy, view.work))
    }

    #[inline]
    fn axes(&self, view: &View) -> &'a [Axis] {
        view.axes.of(&self.plan.walks.axes)
    }

    #[inline]
    fn reach(&self, axis: &Axis, runs: &[Run]) -> Run {
        reach(axis.terms.of(&self.plan.walks.terms), axis.offset, |rank| runs[rank])
    }

    /// Without the padding.
    #[inline]
    fn clipped(&self, axis: &Axis, runs: &[Run]) -> Run {
        let (start, end) = self.reach(axis, runs);
        (start.max(0), end.min(axis.size))
    }

    #[inline]
    fn touches(&self, view: &View, runs: &[Run]) -> bool {
        self.axes(view).iter().map(|axis| self.clipped(axis, runs)).all(|(start, end)| start < end)
    }

    /// The points of some of a work's ranks.
    #[inline]
    fn size(&self, work: usize, ranks: Mask, runs: &[Run]) -> i64 {
        let own = &runs[self.plan.works[work].first_rank..];
        members(ranks).map(|rank| own[rank].1 - own[rank].0).product()
    }

    #[inline]
    fn elements(&self, view: &View, runs: &[Run]) -> f64 {
        let clipped = self.axes(view).iter().map(|axis| self.clipped(axis, runs));
        let others: i64 = clipped.map(|(start, end)| (end - start).max(0)).product();
        (others * self.size(view.work, view.plain, runs)) as f64
    }

    #[inline]
    fn take(&mut self, measure: &Measure, runs: &[Run], busy: Mask, times: f64) {
        let size = |view: &View, ranks: Mask| self.size(view.work, ranks, runs);
        match measure {
            &Measure::Body { body, works } if busy & works != 0 => {
                self.row[BODY_COUNTS * body] += times;
                self.row[BODY_COUNTS * body + 1] += times;
            }
            Measure::Loaded { room, view } if has(busy, view.work) => {
                self.add_entries(*room, self.elements(view, runs), false, times);
            }
            &Measure::Shared { room, views } => {
                self.add_entries(room, self.shared_elements(views, runs, busy), false, times);
            }
            Measure::Made { room, view, summed } if has(busy, view.work) => {
                let own = &runs[self.plan.works[view.work].first_rank..];
                let is_fresh = members(*summed).all(|rank| own[rank].0 == 0);
                self.add_entries(*room, self.elements(view, runs), is_fresh, times);
            }
            Measure::InFlight { view, rows } if has(busy, view.work) => {
                let most = [self.elements(view, runs), size(view, *rows) as f64];
                let counts = &mut self.work_counts(view.work)[7..];
                counts.iter_mut().zip(most).for_each(|(count, own)| *count = count.max(own));
            }
            Measure::Vector { view, ranks } if has(busy, view.work) => {
                let own = [1.0, size(view, *ranks) as f64, self.elements(view, runs)];
                self.add_runs(view.work, &own, times);
            }
            Measure::Matrix { view, ranks, owns_stream } if has(busy, view.work) => {
                let chip = &self.plan.chip;
                let [b, streamed, down, across] = self.plan.works[view.work]
                    .letters
                    .map(|letter| size(view, letter & ranks) as u64);
                let (rows, columns) = (parts(down, chip.rows), parts(across, chip.columns));
                let turns = parts(b * rows * columns, chip.arrays);
                let cycles = if *owns_stream { chip.pass_cycles(streamed) } else { 1 };
                let own = [
                    1.0,
                    (b * streamed * down * across) as f64,
                    self.elements(view, runs),
                    turns as f64 * cycles as f64,
                    (b * streamed * down * columns) as f64,
                    (b * down * across) as f64,
                    (b * streamed * across * rows) as f64,
                ];
                self.add_runs(view.work, &own, times);
            }
            _ => {}
        }
    }

    /// Of the box around all that the busy views touch.
    fn shared_elements(&self, views: Span, runs: &[Run], busy: Mask) -> f64 {
        let mut all: Option<[Run; MOST_AXES]> = None;
        for view in self.busy_views(views, busy).filter(|view| self.touches(view, runs)) {
            let is_first = all.is_none();
            for (own, axis) in
                all.get_or_insert([(0, 1); MOST_AXES]).iter_mut().zip(self.axes(view))
            {
                let run = self.clipped(axis, runs);
                *own = if is_first { run } else { hull(*own, run) };
            }
        }
        all.map_or(0, |all| all.iter().map(|(start, end)| end - start).product()) as f64
    }

    #[inline]
    fn add_entries(&mut self, room: usize, elements: f64, is_fresh: bool, times: f64) {
        if elements > 0.0 {
            let counts = &mut self.row[self.layout.rooms + ROOM_COUNTS * room..][..ROOM_COUNTS];
            counts[0] += times;
            counts[1] += times * elements;
            counts[2] += if is_fresh { times } else { 0.0 };
            counts[3] = counts[3].max(elements);
        }
    }

    #[inline]
    fn work_counts(&mut self, work: usize) -> &mut [f64] {
        &mut self.row[self.layout.works + WORK_COUNTS * work..][..WORK_COUNTS]
    }

    #[inline]
    fn add_runs(&mut self, work: usize, own: &[f64], times: f64) {
        self.work_counts(work).iter_mut().zip(own).for_each(|(count, own)| *count += times * own);
    }
}

/// Rounded up. Most groups have no rank of a letter, and most chips one array.
#[inline]
fn parts(whole: u64, part: u64) -> u64 {
    match () {
        () if whole <= part => 1,
        () if part == 1 => whole,
        () => whole.div_ceil(part),
    }
}

#[inline]
fn hull(a: Run, b: Run) -> Run {
    (a.0.min(b.0), a.1.max(b.1))
}

/// For how many tiles a run that moves by `step` stays inside `0..size`, or stays outside it.
#[inline]
fn tiles_alike((start, end): Run, size: i64, step: i64) -> i64 {
    // Mirrored, a run that moves down is one that moves up.
    let (start, end) = if step < 0 { (size - end, size - start) } else { (start, end) };
    let room = match () {
        () if start >= size => return i64::MAX,
        () if end <= 0 => -end,
        () if start >= 0 && end <= size => size - end,
        () => return 1,
    };
    parts(room as u64 + 1, step.unsigned_abs()) as i64
}
