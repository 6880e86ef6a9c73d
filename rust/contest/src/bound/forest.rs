//! Chooses the payer of each op, and counts the inputs that could share each load, so that nothing
//! is charged twice.
//!
//! An input is *charged* in a slicing if it owes a share of loading the tensor that way. That holds
//! for a payer, for a read of a graph input, and for a read that could only be a load.

use fuseplan_common::ids::{OpId, TensorId};
use fuseplan_common::meter::{Meter, Stopped};

use super::reach::Reach;
use super::slicing::{Slicing, Slicings};
use crate::graph::Graph;

/// Who could read one tensor.
#[derive(Clone, Copy, Debug, Default)]
pub struct Readers {
    /// For each slicing, how many charged inputs could use one load of a slice. All of them could
    /// use a load of the whole tensor.
    sharers: [u32; Slicing::COUNT],
    /// How many slots of ops hold the tensor.
    pub uses: u32,
    /// Whether some reader could need all of it at once.
    may_be_whole: bool,
    /// The reader that suits best as a payer.
    best: Option<PayerEdge>,
}

impl Readers {
    pub fn sharers(&self, slicing: Slicing) -> u32 {
        self.sharers[slicing.index()].max(1)
    }

    pub fn is_charged_in(&self, slicing: Slicing) -> bool {
        self.sharers[slicing.index()] > 0
    }
}

/// Which inputs of other ops pay for an op, in equal parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payers {
    /// One, which makes the graph a true forest.
    One,
    /// One for each output that is read.
    OnePerOutput,
}

/// An input that could be a payer. Any choice gives a valid bound; the greatest gives a higher one,
/// since a MatMul is charged most for an input, and a long path to a graph output keeps the trees
/// thin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct PayerEdge {
    is_matmul: bool,
    /// How many payers lie between `op` and the root of its tree.
    path: u32,
    op: OpId,
    slot: u32,
}

pub struct Forest<'a> {
    pub graph: &'a Graph,
    pub reach: &'a Reach<'a>,
    payers: Payers,
    /// For each op, its best payer and how many payers it has.
    ops: Vec<(Option<PayerEdge>, u32)>,
    readers: Vec<Readers>,
    /// The most MatMul tile ops that a piece with this root could hold.
    tile_matmuls: Vec<u32>,
    pub skips: Skips,
}

impl<'a> Forest<'a> {
    pub fn new(
        graph: &'a Graph,
        reach: &'a Reach<'a>,
        payers: Payers,
        meter: &mut Meter,
    ) -> Result<Self, Stopped> {
        let mut forest = Self {
            graph,
            reach,
            payers,
            ops: vec![(None, 0); graph.op_count()],
            readers: vec![Readers::default(); graph.tensor_count()],
            tile_matmuls: vec![0; graph.op_count()],
            skips: Skips::default(),
        };
        for &op in graph.topological_order().iter().rev() {
            meter.spend(1 + graph.inputs(op).len())?;
            forest.offer_to_pay(op);
        }
        for &op in graph.topological_order() {
            let mut matmuls = u32::from(graph.depth(op).is_some());
            for slot in 0..graph.inputs(op).len() {
                meter.spend(2)?;
                forest.count_reader(op, slot);
                if let Some(child) = forest.child(op, slot) {
                    forest.ops[child.index()].1 += 1;
                    let chained = graph.depth(op).is_none()
                        && graph.output_shape(child) == graph.output_shape(op);
                    let more = if chained { forest.tile_matmuls(child) } else { 0 };
                    matmuls = matmuls.saturating_add(more);
                }
            }
            forest.tile_matmuls[op.index()] = matmuls;
        }
        forest.skips = Skips::new(&forest, meter)?;
        Ok(forest)
    }

    fn offer_to_pay(&mut self, op: OpId) {
        let path = self.ops[op.index()].0.map_or(0, |edge| edge.path + 1);
        let is_matmul = self.graph.depth(op).is_some();
        for (slot, &tensor) in (0..).zip(self.graph.inputs(op)) {
            let Some(producer) = self.graph.producer(tensor) else { continue };
            for best in [&mut self.ops[producer.index()].0, &mut self.readers[tensor.index()].best]
            {
                *best = (*best).max(Some(PayerEdge { is_matmul, path, op, slot }));
            }
        }
    }

    fn count_reader(&mut self, op: OpId, slot: usize) {
        let tensor = self.graph.inputs(op)[slot];
        let (shape, hardware) = (self.graph.shape(tensor), self.graph.hardware());
        let demands = self.reach.demands(op, slot);
        let charged = demands.without(self.uncharged(op, slot));
        let readers = &mut self.readers[tensor.index()];
        readers.uses += 1;
        readers.may_be_whole |= demands.meets(Slicing::WHOLE.aliases(shape, hardware));
        for slicing in Slicing::all().filter(|_| charged != Slicings::default()) {
            let shares =
                slicing == Slicing::WHOLE || charged.meets(slicing.aliases(shape, hardware));
            readers.sharers[slicing.index()] += u32::from(shares);
        }
    }

    /// The slicings in which this input is not charged: it is not its producer's payer, and the
    /// tensor might be resident or made in the same subgraph, so no load is certain.
    pub fn uncharged(&self, op: OpId, slot: usize) -> Slicings {
        let tensor = self.graph.inputs(op)[slot];
        if self.graph.producer(tensor).is_none() || self.child(op, slot).is_some() {
            Slicings::default()
        } else if self.graph.size(tensor) <= self.graph.hardware().capacity {
            Slicing::all().collect()
        } else {
            self.reach.fusable(op, slot)
        }
    }

