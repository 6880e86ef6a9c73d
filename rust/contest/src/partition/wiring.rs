//! The graph as decoding reads it: flat, with ops by rank.

use fuseplan_common::ids::{OpId, TensorId};
use fuseplan_common::lists::Lists;

use super::NONE;
use crate::graph::Graph;

#[derive(Debug)]
pub(super) struct Wiring {
    pub graph: Graph,
    /// Each op with each of its successors, ascending.
    pub edges: Vec<(u32, u32)>,
    pub successors: Lists<u32>,
    /// For each tensor. A graph input's is `NONE`.
    pub producers: Vec<u32>,
    /// For each tensor.
    pub readers: Lists<u32>,
    /// The tensors with several readers.
    pub shared: Vec<TensorId>,
    /// Those of them that an op produces, which are the only ones that can be lost.
    pub forks: Vec<TensorId>,
    /// The tensors that one group could hand to another.
    pub retainable: Vec<TensorId>,
}

impl Wiring {
    pub fn new(graph: Graph) -> Self {
        let rank = |&op: &OpId| graph.rank(op);
        let ops = graph.topological_order().iter();
        let successors: Lists<u32> = ops.map(|&op| graph.successors(op).iter().map(rank)).collect();
        let edges =
            (0..).zip(successors.iter()).flat_map(|(op, to)| to.iter().map(move |&to| (op, to)));
        let is_produced = |tensor: &TensorId| graph.producer(*tensor).is_some();
        let shared: Vec<_> = graph.tensors().filter(|&t| graph.consumers(t).len() > 1).collect();
        let is_retainable =
            |&t: &TensorId| !graph.is_graph_output(t) && graph.size(t) <= graph.hardware().capacity;
        Self {
            edges: edges.collect(),
            successors,
            producers: graph
                .tensors()
                .map(|t| graph.producer(t).as_ref().map_or(NONE, rank))
                .collect(),
            readers: graph.tensors().map(|t| graph.consumers(t).iter().map(rank)).collect(),
            forks: shared.iter().copied().filter(is_produced).collect(),
            shared,
            retainable: graph.tensors().filter(is_produced).filter(is_retainable).collect(),
            graph,
        }
    }

    pub fn op_count(&self) -> usize {
        self.successors.len()
    }

    #[inline]
    pub fn id(&self, op: u32) -> OpId {
        self.graph.topological_order()[op as usize]
    }
}
