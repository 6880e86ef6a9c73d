//! Schedules made without search: one op at a time, and greedy fusion.

use std::sync::Arc;

use super::group::{Group, Sequence};
use super::prices::Prices;
use crate::graph::Graph;
use crate::ids::OpId;

/// In one pass a group takes in neighbours only while it is smaller than this, or else just one.
/// With a limit on passes, a long chain is then not analysed once for each of its ops.
const SMALL: usize = 24;
const MOST_PASSES: usize = 24;

/// Each op alone, whether it fits or not.
pub(super) fn unfused(prices: &mut Prices<'_>) -> Sequence {
    let order = depth_first(prices.graph);
    let alone =
        |op| prices.group(&[op], &[], &[]).expect("a lone op has a config at some capacity");
    order.into_iter().map(alone).map(Arc::new).collect()
}

/// A topological order in which an op follows its last producer directly, where it can.
fn depth_first(graph: &Graph) -> Vec<OpId> {
    let mut depths = vec![0u32; graph.op_count()];
    for &op in graph.topological_order() {
        let deepest = graph.predecessors(op).iter().map(|before| depths[before.index()]).max();
        depths[op.index()] = deepest.map_or(0, |depth| depth + 1);
    }
    let mut seen = vec![false; graph.op_count()];
    let mut order = Vec::with_capacity(graph.op_count());
    let ends =
        graph.topological_order().iter().rev().filter(|&&op| graph.successors(op).is_empty());
    let mut stack: Vec<_> = ends.map(|&op| (op, false)).collect();
    while let Some((op, is_expanded)) = stack.pop() {
        if is_expanded {
            order.push(op);
        } else if !std::mem::replace(&mut seen[op.index()], true) {
            stack.push((op, true));
            let start = stack.len();
            stack.extend(graph.predecessors(op).iter().map(|&before| (before, false)));
            stack[start..].sort_by_key(|(before, _)| (depths[before.index()], u32::MAX - before.0));
        }
    }
    order
}

/// Fuses neighbours in the sequence for as long as that helps, without recomputing or retaining more.
pub(super) fn fuse_greedily(
    prices: &mut Prices<'_>,
    mut groups: Sequence,
    keep_going: &dyn Fn() -> bool,
) -> Sequence {
    let mut last_loader = vec![0; prices.graph.tensor_count()];
    for _ in 0..MOST_PASSES {
        for (position, group) in groups.iter().enumerate() {
            group.loads.iter().for_each(|tensor| last_loader[tensor.index()] = position);
        }
        let mut fused: Sequence = Vec::with_capacity(groups.len());
        let mut has_grown = false;
        for (position, next) in groups.iter().enumerate() {
            let union = fused.split_last().filter(|_| keep_going()).and_then(|(last, earlier)| {
                let is_plain =
                    earlier.last().into_iter().chain([last]).all(|g| g.retain.is_empty());
                let may_grow = !has_grown || last.ops.len() < SMALL;
                let is_needed_later = |tensor: usize| last_loader[tensor] > position;
                (is_plain && may_grow).then(|| union(prices, last, next, is_needed_later))?
            });
            has_grown = union.is_some();
            match union {
                Some(union) => *fused.last_mut().expect("it was just read") = Arc::new(union),
                None => fused.push(Arc::clone(next)),
            }
        }
        if fused.len() == groups.len() {
            break;
        }
        groups = fused;
    }
    groups
}

/// The two as one group, if that is better and still stores what later groups load.
fn union(
    prices: &mut Prices<'_>,
    first: &Group,
    second: &Group,
    is_needed_later: impl Fn(usize) -> bool,
) -> Option<Group> {
    let ops = [&first.ops[..], &second.ops].concat();
    let union = prices.group(&ops, &[], &second.retain)?;
    let needed = |group: &Group| group.stores.iter().filter(|t| is_needed_later(t.index())).count();
    let keeps_stores = needed(&union) == needed(first) + needed(second);
    (keeps_stores && union.score.fits() && union.score.beats(first.score + second.score))
        .then_some(union)
}
