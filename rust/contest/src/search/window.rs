//! A run of groups as a problem of its own, small enough for sets of tensors to be machine words.
//!
//! Its *values* are the tensors that it produces or finds resident. A set of ops is written as the
//! values that they produce. What it may load from earlier groups and must leave for later ones is
//! fixed, so windows that do not overlap can be improved at the same time.

use std::ops::Range;
use std::sync::Arc;

use fuseplan_common::ids::{OpId, TensorId};

use super::group::{Group, resident_at};
use super::mask::{Mask, bit, members};
use crate::graph::Graph;
use crate::problem::Hardware;

pub(super) struct Window<const N: usize> {
    pub span: Range<usize>,
    /// Ascending by id.
    tensors: Vec<TensorId>,
    producers: Vec<OpId>,
    /// For each value: the outputs of its op, and what that op reads.
    pub outputs: Vec<Mask<N>>,
    pub inputs: Vec<Mask<N>>,
    /// For each value: the ops that its op needs, that need its op, and that share any tensor with it.
    pub upstream: Vec<Mask<N>>,
    pub downstream: Vec<Mask<N>>,
    pub linked: Vec<Mask<N>>,
    /// The values that can be produced here, and the first output of each op.
    pub producible: Mask<N>,
    pub leading: Mask<N>,
    /// The values that are smaller than fast memory.
    pub retainable: Mask<N>,
    /// What is in slow memory at the start, and what must be at the end.
    pub stored: Mask<N>,
    pub required: Mask<N>,
    /// What is in fast memory at the start, and what must be at the end.
    pub resident: Mask<N>,
    pub retained: Mask<N>,
    /// The schedule as it stands: what each group makes, and what any retains.
    pub own_groups: Vec<Mask<N>>,
    pub own_keep: Mask<N>,
    /// For each value, its size.
    pub sizes: Vec<f64>,
    /// For each op, at its first output: its least compute, and the size of the inputs from outside
    /// the window that no other op here reads. Floors are summed from these.
    pub least: Vec<[f64; 2]>,
    pub hardware: Hardware,
}

/// For each tensor, the first group that stores it and the last that loads it.
pub(super) struct Lifetimes {
    pub first_store: Vec<usize>,
    pub last_load: Vec<usize>,
}

impl Lifetimes {
    pub fn new(graph: &Graph, groups: &[Arc<Group>]) -> Self {
        let mut first_store = vec![usize::MAX; graph.tensor_count()];
        let mut last_load = vec![0; graph.tensor_count()];
        for (position, group) in groups.iter().enumerate() {
            for tensor in &group.stores {
                first_store[tensor.index()] = first_store[tensor.index()].min(position);
            }
            group.loads.iter().for_each(|tensor| last_load[tensor.index()] = position);
        }
        graph.graph_outputs().iter().for_each(|tensor| last_load[tensor.index()] = usize::MAX);
        Self { first_store, last_load }
    }
}

