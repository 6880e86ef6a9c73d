//! A subgraph's ops and tensors, their roles, and the rules that an op set must meet.

use fuseplan_common::ids::{OpId, TensorId};

use super::fault::Fault;
use super::limits::{ConfigLimits, Limit};
use super::needs::{Demand, SinkGroup, Use};
use super::tiling::Tiling;
use crate::graph::{Graph, Shape};
use crate::problem::Hardware;
use crate::schedule::Config;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TensorRole {
    BoundaryInput,
    Sink,
    Ephemeral,
    /// Left in fast memory by the previous subgraph and not produced here. It may go unread.
    Resident,
}

/// A tensor that the subgraph touches or finds resident.
#[derive(Clone, Copy, Debug)]
pub struct Member {
    pub id: TensorId,
    pub shape: Shape,
    pub consumed: bool,
    pub resident: bool,
    pub retained: bool,
    /// An index into the subgraph's ops.
    pub(crate) producer: Option<u32>,
    /// The first op to touch it, through which the others are linked.
    pub(super) link: u32,
}

impl Member {
    pub fn role(&self) -> TensorRole {
        match (self.producer, self.consumed, self.resident) {
            (Some(_), true, _) => TensorRole::Ephemeral,
            (Some(_), false, _) => TensorRole::Sink,
            (None, _, true) => TensorRole::Resident,
            (None, _, false) => TensorRole::BoundaryInput,
        }
    }

