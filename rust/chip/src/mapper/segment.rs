//! A *segment* is a run of ops that could be one kernel. Its *shape* is all that its price depends
//! on, without names, so that equal layers have equal shapes and are searched once.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::constraints::Constraints;
use crate::tree::Node;
use crate::workload::{Kind, Op, Tensor, Workload};

#[derive(Clone)]
pub(super) struct Segment<'a> {
    workload: &'a Workload,
    pub ops: &'a [usize],
    /// In the order in which they are first touched, which numbers them within the segment.
    pub tensors: SmallVec<[usize; 16]>,
}

/// A shape, written out as words.
#[derive(Default, PartialEq, Eq, Hash)]
pub(super) struct ShapeKey(Vec<u8>);

impl Hasher for ShapeKey {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("the key is the bytes themselves")
    }
}

impl<'a> Segment<'a> {
    pub(super) fn new(workload: &'a Workload, ops: &'a [usize]) -> Self {
        let mut tensors = SmallVec::new();
        for tensor in ops.iter().flat_map(|&op| workload.ops[op].touched()) {
            if !tensors.contains(&tensor) {
                tensors.push(tensor);
            }
        }
        Self { workload, ops, tensors }
    }

    fn local(&self, tensor: usize) -> usize {
        self.tensors.iter().position(|&own| own == tensor).expect("the segment touches it")
    }

    /// `op_shape` numbers the workload's ops by [`op_key`].
    pub(super) fn key(&self, op_shape: &dyn Fn(usize) -> u32) -> SmallVec<[u32; 64]> {
        let mut key = SmallVec::new();
        for &op in self.ops {
            key.push(op_shape(op));
            key.extend(self.workload.ops[op].inputs().map(|tensor| self.local(tensor) as u32));
        }
        // A loop cuts the last op and its siblings by one name.
        let (&last, others) = self.ops.split_last().expect("a segment has ops");
        let is_read =
            |op: &Op| self.workload.readers[op.output.tensor].iter().any(|x| self.ops.contains(x));
        for sibling in others.iter().map(|&op| &self.workload.ops[op]).filter(|op| !is_read(op)) {
            let names = self.workload.ops[last].rank_names.iter();
            key.extend(names.map(|name| !(sibling.rank_named(name).map_or(0, |x| x + 1) as u32)));
        }
        key
    }

    /// The segment as a workload of its own.
    pub(super) fn extracted(&self) -> Workload {
        let renumbered = |&op: &usize| {
            let mut op = self.workload.ops[op].clone();
            op.output.tensor = self.local(op.output.tensor);
            op.reads
                .iter_mut()
                .for_each(|read| read.access.tensor = self.local(read.access.tensor));
            if let Kind::Lookup { table } = &mut op.kind {
                *table = self.local(*table);
            }
            op
        };
        let tensor = |&id: &usize| Tensor {
            is_result: false,
            rows: None,
            ..self.workload.tensors[id].clone()
        };
        Workload::new(
            self.tensors.iter().map(tensor).collect(),
            self.ops.iter().map(renumbered).collect(),
        )
    }

    /// A tree over `shape`, the extracted workload of any segment of this shape, as one over this.
    pub(super) fn adopted(&self, shape: &Workload, nodes: &[Node]) -> Vec<Node> {
        let adopt = |node: &Node| match *node {
            Node::Compute { op, choices } => Node::Compute { op: self.ops[op], choices },
            Node::Buffer { tensor, two_copies, shared, operand } => {
                Node::Buffer { tensor: self.tensors[tensor], two_copies, shared, operand }
            }
            Node::Loop { ref rank, tile, spatial, ref body } => {
                let driver = last_op(body).expect("the mapper writes no empty loop");
                let rank = shape.ops[driver].rank_named(rank).expect("a loop cuts its driver");
                let rank = self.workload.ops[self.ops[driver]].rank_names[rank].clone();
                Node::Loop { rank, tile, spatial, body: self.adopted(shape, body) }
            }
        };
        nodes.iter().map(adopt).collect()
    }

    /// The reverse. `None` if the tree is not of its ops.
    pub(super) fn localised(&self, shape: &Workload, nodes: &[Node]) -> Option<Vec<Node>> {
        let local_op = |op: usize| self.ops.iter().position(|&own| own == op);
        let localise = |node: &Node| {
            Some(match *node {
                Node::Compute { op, choices } => Node::Compute { op: local_op(op)?, choices },
                Node::Buffer { tensor, two_copies, shared, operand } => {
                    let tensor = self.tensors.iter().position(|&own| own == tensor)?;
                    Node::Buffer { tensor, two_copies, shared, operand }
                }
                Node::Loop { ref rank, tile, spatial, ref body } => {
                    let driver = last_op(body)?;
                    let rank = self.workload.ops[driver].rank_named(rank)?;
                    let rank = shape.ops[local_op(driver)?].rank_names[rank].clone();
                    Node::Loop { rank, tile, spatial, body: self.localised(shape, body)? }
                }
            })
        };
        nodes.iter().map(localise).collect()
    }
}

/// The last compute in `nodes`, which is a driver of every loop around it.
pub(super) fn last_op(nodes: &[Node]) -> Option<usize> {
    nodes.iter().rev().find_map(|node| match node {
        Node::Compute { op, .. } => Some(*op),
        Node::Loop { body, .. } => last_op(body),
        Node::Buffer { .. } => None,
    })
}

/// Numbers the ops, so that equal ones under equal rules share a number.
pub(super) fn op_shapes(workload: &Workload, constraints: &Constraints) -> Vec<u32> {
    let mut ids = FxHashMap::default();
    let number = |op| {
        let next = ids.len() as u32;
        *ids.entry((op_key(workload, op), constraints.rule(op))).or_insert(next)
    };
    (0..workload.ops.len()).map(number).collect()
}

/// All of an op that a price depends on, but for which of its tensors are the same.
pub(super) fn op_key(workload: &Workload, op: usize) -> ShapeKey {
    // Every field is named, so that a new one must be dealt with here.
    let Op {
        name: _,
        rank_names: _,
        summed: _,
        has_plain_output: _,
        kind,
        extents,
        output,
        reads,
        operations,
        is_extremum,
        bands,
        table_strides,
    } = &workload.ops[op];
    let mut key = ShapeKey::default();
    let tensor = |id: usize| {
        let Tensor { shape, bits, is_weight, .. } = &workload.tensors[id];
        (shape, bits, is_weight)
    };
    let (axes, table) = (workload.ops[op].softmax_axes(), workload.ops[op].table().map(tensor));
    (std::mem::discriminant(kind), axes, table, extents, operations.to_bits(), is_extremum)
        .hash(&mut key);
    (tensor(output.tensor), &output.indices, bands, table_strides, reads.len()).hash(&mut key);
    for read in reads {
        (read.operand, tensor(read.access.tensor), &read.access.indices).hash(&mut key);
    }
    key
}
