//! One subgraph of the schedule that is being edited.

use std::sync::Arc;

use fuseplan_common::ids::{OpId, TensorId};
use smallvec::SmallVec;

use crate::graph::Graph;
use crate::schedule::{Config, Traversal};

pub(super) type Ops = SmallVec<[OpId; 8]>;
/// Ascending, each once.
pub(super) type Tensors = SmallVec<[TensorId; 4]>;

pub(super) fn has(tensors: &[TensorId], tensor: TensorId) -> bool {
    tensors.binary_search(&tensor).is_ok()
}

pub(super) fn sorted(tensors: impl IntoIterator<Item = TensorId>) -> Tensors {
    let mut tensors: Tensors = tensors.into_iter().collect();
    tensors.sort_unstable();
    tensors.dedup();
    tensors
}

/// A set of ops, and the tensors that follow from it alone.
#[derive(Debug, Default)]
pub(super) struct Body {
    /// In topological order.
    pub ops: Ops,
    pub made: Tensors,
    /// Read here and not made here.
    pub inputs: Tensors,
    pub sinks: Tensors,
}

impl Body {
    /// An op that is given twice counts once.
    pub fn new(graph: &Graph, ops: impl IntoIterator<Item = OpId>) -> Arc<Self> {
        let mut ops: Ops = ops.into_iter().collect();
        ops.sort_unstable_by_key(|&op| graph.rank(op));
        ops.dedup();
        let made = sorted(ops.iter().flat_map(|&op| graph.outputs(op)).copied());
        let mut inputs = sorted(ops.iter().flat_map(|&op| graph.inputs(op)).copied());
        let sinks = made.iter().copied().filter(|&tensor| !has(&inputs, tensor)).collect();
        inputs.retain(|&mut tensor| !has(&made, tensor));
        Arc::new(Self { ops, made, inputs, sinks })
    }

    pub fn runs(&self, graph: &Graph, op: OpId) -> bool {
        has(&self.made, graph.outputs(op)[0])
    }

    /// Cuts it into the sets of ops that shared tensors link, ordered by their first ops.
    pub fn pieces(self: &Arc<Self>, graph: &Graph) -> SmallVec<[Arc<Self>; 2]> {
        // Each op points to an earlier one of its piece, and the first to itself.
        let mut links: SmallVec<[usize; 16]> = (0..self.ops.len()).collect();
        let mut touches = SmallVec::<[_; 32]>::new();
        for (at, &op) in self.ops.iter().enumerate() {
            touches.extend(graph.inputs(op).iter().chain(graph.outputs(op)).map(|&t| (t, at)));
        }
        touches.sort_unstable();
        let mut count = links.len();
        for pair in touches.windows(2).filter(|pair| pair[0].0 == pair[1].0) {
            let (one, other) = (first(&mut links, pair[0].1), first(&mut links, pair[1].1));
            count -= usize::from(one != other);
            links[one.max(other)] = one.min(other);
        }
        if count == 1 {
            return [Arc::clone(self)].into_iter().collect();
        }
        let mut ops: Vec<_> =
            self.ops.iter().enumerate().map(|(at, &op)| (first(&mut links, at), op)).collect();
        ops.sort_unstable();
        let pieces = ops.chunk_by(|one, other| one.0 == other.0);
        pieces.map(|piece| Self::new(graph, piece.iter().map(|&(_, op)| op))).collect()
    }
}

fn first(links: &mut [usize], mut at: usize) -> usize {
    while links[at] != at {
        let earlier = links[at];
        links[at] = links[earlier];
        at = earlier;
    }
    at
}

/// Where a subgraph's config and tile order come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plan {
    /// It is still this action of the schedule that the editor was given.
    Given(usize),
    Best(Config, Traversal),
}

/// In the middle of an edit, the plan and the latency may be those of an earlier state.
#[derive(Clone, Debug)]
pub(super) struct Group {
    pub body: Arc<Body>,
    pub resident: Tensors,
    pub retain: Tensors,
    pub plan: Plan,
    pub latency: f64,
}

impl Group {
    /// What a slot holds while it has no subgraph.
    pub fn empty() -> Self {
        let (body, resident, retain) = Default::default();
        Self { body, resident, retain, plan: Plan::Given(0), latency: 0.0 }
    }

    pub fn loads(&self) -> impl Iterator<Item = TensorId> {
        self.body.inputs.iter().copied().filter(|&tensor| !has(&self.resident, tensor))
    }

    pub fn stores(&self) -> impl Iterator<Item = TensorId> {
        self.body.sinks.iter().copied().filter(|&tensor| !has(&self.retain, tensor))
    }

    /// Whether the two differ in nothing but plan and latency.
    pub fn is_like(&self, other: &Self) -> bool {
        (Arc::ptr_eq(&self.body, &other.body) || self.body.ops == other.body.ops)
            && self.resident == other.resident
            && self.retain == other.retain
    }
}
