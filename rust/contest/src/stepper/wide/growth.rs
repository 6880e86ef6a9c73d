//! Large groups worth offering: of each size, only the few that save most are made larger.

use std::collections::BTreeMap;

use fuseplan_common::ids::OpId;
use rustc_hash::FxHashSet;

use super::losses::{REPEAT_SHARE, ops_to_repeat};
use crate::stepper::finish::{Lookahead, SLOWEST};
use crate::stepper::flow::sinks;

/// How many groups may be priced for each place in the list, and of any one size.
const TRIES_PER_PLACE: usize = 2;
const TRIES_PER_SIZE: usize = 16;
const KEPT_PER_SIZE: usize = 3;
/// As in the default list, since more shapes take far longer to price.
const MOST_SINK_SHAPES: usize = 2;
/// Savings are differences of latencies, so they are equal if within this share of the latency.
const ROUNDING: f64 = 1e-9;

/// A group to try, and what the one that it grew from saves.
type Proposal = (Vec<OpId>, f64);

struct Priced {
    ops: Vec<OpId>,
    saving: f64,
    margin: f64,
    uses: [usize; 4],
}

impl Priced {
    /// Like branches of a graph give many groups that are as good as each other, and would crowd
    /// out all that differ.
    fn is_twin_of(&self, other: &Self) -> bool {
        self.uses == other.uses && (self.saving - other.saving).abs() <= self.margin
    }
}

impl Lookahead<'_, '_> {
    /// `seeds` and what grows from them: the best of each size, then the second best, and so on.
    pub(super) fn promising_groups(
        &mut self,
        seeds: Vec<Vec<OpId>>,
        most_ops: usize,
        limit: usize,
    ) -> Vec<Vec<OpId>> {
        let mut seen: FxHashSet<_> = seeds.iter().cloned().collect();
        let mut leaders: Vec<_> = seeds.into_iter().filter_map(|ops| self.priced(ops)).collect();
        let mut by_size = BTreeMap::<usize, Vec<Proposal>>::new();
        let (mut kept, mut tries) = (Vec::new(), TRIES_PER_PLACE * limit);
        loop {
            for (rank, Priced { ops, saving, .. }) in leaders.into_iter().enumerate() {
                for larger in self.enlargements(&ops, most_ops) {
                    if seen.insert(larger.clone()) {
                        by_size.entry(self.due_count(&larger)).or_default().push((larger, saving));
                    }
                }
                kept.push((rank, ops));
            }
            let Some((_, mut proposals)) = by_size.pop_first() else { break };
            proposals.truncate(tries.min(TRIES_PER_SIZE));
            tries -= proposals.len();
            leaders = self.leaders(proposals);
        }
        kept.sort_by_key(|(rank, _)| *rank);
        kept.into_iter().map(|(_, ops)| ops).collect()
    }

    /// The best few of those that gained by growing.
    fn leaders(&mut self, proposals: Vec<Proposal>) -> Vec<Priced> {
        let mut leaders: Vec<Priced> = Vec::new();
        for (ops, saving_before) in proposals {
            if let Some(group) = self.priced(ops)
                && group.saving > saving_before + group.margin
                && !leaders.iter().any(|other| group.is_twin_of(other))
            {
                leaders.push(group);
            }
        }
        leaders.sort_by(|one, other| other.saving.total_cmp(&one.saving));
        leaders.truncate(KEPT_PER_SIZE);
        leaders
    }

    /// `None` if it is unaffordable. An op that will have to run again counts against it.
    fn priced(&mut self, ops: Vec<OpId>) -> Option<Priced> {
        let graph = self.graph;
        let shapes: FxHashSet<_> = sinks(graph, &ops).map(|t| graph.shape(t)).collect();
        if shapes.len() > MOST_SINK_SHAPES {
            return None;
        }
        let latency = self.affordable(&ops, &[])?.latency;
        let (repeated, mut saving) = (ops_to_repeat(graph, &self.state, &ops, &[]), -latency);
        for &op in &ops {
            if self.is_due(op) {
                let credit = if repeated.contains(&op) { 1.0 - REPEAT_SHARE } else { 1.0 };
                saving += credit * self.allowance(op) / SLOWEST;
            }
        }
        Some(Priced { saving, margin: ROUNDING * latency, uses: self.uses_of_sinks(&ops), ops })
    }

    /// How many sinks are first read by nothing, by a Pointwise, and by each side of a MatMul.
    fn uses_of_sinks(&self, ops: &[OpId]) -> [usize; 4] {
        let (graph, mut counts) = (self.graph, [0; 4]);
        for tensor in sinks(graph, ops) {
            let kind = match graph.consumers(tensor).first() {
                None => 0,
                Some(&op) if graph.depth(op).is_none() => 1,
                Some(&op) => 2 + usize::from(graph.inputs(op)[0] != tensor),
            };
            counts[kind] += 1;
        }
        counts
    }
}
