//! What an action leaves to be made again. That cost comes later, so a search that ranks partial
//! schedules by their latency takes such an action for a gain.

use fuseplan_common::ids::{OpId, TensorId};
use rustc_hash::FxHashSet;

use super::MOST_OPS;
use crate::graph::Graph;
use crate::stepper::finish::Lookahead;
use crate::stepper::flow::reads;
use crate::stepper::state::RuleState;
use crate::stepper::state::is_wanted;

/// An op that runs again is fused with its reader, for about this share of its latency alone.
pub(in crate::stepper) const REPEAT_SHARE: f64 = 0.5;
/// A tensor is *dear* if making it again takes longer than this many stores and loads of it.
const MOST_ROUND_TRIPS: f64 = 2.5;
/// How many of the tensors that one action loses are priced.
const MOST_PRICED: usize = 64;

/// Those of `ops` that are likely to run again, because they lead to an ephemeral that is still
/// wanted and is not retained, or to a retained tensor that several ops want.
pub(in crate::stepper) fn ops_to_repeat(
    graph: &Graph,
    state: &RuleState,
    ops: &[OpId],
    retain: &[TensorId],
) -> FxHashSet<OpId> {
    let is_inside = |op: &&OpId| ops.binary_search(op).is_ok();
    let is_lost = |&tensor: &TensorId| {
        let outside = graph.consumers(tensor).iter().filter(|op| !is_inside(op));
        let mut waiting = outside.filter(|&&op| state.is_pending(graph, op));
        match retain.binary_search(&tensor) {
            _ if state.is_stored(tensor) => false,
            Ok(_) => waiting.nth(1).is_some(),
            Err(_) => reads(graph, ops, tensor) && waiting.next().is_some(),
        }
    };
    let loses = |op: &OpId| graph.outputs(*op).iter().any(is_lost);
    let mut stack: Vec<_> = ops.iter().copied().filter(loses).collect();
    let mut repeated = FxHashSet::default();
    while let Some(op) = stack.pop() {
        if repeated.insert(op) {
            stack.extend(graph.predecessors(op).iter().filter(is_inside));
        }
    }
    repeated
}

impl Lookahead<'_, '_> {
    /// Whether the action is the one to lose a dear tensor. What it retains is not lost yet.
    pub(super) fn is_wasteful(&mut self, ops: &[OpId], retain: &[TensorId]) -> bool {
        let (graph, state) = (self.graph, &self.state);
        let fresh = ops.iter().filter(|&&op| self.is_due(op)).flat_map(|&op| graph.outputs(op));
        let dropped = fresh.filter(|&&t| reads(graph, ops, t)).chain(state.resident()).copied();
        let lost: Vec<_> = dropped
            .filter(|&t| !state.is_stored(t) && retain.binary_search(&t).is_err())
            .filter(|&t| is_wanted(graph, state, ops, t))
            .take(MOST_PRICED)
            .collect();
        !lost.is_empty() && self.after(ops, &[], |ahead| lost.iter().any(|&t| ahead.is_dear(t)))
    }

    /// Nothing may be resident.
    fn is_dear(&mut self, tensor: TensorId) -> bool {
        let graph = self.graph;
        let round_trip = 2.0 * graph.size(tensor) as f64 / graph.hardware().bandwidth;
        !self.state.is_stored(tensor)
            && self
                .with_cones(&[], graph.producer(tensor).as_slice(), MOST_OPS)
                .and_then(|ops| self.best(&ops, &[]))
                .is_some_and(|best| best.latency > MOST_ROUND_TRIPS * round_trip)
    }
}
