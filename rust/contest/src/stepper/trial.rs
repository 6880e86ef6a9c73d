//! What one group has to offer as the next action, remembered with the facts that it rests on.
//!
//! A wide graph seldom meets a state twice, but it meets each group again and again. Trying a group
//! looks at only a few bits of the state, and the result holds wherever those are the same.

use fuseplan_common::ids::{OpId, TensorId};
use smallvec::SmallVec;

use super::candidates::Candidate;
use super::digest::{Digest, Role};
use super::finish::Lookahead;
use super::flow::{is_wanted, outputs, sinks};
use super::knowledge::spilled_bytes;
use super::state::Facts;
use crate::sim::Best;

/// How many tensors of one group are each offered for retention alone.
const MOST_RETAINED_ALONE: usize = 3;
/// Finding the best config for sinks of more shapes than this can take tens of milliseconds.
const MOST_SINK_SHAPES: usize = 2;
/// Trying a group takes many passes over its tensors, so each this many count as another try.
const TENSORS_PER_TRY: usize = 2048;
/// How many trials of one group are kept, for different facts.
const MOST_KEPT: u64 = 16;

/// Waiting for memory is most of the time that a known trial takes, so it seldom uses the heap.
#[derive(Clone, Debug)]
pub(super) struct Trial {
    facts: Facts,
    verdict: Verdict,
    offers: SmallVec<[Offer; 3]>,
}

/// What the group retains, and its best config then.
type Offer = (SmallVec<[TensorId; 4]>, Best);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Verdict {
    pub tries: usize,
    /// Whether larger groups are worth trying.
    pub may_grow: bool,
}

impl Trial {
    fn heap_bytes(&self) -> usize {
        let retained: usize = self.offers.iter().map(|(retain, _)| spilled_bytes(retain)).sum();
        self.facts.heap_bytes() + spilled_bytes(&self.offers) + retained
    }

    fn add_to(&self, found: &mut Vec<Candidate>, ops: &[OpId]) -> Verdict {
        found.extend(self.offers.iter().map(|(retain, best)| Candidate::new(ops, retain, *best)));
        self.verdict
    }
}

impl Lookahead<'_, '_> {
    /// All that a trial depends on, but for the group and the state's bits.
    pub fn setting(&self, max_ops: usize) -> Digest {
        let setting = self.knowledge.graph_digest().with(Role::MaxOps, max_ops as u64);
        let setting = setting.with_tensors(Role::Resident, self.state.resident());
        setting.with_tensors(Role::Lost, self.maybe_lost())
    }

    /// Adds the group's candidates to `found`. `key` is its digest and the [`Self::setting`].
    pub fn try_group(
        &mut self,
        key: Digest,
        ops: &[OpId],
        is_seed: bool,
        max_ops: usize,
        found: &mut Vec<Candidate>,
    ) -> Verdict {
        let key = if is_seed { key.with(Role::Seed, 0) } else { key };
        let (trials, first, mut place) = (self.knowledge.trials(ops), found.len(), key);
        // A group's trials lie under a row of keys. A new one takes the first free, or the last.
        for count in 1..=MOST_KEPT {
            let known = trials.read(&place, |trial| {
                self.state.agrees_with(&trial.facts).then(|| trial.add_to(found, ops))
            });
            match known {
                Some(Some(verdict)) => {
                    let offered = (verdict, &found[first..]);
                    debug_assert!(self.confirms(offered, ops, is_seed, max_ops), "{offered:?}");
                    return verdict;
                }
                Some(None) if count < MOST_KEPT => place = key.with(Role::Earlier, count),
                _ => break,
            }
        }
        let trial = self.trial(ops, is_seed, max_ops);
        let verdict = trial.add_to(found, ops);
        // What a stop has cut short must not be kept.
        if self.spend(1) {
            let bytes = trial.heap_bytes();
            trials.insert(place, trial, bytes);
        }
        verdict
    }

    /// Whether a new trial agrees.
    fn confirms(
        &mut self,
        offered: (Verdict, &[Candidate]),
        ops: &[OpId],
        is_seed: bool,
        max_ops: usize,
    ) -> bool {
        let mut found = Vec::new();
        let verdict = self.trial(ops, is_seed, max_ops).add_to(&mut found, ops);
        offered == (verdict, &found) || !self.spend(1)
    }

    fn trial(&mut self, ops: &[OpId], is_seed: bool, max_ops: usize) -> Trial {
        self.state.watch();
        let mut offers = SmallVec::new();
        let is_only_grown = !is_seed && self.sink_shape_count(ops) > MOST_SINK_SHAPES;
        let verdict = Verdict {
            tries: 1 + self.tensor_count(ops) / TENSORS_PER_TRY,
            may_grow: is_only_grown || self.offer(ops, max_ops, |offer| offers.push(offer)),
        };
        Trial { facts: self.state.watched(), verdict, offers }
    }

    fn tensor_count(&self, ops: &[OpId]) -> usize {
        ops.iter().map(|&op| self.graph.inputs(op).len() + self.graph.outputs(op).len()).sum()
    }

    fn sink_shape_count(&self, ops: &[OpId]) -> usize {
        let mut shapes: Vec<_> = sinks(self.graph, ops).map(|t| self.graph.shape(t)).collect();
        shapes.sort_unstable();
        shapes.dedup();
        shapes.len()
    }

    /// Adds the group, plain and retaining, where a finish is known. False if it is unaffordable.
    fn offer(&mut self, ops: &[OpId], max_ops: usize, mut add: impl FnMut(Offer)) -> bool {
        let Some(plain) = self.affordable(ops, &[]) else { return false };
        if self.leads_on(ops, &[], max_ops) {
            add((SmallVec::new(), plain));
        }
        let (graph, state) = (self.graph, &self.state);
        let mut wanted: Vec<_> = outputs(graph, ops)
            .filter(|&tensor| graph.size(tensor) <= graph.hardware().capacity)
            .filter(|&t| is_wanted(graph, state, ops, t) && !state.is_stored(t))
            .collect();
        wanted.sort_unstable();
        let alone = wanted.chunks(1).rev().take(MOST_RETAINED_ALONE);
        for retain in alone.chain((wanted.len() > 1).then_some(&wanted[..])) {
            if self.leads_on(ops, retain, max_ops)
                && let Some(best) = self.affordable(ops, retain)
            {
                add((SmallVec::from_slice(retain), best));
            }
        }
        true
    }
}
