//! The cheapest config and named order, by branch and bound.
//!
//! Each regime is cut into *cells*: ranges of configs with the same numbers of tiles. A cell's
//! smallest tile is its most *even* one, which leaves the least ragged edge. A first pass prices
//! that tile in every cell that the cell's floor does not rule out, which nearly always finds the
//! best. A second pass goes through the other tile sizes of the cells that are still *open*, those
//! whose floor could beat the best so far.
//!
//! A *total* is a latency × bandwidth.

mod depths;
mod trials;

use fuseplan_common::meter::{Meter, Metered};
use smallvec::SmallVec;

use self::trials::Rank;
use super::analysis::Analysis;
use super::floor::Floor;
use super::pricer::Pricer;
use super::regimes::{RegimeRooms, regimes};
use super::tiling::{ConfigCell, Tiling};
use super::{TIE, is_at_most};
use crate::schedule::{Config, Order, Traversal};

/// How many prices and floors a search may take: more than a native size of 128 has configs.
const BUDGET: i64 = 1 << 24;
const SHORT_BUDGET: i64 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Thoroughness {
    /// The first pass alone, with a few likely `k` where trying all would be slow.
    Even,
    /// Both passes, but for a millisecond or so at most.
    Brief,
    Exact,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Best {
    pub config: Config,
    pub traversal: Traversal,
    pub latency: f64,
    pub working_set: u64,
    pub steps: u128,
    /// Whether every other config was ruled out.
    pub exact: bool,
}

impl Pricer {
    /// Ties go to fewer steps. `None` if nothing is legal.
    pub fn best(
        &mut self,
        analysis: &Analysis,
        thoroughness: Thoroughness,
        meter: &mut Meter,
    ) -> Metered<Option<Best>> {
        let mut search = ConfigSearch::new(analysis, self, thoroughness, f64::INFINITY, meter);
        search.first_pass(|search| search.budget < 0 && search.best.is_some())?;
        search.second_pass()?;
        let exact = search.keeps_open && search.budget >= 0;
        Ok(search.best.map(|best| Best { exact, ..best }))
    }

    /// False only if [`Thoroughness::Even`] would find nothing at or under `latency`. It takes far
    /// less time than that search where the answer is clear.
    pub fn may_reach(
        &mut self,
        analysis: &Analysis,
        latency: f64,
        meter: &mut Meter,
    ) -> Metered<bool> {
        let ceiling = latency * analysis.hardware.bandwidth * (1.0 + TIE);
        let mut search = ConfigSearch::new(analysis, self, Thoroughness::Even, ceiling, meter);
        let is_open = |search: &ConfigSearch<'_, '_>| search.budget < 0 || search.best.is_some();
        search.first_pass(is_open)?;
        Ok(is_open(&search))
    }

    /// The least capacity at which some config is legal; `None` if the prologue rule allows none.
    pub fn least_working_set(
        &mut self,
        analysis: &Analysis,
        meter: &mut Meter,
    ) -> Metered<Option<u64>> {
        let (mut rooms, mut least) = (RegimeRooms::default(), None);
        for regime in regimes(analysis) {
            let room = if analysis.has_few_shapes() {
                meter.spend(analysis.uses.len())?;
                self.tables.sum_items(analysis, regime.least, &mut self.buffer);
                self.tables.footprint.at(regime.least)
            } else {
                rooms.at(analysis, regime.least, meter)?
            };
            least = Some(room.min(least.unwrap_or(room)));
        }
        Ok(least)
    }
}

/// The least size that cuts each of `extents` into as many runs as `size` does.
#[inline]
fn evened(extents: &[u32], size: u32) -> u32 {
    extents.iter().map(|extent| extent.div_ceil(extent.div_ceil(size))).max().unwrap_or(size)
}

struct ConfigSearch<'a, 'm> {
    analysis: &'a Analysis,
    pricer: &'a mut Pricer,
    meter: &'a mut Meter<'m>,
    /// The best latency × bandwidth, or the most that is of interest.
    total: f64,
    best: Option<Best>,
    budget: i64,
    /// What one price takes from the budget.
    unit: i64,
    /// The orders whose prices can differ in the current regime.
    orders: &'static [Traversal],
    open: Vec<(f64, ConfigCell)>,
    keeps_open: bool,
    /// The latest answer of [`Self::likely_depths`].
    likely: [u32; 3],
    /// The number of the latest cell that has trials, and the rank of the best, if a trial found it.
    cell: u64,
    rank: Rank,
    /// The latest cell and `k` whose steps were counted, and their count.
    counted: ((u64, u32), u128),
}

impl<'a, 'm> ConfigSearch<'a, 'm> {
    fn new(
        analysis: &'a Analysis,
        pricer: &'a mut Pricer,
        thoroughness: Thoroughness,
        total: f64,
        meter: &'a mut Meter<'m>,
    ) -> Self {
        let unit = match analysis.groups.len() {
            1 => analysis.depths.len().max(1),
            groups if analysis.has_few_shapes() => groups * analysis.uses.len(),
            // Each of about `groups²` classes of tiles goes through the depths.
            groups => groups * analysis.uses.len().max(groups * analysis.depths.len()),
        };
        pricer.trials.clear();
        Self {
            analysis,
            pricer,
            meter,
            total,
            best: None,
            budget: if thoroughness == Thoroughness::Exact { BUDGET } else { SHORT_BUDGET },
            unit: unit as i64,
            orders: &[],
            open: Vec::new(),
            keeps_open: thoroughness != Thoroughness::Even,
            likely: [0; 3],
            cell: 0,
            rank: Rank::default(),
            counted: Default::default(),
        }
    }

    #[inline]
    fn charge(&mut self) -> Metered<()> {
        self.charge_for(1)
    }

    #[inline]
    fn charge_for(&mut self, prices: usize) -> Metered<()> {
        self.budget -= self.unit * prices as i64;
        self.meter.spend(self.unit as usize * prices)
    }

    fn enter(&mut self, tiling: Tiling) -> Metered<()> {
        self.finish_trials()?;
        self.charge()?;
        self.meter.spend(self.analysis.uses.len())?;
        self.load(tiling);
        Ok(())
    }

    fn load(&mut self, tiling: Tiling) {
        let Pricer { tables, buffer, .. } = self.pricer;
        tables.sum_items(self.analysis, tiling, buffer);
        let orders = if tables.order_matters(self.analysis, tiling) { 3 } else { 1 };
        self.orders = &Traversal::ALL[..orders];
    }

    /// Whether a config of this total, with no fewer steps than `fewest` has, could be the best.
    #[inline]
    fn could_win(&self, total: f64, fewest: Tiling) -> bool {
        let Some(best) = &self.best else { return total <= self.total };
        total < self.total * (1.0 - TIE)
            || total <= self.total * (1.0 + TIE) && self.analysis.step_count(fewest) < best.steps
    }

    #[inline]
    fn is_worth(&self, floor: f64, most: Tiling) -> bool {
        self.total.is_infinite() || self.budget >= 0 && self.could_win(floor, most)
    }

    #[inline]
    fn largest(&self, most: u32, tiling: impl Fn(u32) -> Tiling) -> u32 {
        self.pricer.tables.footprint.largest(self.analysis.hardware.capacity, most, tiling)
    }

    #[inline]
    fn floor(&mut self, cell: &ConfigCell) -> Metered<Floor> {
        let floor = self.pricer.tables.floor(self.analysis, cell);
        let ConfigCell { least, most } = *cell;
        debug_assert!(self.is_floor_at(floor.tight, [least, Tiling { k: most.k, ..least }, most])?);
        Ok(floor)
    }

    /// Whether no order of these configs beats `floor`. It takes nothing from the budget.
    fn is_floor_at(
        &mut self,
        floor: f64,
        tilings: impl IntoIterator<Item = Tiling>,
    ) -> Metered<bool> {
        let Pricer { tables, scratch, .. } = self.pricer;
        for tiling in tilings {
            for &traversal in self.orders {
                tables.prepare(self.analysis, tiling, traversal);
                let order = Order::Named(traversal);
                let total =
                    tables.total::<false>(self.analysis, tiling, order, scratch, self.meter)?;
                if !is_at_most(floor, total) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn first_pass(&mut self, is_done: impl Fn(&Self) -> bool) -> Metered<()> {
        let (analysis, mut rooms) = (self.analysis, RegimeRooms::default());
        // A regime's floor also holds for those of smaller sizes, which then need no tables.
        let is_mixed = !analysis.is_uniform() && analysis.has_few_shapes();
        let mut floors = SmallVec::<[(Tiling, f64); 8]>::new();
        for regime in regimes(analysis) {
            // The budget cannot end a search that has found nothing, or `None` would be a guess.
            // So where regimes are many, those in which nothing fits must cost next to nothing.
            if !analysis.has_few_shapes()
                && rooms.at(analysis, regime.least, self.meter)? > analysis.hardware.capacity
            {
                continue;
            }
            if is_mixed {
                let larger = floors.iter().filter(|(most, _)| most.contains(regime.most));
                let floor = larger.fold(0.0, |floor, larger| larger.1.max(floor));
                debug_assert!({
                    self.load(regime.least);
                    self.is_floor_at(floor, [regime.least, regime.most])?
                });
                if !self.is_worth(floor, regime.most) {
                    continue;
                }
            }
            self.enter(regime.least)?;
            if is_mixed {
                floors.push((regime.most, self.pricer.tables.floor(analysis, &regime).lasting));
            }
            if floors.last().is_none_or(|&(_, floor)| self.is_worth(floor, regime.most)) {
                self.try_even_tiles(regime, &is_done)?;
                self.finish_trials()?;
            }
            if is_done(self) {
                break;
            }
        }
        Ok(())
    }

    fn try_even_tiles(
        &mut self,
        ConfigCell { least, most }: ConfigCell,
        is_done: &impl Fn(&Self) -> bool,
    ) -> Metered<()> {
        let analysis = self.analysis;
        let mut most_h = self.largest(most.h, |h| Tiling { h, ..least });
        while most_h >= least.h {
            let h = evened(&analysis.heights, most_h).max(least.h);
            let row =
                ConfigCell { least: Tiling { h, ..least }, most: Tiling { h: most_h, ..most } };
            if self.total.is_finite() {
                let floor = self.pricer.tables.floor(analysis, &row).lasting;
                debug_assert!(self.is_floor_at(floor, [least, row.least, row.most])?);
                if !self.is_worth(floor, row.most) {
                    return Ok(());
                }
            }
            let mut most_w = self.largest(most.w, |w| Tiling { w, ..row.least });
            while most_w >= least.w {
                let w = evened(&analysis.widths, most_w).max(least.w);
                let k = self.largest(most.k, |k| Tiling { w, h, k });
                let cell = ConfigCell {
                    least: Tiling { w, ..row.least },
                    most: Tiling { w: most_w, h: most_h, k },
                };
                self.charge()?;
                let floor = self.floor(&cell)?;
                debug_assert!(
                    self.is_floor_at(floor.lasting, [least, Tiling { k: most.k, ..cell.most }])?
                );
                if !self.is_worth(floor.lasting, Tiling { k: most.k, ..cell.most }) {
                    break;
                }
                // The first config is often the best, and its floor then spares the other orders.
                if self.total.is_infinite() || !self.has_trials() {
                    self.try_depths(cell.least, k, floor.tight, false)?;
                } else if self.is_worth(floor.tight, Tiling { k, ..cell.least }) {
                    self.queue_even_tile(cell.least, k)?;
                }
                if is_done(self) {
                    return Ok(());
                }
                if self.keeps_open && self.is_worth(floor.tight, cell.most) {
                    self.open.push((floor.tight, cell));
                }
                // Once memory does not bind, smaller tiles very rarely help.
                if !self.keeps_open && k == most.k {
                    if most_w == most.w {
                        return Ok(());
                    }
                    break;
                }
                most_w = w - 1;
            }
            most_h = h - 1;
        }
        Ok(())
    }

    fn second_pass(&mut self) -> Metered<()> {
        let mut open = std::mem::take(&mut self.open);
        open.retain(|(floor, cell)| self.is_worth(*floor, cell.most));
        open.sort_by(|one, other| one.0.total_cmp(&other.0));
        let mut regime = None;
        for (floor, ConfigCell { least, most }) in open {
            if !self.is_worth(floor, most) {
                continue;
            }
            if regime.replace(self.analysis.regime(least)) != Some(self.analysis.regime(least)) {
                self.enter(least)?;
            }
            if self.has_trials() {
                self.queue_cell(ConfigCell { least, most }, floor)?;
                continue;
            }
            for h in least.h..=most.h {
                let most_w = self.largest(most.w, |w| Tiling { w, h, ..least });
                if most_w < least.w || !self.is_worth(floor, most) {
                    break;
                }
                for w in least.w..=most_w {
                    let k = self.largest(most.k, |k| Tiling { w, h, k });
                    let point =
                        ConfigCell { least: Tiling { w, h, ..least }, most: Tiling { w, h, k } };
                    self.charge()?;
                    let floor = self.floor(&point)?.tight;
                    self.try_depths(point.least, k, floor, true)?;
                    if self.budget < 0 {
                        return Ok(());
                    }
                }
            }
        }
        self.finish_trials()
    }

    fn total<const RELAXED: bool>(&mut self, tiling: Tiling, traversal: Traversal) -> Metered<f64> {
        self.charge()?;
        let Pricer { tables, scratch, .. } = self.pricer;
        tables.prepare(self.analysis, tiling, traversal);
        tables.total::<RELAXED>(self.analysis, tiling, Order::Named(traversal), scratch, self.meter)
    }

    fn try_config(&mut self, tiling: Tiling, traversal: Traversal) -> Metered<()> {
        let total = self.total::<false>(tiling, traversal)?;
        if self.could_win(total, tiling) {
            self.accept(total, tiling, traversal, self.analysis.step_count(tiling));
            self.rank = Rank::default();
        }
        Ok(())
    }

    fn accept(&mut self, total: f64, tiling: Tiling, traversal: Traversal, steps: u128) {
        self.total = total;
        self.best = Some(Best {
            config: tiling.into(),
            traversal,
            latency: total / self.analysis.hardware.bandwidth,
            working_set: self.pricer.tables.footprint.at(tiling),
            steps,
            exact: false,
        });
    }
}
