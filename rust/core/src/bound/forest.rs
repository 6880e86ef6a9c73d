//! Gives each op one consumer to answer to, so that nothing is charged twice.

use super::meter::{Meter, Stopped};
use super::reach::Reach;
use super::role::{Role, Roles};
use super::skips::Skips;
use crate::graph::Graph;
use crate::ids::{OpId, TensorId};

/// Who could read one tensor.
#[derive(Clone, Copy, Debug, Default)]
pub struct Readers {
    /// For each role, how many charged inputs could be served by one load of a slice. A whole
    /// tensor serves them all.
    sharers: [u32; Role::COUNT],
    /// How many inputs of ops it is.
    pub uses: u32,
    may_be_whole: bool,
}

impl Readers {
    pub fn sharers(&self, role: Role) -> u32 {
        self.sharers[role.index()].max(1)
    }

    pub fn is_charged_in(&self, role: Role) -> bool {
        self.sharers[role.index()] > 0
    }
}

pub struct Forest<'a> {
    pub graph: &'a Graph,
    pub reach: Reach<'a>,
    /// The consumer, and the place among its inputs, that each op answers to.
    parents: Vec<Option<(OpId, u32)>>,
    readers: Vec<Readers>,
    /// The most MatMul tile ops that a piece with this root could hold.
    tile_matmuls: Vec<u32>,
    pub skips: Skips,
}

impl<'a> Forest<'a> {
    pub fn new(graph: &'a Graph, meter: &mut Meter) -> Result<Self, Stopped> {
        let mut forest = Self {
            graph,
            reach: Reach::new(graph, meter)?,
            parents: choose_parents(graph, meter)?,
            readers: vec![Readers::default(); graph.tensor_count()],
            tile_matmuls: vec![0; graph.op_count()],
            skips: Skips::default(),
        };
        for &op in graph.topological_order() {
            for slot in 0..graph.inputs(op).len() {
                meter.spend(2)?;
                forest.count_reader(op, slot);
            }
            forest.tile_matmuls[op.index()] += u32::from(graph.depth(op).is_some());
            if let Some(parent) = forest.parent(op)
                && graph.depth(parent).is_none()
                && graph.output_shape(parent) == graph.output_shape(op)
            {
                forest.tile_matmuls[parent.index()] += forest.tile_matmuls[op.index()];
            }
        }
        forest.skips = Skips::new(&forest, meter)?;
        Ok(forest)
    }

    fn count_reader(&mut self, op: OpId, slot: usize) {
        let tensor = self.graph.inputs(op)[slot];
        let (shape, hardware) = (self.graph.shape(tensor), self.graph.hardware());
        let demands = self.reach.demands(op, slot);
        let charged = demands.without(self.uncharged(op, slot));
        let readers = &mut self.readers[tensor.index()];
        readers.uses += 1;
        readers.may_be_whole |= demands.meets(Role::WHOLE.aliases(shape, hardware));
        for role in Role::all().filter(|_| charged != Roles::default()) {
            let shares = role == Role::WHOLE || charged.meets(role.aliases(shape, hardware));
            readers.sharers[role.index()] += u32::from(shares);
        }
    }

    /// The roles in which this input takes no share of a load: its producer answers to another
    /// consumer, and it might be resident or made on the spot.
    pub fn uncharged(&self, op: OpId, slot: usize) -> Roles {
        let tensor = self.graph.inputs(op)[slot];
        if self.graph.producer(tensor).is_none() || self.child(op, slot).is_some() {
            Roles::default()
        } else if self.graph.size(tensor) <= self.graph.hardware().capacity {
            Role::all().collect()
        } else {
            self.reach.fusable(op, slot)
        }
    }

    /// The producer of this input, if it answers to it.
    pub fn child(&self, op: OpId, slot: usize) -> Option<OpId> {
        let producer = self.graph.producer(self.graph.inputs(op)[slot]);
        producer.filter(|producer| self.parents[producer.index()] == Some((op, slot as u32)))
    }

    pub fn parent(&self, op: OpId) -> Option<OpId> {
        self.parents[op.index()].map(|(parent, _)| parent)
    }

    pub fn readers(&self, tensor: TensorId) -> &Readers {
        &self.readers[tensor.index()]
    }

    /// Whether another job could make whole a tensor that `op` reads in slices.
    pub fn whole_by_others(&self, op: OpId, tensor: TensorId) -> bool {
        let readers = self.readers(tensor);
        readers.may_be_whole && (readers.uses > 1 || self.reach.of(op).many_roles)
    }

    pub fn tile_matmuls(&self, root: OpId) -> u32 {
        self.tile_matmuls[root.index()]
    }

    /// The elements of the graph outputs that are no tree's root.
    pub fn other_outputs(&self) -> f64 {
        let graph = self.graph;
        let is_root = |tensor| {
            let producer = graph.producer(tensor);
            producer.is_some_and(|op| self.parent(op).is_none() && graph.outputs(op)[0] == tensor)
        };
        let others = graph.graph_outputs().iter().filter(|&&tensor| !is_root(tensor));
        others.fold(0.0, |sum, &tensor| sum + graph.size(tensor) as f64)
    }
}

/// Any choice is sound. A MatMul pays most for an input, and a long path keeps the trees thin.
fn choose_parents(graph: &Graph, meter: &mut Meter) -> Result<Vec<Option<(OpId, u32)>>, Stopped> {
    let mut parents = vec![None; graph.op_count()];
    let mut merits = vec![(false, 0u32); graph.op_count()];
    for &op in graph.topological_order().iter().rev() {
        meter.spend(1)?;
        let merit = (graph.depth(op).is_some(), merits[op.index()].1 + 1);
        for (slot, &tensor) in graph.inputs(op).iter().enumerate() {
            if let Some(producer) = graph.producer(tensor).map(OpId::index)
                && merit > merits[producer]
            {
                merits[producer] = merit;
                parents[producer] = Some((op, slot as u32));
            }
        }
    }
    Ok(parents)
}
