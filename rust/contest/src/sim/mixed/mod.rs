//! Latency for sinks of any shapes.
//!
//! A *class* is a set of tiles that cost the same, and a *term* is work that is always paid for at
//! the same times. One tile of each class is priced, term by term.
//!
//! The rule for one tile is here. For many shapes, `lines` sorts the classes into lines, `ranges`
//! applies the rule to a whole line, and `sweep` sums the result.

mod lines;
mod ranges;
mod sweep;

use std::ops::Range;

pub(crate) use lines::{FEW_SHAPES, Tour};

use fuseplan_common::meter::{Meter, Metered};
use rustc_hash::FxHashMap;

use crate::graph::Shape;
use crate::schedule::Order;
use crate::sim::analysis::Analysis;
use crate::sim::grid::{Bands, Tile};
use crate::sim::items::Item;
use crate::sim::needs::{Source, Steps};
use crate::sim::tiling::Tiling;
use crate::sim::work::Work;

/// A sink group's need for a term.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Need {
    pub group: u32,
    pub shape: Shape,
    pub steps: Steps,
}

/// One item, the stores of one group, or several of those that are always paid together.
#[derive(Clone, Debug)]
pub(crate) struct Term {
    /// The first item's; `None` for stores.
    pub source: Option<Source>,
    pub by_row: bool,
    pub by_column: bool,
    /// For work done in each step, the index of its depth.
    pub depth: Option<usize>,
    pub work: Work,
    pub needs: Range<usize>,
}

