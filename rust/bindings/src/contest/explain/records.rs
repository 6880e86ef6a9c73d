//! The core's figures as the classes of `fuseplan._report.contest`.

use std::collections::HashMap;

use fuseplan_common::ids::TensorId;
use fuseplan_contest::explain::{OpFigures, Slice, SubgraphFigures, TensorFigures};
use fuseplan_contest::graph::{Graph, Shape};
use fuseplan_contest::problem::OpType;
use fuseplan_contest::schedule::{Config, Traversal};
use fuseplan_contest::sim::TensorRole;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple, PyType};
use pyo3::{IntoPyObjectExt, ffi, intern};

use crate::contest::simulate::write;

type Object<'py> = Bound<'py, PyAny>;

/// Each is `None`, or a sequence of names and `None`s.
#[derive(FromPyObject)]
pub(super) struct Labels<'py>(Option<Object<'py>>, Option<Object<'py>>, Option<Object<'py>>);

macro_rules! record {
    ($class:expr, $($field:ident: $value:expr),+ $(,)?) => {{
        let py = $class.py();
        crate::instances::instance(&$class, [$((intern!(py, stringify!($field)), $value.into_bound_py_any(py)?)),+])
            .inspect(untrack)
    }};
}

/// A record is frozen and in no cycle, yet the collector would walk all of them again and again
/// while a large explanation is being made.
fn untrack(record: &Object<'_>) {
    // SAFETY: it is a live instance of a Python class with slots, so of a type with collector
    // support, and the deallocator of such a class accepts an untracked object.
    unsafe { ffi::PyObject_GC_UnTrack(record.as_ptr().cast()) }
}

pub(super) struct Writer<'a, 'py> {
    graph: &'a Graph,
    tensor_names: Option<Object<'py>>,
    op_names: Option<Object<'py>>,
    op_layers: Option<Object<'py>>,
    slice: Bound<'py, PyType>,
    tensor: Bound<'py, PyType>,
    op: Bound<'py, PyType>,
    subgraph: Bound<'py, PyType>,
    roles: Object<'py>,
    op_types: Object<'py>,
    traversals: Object<'py>,
    /// A large graph has few distinct lists of slices, so they are shared.
    slices: HashMap<Vec<Slice>, Bound<'py, PyTuple>>,
}

impl<'a, 'py> Writer<'a, 'py> {
    pub fn new(py: Python<'py>, graph: &'a Graph, labels: Labels<'py>) -> PyResult<Self> {
        let Labels(tensor_names, op_names, op_layers) = labels;
        let module = py.import("fuseplan")?;
        let class = |name| PyResult::Ok(module.getattr(name)?.cast_into::<PyType>()?);
        let models = py.import("fuseplan._core.contest.records")?;
        Ok(Self {
            graph,
            tensor_names,
            op_names,
            op_layers,
            slice: class("ExplainedSlice")?,
            tensor: class("ExplainedTensor")?,
            op: class("ExplainedOp")?,
            subgraph: class("ExplainedSubgraph")?,
            roles: models.getattr("TensorRole")?,
            op_types: models.getattr("OpType")?,
            traversals: models.getattr("Traversal")?,
            slices: HashMap::new(),
        })
    }

