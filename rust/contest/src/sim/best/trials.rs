//! For a few sink shapes, the search prices its configs a block at a time.
//!
//! Floors are looser there, so more cells stay open. But within a cell each slice's length is linear
//! in `h`, and a step takes the larger of two linear sums. So at one `w` and `k` the total is convex
//! in `h`, and likewise in `w`. A trial *walks* along the cell's longer side only while it gains.

use fuseplan_common::meter::Metered;
use pulp::Arch;

use super::ConfigSearch;
use crate::schedule::Traversal;
use crate::sim::TIE;
use crate::sim::block::{BLOCK, BlockPricer, first_rows};
use crate::sim::pricer::{Trial, Trials};
use crate::sim::tiling::ConfigCell;
use crate::sim::tiling::Tiling;

/// So many configs of a block take from the budget what one alone does.
const CONFIGS_A_PRICE: usize = 8;

/// Of configs that tie in latency and in steps, the one with the least rank wins.
pub(super) type Rank = (u64, u32, u32, usize, std::cmp::Reverse<u32>);

impl Trials {
    /// A search that was stopped may have left some.
    pub(super) fn clear(&mut self) {
        self.waiting.clear();
    }
}

impl ConfigSearch<'_, '_> {
    /// Whether the current regime is priced by trials.
    #[inline]
    pub(super) fn has_trials(&self) -> bool {
        !self.analysis.is_uniform() && self.pricer.tables.has_formula(self.analysis)
    }

    /// The first pass over a cell. Later floors rule out more if the best is not long out of date.
    pub(super) fn queue_even_tile(&mut self, least: Tiling, most_k: u32) -> Metered<()> {
        self.cell += 1;
        let mut previous = u32::MAX;
        for k in if most_k == least.k { [most_k; 3] } else { self.likely_depths(most_k) } {
            if (least.k..previous).contains(&k) {
                self.queue(Tiling { k, ..least }, Tiling { k, ..least })?;
                previous = k;
            }
        }
        let is_due = self.pricer.trials.waiting.len() + 2 >= CONFIGS_A_PRICE;
        if is_due { self.finish_trials() } else { Ok(()) }
    }

    /// The second pass over a cell, none of whose configs beats `floor`.
    pub(super) fn queue_cell(
        &mut self,
        ConfigCell { least, most }: ConfigCell,
        floor: f64,
    ) -> Metered<()> {
        self.cell += 1;
        let walks_down = most.h - least.h >= most.w - least.w;
        // With one depth, a `k` that fits every tile beats any smaller one whose last step is no
        // longer. See `try_depths`.
        let fits_all = self.largest(most.k, |k| Tiling { k, ..most });
        let mut longest = 0;
        for k in (least.k..=most.k).rev() {
            if let [depth] = self.analysis.depths[..] {
                let last = (depth - 1) % k + 1;
                if k <= longest {
                    break;
                } else if last <= longest {
                    continue;
                } else if k <= fits_all {
                    longest = last;
                }
            }
            let (start, end) = (Tiling { k, ..least }, Tiling { k, ..most });
            if !self.is_worth(floor, end) {
                break;
            }
            let lines = if walks_down {
                least.w..=self.largest(most.w, |w| Tiling { w, ..start })
            } else {
                least.h..=self.largest(most.h, |h| Tiling { h, ..start })
            };
            for size in lines {
                if self.budget < 0 {
                    return Ok(());
                }
                let on_line = |at| {
                    if walks_down { Tiling { w: size, ..at } } else { Tiling { h: size, ..at } }
                };
                self.queue(on_line(start), on_line(end))?;
            }
        }
        Ok(())
    }

    #[inline]
    fn queue(&mut self, tiling: Tiling, end: Tiling) -> Metered<()> {
        while self.pricer.trials.waiting.len() == BLOCK {
            self.run_trials()?;
        }
        let trial = Trial { tiling, cell: self.cell, end, before: [f64::INFINITY; 3] };
        self.pricer.trials.waiting.push(trial);
        Ok(())
    }

    /// Must come before the search leaves a regime.
    #[inline]
    pub(super) fn finish_trials(&mut self) -> Metered<()> {
        while !self.pricer.trials.waiting.is_empty() {
            self.run_trials()?;
        }
        Ok(())
    }

    /// Prices all that wait, and keeps those that walk on.
    fn run_trials(&mut self) -> Metered<()> {
        let (analysis, orders) = (self.analysis, self.orders.len());
        let Trials { waiting, block, totals } = &mut self.pricer.trials;
        let (count, block) = (waiting.len(), block.get_or_insert_default());
        waiting.iter().enumerate().for_each(|(row, trial)| block.set(row, trial.tiling));
        totals.resize(Traversal::ALL.len(), [0.0; BLOCK]);
        for (&traversal, totals) in self.orders.iter().zip(totals) {
            self.pricer.tables.prepare(analysis, waiting[0].tiling, traversal);
            let tables = &self.pricer.tables;
            let pricer = BlockPricer { arch: Arch::new(), analysis, tables, traversal };
            pricer.totals(block, first_rows(count), totals);
        }
        self.charge_for(orders * count.div_ceil(CONFIGS_A_PRICE))?;

        let mut kept = 0;
        for row in 0..count {
            let mut trial = self.pricer.trials.waiting[row];
            let (Tiling { w, h, k }, end) = (trial.tiling, trial.end);
            let (left, mut gains) = ((end.w - w) + (end.h - h), false);
            for order in 0..orders {
                let total = self.pricer.trials.totals[order][row];
                if total <= self.total * (1.0 + TIE) {
                    self.offer(
                        total,
                        trial.tiling,
                        (trial.cell, h, w, order, std::cmp::Reverse(k)),
                    );
                }
                // No later step of the walk gains more than this one did.
                let gain = std::mem::replace(&mut trial.before[order], total) - total;
                gains |= left > 0
                    && gain > 0.0
                    && total - gain * f64::from(left) <= self.total * (1.0 + TIE);
            }
            trial.tiling = Tiling { w: end.w.min(w + 1), h: end.h.min(h + 1), k };
            if gains && self.budget >= 0 && self.fits(trial.tiling) {
                self.pricer.trials.waiting[kept] = trial;
                kept += 1;
            }
        }
        self.pricer.trials.waiting.truncate(kept);
        Ok(())
    }

    #[inline]
    fn fits(&self, tiling: Tiling) -> bool {
        self.pricer.tables.footprint.at(tiling) <= self.analysis.hardware.capacity
    }

    /// Trials are not priced in the order of their ranks, so a tie may go to the later one.
    fn offer(&mut self, total: f64, tiling: Tiling, rank: Rank) {
        let (cell, _, _, order, _) = rank;
        // Where latency is flat, thousands tie. The steps are the same across a cell.
        if self.counted.0 != (cell, tiling.k) {
            self.counted = ((cell, tiling.k), self.analysis.step_count(tiling));
        }
        let steps = self.counted.1;
        let wins = self.best.map_or(total <= self.total, |best| {
            total < self.total * (1.0 - TIE) || (steps, rank) < (best.steps, self.rank)
        });
        if wins {
            self.accept(total, tiling, self.orders[order], steps);
            self.rank = rank;
        }
    }
}
