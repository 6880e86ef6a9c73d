//! Whole schedules: the rules that span subgraphs.

use fuseplan_common::ids::TensorId;
use fuseplan_common::meter::{Meter, Metered};

use super::analysis::{Analysis, Scratch};
use super::fault::Fault;
use super::pricer::Pricer;
use super::tables::Cost;
use crate::graph::Graph;
use crate::schedule::{Action, ScheduleError};

/// Prices schedules one after another, of any graphs, reusing its memory.
#[derive(Debug, Default)]
pub struct Evaluator {
    analysis: Analysis,
    scratch: Scratch,
    pricer: Pricer,
    resident: Vec<TensorId>,
    /// An op has run, or a tensor is stored, if its mark is the current schedule's.
    ran: Vec<u32>,
    stored: Vec<u32>,
    mark: u32,
    ops_run: usize,
}

impl Evaluator {
    /// Each subgraph's cost, or the first broken rule.
    pub fn evaluate<'a>(
        &mut self,
        graph: &Graph,
        actions: impl IntoIterator<Item = Action<'a>>,
        meter: &mut Meter,
    ) -> Metered<Result<Vec<Cost>, ScheduleError>> {
        let mut costs = Vec::new();
        let keep = |_: &Analysis, cost, _: &mut Meter| {
            costs.push(cost);
            Ok(())
        };
        Ok(match self.run(graph, actions, meter, keep)? {
            Ok(()) => Ok(costs),
            Err((fault, subgraph)) => Err(fault.into_error(&self.analysis, subgraph)),
        })
    }

    /// Like [`Self::evaluate`], but hands each subgraph to `visit` and writes no message.
    pub fn run<'a>(
        &mut self,
        graph: &Graph,
        actions: impl IntoIterator<Item = Action<'a>>,
        meter: &mut Meter,
        mut visit: impl FnMut(&Analysis, Cost, &mut Meter) -> Metered<()>,
    ) -> Metered<Result<(), (Fault, Option<usize>)>> {
        self.start(graph);
        for (index, action) in actions.into_iter().enumerate() {
            match self.step(graph, action, meter)? {
                Ok(cost) => visit(&self.analysis, cost, meter)?,
                Err(fault) => return Ok(Err((fault, Some(index)))),
            }
        }
        Ok(self.finish(graph).map_err(|fault| (fault, None)))
    }

    fn start(&mut self, graph: &Graph) {
        let fits = self.ran.len() >= graph.op_count() && self.stored.len() >= graph.tensor_count();
        if !fits || self.mark == u32::MAX {
            self.ran = vec![0; graph.op_count().max(self.ran.len())];
            self.stored = vec![0; graph.tensor_count().max(self.stored.len())];
            self.mark = 0;
        }
        self.mark += 1;
        self.ops_run = 0;
        self.resident.clear();
    }

    fn step(
        &mut self,
        graph: &Graph,
        action: Action<'_>,
        meter: &mut Meter,
    ) -> Metered<Result<Cost, Fault>> {
        let filled = self.analysis.fill(
            graph,
            action.ops.iter().copied(),
            self.resident.drain(..),
            action.retain.iter().copied(),
            |tensor| self.stored[tensor.index()] == self.mark,
            &mut self.scratch,
            meter,
        )?;
        if let Err(fault) = filled {
            return Ok(Err(fault));
        }
        let cost = self.pricer.price(&self.analysis, action.config, action.order, meter)?;
        Ok(cost.inspect(|_| self.record()))
    }

    /// Notes what the subgraph just priced has run, stored and retained.
    #[inline]
    fn record(&mut self) {
        for op in self.analysis.ops() {
            let before = std::mem::replace(&mut self.ran[op.index()], self.mark);
            self.ops_run += usize::from(before != self.mark);
        }
        for member in self.analysis.members() {
            if member.retained {
                self.resident.push(member.id);
            } else if member.is_stored() {
                self.stored[member.id.index()] = self.mark;
            }
        }
    }

    fn finish(&self, graph: &Graph) -> Result<(), Fault> {
        let count = graph.op_count() - self.ops_run;
        if count > 0
            && let Some(first) = graph.ops().find(|op| self.ran[op.index()] != self.mark)
        {
            return Err(Fault::OpsMissing { first, count });
        }
        match graph.graph_outputs().iter().find(|output| self.stored[output.index()] != self.mark) {
            Some(&output) => Err(Fault::OutputNotStored(output)),
            None => Ok(()),
        }
    }
}
