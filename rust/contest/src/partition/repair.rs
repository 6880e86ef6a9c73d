//! One genome at a time: passes over all its groups, until one finds nothing to repair.

use std::iter::{empty, once};

use fuseplan_common::ids::TensorId;
use fuseplan_common::meter::{Meter, Metered};
use fuseplan_common::text::grouped;

use super::cycles::CycleBreaker;
use super::groups::{Cuts, Groups};
use super::handovers::Handovers;
use super::labels::Labeller;
use super::losses::Losses;
use super::order::Orderer;
use super::prices::{NearPrices, Question};
use super::wiring::Wiring;
use super::{Decoder, NONE};
use crate::schedule::{Code, Planned, ScheduleError};
use crate::sim::cache::Price;

/// An op that was left alone in its group, and does not fit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Misfit(u32);

/// What a pass makes of one group.
enum Verdict {
    Costs(f64),
    /// Have the lost tensors that it reads stored.
    Store,
    /// Clear the bits of what this group retains.
    Unlink(u32),
    Halve,
    Misfit,
}

/// One thread's memory, on cache lines of its own.
#[derive(Debug)]
#[repr(align(128))]
pub(super) struct Repairer {
    groups: Groups,
    links: Handovers,
    orderer: Orderer,
    cycles: CycleBreaker,
    losses: Losses,
    cuts: Cuts,
    labeller: Labeller,
    prices: NearPrices,
    /// The ops that the group in hand runs again.
    recomputed: Vec<u32>,
}

impl Repairer {
    pub fn new(wiring: &Wiring) -> Self {
        let ops = wiring.op_count();
        Self {
            groups: Groups::new(ops),
            links: Handovers::new(wiring),
            orderer: Orderer::new(ops),
            cycles: CycleBreaker::new(ops),
            losses: Losses::new(wiring),
            cuts: Cuts::new(ops),
            labeller: Labeller::new(ops),
            prices: NearPrices::new(ops),
            recomputed: Vec::new(),
        }
    }

    /// The latency of the repaired genome, which is then the one in hand.
    pub fn repair(
        &mut self,
        decoder: &Decoder,
        labels: &[i64],
        retain: &[bool],
        meter: &mut Meter,
    ) -> Metered<Result<f64, Misfit>> {
        let wiring = &decoder.wiring;
        self.groups.read(wiring, labels);
        self.links.read(wiring, retain);
        loop {
            meter.spend(1 + wiring.op_count() + wiring.edges.len())?;
            self.links.link(wiring, &self.groups);
            self.orderer.sort(wiring, &self.groups, &self.links);
            if self.orderer.order.len() < self.groups.all.len() {
                self.cycles.cut(wiring, &self.orderer.flow, &mut self.groups);
            } else if !self.orderer.unlinked.is_empty() {
                self.orderer.unlinked.iter().for_each(|&group| self.links.unlink(group));
            } else if let Some(outcome) = self.price_or_repair(decoder, meter)? {
                return Ok(outcome);
            }
        }
    }

    /// `None` if it made repairs. Each verdict is on the genome as the pass found it.
    fn price_or_repair(
        &mut self,
        decoder: &Decoder,
        meter: &mut Meter,
    ) -> Metered<Option<Result<f64, Misfit>>> {
        let wiring = &decoder.wiring;
        self.losses.find(wiring, &self.groups, &self.links);
        self.prices.key_groups((wiring, &self.groups, &self.links), &decoder.prices);
        self.cuts.clear();
        let (mut total, mut is_whole, mut misfit) = (0.0, true, None);
        for at in 0..self.orderer.order.len() {
            let group = self.orderer.order[at];
            let verdict = match self.prices.at_hand(group) {
                Some(latency) if latency.is_finite() && !self.losses.reads_lost(group) => {
                    Verdict::Costs(latency)
                }
                _ => self.judge(decoder, group, meter)?,
            };
            match verdict {
                Verdict::Costs(latency) => {
                    total += latency;
                    continue;
                }
                Verdict::Misfit => {
                    misfit.get_or_insert(Misfit(group));
                    continue;
                }
                Verdict::Store => {
                    let producers = self.losses.producers(wiring, &self.groups, group);
                    producers.for_each(|op| self.cuts.store(op));
                }
                Verdict::Unlink(group) => self.orderer.unlinked.push(group),
                Verdict::Halve => self.cuts.halve(&self.groups, group),
            }
            is_whole = false;
        }
        self.orderer.unlinked.iter().for_each(|&group| self.links.unlink(group));
        self.cuts.apply(wiring, &mut self.groups);
        Ok(is_whole.then_some(misfit.map_or(Ok(total), Err)))
    }

