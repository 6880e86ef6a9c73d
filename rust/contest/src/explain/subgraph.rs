//! One subgraph's figures, by op and by tensor.

use fuseplan_common::ids::{OpId, TensorId};
use fuseplan_common::meter::{Meter, Metered};
use rustc_hash::FxHashMap;

use super::slices::{Slice, SliceLists};
use super::time::Time;
use super::{Priced, in_place};
use crate::graph::Graph;
use crate::schedule::{Order, Traversal};
use crate::sim::needs::Source;
use crate::sim::{Cost, Member, TensorRole, is_close};

/// Padding within this share of an op's compute, on either side of zero, is only rounding.
const ROUNDING: f64 = 1e-12;

#[derive(Clone, Debug)]
pub struct SubgraphFigures {
    pub cost: Cost,
    /// Tile rows and columns, and the steps of tile 0.
    pub loop_counts: [u32; 3],
    /// `None` for a list that is no named order.
    pub traversal: Option<Traversal>,
    pub time: Time,
    /// In topological order.
    pub ops: Vec<OpFigures>,
    pub tensors: Vec<TensorFigures>,
}

impl SubgraphFigures {
    pub fn padding(&self) -> f64 {
        self.ops.iter().map(|op| op.padding).sum()
    }

    pub fn recomputed(&self) -> f64 {
        self.ops.iter().map(|op| op.recomputed).sum()
    }

    pub fn ephemeral_size(&self) -> u128 {
        self.tensors.iter().map(|tensor| u128::from(tensor.ephemeral_size)).sum()
    }

    /// Whether the figures by step, by op and by tensor each sum to the subgraph's cost.
    fn adds_up(&self) -> bool {
        let by_op = |part: fn(&OpFigures) -> f64| self.ops.iter().map(part).sum();
        is_close(self.time.duration(), self.cost.latency)
            && is_close(by_op(|op| op.latency), self.cost.latency)
            && is_close(by_op(|op| op.compute), self.time.compute)
            && is_close(by_op(|op| op.memory), self.time.memory)
            && self.tensors.iter().map(|t| t.working_set).sum::<u64>() == self.cost.working_set
    }
}

#[derive(Clone, Debug)]
pub struct OpFigures {
    pub id: OpId,
    /// Its share of the subgraph's: of the time that compute binds by its compute, and of the time
    /// that memory binds by its traffic.
    pub latency: f64,
    pub compute: f64,
    /// The time to store its outputs, and an equal share with their other readers of its loads.
    pub memory: f64,
    /// The compute that lanes of the array spend on no element.
    pub padding: f64,
    /// The compute for elements that the schedule has made before, padding aside.
    pub recomputed: f64,
    pub jobs: Vec<Slice>,
}

#[derive(Clone, Debug)]
pub struct TensorFigures {
    pub member: Member,
    /// The slices that are loaded or stored; failing those, the ones that are made or resident.
    pub slices: Vec<Slice>,
    pub transfers: u128,
    pub moved: u128,
    pub working_set: u64,
    /// If it is ephemeral and not retained, the size of its slices on tile 0, an accumulator aside.
    pub ephemeral_size: u64,
    pub in_place: bool,
}

impl TensorFigures {
    /// Whether the subgraph reads a copy that was there before it.
    pub fn is_read(&self) -> bool {
        self.member.consumed
            && matches!(self.member.role(), TensorRole::BoundaryInput | TensorRole::Resident)
    }
}

/// `has_run` says which ops earlier subgraphs ran, and gains this one's.
pub(super) fn figures(
    priced: Priced<'_>,
    has_run: &mut [bool],
    meter: &mut Meter,
) -> Metered<SubgraphFigures> {
    let mut lists = priced.slice_lists(meter)?;
    let time = priced.time(meter)?;
    let tensors = tensors(priced, &mut lists);
    let [rows, columns] = priced.analysis.grid(priced.tiling);
    let figures = SubgraphFigures {
        cost: priced.cost,
        loop_counts: [rows, columns, priced.most_steps()],
        traversal: if let Order::Named(named) = priced.order { Some(named) } else { None },
        ops: ops(priced, lists, &tensors, &time, has_run),
        time,
        tensors,
    };
    debug_assert!(figures.adds_up(), "the parts are not the simulator's whole: {figures:?}");
    Ok(figures)
}