impl<const N: usize> Window<N> {
    /// The span's values must fit in a mask.
    pub fn new(
        graph: &Graph,
        all: &[Arc<Group>],
        span: Range<usize>,
        lifetimes: &Lifetimes,
    ) -> Self {
        let (groups, resident) = (&all[span.clone()], resident_at(all, span.start));
        let mut tensors: Vec<_> = groups.iter().flat_map(|group| group.outputs(graph)).collect();
        tensors.extend(resident);
        tensors.sort_unstable();
        tensors.dedup();
        assert!(tensors.len() <= Mask::<N>::WIDTH);
        let mask = |list: &[TensorId]| mask_among(&tensors, list);
        let mask_where = |test: &dyn Fn(TensorId) -> bool| -> Mask<N> {
            (0..tensors.len()).filter(|&at| test(tensors[at])).fold(Mask::NONE, |m, at| m | bit(at))
        };
        let producers: Vec<_> =
            tensors.iter().filter_map(|&tensor| graph.producer(tensor)).collect();
        let outputs: Vec<_> = producers.iter().map(|&op| mask(graph.outputs(op))).collect();
        let inputs: Vec<_> = producers.iter().map(|&op| mask(graph.inputs(op))).collect();
        let made =
            |group: &Group| group.ops.iter().fold(Mask::NONE, |m, &op| m | mask(graph.outputs(op)));
        let own_groups: Vec<_> = groups.iter().map(|group| made(group)).collect();
        let producible = own_groups.iter().fold(Mask::NONE, |all, &made| all | made);
        let leading = members(producible).fold(Mask::NONE, |all, at| all | outputs[at].first());

        let ops_of = |values: Mask<N>| super::mask::union_of(&outputs, values & producible);
        let upstream: Vec<_> =
            (0..tensors.len()).map(|at| outputs[at] | ops_of(inputs[at])).collect();
        let mut downstream = vec![Mask::NONE; tensors.len()];
        for at in members(producible) {
            members(upstream[at]).for_each(|before| downstream[before] |= bit(at));
        }
        let mut linked: Vec<_> =
            std::iter::zip(&upstream, &downstream).map(|(&up, &down)| up | down).collect();
        let mut reads: Vec<_> = members(leading)
            .flat_map(|at| graph.inputs(producers[at]).iter().map(move |&tensor| (tensor, at)))
            .collect();
        reads.sort_unstable();
        reads.dedup();
        let mut least = vec![[0.0; 2]; tensors.len()];
        members(leading).for_each(|at| least[at][0] = graph.least_compute(producers[at]));
        for readers in reads.chunk_by(|one, next| one.0 == next.0) {
            let siblings = readers.iter().fold(Mask::NONE, |all, &(_, at)| all | outputs[at]);
            members(siblings).for_each(|at| linked[at] |= siblings);
            if let &[(tensor, at)] = readers
                && mask(&[tensor]) == Mask::NONE
            {
                least[at][1] += graph.size(tensor) as f64;
            }
        }

        let Lifetimes { first_store, last_load } = lifetimes;
        let loaded = groups.iter().fold(Mask::NONE, |all, group| all | mask(&group.loads));
        let own_keep = groups.iter().fold(Mask::NONE, |all, group| all | mask(&group.retain));
        Self {
            retainable: mask_where(&|tensor| graph.size(tensor) <= graph.hardware().capacity),
            // Earlier windows change at the same time, and keep storing only what is loaded now. So
            // no other stored value may be relied on.
            stored: loaded & mask_where(&|tensor| first_store[tensor.index()] < span.start),
            required: mask_where(&|tensor| {
                span.contains(&first_store[tensor.index()]) && last_load[tensor.index()] >= span.end
            }),
            resident: mask(resident),
            retained: mask(resident_at(all, span.end)),
            own_groups,
            own_keep,
            sizes: tensors.iter().map(|&tensor| graph.size(tensor) as f64).collect(),
            least,
            hardware: *graph.hardware(),
            span,
            tensors,
            producers,
            outputs,
            inputs,
            upstream,
            downstream,
            linked,
            producible,
            leading,
        }
    }

    /// Those of `list` that are values.
    pub fn mask(&self, list: &[TensorId]) -> Mask<N> {
        mask_among(&self.tensors, list)
    }

    pub fn ops(&self, made: Mask<N>) -> impl Iterator<Item = OpId> {
        members(made & self.leading).map(|at| self.producers[at])
    }

    pub fn tensors(&self, values: Mask<N>) -> impl Iterator<Item = TensorId> {
        members(values).map(|at| self.tensors[at])
    }
}

fn mask_among<const N: usize>(values: &[TensorId], list: &[TensorId]) -> Mask<N> {
    let places = list.iter().filter_map(|tensor| values.binary_search(tensor).ok());
    places.fold(Mask::NONE, |mask, at| mask | bit(at))
}
