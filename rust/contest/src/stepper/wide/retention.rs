//! Retention for readers that cannot run next on their own, but can with their cones.

use std::cmp::Reverse;

use fuseplan_common::ids::{OpId, TensorId};

use super::MOST_OPS;
use crate::stepper::finish::Lookahead;
use crate::stepper::flow::{outputs, reads};
use crate::stepper::state::is_wanted;

/// How many readers of the resident tensors are each tried alone.
const MOST_READERS_ALONE: usize = 4;
/// How many tensors of one group are each offered for retention alone.
const MOST_RETAINED_ALONE: usize = 2;

impl Lookahead<'_, '_> {
    /// The groups that could make use of the resident tensors next: the cone of one reader, of the
    /// first reader of each tensor, and of all readers.
    pub(super) fn reader_cones(&mut self, most_ops: usize) -> Vec<Vec<OpId>> {
        let resident: Vec<_> = self.state.resident().iter().copied().take(MOST_OPS).collect();
        let readers: Vec<_> = resident.iter().map(|&t| self.due_readers(t, &[])).collect();
        let firsts: Vec<_> = readers.iter().filter_map(|list| list.first().copied()).collect();
        let (all, mut cones) = (readers.concat(), Vec::new());
        for roots in all.chunks(1).take(MOST_READERS_ALONE).chain([&firsts[..], &all[..]]) {
            if !roots.is_empty()
                && let Some(ops) = self.with_cones(&[], roots, most_ops)
                && !cones.contains(&ops)
            {
                cones.push(ops);
            }
        }
        cones
    }

    /// Whether some group can come next that reads all of `retain`, wastes nothing and leads on.
    pub(super) fn has_readers(&mut self, ops: &[OpId], retain: &[TensorId], most: usize) -> bool {
        let graph = self.graph;
        self.after(ops, retain, |ahead| {
            ahead.reader_cones(most).iter().any(|next| {
                retain.iter().all(|&tensor| reads(graph, next, tensor))
                    && !ahead.is_wasteful(next, &[])
                    && ahead.plain_step(next).is_some()
            })
        })
    }

    /// Of the outputs that are still wanted and could fit: all, the sinks, the ephemerals, and the
    /// largest few alone. Each choice is ascending, and some may be the same.
    pub(super) fn retentions(&self, ops: &[OpId]) -> Vec<Vec<TensorId>> {
        let (graph, state) = (self.graph, &self.state);
        let fits = |retain: &[TensorId]| {
            let room = retain.iter().fold(0, |sum, &t| graph.size(t).saturating_add(sum));
            room <= graph.hardware().capacity
        };
        let mut wanted: Vec<_> = outputs(graph, ops)
            .filter(|&t| fits(&[t]) && !state.is_stored(t) && is_wanted(graph, state, ops, t))
            .collect();
        wanted.sort_unstable();
        let (ephemerals, sinks) = wanted.iter().partition(|&&t| reads(graph, ops, t));
        let mut choices = vec![wanted.clone(), sinks, ephemerals];
        wanted.sort_by_key(|&tensor| Reverse(graph.size(tensor)));
        choices.extend(wanted.chunks(1).take(MOST_RETAINED_ALONE).map(<[_]>::to_vec));
        choices.retain(|retain| !retain.is_empty() && fits(retain));
        choices
    }
}
