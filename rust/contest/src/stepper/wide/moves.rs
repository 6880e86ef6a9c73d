//! The ways to start a group, and to make one larger.
//!
//! An op's *cone* is the op with the producers, near and far, of the inputs that it cannot load.
//! A group's *epilogue* is the due Pointwise ops that follow it and need nothing else to run.

use std::cell::Cell;
use std::cmp::Reverse;

use fuseplan_common::ids::{OpId, TensorId};

use super::MOST_OPS;
use crate::stepper::finish::Lookahead;
use crate::stepper::flow::{outputs, reads};
use crate::stepper::recipes::gather;

const MOST_SEEDS: usize = 6;
/// How many of a group's outputs, and of its inputs, are looked at.
const MOST_TENSORS: usize = 128;

/// How many moves a group gets through one kind of tensor.
#[derive(Clone, Copy)]
struct Allotment {
    /// A tensor's readers join all together, and then this many of them alone.
    alone: usize,
    total: usize,
}

const FOLLOWERS: Allotment = Allotment { alone: 3, total: 6 };
const SIBLINGS: Allotment = Allotment { alone: 2, total: 4 };

impl Lookahead<'_, '_> {
    /// The earliest ops that can run next, each with what it needs.
    pub(super) fn first_ops(&mut self) -> Vec<Vec<OpId>> {
        let mut next = self.recipes.waiting_ops(self.graph, &self.state);
        next = next.into_iter().filter(|&op| self.is_next(op)).take(MOST_SEEDS).collect();
        next.into_iter().filter_map(|op| self.metered_extension(&[], op)).collect()
    }

    /// `ops` with the cone of each of `roots`, ascending. `None` if that is over `most` ops.
    pub(super) fn with_cones(
        &mut self,
        ops: &[OpId],
        roots: &[OpId],
        most: usize,
    ) -> Option<Vec<OpId>> {
        let mut all = ops.to_vec();
        for &root in roots {
            let looks = Cell::new(all.len());
            let can_load = |tensor, _| {
                looks.set(looks.get() + 1);
                self.state.is_available(self.graph, tensor)
            };
            let ops_for = |op| self.recipes.ops_for(op);
            let larger = gather(self.graph, all, root, most, ops_for, can_load);
            all = self.spend(looks.get()).then_some(larger)??;
        }
        all.sort_unstable();
        Some(all)
    }

    /// The due readers of `tensor` outside `ops`, as many as a group could hold. None after a stop.
    pub(super) fn due_readers(&mut self, tensor: TensorId, ops: &[OpId]) -> Vec<OpId> {
        let readers = self.graph.consumers(tensor);
        let most = if self.spend(readers.len()) { MOST_OPS } else { 0 };
        let is_outside = |op: &OpId| self.is_due(*op) && ops.binary_search(op).is_err();
        readers.iter().copied().filter(is_outside).take(most).collect()
    }

    /// The group with readers of its outputs, or of its inputs, each with an epilogue and without.
    pub(super) fn enlargements(&mut self, ops: &[OpId], most: usize) -> Vec<Vec<OpId>> {
        let graph = self.graph;
        // An ephemeral that others still read is lost unless they join, so it comes first.
        let mut made: Vec<_> = outputs(graph, ops).take(MOST_TENSORS).collect();
        made.sort_by_cached_key(|&tensor| !reads(graph, ops, tensor));
        // The larger an input, the more there is to save by loading it once.
        let inputs = ops.iter().flat_map(|&op| graph.inputs(op)).copied();
        let mut loaded: Vec<_> = inputs.filter(|t| !made.contains(t)).take(MOST_TENSORS).collect();
        loaded.sort_unstable_by_key(|&tensor| (Reverse(graph.size(tensor)), tensor));
        loaded.dedup();

        let followers = choices(made.iter().map(|&t| self.due_readers(t, ops)), FOLLOWERS);
        let next_readers = |&tensor| {
            let mut readers = self.due_readers(tensor, ops);
            let looks = readers.iter().map(|&op| graph.predecessors(op).len()).sum();
            let goes_on = self.spend(looks);
            readers.retain(|&op| goes_on && self.is_next(op));
            readers
        };
        let siblings = choices(loaded.iter().map(next_readers), SIBLINGS);
        let mut larger = Vec::new();
        for roots in followers.iter().chain(&siblings) {
            if let Some(group) = self.with_cones(ops, roots, most) {
                larger.extend(self.with_epilogue(&group, most));
                larger.push(group);
            }
        }
        larger.extend(self.with_epilogue(ops, most));
        larger
    }

    /// `None` if it has none. It stops at `most` ops, and at a tensor with several readers.
    fn with_epilogue(&mut self, ops: &[OpId], most: usize) -> Option<Vec<OpId>> {
        let graph = self.graph;
        let mut all = ops.to_vec();
        let mut ends: Vec<_> = outputs(graph, ops).take(MOST_TENSORS).collect();
        while let Some(tensor) = ends.pop() {
            let [op] = self.due_readers(tensor, &all)[..] else { continue };
            if all.len() >= most || !self.spend(graph.inputs(op).len()) {
                break;
            }
            let is_at_hand = |&input: &TensorId| {
                self.state.is_available(graph, input)
                    || graph.producer(input).is_some_and(|maker| all.binary_search(&maker).is_ok())
            };
            if graph.depth(op).is_none() && graph.inputs(op).iter().all(is_at_hand) {
                all.insert(all.partition_point(|&other| other < op), op);
                ends.extend(graph.outputs(op).iter().take(MOST_TENSORS));
            }
        }
        (all.len() > ops.len()).then_some(all)
    }
}

/// Distinct sets of ops to add, from the readers of each tensor in turn.
fn choices(readers: impl Iterator<Item = Vec<OpId>>, allotment: Allotment) -> Vec<Vec<OpId>> {
    let mut chosen: Vec<Vec<OpId>> = Vec::new();
    for all in readers.filter(|all| !all.is_empty()) {
        for roots in [&all[..]].into_iter().chain(all.chunks(1).take(allotment.alone)) {
            if !chosen.iter().any(|known| known == roots) {
                chosen.push(roots.to_vec());
            }
            if chosen.len() == allotment.total {
                return chosen;
            }
        }
    }
    chosen
}