    pub fn is_stored(&self) -> bool {
        self.role() == TensorRole::Sink && !self.retained
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LocalOp {
    pub id: OpId,
    pub shape: Shape,
    /// A MatMul's K; 0 for a Pointwise.
    pub depth: u32,
    pub base_cost: f64,
    /// Where its inputs are in `Analysis::operands`.
    pub inputs: (u32, u32),
    /// The first of its outputs among the members.
    pub output: u32,
}

/// Buffers that an analysis needs only while it is filled. Any graph may use them.
#[derive(Debug, Default)]
pub struct Scratch {
    /// Each tensor's place among the members. Stale entries do no harm: a lookup checks the id.
    places: Vec<u32>,
    ranks: Vec<u32>,
    parents: Vec<u32>,
    pub(super) demands: Vec<Demand>,
}

/// Everything about a subgraph that no config changes. Filling it again reuses its memory.
#[derive(Clone, Debug)]
pub struct Analysis {
    pub(crate) hardware: Hardware,
    /// In topological order.
    pub(crate) ops: Vec<LocalOp>,
    pub(crate) members: Vec<Member>,
    pub(crate) operands: Vec<u32>,
    /// Ascending by shape.
    pub(crate) groups: Vec<SinkGroup>,
    /// Those of one op or tensor are adjacent.
    pub(crate) uses: Vec<Use>,
    /// The distinct heights and widths of the sinks and depths of the MatMul tile ops, ascending.
    pub(crate) heights: Vec<u32>,
    pub(crate) widths: Vec<u32>,
    pub(crate) depths: Vec<u32>,
    /// The size of the resident and retained tensors.
    pub(super) pinned: u64,
    pub(super) limits: ConfigLimits,
}

impl Default for Analysis {
    fn default() -> Self {
        Self {
            hardware: Hardware {
                capacity: 1,
                bandwidth: 1.0,
                native_w: 1,
                native_h: 1,
                native_k: 1,
            },
            ops: Vec::new(),
            members: Vec::new(),
            operands: Vec::new(),
            groups: Vec::new(),
            uses: Vec::new(),
            heights: Vec::new(),
            widths: Vec::new(),
            depths: Vec::new(),
            pinned: 0,
            limits: ConfigLimits::default(),
        }
    }
}

impl Analysis {
    #[inline]
    pub(super) fn check(
        &mut self,
        graph: &Graph,
        ops: impl IntoIterator<Item = i64>,
        resident: impl IntoIterator<Item = TensorId>,
        retain: impl IntoIterator<Item = i64>,
        is_stored: impl Fn(TensorId) -> bool,
        scratch: &mut Scratch,
    ) -> Result<(), Fault> {
        self.hardware = *graph.hardware();
        sort_ops(graph, ops, &mut scratch.ranks)?;
        self.collect(graph, scratch)?;
        for tensor in resident {
            let place = self.place_of(graph, tensor, 0, &mut scratch.places);
            self.members[place].resident = true;
        }
        let is_missing = |member: &&Member| {
            member.role() == TensorRole::BoundaryInput
                && graph.producer(member.id).is_some()
                && !is_stored(member.id)
        };
        if let Some(member) = self.members.iter().find(is_missing) {
            return Err(Fault::InputUnavailable(member.id));
        }
        for id in retain {
            let place = usize::try_from(id).ok().and_then(|id| scratch.places.get(id));
            place
                .and_then(|&place| self.members.get_mut(place as usize))
                .filter(|member| i64::from(member.id.0) == id && member.producer.is_some())
                .ok_or(Fault::NotProducedHere(id))?
                .retained = true;
        }
        let pinned = self.members.iter().filter(|member| member.resident || member.retained);
        self.pinned = pinned.fold(0, |sum, member| member.shape.size().saturating_add(sum));
        self.limits = ConfigLimits::new(&self.hardware);
        for op in self.ops.iter().filter(|op| op.depth > 0) {
            let prologues = [0, 1].map(|side| {
                let producer = self.members[self.inputs(op)[side] as usize].producer;
                producer.is_some_and(|at| self.ops[at as usize].depth == 0)
            });
            self.limits.add_matmul(&self.hardware, Limit { depth: op.depth, op: op.id }, prologues);
        }
        Ok(())
    }

    /// In topological order.
    pub fn ops(&self) -> impl ExactSizeIterator<Item = OpId> {
        self.ops.iter().map(|op| op.id)
    }

    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// Whether an operand of a MatMul here is also produced here.
    pub fn has_operand_fusion(&self) -> bool {
        let mut operands = self.ops.iter().filter(|op| op.depth > 0).flat_map(|op| self.inputs(op));
        operands.any(|&operand| self.members[operand as usize].producer.is_some())
    }

    pub(crate) fn inputs(&self, op: &LocalOp) -> &[u32] {
        &self.operands[op.inputs.0 as usize..op.inputs.1 as usize]
    }

    #[inline]
    fn place_of(&mut self, graph: &Graph, id: TensorId, link: u32, places: &mut [u32]) -> usize {
        let place = &mut places[id.index()];
        if self.members.get(*place as usize).is_none_or(|member| member.id != id) {
            *place = self.members.len() as u32;
            self.members.push(Member {
                id,
                shape: graph.shape(id),
                consumed: false,
                resident: false,
                retained: false,
                producer: None,
                link,
            });
        }
        *place as usize
    }

    /// Lists the ops and their tensors, and checks that they are linked.
    fn collect(&mut self, graph: &Graph, scratch: &mut Scratch) -> Result<(), Fault> {
        let Scratch { places, ranks, parents, .. } = scratch;
        if places.len() < graph.tensor_count() {
            // Zeroed pages cost nothing until they are touched.
            *places = vec![0; graph.tensor_count()];
        }
        self.ops.clear();
        self.members.clear();
        self.operands.clear();
        parents.clear();
        let mut pieces = 0;
        for (local, &rank) in (0..).zip(&*ranks) {
            let id = graph.topological_order()[rank as usize];
            parents.push(local);
            pieces += 1;
            let start = self.operands.len() as u32;
            for &tensor in graph.inputs(id) {
                let place = self.place_of(graph, tensor, local, places);
                self.operands.push(place as u32);
                self.members[place].consumed = true;
                let other = root(parents, self.members[place].link);
                pieces -= usize::from(other != local);
                parents[other as usize] = local;
            }
            // Producers come before consumers, so every output is a new member.
            let output = self.members.len() as u32;
            for &tensor in graph.outputs(id) {
                let place = self.place_of(graph, tensor, local, places);
                self.members[place].producer = Some(local);
            }
            self.ops.push(LocalOp {
                id,
                shape: self.members[output as usize].shape,
                depth: graph.depth(id).unwrap_or(0),
                base_cost: graph.base_cost(id),
                inputs: (start, self.operands.len() as u32),
                output,
            });
        }
        if pieces == 1 {
            return Ok(());
        }
        let first = root(parents, 0);
        let apart = (0..self.ops.len()).find(|&op| root(parents, op as u32) != first);
        let apart = apart.expect("there are several pieces");
        Err(Fault::Disconnected(self.ops[0].id, self.ops[apart].id))
    }
}

fn sort_ops(
    graph: &Graph,
    ops: impl IntoIterator<Item = i64>,
    ranks: &mut Vec<u32>,
) -> Result<(), Fault> {
    let count = graph.op_count();
    ranks.clear();
    for id in ops {
        if !(0..count as i64).contains(&id) {
            return Err(Fault::UnknownOp { id, count });
        }
        ranks.push(graph.rank(OpId(id as u32)));
    }
    ranks.sort_unstable();
    match ranks.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(Fault::RepeatedOp(graph.topological_order()[pair[0] as usize])),
        None if ranks.is_empty() => Err(Fault::NoOps),
        None => Ok(()),
    }
}

/// Union-find with path halving.
fn root(parents: &mut [u32], mut op: u32) -> u32 {
    while parents[op as usize] != op {
        parents[op as usize] = parents[parents[op as usize] as usize];
        op = parents[op as usize];
    }
    op
}

impl Analysis {
    /// Checks the rules `bad_granularity` and `prologue`.
    #[inline]
    pub fn tiling(&self, config: Config) -> Result<Tiling, Fault> {
        self.limits.admit(config).ok_or_else(|| self.limits.fault(config))
    }
}