    pub fn subgraph(
        &mut self,
        index: usize,
        config: Config,
        figures: &SubgraphFigures,
    ) -> PyResult<Object<'py>> {
        let py = self.subgraph.py();
        let SubgraphFigures { cost, loop_counts: [rows, columns, steps], time, .. } = *figures;
        let ops = figures.ops.iter().map(|op| self.op(op)).collect::<PyResult<Vec<_>>>()?;
        let tensors =
            figures.tensors.iter().map(|t| self.tensor(t)).collect::<PyResult<Vec<_>>>()?;
        let traversal = figures.traversal.map(|traversal| {
            self.traversals.getattr(match traversal {
                Traversal::Raster => intern!(py, "RASTER"),
                Traversal::RowSnake => intern!(py, "ROW_SNAKE"),
                Traversal::ColumnSnake => intern!(py, "COLUMN_SNAKE"),
            })
        });
        record!(self.subgraph,
            index: index,
            config: write::config(py, config)?,
            traversal: traversal.transpose()?,
            grid: (rows, columns),
            steps_per_tile: steps,
            latency: cost.latency,
            compute_time: time.compute,
            memory_time: time.memory,
            compute_bound_time: time.compute_bound,
            memory_bound_time: time.memory_bound,
            steps: time.steps,
            compute_bound_steps: time.compute_bound_steps,
            memory_bound_steps: time.memory_bound_steps,
            padding_time: figures.padding(),
            recomputed_time: figures.recomputed(),
            working_set: cost.working_set,
            ephemeral_size: figures.ephemeral_size(),
            ops: PyTuple::new(py, ops)?,
            tensors: PyTuple::new(py, tensors)?,
        )
    }

    fn op(&mut self, figures: &OpFigures) -> PyResult<Object<'py>> {
        let (py, id) = (self.op.py(), figures.id);
        let ids = |tensors: &[TensorId]| PyTuple::new(py, tensors.iter().map(|tensor| tensor.0));
        let op_type = match self.graph.op_type(id) {
            OpType::MatMul => intern!(py, "MATMUL"),
            OpType::Pointwise => intern!(py, "POINTWISE"),
        };
        let jobs = self.slices(&figures.jobs)?;
        record!(self.op,
            id: id.0,
            name: label(&self.op_names, id.index())?.unwrap_or_else(|| text(py, id)),
            layer: label(&self.op_layers, id.index())?,
            op_type: self.op_types.getattr(op_type)?,
            inputs: ids(self.graph.inputs(id))?,
            outputs: ids(self.graph.outputs(id))?,
            latency: figures.latency,
            compute_time: figures.compute,
            memory_time: figures.memory,
            padding_time: figures.padding,
            recomputed_time: figures.recomputed,
            jobs: jobs,
        )
    }

    fn tensor(&mut self, figures: &TensorFigures) -> PyResult<Object<'py>> {
        let (py, member) = (self.tensor.py(), figures.member);
        let role = match member.role() {
            TensorRole::BoundaryInput => intern!(py, "BOUNDARY_INPUT"),
            TensorRole::Sink => intern!(py, "BOUNDARY_OUTPUT"),
            TensorRole::Ephemeral => intern!(py, "EPHEMERAL"),
            TensorRole::Resident => intern!(py, "RESIDENT"),
        };
        let slices = self.slices(&figures.slices)?;
        record!(self.tensor,
            id: member.id.0,
            name: label(&self.tensor_names, member.id.index())?.unwrap_or_else(|| text(py, member.id)),
            shape: pair(member.shape),
            role: self.roles.getattr(role)?,
            read: figures.is_read(),
            retained: member.retained,
            slices: slices,
            transfers: figures.transfers,
            moved: figures.moved,
            working_set: figures.working_set,
            ephemeral_size: figures.ephemeral_size,
            in_place: figures.in_place,
        )
    }

    fn slices(&mut self, slices: &[Slice]) -> PyResult<Bound<'py, PyTuple>> {
        if let Some(known) = self.slices.get(slices) {
            return Ok(known.clone());
        }
        let py = self.slice.py();
        let record = |slice: &Slice| {
            let loops = ["row", "col", "k"].into_iter().zip(slice.loops).filter(|&(_, is)| is);
            record!(self.slice,
                parts: PyTuple::new(py, slice.parts)?,
                shape: pair(slice.shape),
                loops: PyTuple::new(py, loops.map(|(name, _)| name).collect::<Vec<_>>())?,
                limits: PyTuple::new(py, slice.limits)?,
                level: slice.level.name(),
                count: slice.count,
                elements: slice.elements,
            )
        };
        let records = PyTuple::new(py, slices.iter().map(record).collect::<PyResult<Vec<_>>>()?)?;
        self.slices.insert(slices.to_vec(), records.clone());
        Ok(records)
    }
}

fn pair(shape: Shape) -> (u32, u32) {
    (shape.height, shape.width)
}

fn text(py: Python<'_>, id: impl ToString) -> Object<'_> {
    PyString::new(py, &id.to_string()).into_any()
}

/// An empty label is as good as none.
fn label<'py>(labels: &Option<Object<'py>>, index: usize) -> PyResult<Option<Object<'py>>> {
    let Some(labels) = labels else { return Ok(None) };
    let label = labels.get_item(index)?;
    Ok(label.is_truthy()?.then_some(label))
}