    #[inline(never)]
    fn judge(&mut self, decoder: &Decoder, group: u32, meter: &mut Meter) -> Metered<Verdict> {
        if !self.find_recomputed(&decoder.wiring, group, meter)? {
            return Ok(Verdict::Store);
        }
        let Self { groups, links, prices, recomputed, .. } = self;
        let (graph, known) = (decoder.graph(), &decoder.prices);
        let question = question(groups, links, recomputed, group);
        let latency = prices.latency(graph, known, question.clone(), meter)?;
        if latency.is_finite() {
            if recomputed.is_empty() {
                return Ok(Verdict::Costs(latency));
            }
            let alone = question.ops.map(|op| prices.latency(graph, known, bare(once(op)), meter));
            let is_worth_it = latency <= alone.sum::<Metered<f64>>()?;
            return Ok(if is_worth_it { Verdict::Costs(latency) } else { Verdict::Store });
        }
        let fits_bare =
            prices.latency(graph, known, bare(groups.members(group)), meter)?.is_finite();
        Ok(if !fits_bare && groups.members(group).nth(1).is_some() {
            Verdict::Halve
        } else if links.after[group as usize] != NONE {
            Verdict::Unlink(group)
        } else if links.before[group as usize] != NONE {
            Verdict::Unlink(links.before[group as usize])
        } else if fits_bare {
            Verdict::Store
        } else {
            Verdict::Misfit
        })
    }

    /// False if there are too many.
    fn find_recomputed(&mut self, wiring: &Wiring, group: u32, meter: &mut Meter) -> Metered<bool> {
        let Self { groups, links, losses, recomputed, .. } = self;
        recomputed.clear();
        Ok(!losses.reads_lost(group)
            || losses.recomputed((wiring, groups, links), group, recomputed, meter)?)
    }

    /// Overwrites the genome that was read with the one in hand.
    pub fn write(&mut self, wiring: &Wiring, labels: &mut [i64], retain: &mut [bool]) {
        self.labeller.write(wiring, &self.groups, labels);
        retain.fill(false);
        self.links.tensors.iter().for_each(|tensor| retain[tensor.index()] = true);
    }

    /// The schedule of the genome in hand, which must have a latency.
    pub fn planned(&mut self, decoder: &Decoder, meter: &mut Meter) -> Metered<Vec<Planned>> {
        let (wiring, order) = (&decoder.wiring, self.orderer.order.clone());
        let plan = |group| {
            self.find_recomputed(wiring, group, meter)?;
            let question = question(&self.groups, &self.links, &self.recomputed, group);
            let price =
                self.prices.price(&wiring.graph, &decoder.prices, question.clone(), meter)?;
            let Price::Fits(best) = price else { unreachable!("the group had a latency") };
            let mut ops: Vec<_> = question.ops.map(|op| wiring.id(op)).collect();
            let mut retain: Vec<_> = question.retain.collect();
            ops.sort_unstable();
            retain.sort_unstable();
            let (config, traversal, latency) = (best.config, best.traversal, best.latency);
            Ok(Planned { ops, config, retain, traversal, latency })
        };
        order.into_iter().map(plan).collect()
    }

    pub fn error(
        &mut self,
        decoder: &Decoder,
        Misfit(op): Misfit,
        meter: &mut Meter,
    ) -> Metered<ScheduleError> {
        let graph = decoder.graph();
        let price = self.prices.price(graph, &decoder.prices, bare(once(op)), meter)?;
        let Price::Needs(Some(needed)) = price else { unreachable!("a lone op has a config") };
        let detail = format!(
            "this genome leaves {} alone, where it needs {} of {}; it can fit only if it is fused",
            decoder.wiring.id(op),
            grouped(needed),
            grouped(graph.hardware().capacity)
        );
        Ok(ScheduleError { code: Code::OutOfMemory, subgraph: None, detail })
    }
}

#[inline]
fn question(
    groups: &Groups,
    links: &Handovers,
    recomputed: &[u32],
    group: u32,
) -> Question<impl Iterator<Item = u32> + Clone, impl Iterator<Item = TensorId> + Clone> {
    Question {
        ops: groups.members(group).chain(recomputed.iter().copied()),
        resident: links.retained_by(links.before[group as usize]),
        retain: links.retained_by(group),
    }
}

/// The ops with nothing resident or retained.
fn bare<Ops>(ops: Ops) -> Question<Ops, std::iter::Empty<TensorId>> {
    Question { ops, resident: empty(), retain: empty() }
}