/// When a tile pays a term.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Charge {
    First,
    /// For each unit of the depth with this index.
    PerDepth(usize),
    /// In the last of several steps.
    Last,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Mixed {
    pub terms: Vec<Term>,
    pub needs: Vec<Need>,
    /// The size of the whole inputs.
    pub whole: f64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct MixedScratch {
    bands: Bands,
    tile: TileWork,
}

/// All that one tile pays.
#[derive(Clone, Debug, Default)]
pub(crate) struct TileWork {
    first: Work,
    last: Work,
    /// For each depth up to the tile's deepest: its own work per unit, and that of all deeper too.
    rates: Vec<(Work, Work)>,
}

/// Where a tile starts, and the depth at which its last step does.
#[derive(Clone, Copy)]
struct TileOrigin {
    top: u32,
    left: u32,
    depth: u32,
    last_start: u32,
}

impl TileOrigin {
    #[inline]
    fn new(analysis: &Analysis, tiling: Tiling, [row, column]: Tile) -> Self {
        let mut place =
            Self { top: row * tiling.h, left: column * tiling.w, depth: 0, last_start: 0 };
        let live = analysis.groups.iter().filter(|group| place.overlaps(group.shape));
        place.depth = live.map(|group| group.depth).max().unwrap_or(0);
        place.last_start = place.depth.saturating_sub(1) / tiling.k * tiling.k;
        place
    }

    #[inline]
    fn overlaps(self, shape: Shape) -> bool {
        self.top < shape.height && self.left < shape.width
    }

    #[inline]
    fn steps(self, needs: &[Need]) -> Steps {
        let live = needs.iter().filter(|need| self.overlaps(need.shape));
        live.fold(Steps::default(), |all, need| all.union(need.steps))
    }
}

impl Mixed {
    /// Starts again with the stores alone.
    pub fn reset(&mut self, analysis: &Analysis) {
        self.terms.clear();
        self.needs.clear();
        self.whole = 0.0;
        for (index, group) in (0..).zip(&analysis.groups).filter(|(_, group)| group.stores > 0) {
            self.needs.push(Need { group: index, shape: group.shape, steps: Steps::LAST });
            self.terms.push(Term {
                source: None,
                by_row: true,
                by_column: true,
                depth: None,
                work: Work { compute: 0.0, moved: group.stores.into() },
                needs: self.needs.len() - 1..self.needs.len(),
            });
        }
    }

    /// Adds the item as a term of its own.
    pub fn add(&mut self, analysis: &Analysis, item: &Item<'_>) {
        if item.is_whole_input() {
            self.whole += item.work.moved;
            return;
        }
        let start = self.needs.len();
        self.needs.extend(item.uses.iter().map(|one| Need {
            group: one.group,
            shape: analysis.groups[one.group as usize].shape,
            steps: one.steps,
        }));
        let extent = item.uses[0].steps.depth;
        self.terms.push(Term {
            source: Some(item.source),
            by_row: item.by_row(),
            by_column: item.by_column(),
            depth: item.by_step.then(|| analysis.depths.partition_point(|&depth| depth < extent)),
            work: item.work,
            needs: start..self.needs.len(),
        });
    }

    /// Folds the newest term into a recent one that is paid at the same times, if there is one.
    pub fn merge_newest(&mut self) {
        const RECENT: usize = 32;
        let Some((newest, older)) = self.terms.split_last_mut() else { return };
        let key = |t: &Term| (t.by_row, t.by_column, t.depth, &self.needs[t.needs.clone()]);
        if let Some(twin) = older.iter_mut().rev().take(RECENT).find(|t| key(t) == key(newest)) {
            twin.work += newest.work;
            self.needs.truncate(newest.needs.start);
            self.terms.pop();
        }
    }

    /// Where shapes are many, twins lie too far apart for [`Self::merge_newest`]. This folds them.
    pub fn merge_distant(&mut self, analysis: &Analysis) {
        if analysis.has_few_shapes() {
            return;
        }
        let mut places = FxHashMap::default();
        for term in std::mem::take(&mut self.terms) {
            let key = (term.by_row, term.by_column, term.depth, &self.needs[term.needs.clone()]);
            match *places.entry(key).or_insert(self.terms.len()) {
                twin if twin < self.terms.len() => self.terms[twin].work += term.work,
                _ => self.terms.push(term),
            }
        }
    }

    /// Calls `pay` for everything that `tile` pays after `previous`, whole inputs aside.
    /// Returns the depth of the tile's deepest MatMul.
    #[inline]
    pub fn for_each_charge(
        &self,
        analysis: &Analysis,
        tiling: Tiling,
        (tile, previous): (Tile, Option<Tile>),
        mut pay: impl FnMut(&Term, Charge, Work),
    ) -> u32 {
        let here = TileOrigin::new(analysis, tiling, tile);
        let before = previous.map(|tile| TileOrigin::new(analysis, tiling, tile));
        for term in &self.terms {
            let needs = &self.needs[term.needs.clone()];
            let steps = here.steps(needs);
            if steps == Steps::default() {
                continue;
            }
            let shape = needs[0].shape;
            let h = if term.by_row { tiling.h.min(shape.height - here.top) } else { 1 };
            let w = if term.by_column { tiling.w.min(shape.width - here.left) } else { 1 };
            let work = term.work.stretched(f64::from(h) * f64::from(w));
            if let Some(depth) = term.depth {
                pay(term, Charge::PerDepth(depth), work);
                continue;
            }
            let is_held_over = |before: TileOrigin| {
                let held = before.steps(needs);
                (held.last || held.depth > before.last_start)
                    && (!term.by_row || before.top == here.top)
                    && (!term.by_column || before.left == here.left)
            };
            if (steps.depth > 0 || here.last_start == 0) && !before.is_some_and(is_held_over) {
                pay(term, Charge::First, work);
            }
            if steps.last && steps.depth + tiling.k <= here.last_start {
                pay(term, Charge::Last, work);
            }
        }
        here.depth
    }

    /// Latency × bandwidth in a checked order. See `Uniform::named` for `RELAXED`.
    pub fn total<const RELAXED: bool>(
        &self,
        analysis: &Analysis,
        tiling: Tiling,
        order: Order<'_>,
        MixedScratch { bands, tile }: &mut MixedScratch,
        meter: &mut Meter,
    ) -> Metered<f64> {
        let mut total = 0.0;
        bands.fill(analysis, tiling);
        self.for_each_tile(Tour { analysis, tiling, bands, order }, tile, meter, |class, tile| {
            let mut time = 0.0;
            if let (true, &[(rate, _)]) = (RELAXED, &tile.rates[..]) {
                let k = f64::from(tiling.k);
                let middle = (f64::from(analysis.depths[0]) - 2.0 * k) * rate.duration();
                time =
                    (tile.first + rate * k).duration() + middle + (tile.last + rate * k).duration();
            } else {
                tile.for_each_run(analysis, tiling, |count, work| {
                    time += f64::from(count) * work.duration();
                });
            }
            total += class.count as f64 * time;
        })?;
        Ok(total)
    }
}

impl TileWork {
    #[inline]
    pub fn fill(
        &mut self,
        mixed: &Mixed,
        analysis: &Analysis,
        tiling: Tiling,
        at: (Tile, Option<Tile>),
    ) {
        self.first = Work { compute: 0.0, moved: if at.1.is_none() { mixed.whole } else { 0.0 } };
        self.last = Work::default();
        self.rates.clear();
        self.rates.resize(analysis.depths.len(), Default::default());
        let deepest = mixed.for_each_charge(analysis, tiling, at, |_, charge, work| match charge {
            Charge::First => self.first += work,
            Charge::PerDepth(depth) => self.rates[depth].0 += work,
            Charge::Last => self.last += work,
        });
        self.finish(analysis, tiling, deepest);
    }

    /// Completes `rates` from each depth's own work.
    #[inline]
    fn finish(&mut self, analysis: &Analysis, tiling: Tiling, deepest: u32) {
        let depths = analysis.depths.partition_point(|&depth| depth <= deepest);
        self.rates.truncate(if deepest > tiling.k { depths } else { 0 });
        let mut onward = Work::default();
        for rate in self.rates.iter_mut().rev() {
            onward += rate.0;
            rate.1 = onward;
        }
    }

    /// The tile's steps in order, as runs of equal ones: how many, and what each does.
    #[inline]
    pub fn for_each_run(
        &self,
        analysis: &Analysis,
        tiling: Tiling,
        mut visit: impl FnMut(u32, Work),
    ) {
        let k = f64::from(tiling.k);
        visit(1, self.rates.first().map_or(self.first, |&(_, all)| self.first + all * k));
        let mut done = 1;
        // The short final runs of the depths that finish in the coming step.
        let mut tails = Work::default();
        for (at, (&(own, onward), &extent)) in self.rates.iter().zip(&analysis.depths).enumerate() {
            let full = (extent - 1) / tiling.k;
            if full == 0 {
                continue;
            }
            if full > done {
                visit(full - done, onward * k);
            }
            done = full;
            tails += own * f64::from(extent - full * tiling.k);
            match self.rates.get(at + 1) {
                None => visit(1, tails + self.last),
                Some(&(_, deeper)) if analysis.depths[at + 1] > (full + 1) * tiling.k => {
                    visit(1, std::mem::take(&mut tails) + deeper * k);
                    done += 1;
                }
                Some(_) => {}
            }
        }
    }
}
