//! The one cost function: a regime's coefficients, and the price of a config under them.

use fuseplan_common::meter::{Meter, Metered};

use super::analysis::Analysis;
use super::fault::Fault;
use super::footprint::Footprint;
use super::mixed::{Mixed, MixedScratch};
use super::needs::Use;
use super::tiling::Tiling;
use super::uniform::Uniform;
use super::zones::Zones;
use crate::schedule::{Order, Traversal};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    pub latency: f64,
    pub working_set: u64,
}

/// Only one of `uniform` and `mixed` is filled; both stay so that their memory is reused.
#[derive(Clone, Debug, Default)]
pub(super) struct PriceTables {
    pub footprint: Footprint,
    pub uniform: Uniform,
    pub mixed: Mixed,
    /// What `mixed` comes to, once [`Self::prepare`] has been called.
    pub zones: Zones,
}

impl Analysis {
    #[inline]
    pub(super) fn is_uniform(&self) -> bool {
        self.groups.len() == 1
    }
}

impl PriceTables {
    /// Fills it for the regime of `tiling`, and prepares every named order.
    pub fn fill(&mut self, analysis: &Analysis, tiling: Tiling, buffer: &mut Vec<Use>) {
        self.sum_items(analysis, tiling, buffer);
        Traversal::ALL.into_iter().for_each(|order| self.prepare(analysis, tiling, order));
    }

    /// Fills all but `zones`.
    pub fn sum_items(&mut self, analysis: &Analysis, tiling: Tiling, buffer: &mut Vec<Use>) {
        let Self { footprint, uniform, mixed, zones } = self;
        *footprint = Footprint::new(analysis, tiling);
        if analysis.is_uniform() {
            uniform.reset(analysis, tiling);
            analysis.for_each_item(tiling, buffer, |item| {
                footprint.hold(&item);
                uniform.add(analysis, &item);
            });
            uniform.finish();
        } else {
            mixed.reset(analysis);
            analysis.for_each_item(tiling, buffer, |item| {
                footprint.hold(&item);
                mixed.add(analysis, &item);
                mixed.merge_newest();
            });
            mixed.merge_distant(analysis);
            zones.reset();
        }
    }

    /// Whether named orders have a formula that prices several configs at once.
    #[inline]
    pub fn has_formula(&self, analysis: &Analysis) -> bool {
        analysis.is_uniform() || Zones::can_hold(analysis, &self.mixed)
    }

    /// Must come before a price in this order. A search rules out many regimes without one.
    #[inline]
    pub fn prepare(&mut self, analysis: &Analysis, tiling: Tiling, traversal: Traversal) {
        if !analysis.is_uniform() && self.has_formula(analysis) {
            self.zones.prepare(analysis, &self.mixed, tiling, traversal);
        }
    }

    /// Checks the rules `bad_traversal` and `out_of_memory`.
    #[inline]
    pub fn price(
        &self,
        analysis: &Analysis,
        tiling: Tiling,
        order: Order<'_>,
        scratch: &mut MixedScratch,
        meter: &mut Meter,
    ) -> Metered<Result<Cost, Fault>> {
        match analysis.checked_order(tiling, order) {
            Ok(order) => self.price_checked(analysis, tiling, order, scratch, meter),
            Err(fault) => Ok(Err(fault)),
        }
    }

    #[inline]
    pub fn price_checked(
        &self,
        analysis: &Analysis,
        tiling: Tiling,
        order: Order<'_>,
        scratch: &mut MixedScratch,
        meter: &mut Meter,
    ) -> Metered<Result<Cost, Fault>> {
        let working_set = self.footprint.at(tiling);
        if working_set > analysis.hardware.capacity {
            return Ok(Err(Fault::OutOfMemory { needed: working_set, tiling }));
        }
        let total = self.total::<false>(analysis, tiling, order, scratch, meter)?;
        Ok(Ok(Cost { latency: total / analysis.hardware.bandwidth, working_set }))
    }

    /// Latency × bandwidth in a checked order. See `Uniform::named` for `RELAXED`.
    pub fn total<const RELAXED: bool>(
        &self,
        analysis: &Analysis,
        tiling: Tiling,
        order: Order<'_>,
        scratch: &mut MixedScratch,
        meter: &mut Meter,
    ) -> Metered<f64> {
        match order {
            Order::Named(traversal) if analysis.is_uniform() => {
                Ok(self.uniform.named::<f64, RELAXED>(tiling.sizes(), traversal))
            }
            Order::Named(traversal) if !RELAXED && self.has_formula(analysis) => {
                Ok(self.zones.total(tiling, traversal))
            }
            Order::Explicit(tiles) if analysis.is_uniform() => {
                meter.spend(tiles.len())?;
                Ok(self.uniform.listed(tiling, tiles))
            }
            _ => self.mixed.total::<RELAXED>(analysis, tiling, order, scratch, meter),
        }
    }
}