    /// The producer of this input, if the input pays for it.
    pub fn child(&self, op: OpId, slot: usize) -> Option<OpId> {
        let tensor = self.graph.inputs(op)[slot];
        let producer = self.graph.producer(tensor)?;
        let payer = match self.payers {
            Payers::One => self.ops[producer.index()].0?,
            Payers::OnePerOutput => self.readers(tensor).best?,
        };
        (payer.op == op && payer.slot as usize == slot).then_some(producer)
    }

    pub fn payer_count(&self, op: OpId) -> u32 {
        self.ops[op.index()].1
    }

    /// Whether some op has several payers.
    pub fn forks(&self) -> bool {
        self.ops.iter().any(|&(_, payers)| payers > 1)
    }

    /// The op's payer, if it has exactly one.
    pub fn parent(&self, op: OpId) -> Option<OpId> {
        let (best, count) = self.ops[op.index()];
        best.filter(|_| count == 1).map(|edge| edge.op)
    }

    pub fn readers(&self, tensor: TensorId) -> &Readers {
        &self.readers[tensor.index()]
    }

    /// Whether some other job could load the whole of a tensor that `op` reads in slices, which
    /// would make those slices free.
    pub fn whole_by_others(&self, op: OpId, tensor: TensorId) -> bool {
        let readers = self.readers(tensor);
        readers.may_be_whole && (readers.uses > 1 || self.reach.of(op).many_slicings)
    }

    pub fn tile_matmuls(&self, root: OpId) -> u32 {
        self.tile_matmuls[root.index()]
    }

    /// The size of the graph outputs whose store is not charged to the root of a tree.
    pub fn other_outputs(&self) -> f64 {
        let graph = self.graph;
        let is_root = |tensor| {
            let producer = graph.producer(tensor);
            producer.is_some_and(|op| self.payer_count(op) == 0 && graph.outputs(op)[0] == tensor)
        };
        let others = graph.graph_outputs().iter().filter(|&&tensor| !is_root(tensor));
        others.fold(0.0, |sum, &tensor| sum + graph.size(tensor) as f64)
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct TreePlace {
    /// The op's subtree has the numbers from `number` up to `number + size`.
    number: u32,
    size: u32,
    /// How many breaks lie between the op and its tree's root.
    breaks: u32,
    /// The elements that a subgraph must move to have the op's output a second time, by loading it
    /// or by making it again from tensors that nothing else reads.
    refetch: u64,
}

/// The traffic of a skip connection: an input, not itself a payer, from an op further down the
/// reader's own tree.
///
/// A *break* is an edge of the forest whose two ops can never be fused. If one lies between the
/// producer and the reader, they run in different subgraphs. A tensor that is too large to be
/// resident must then be loaded or made again, and the reader can be charged for that.
#[derive(Default)]
pub struct Skips {
    places: Vec<TreePlace>,
}

impl Skips {
    pub fn new(forest: &Forest, meter: &mut Meter) -> Result<Self, Stopped> {
        let graph = forest.graph;
        let mut places = vec![TreePlace::default(); graph.op_count()];
        for &op in graph.topological_order() {
            meter.spend(1)?;
            let private = graph.inputs(op).iter().filter(|&&input| forest.readers(input).uses == 1);
            let remake = private.fold(0u64, |sum, &input| {
                let made = graph.producer(input).map(|producer| places[producer.index()].refetch);
                sum.saturating_add(made.unwrap_or(graph.size(input)))
            });
            let size = graph.output_shape(op).size();
            let place = &mut places[op.index()];
            // What fits may be resident, and one run of an op with several outputs serves them all.
            if size > graph.hardware().capacity && graph.outputs(op).len() == 1 {
                place.refetch = size.min(remake);
            }
            place.size += 1;
            if let Some(parent) = forest.parent(op) {
                places[parent.index()].size += places[op.index()].size;
            }
        }

        let mut next_tree = 0;
        for &op in graph.topological_order().iter().rev() {
            if forest.parent(op).is_none() {
                places[op.index()].number = next_tree;
                next_tree += places[op.index()].size;
            }
            let TreePlace { mut number, breaks, .. } = places[op.index()];
            for slot in 0..graph.inputs(op).len() {
                meter.spend(1)?;
                let child = forest.child(op, slot).filter(|&child| forest.parent(child).is_some());
                let Some(child) = child else { continue };
                let fuses = forest.reach.demands(op, slot).meets(forest.reach.fusable(op, slot));
                let place = &mut places[child.index()];
                (place.number, place.breaks) = (number + 1, breaks + u32::from(!fuses));
                number += place.size;
            }
        }
        Ok(Self { places })
    }

    /// The elements that `op` must move for an input that is not its producer's payer. It is 0
    /// unless the input is a skip connection over a break.
    pub fn least_moved(
        &self,
        forest: &Forest,
        op: OpId,
        tensor: TensorId,
        slicing: Slicing,
    ) -> f64 {
        let Some(producer) = forest.graph.producer(tensor) else { return 0.0 };
        let Some(parent) = forest.parent(producer) else { return 0.0 };
        let [reader, source, parent] = [op, producer, parent].map(|op| self.places[op.index()]);
        let is_below = (reader.number..reader.number + reader.size).contains(&source.number);
        let readers = forest.readers(tensor);
        // A charged reader could share the load and be paying for it already, unless the payer is
        // the only other reader and a break parts the two.
        let load_is_unpaid =
            !readers.is_charged_in(slicing) || (readers.uses == 2 && parent.breaks > reader.breaks);
        if is_below && source.breaks > reader.breaks && load_is_unpaid {
            source.refetch as f64 / f64::from((readers.uses - 1).max(1))
        } else {
            0.0
        }
    }
}