fn tensors(priced: Priced<'_>, lists: &mut SliceLists) -> Vec<TensorFigures> {
    let analysis = priced.analysis;
    let mut room = FxHashMap::<TensorId, u64>::default();
    for occupant in analysis.occupants_at(priced.tiling) {
        *room.entry(occupant.tensor).or_default() += occupant.size;
    }
    let read_by_tile = in_place::read_only_by_tile(analysis);
    // The working set has room for each accumulator, if only by sharing it with a sink.
    let mut accumulators = vec![0; analysis.members.len()];
    for one in analysis.uses.iter().filter(|one| one.stepped && priced.most_steps() > 1) {
        if let Source::Job(op) = one.source {
            let op = &analysis.ops[op as usize];
            accumulators[op.output as usize] =
                priced.tiling.slice_shape(one.parts, op.shape).size();
        }
    }
    let figures = |(place, &member): (usize, &Member)| {
        let is_loaded = member.role() == TensorRole::BoundaryInput;
        let slices = match member.producer {
            _ if is_loaded => std::mem::take(&mut lists.loads[place]),
            _ if member.is_stored() => vec![priced.store(member.shape)],
            Some(op) => lists.jobs[op as usize].clone(),
            None => vec![priced.resident(member.shape)],
        };
        let moved = if is_loaded || member.is_stored() { &slices[..] } else { &[] };
        let is_free = member.role() == TensorRole::Ephemeral && !member.retained;
        TensorFigures {
            member,
            transfers: moved.iter().map(|slice| slice.count).sum(),
            moved: moved.iter().map(|slice| slice.elements).sum(),
            working_set: room.get(&member.id).copied().unwrap_or(0),
            ephemeral_size: if is_free { distinct_size(&slices) - accumulators[place] } else { 0 },
            in_place: read_by_tile[place],
            slices,
        }
    };
    analysis.members.iter().enumerate().map(figures).collect()
}

fn distinct_size(slices: &[Slice]) -> u64 {
    let is_new = |&at: &usize| slices[..at].iter().all(|before| before.parts != slices[at].parts);
    (0..slices.len()).filter(is_new).map(|at| slices[at].shape.size()).sum()
}

fn ops(
    priced: Priced<'_>,
    lists: SliceLists,
    tensors: &[TensorFigures],
    time: &Time,
    has_run: &mut [bool],
) -> Vec<OpFigures> {
    let analysis = priced.analysis;
    let hardware = analysis.hardware;
    let native_area = f64::from(hardware.native_w) * f64::from(hardware.native_h);
    let share = |part: f64, all: f64| if all > 0.0 { part / all } else { 0.0 };
    let traffic = traffic_by_op(priced, tensors);
    let figures = |(local, jobs): (usize, Vec<Slice>)| {
        let op = &analysis.ops[local];
        let (compute, memory) = (lists.compute[local], traffic[local] / hardware.bandwidth);
        let unpadded = |elements: u128| op.base_cost * (elements as f64 / native_area);
        let made: u128 = jobs.iter().map(|job| job.elements).sum();
        let is_repeat = std::mem::replace(&mut has_run[op.id.index()], true);
        let needed = if is_repeat { 0 } else { op.shape.size() };
        let repeated = made.checked_sub(needed.into()).expect("an op makes all of its output");
        let padding = compute - unpadded(made);
        // A cost can be so small that it vanishes on its way to elements and back.
        let rounding =
            ROUNDING * compute + made as f64 * f64::MIN_POSITIVE / hardware.bandwidth.min(1.0);
        debug_assert!(padding >= -rounding, "{} computes less than it makes", op.id);
        OpFigures {
            id: op.id,
            latency: time.compute_bound * share(compute, time.compute)
                + time.memory_bound * share(memory, time.memory),
            compute,
            memory,
            padding: if padding.abs() > rounding { padding } else { 0.0 },
            recomputed: unpadded(repeated),
            jobs,
        }
    };
    lists.jobs.into_iter().enumerate().map(figures).collect()
}

fn traffic_by_op(priced: Priced<'_>, tensors: &[TensorFigures]) -> Vec<f64> {
    let analysis = priced.analysis;
    let mut reads = Vec::with_capacity(analysis.operands.len());
    let mut readers = vec![0u32; tensors.len()];
    let mut last_reader = vec![None; tensors.len()];
    for (local, op) in analysis.ops.iter().enumerate() {
        for &input in analysis.inputs(op) {
            if last_reader[input as usize].replace(local) != Some(local) {
                readers[input as usize] += 1;
                reads.push((local, input as usize));
            }
        }
    }
    let mut traffic = vec![0.0; analysis.ops.len()];
    for (op, input) in reads {
        traffic[op] += tensors[input].moved as f64 / f64::from(readers[input]);
    }
    for tensor in tensors {
        if let Some(op) = tensor.member.producer {
            traffic[op as usize] += tensor.moved as f64;
        }
    }
    traffic
}

/// Leaves `in_place` only on inputs that the graph made itself and that nothing reads again.
pub(super) fn keep_last_uses(graph: &Graph, subgraphs: &mut [SubgraphFigures]) {
    let mut is_read_later = vec![false; graph.tensor_count()];
    for tensor in subgraphs.iter_mut().rev().flat_map(|subgraph| &mut subgraph.tensors) {
        let id = tensor.member.id;
        let is_last_use =
            tensor.is_read() && !std::mem::replace(&mut is_read_later[id.index()], true);
        tensor.in_place &= is_last_use && graph.producer(id).is_some();
    }
}
