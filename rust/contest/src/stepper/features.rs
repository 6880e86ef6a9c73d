//! A state and its candidates as numbers from 0 to 1, for a learner.
//!
//! Times are relative to the simple bound and sizes to the capacity, so that graphs of any scale
//! look alike. A ratio `x` that may exceed 1 is given as `x / (1 + x)`.

use fuseplan_common::ids::TensorId;

use super::Stepper;
use super::candidate::Candidate;
use super::flow::{outputs, reads};
use super::state::RuleState;
use super::state::is_wanted;
use crate::graph::Graph;

pub const STATE_FEATURES: [&str; 3] = ["ops_run", "latency", "resident"];
pub const OP_FEATURES: [&str; 9] = [
    "is_matmul",
    "compute",
    "traffic",
    "output_size",
    "has_run",
    "is_ready",
    "is_stored",
    "is_resident",
    "is_graph_output",
];
pub const ACTION_FEATURES: [&str; 11] = [
    "is_allowed",
    "latency",
    "compute",
    "traffic",
    "new_ops",
    "recomputed_ops",
    "working_set",
    "retained",
    "loses_tensor",
    "first_op",
    "last_op",
];
pub const TENSOR_FEATURES: [&str; 8] = [
    "size",
    "height",
    "width",
    "is_graph_input",
    "is_graph_output",
    "is_stored",
    "is_resident",
    "is_needed",
];

/// Describes the states of one graph. Each method fills the start of `out`, a row for each item.
#[derive(Debug)]
pub struct Features {
    bound: f64,
    ops: Vec<OpFacts>,
}

/// What is the same in every state.
#[derive(Debug)]
struct OpFacts {
    compute: f64,
    /// The time to move each of its inputs and outputs once.
    traffic: f64,
    /// Its features, with zeros for those that change.
    row: [f32; OP_FEATURES.len()],
}

impl Features {
    pub fn new(graph: &Graph) -> Self {
        let bound = graph.simple_bound();
        let facts = |op| {
            let (made, compute) = (graph.outputs(op), graph.least_compute(op));
            let moved = size(graph, graph.inputs(op)) + size(graph, made);
            let traffic = moved / graph.hardware().bandwidth;
            let row = [
                graph.depth(op).is_some().into(),
                compute / bound,
                squashed(traffic, bound),
                squashed(size(graph, made), capacity(graph)),
                0.0,
                0.0,
                0.0,
                0.0,
                made.iter().any(|&tensor| graph.is_graph_output(tensor)).into(),
            ];
            OpFacts { compute, traffic, row: row.map(|value| value as f32) }
        };
        Self { bound, ops: graph.ops().map(facts).collect() }
    }

    /// The graph's simple bound.
    pub fn bound(&self) -> f64 {
        self.bound
    }

    pub fn write_state<Note>(&self, stepper: &Stepper<Note>, out: &mut [f32]) {
        let (graph, state) = (stepper.graph(), &stepper.state);
        let row = [
            share_of_ops(graph, state.run_count()),
            squashed(stepper.total_latency(), self.bound),
            size(graph, state.resident()) / capacity(graph),
        ];
        fill::<{ STATE_FEATURES.len() }>(out, [row]);
    }

    pub fn write_ops<Note>(&self, stepper: &Stepper<Note>, out: &mut [f32]) {
        const CHANGING: std::ops::Range<usize> = 4..8;
        let (graph, state) = (stepper.graph(), &stepper.state);
        let rows = out.as_chunks_mut().0.iter_mut();
        for ((row, facts), op) in rows.zip(&self.ops).zip(graph.ops()) {
            *row = facts.row;
            // An op that has not run and is not open is neither ready nor has any outputs yet.
            if state.has_run(graph, op) || state.is_open(graph, op) {
                let made = graph.outputs(op);
                let flags = [
                    state.has_run(graph, op),
                    state.is_ready(graph, op),
                    made.iter().all(|&tensor| state.is_stored(tensor)),
                    made.iter().any(|&tensor| state.is_resident(tensor)),
                ];
                row[CHANGING].copy_from_slice(&flags.map(f32::from));
            }
        }
    }

    pub fn write_tensors<Note>(&self, stepper: &Stepper<Note>, out: &mut [f32]) {
        let (graph, state) = (stepper.graph(), &stepper.state);
        let row = |tensor| {
            let (shape, hardware) = (graph.shape(tensor), graph.hardware());
            [
                squashed(shape.size() as f64, capacity(graph)),
                squashed(shape.height.into(), hardware.native_h.into()),
                squashed(shape.width.into(), hardware.native_w.into()),
                (graph.producer(tensor).is_none() && !graph.consumers(tensor).is_empty()).into(),
                graph.is_graph_output(tensor).into(),
                state.is_stored(tensor).into(),
                state.is_resident(tensor).into(),
                is_wanted(graph, state, &[], tensor).into(),
            ]
        };
        fill::<{ TENSOR_FEATURES.len() }>(out, graph.tensors().map(row));
    }

    pub fn write_actions<Note>(
        &self,
        stepper: &Stepper<Note>,
        candidates: &[Candidate],
        out: &mut [f32],
    ) {
        let row = |candidate| self.action(stepper.graph(), &stepper.state, candidate);
        fill(out, candidates.iter().map(row));
    }

    fn action(
        &self,
        graph: &Graph,
        state: &RuleState,
        Candidate { ops, retain, best }: &Candidate,
    ) -> [f64; ACTION_FEATURES.len()] {
        let (mut count, mut compute, mut traffic, mut first, mut last) = (0, 0.0, 0.0, None, 0);
        for &op in ops.iter().filter(|&&op| !state.has_run(graph, op)) {
            count += 1;
            compute += self.ops[op.index()].compute;
            traffic += self.ops[op.index()].traffic;
            last = op.index();
            first.get_or_insert(last);
        }
        let is_lost = |tensor| {
            // One reader inside the group, and one outside.
            graph.consumers(tensor).len() > 1
                && is_wanted(graph, state, ops, tensor)
                && reads(graph, ops, tensor)
                && retain.binary_search(&tensor).is_err()
                && !state.is_stored(tensor)
        };
        [
            1.0,
            squashed(best.latency, self.bound),
            compute / self.bound,
            squashed(traffic, self.bound),
            share_of_ops(graph, count),
            share_of_ops(graph, ops.len() - count),
            best.working_set as f64 / capacity(graph),
            size(graph, retain) / capacity(graph),
            outputs(graph, ops).any(is_lost).into(),
            share_of_ops(graph, first.unwrap_or(0)),
            share_of_ops(graph, last),
        ]
    }
}

fn fill<const LEN: usize>(out: &mut [f32], rows: impl IntoIterator<Item = [f64; LEN]>) {
    for (place, row) in out.as_chunks_mut().0.iter_mut().zip(rows) {
        *place = row.map(|value| value as f32);
    }
}

fn squashed(value: f64, unit: f64) -> f64 {
    value / (value + unit)
}

fn size(graph: &Graph, tensors: &[TensorId]) -> f64 {
    tensors.iter().fold(0.0, |sum, &tensor| sum + graph.size(tensor) as f64)
}

fn capacity(graph: &Graph) -> f64 {
    graph.hardware().capacity as f64
}

fn share_of_ops(graph: &Graph, count: usize) -> f64 {
    count as f64 / graph.op_count() as f64
}
