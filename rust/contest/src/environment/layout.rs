//! How much room an observation has.

use crate::graph::Graph;
use crate::stepper::{ACTION_FEATURES, OP_FEATURES, STATE_FEATURES, TENSOR_FEATURES};

/// How large a graph is. Each input and each output of an op is an edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extents {
    pub ops: usize,
    pub tensors: usize,
    pub edges: usize,
}

impl Extents {
    pub fn of(graph: &Graph) -> Self {
        let edges = graph.ops().map(|op| graph.inputs(op).len() + graph.outputs(op).len()).sum();
        Self { ops: graph.op_count(), tensors: graph.tensor_count(), edges }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub actions: u32,
    /// A flat observation looks only at `ops`.
    pub room: Extents,
    pub is_flat: bool,
}

impl Layout {
    pub fn holds(&self, graph: &Graph) -> bool {
        let (size, room) = (Extents::of(graph), self.room);
        size.ops <= room.ops
            && (self.is_flat || size.tensors <= room.tensors && size.edges <= room.edges)
    }

    /// How many numbers one episode has in each array of [`Observations`].
    pub fn lens(&self) -> ([usize; 4], [usize; 7], [usize; 1]) {
        let (Extents { ops, tensors, edges }, actions) = (self.room, self.actions as usize);
        let parts =
            [STATE_FEATURES.len(), ops * OP_FEATURES.len(), actions * ACTION_FEATURES.len()];
        if self.is_flat {
            return ([parts.iter().sum(), 0, 0, 0], [actions, 0, 0, 0, 0, 0, 0], [0]);
        }
        (
            [parts[0], parts[1], parts[2], tensors * TENSOR_FEATURES.len()],
            [actions, ops, tensors, edges, edges, actions * ops, actions * tensors],
            [2 * edges],
        )
    }
}
