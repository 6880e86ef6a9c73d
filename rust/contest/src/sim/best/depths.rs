//! Which `k` the search tries at one tile size.

use fuseplan_common::meter::Metered;

use super::{ConfigSearch, evened};
use crate::schedule::{Order, Traversal};
use crate::sim::is_at_most;
use crate::sim::pricer::Pricer;
use crate::sim::tiling::Tiling;

impl ConfigSearch<'_, '_> {
    /// Tries one tile size with `k` from `most_k` down to `least.k`, none of which beats `floor`.
    pub(super) fn try_depths(
        &mut self,
        least: Tiling,
        most_k: u32,
        floor: f64,
        all: bool,
    ) -> Metered<()> {
        let at = |k| Tiling { k, ..least };
        if !self.is_worth(floor, at(most_k)) {
            return Ok(());
        }
        for &traversal in self.orders {
            // With thousands of shapes, one price can be the whole budget.
            if self.budget < 0 && self.best.is_some() && !self.analysis.has_few_shapes() {
                break;
            }
            if self.has_trials() && !self.is_worth(floor, at(most_k)) {
                break;
            }
            match self.analysis.depths[..] {
                _ if most_k == least.k => self.try_config(least, traversal)?,
                [depth] if all || self.analysis.is_uniform() => {
                    // A longer first or last step overlaps more of a tile's other work, so a
                    // smaller k can win only if it leaves a longer last step than every larger one.
                    let (mut k, mut longest) = (most_k, 0);
                    while k > longest && k >= least.k {
                        let last = (depth - 1) % k + 1;
                        if last > longest {
                            if last < k && !self.relaxed_could_win(at(k), traversal)? {
                                break;
                            }
                            self.try_config(at(k), traversal)?;
                            longest = last;
                        }
                        k -= 1;
                    }
                }
                _ if all => {
                    for k in (least.k..=most_k).rev() {
                        if !self.is_worth(floor, at(k)) {
                            break;
                        }
                        self.try_config(at(k), traversal)?;
                    }
                }
                _ => self.try_likely_depths(least, most_k, floor, traversal)?,
            }
        }
        Ok(())
    }

    /// The longest step, the most even one, and the longest that divides the deepest MatMul.
    pub(super) fn likely_depths(&mut self, most_k: u32) -> [u32; 3] {
        if self.likely[0] == most_k {
            return self.likely;
        }
        let depths = &self.analysis.depths;
        let deepest = &depths[depths.len() - 1..];
        let divisor = (most_k / 2..=most_k).rev().take(256).find(|&k| deepest[0].is_multiple_of(k));
        self.likely = [most_k, evened(deepest, most_k), divisor.unwrap_or(0)];
        self.likely
    }

    fn try_likely_depths(
        &mut self,
        least: Tiling,
        most_k: u32,
        floor: f64,
        traversal: Traversal,
    ) -> Metered<()> {
        let mut previous = u32::MAX;
        for k in self.likely_depths(most_k) {
            if (least.k..previous).contains(&k) && self.is_worth(floor, Tiling { k, ..least }) {
                self.try_config(Tiling { k, ..least }, traversal)?;
                previous = k;
            }
        }
        Ok(())
    }

    fn relaxed_could_win(&mut self, tiling: Tiling, traversal: Traversal) -> Metered<bool> {
        Ok(self.total.is_infinite() || {
            let floor = self.total::<true>(tiling, traversal)?;
            debug_assert!({
                let Pricer { tables, scratch, .. } = self.pricer;
                let order = Order::Named(traversal);
                is_at_most(
                    floor,
                    tables.total::<false>(self.analysis, tiling, order, scratch, self.meter)?,
                )
            });
            self.is_worth(floor, tiling)
        })
    }
}
