//! The frozen class behind `fuseplan.Subgraph`.

use std::cell::RefCell;

use fuseplan_common::ids::TensorId;
use fuseplan_common::reuse::with_reused;
use fuseplan_contest::batch::ConfigBatch;
use fuseplan_contest::graph::Graph;
use fuseplan_contest::schedule::{Action, Code, Order, ScheduleError};
use fuseplan_contest::sim::{Scratch, Subgraph, TensorRole};
use numpy::PyArray2;

use pyo3::prelude::*;

use super::batch::{self, ResultArrays};
use super::errors::schedule_error;
use super::graph::NativeGraph;
use super::{read, write};
use crate::signals::{attached, metered};

thread_local! {
    /// Kept, so that analysing a subgraph takes no time that grows with the graph.
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// The fields of `Best`.
type BestFields<'py> = (Bound<'py, PyAny>, f64, u64, bool);

#[pyclass(frozen, module = "fuseplan._native")]
pub(super) struct NativeSubgraph {
    subgraph: Subgraph,
    ops: Vec<i64>,
    retain: Vec<i64>,
    /// Whether `best` may take long enough to be worth releasing the GIL for.
    has_long_search: bool,
}

#[pymethods]
impl NativeSubgraph {
    #[new]
    fn new(
        py: Python<'_>,
        graph: &NativeGraph,
        ops: &Bound<'_, PyAny>,
        resident: &Bound<'_, PyAny>,
        retain: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let graph = &graph.graph;
        let list = |tuple| {
            let mut ids = Vec::new();
            read::integers(tuple, &mut ids).map(|()| ids)
        };
        let (ops, retain) = (list(ops)?, list(retain)?);
        let resident = resident_tensors(graph, &list(resident)?).map_err(schedule_error)?;
        let subgraph = attached(py, |meter| {
            with_reused(&SCRATCH, |scratch| {
                Subgraph::new(graph, &ops, &resident, &retain, scratch, meter)
            })
        })?
        .map_err(schedule_error)?;
        let hardware = graph.hardware();
        let has_long_search = ops.len() > 2 || hardware.native_w.max(hardware.native_h) > 256;
        Ok(Self { subgraph, ops, retain, has_long_search })
    }

    #[pyo3(signature = (config, traversal, /))]
    fn evaluate<'py>(
        &self,
        config: &Bound<'py, PyAny>,
        traversal: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, mut tiles) = (config.py(), Vec::new());
        let (config, order) = (read::config(config)?, read::order(traversal, &mut tiles)?);
        let cost = attached(py, |meter| self.subgraph.price(config, order, meter))?;
        write::subgraph_report(py, cost.map_err(schedule_error)?)
    }

    fn evaluate_configs<'py>(
        &self,
        configs: Bound<'py, PyArray2<i64>>,
        traversal: &Bound<'py, PyAny>,
        threads: Option<usize>,
    ) -> PyResult<ResultArrays<'py>> {
        let batch = ConfigBatch {
            subgraph: &self.subgraph,
            configs: read::config_rows(&configs)?,
            traversal: read::traversal(traversal)?,
        };
        batch::run(traversal.py(), &batch, threads)
    }

    fn best<'py>(&self, py: Python<'py>) -> PyResult<Option<BestFields<'py>>> {
        let Some(best) = metered(py, self.has_long_search, |meter| self.subgraph.best(meter))?
        else {
            return Ok(None);
        };
        let order = Order::Named(best.traversal);
        let action = Action { ops: &self.ops, config: best.config, retain: &self.retain, order };
        Ok(Some((write::action(py, action)?, best.latency, best.working_set, best.exact)))
    }

    fn least_capacity(&self, py: Python<'_>) -> PyResult<Option<u64>> {
        attached(py, |meter| self.subgraph.least_capacity(meter))
    }

    fn grid(&self, config: &Bound<'_, PyAny>) -> PyResult<(u32, u32)> {
        let analysis = self.subgraph.analysis();
        match analysis.tiling(read::config(config)?) {
            Ok(tiling) => Ok(analysis.grid(tiling).into()),
            Err(fault) => Err(schedule_error(fault.into_error(analysis, None))),
        }
    }

    /// Each tensor with the value of its `TensorRole`.
    fn roles(&self) -> Vec<(u32, &'static str)> {
        let name = |role| match role {
            TensorRole::BoundaryInput => "boundary_input",
            TensorRole::Sink => "boundary_output",
            TensorRole::Ephemeral => "ephemeral",
            TensorRole::Resident => "resident",
        };
        let members = self.subgraph.analysis().members();
        members.iter().map(|member| (member.id.0, name(member.role()))).collect()
    }
}

fn resident_tensors(graph: &Graph, ids: &[i64]) -> Result<Vec<TensorId>, ScheduleError> {
    let count = graph.tensor_count();
    match ids.iter().find(|id| !(0..count as i64).contains(id)) {
        None => Ok(ids.iter().map(|&id| TensorId(id as u32)).collect()),
        Some(id) => Err(ScheduleError {
            code: Code::BadRetain,
            subgraph: None,
            detail: format!("T{id} is resident, but there are {count} tensors, numbered from 0"),
        }),
    }
}
