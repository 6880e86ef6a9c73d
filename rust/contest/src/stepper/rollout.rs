//! Choosing for the caller: the config of one action, or all the actions that are left.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use fuseplan_common::ids::{OpId, TensorId};
use fuseplan_common::meter::{Meter, Metered};
use fuseplan_common::reuse::with_reused;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use rustc_hash::FxHashMap;

use super::history::History;
use super::wide::losses::{REPEAT_SHARE, ops_to_repeat};
use super::{Breadth, Candidate, Quote, Stepper, WORKSPACE};
use crate::schedule::ScheduleError;
use crate::sim::Analysis;

/// How a rollout picks among the candidates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// The first of those whose latency is the least share of their new ops' one by one.
    Greedy,
    /// Any, with equal odds.
    Random { seed: u64 },
}

impl<Note> Stepper<Note> {
    /// The best config and order of `ops` as the next action. If none is legal, the error says how
    /// much room they need.
    pub fn best_next(
        &self,
        ops: &[i64],
        retain: &[i64],
        meter: &mut Meter,
    ) -> Metered<Result<Quote, ScheduleError>> {
        let (graph, state, index) = (self.graph(), &self.state, self.step_count());
        with_reused(&WORKSPACE, |space| {
            let filled = space.analysis.fill(
                graph,
                ops.iter().copied(),
                state.resident().iter().copied(),
                retain.iter().copied(),
                |tensor| state.is_stored(tensor),
                &mut space.scratch,
                meter,
            )?;
            let analysis: &Analysis = &space.analysis;
            if let Err(fault) = filled {
                return Ok(Err(fault.into_error(analysis, Some(index))));
            }
            let ops: Vec<_> = analysis.ops().collect();
            let retain: Vec<_> = retain.iter().map(|&id| TensorId(id as u32)).collect();
            let best = self.shared.knowledge.best(graph, &ops, state.resident(), &retain, meter)?;
            Ok(match best {
                Some(best) => Ok(best),
                None => Err(analysis.misfit(index, meter)?),
            })
        })
    }

    /// The total latency of a finish by candidates, and its actions. `None` if no finish is known.
    pub fn rollout(
        &self,
        policy: Policy,
        breadth: Breadth,
        is_wide: bool,
        meter: &mut Meter,
    ) -> Metered<Option<(f64, Vec<Candidate>)>> {
        let (graph, mut total, mut taken) = (self.graph(), self.total_latency(), Vec::new());
        let mut walker = Stepper::<()> {
            shared: Arc::clone(&self.shared),
            state: self.state.clone(),
            history: History::default(),
        };
        let mut rng = match policy {
            Policy::Greedy => None,
            Policy::Random { seed } => Some(Xoshiro256PlusPlus::seed_from_u64(seed)),
        };
        let mut alone = FxHashMap::default();
        while !walker.is_done() {
            let list = walker.listed(breadth, is_wide, meter)?;
            // Even a list that is remembered takes a pass over the state to find.
            meter.spend(list.len() + graph.tensor_count() / 32)?;
            let choice = match &mut rng {
                _ if list.is_empty() => return Ok(None),
                Some(rng) => &list[rng.random_range(0..list.len() as u32) as usize],
                None => walker.greediest(&list, &mut alone, meter)?,
            };
            walker.state.run(graph, &choice.ops, &choice.retain);
            total += choice.best.latency;
            taken.push(choice.clone());
        }
        Ok(Some((total, taken)))
    }

    /// `list` is not empty. `alone` keeps the latency of each op on its own.
    fn greediest<'a>(
        &self,
        list: &'a [Candidate],
        alone: &mut FxHashMap<OpId, f64>,
        meter: &mut Meter,
    ) -> Metered<&'a Candidate> {
        let (graph, mut leader) = (self.graph(), (f64::INFINITY, &list[0]));
        for candidate in list {
            let Candidate { ops, retain, best } = candidate;
            let repeated = ops_to_repeat(graph, &self.state, ops, retain);
            let (mut fused, mut apart) = (best.latency, 0.0);
            for &op in ops.iter().filter(|&&op| self.state.is_pending(graph, op)) {
                let latency = match alone.entry(op) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(place) => {
                        let best = self.shared.knowledge.best(graph, &[op], &[], &[], meter)?;
                        *place.insert(best.map_or_else(|| graph.estimate(op), |best| best.latency))
                    }
                };
                apart += latency;
                fused += if repeated.contains(&op) { REPEAT_SHARE * latency } else { 0.0 };
            }
            // A repair runs nothing new, so its share is infinite.
            if fused / apart < leader.0 {
                leader = (fused / apart, candidate);
            }
        }
        Ok(leader.1)
    }
}
