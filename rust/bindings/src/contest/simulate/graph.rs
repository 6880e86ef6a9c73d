//! The frozen class behind `fuseplan.Graph`.

use fuseplan_common::ids::{OpId, TensorId};
use fuseplan_common::lists::Lists;
use fuseplan_contest::graph::Graph;
use fuseplan_contest::partition::Decoder;
use fuseplan_contest::problem::{OpType, Problem};
use numpy::{Element, PyArray1};
use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;

use super::errors::problem_error;
use super::read;
use crate::arrays::{Array, copied};

/// Other bindings take `&NativeGraph`, which Python gets from `native_graph(graph)`.
#[pyclass(frozen, module = "fuseplan._native")]
pub(crate) struct NativeGraph {
    pub(crate) graph: Graph,
    decoder: PyOnceLock<Box<Decoder>>,
}

impl From<Graph> for NativeGraph {
    fn from(graph: Graph) -> Self {
        Self { graph, decoder: PyOnceLock::new() }
    }
}

impl NativeGraph {
    /// It is made on first use and lasts as long as the graph, and so do the prices that it knows.
    pub(crate) fn decoder(&self, py: Python<'_>) -> &Decoder {
        self.decoder.get_or_init(py, || Box::new(Decoder::new(self.graph.clone())))
    }
}

pub(super) type Integers<'py> = Array<'py, i64>;

/// `fuseplan._core.contest.problem_format.FlatProblem`.
#[derive(FromPyObject)]
struct FlatProblem<'py> {
    widths: Integers<'py>,
    heights: Integers<'py>,
    input_counts: Integers<'py>,
    inputs: Integers<'py>,
    output_counts: Integers<'py>,
    outputs: Integers<'py>,
    base_costs: Array<'py, f64>,
    is_matmul: Array<'py, bool>,
}

impl FlatProblem<'_> {
    fn to_problem(&self) -> PyResult<Problem> {
        let op_type = |is_matmul| if is_matmul { OpType::MatMul } else { OpType::Pointwise };
        Ok(Problem {
            widths: copied(&self.widths)?,
            heights: copied(&self.heights)?,
            inputs: split(&copied(&self.inputs)?, &copied(&self.input_counts)?)?,
            outputs: split(&copied(&self.outputs)?, &copied(&self.output_counts)?)?,
            base_costs: copied(&self.base_costs)?,
            op_types: copied(&self.is_matmul)?.into_iter().map(op_type).collect(),
        })
    }
}

fn split(mut items: &[i64], counts: &[i64]) -> PyResult<Lists<i64>> {
    let mut lists = Lists::with_capacity(counts.len(), items.len());
    for &count in counts {
        let list = items.split_off(..count as usize);
        let list = list.ok_or_else(|| PyValueError::new_err("the counts exceed the ids"))?;
        lists.push(list.iter().copied());
    }
    Ok(lists)
}

#[pymethods]
impl NativeGraph {
    #[new]
    fn new(
        py: Python<'_>,
        columns: FlatProblem<'_>,
        hardware: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        /// Fewer ops are derived sooner than a contended GIL comes back.
        const OPS_WORTH_DETACHING: usize = 10_000;
        let (problem, hardware) = (columns.to_problem()?, read::hardware(hardware)?);
        let graph = if problem.op_types.len() < OPS_WORTH_DETACHING {
            Graph::new(problem, hardware)
        } else {
            py.detach(|| Graph::new(problem, hardware))
        };
        Ok(graph.map_err(problem_error)?.into())
    }

    fn with_hardware(&self, hardware: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(self.graph.with_hardware(read::hardware(hardware)?).into())
    }

    #[getter]
    fn op_count(&self) -> usize {
        self.graph.op_count()
    }

    #[getter]
    fn tensor_count(&self) -> usize {
        self.graph.tensor_count()
    }

    #[getter]
    fn heap_bytes(&self) -> usize {
        self.graph.heap_bytes()
    }

    /// The width and the height.
    fn tensor(&self, id: u32) -> PyResult<(u32, u32)> {
        let shape = self.graph.shape(TensorId(below(id, self.graph.tensor_count())?));
        Ok((shape.width, shape.height))
    }

    /// Whether it is a MatMul, its inputs, its outputs and its cost.
    fn op(&self, id: u32) -> PyResult<(bool, Vec<u32>, Vec<u32>, f64)> {
        let (graph, op) = (&self.graph, OpId(below(id, self.graph.op_count())?));
        let is_matmul = graph.op_type(op) == OpType::MatMul;
        Ok((is_matmul, numbers(graph.inputs(op)), numbers(graph.outputs(op)), graph.base_cost(op)))
    }

    /// The fields of `FlatProblem`, in order.
    fn columns<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        fn array<T: Element>(py: Python<'_>, items: impl Iterator<Item = T>) -> Bound<'_, PyAny> {
            PyArray1::from_iter(py, items).into_any()
        }
        let graph = &self.graph;
        let shapes = graph.tensors().map(|tensor| graph.shape(tensor));
        let inputs = graph.ops().map(|op| graph.inputs(op));
        let outputs = graph.ops().map(|op| graph.outputs(op));
        let columns = [
            array(py, shapes.clone().map(|shape| i64::from(shape.width))),
            array(py, shapes.map(|shape| i64::from(shape.height))),
            array(py, inputs.clone().map(|list| list.len() as i64)),
            array(py, inputs.flatten().map(|tensor| i64::from(tensor.0))),
            array(py, outputs.clone().map(|list| list.len() as i64)),
            array(py, outputs.flatten().map(|tensor| i64::from(tensor.0))),
            array(py, graph.ops().map(|op| graph.base_cost(op))),
            array(py, graph.ops().map(|op| graph.op_type(op) == OpType::MatMul)),
        ];
        PyTuple::new(py, columns)
    }

    fn graph_inputs(&self) -> Vec<u32> {
        numbers(self.graph.graph_inputs())
    }

    fn graph_outputs(&self) -> Vec<u32> {
        numbers(self.graph.graph_outputs())
    }

    /// Each produced tensor with its op.
    fn producers(&self) -> Vec<(u32, u32)> {
        let graph = &self.graph;
        graph.tensors().filter_map(|tensor| Some((tensor.0, graph.producer(tensor)?.0))).collect()
    }

    fn consumers<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyTuple>>> {
        op_tuples(py, self.graph.tensors().map(|tensor| self.graph.consumers(tensor)))
    }

    fn predecessors<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyTuple>>> {
        op_tuples(py, self.graph.ops().map(|op| self.graph.predecessors(op)))
    }

    fn successors<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyTuple>>> {
        op_tuples(py, self.graph.ops().map(|op| self.graph.successors(op)))
    }

    fn topological_order(&self) -> Vec<u32> {
        self.graph.topological_order().iter().map(|op| op.0).collect()
    }
}

fn below(id: u32, count: usize) -> PyResult<u32> {
    if (id as usize) < count { Ok(id) } else { Err(PyIndexError::new_err(id)) }
}

fn numbers(tensors: &[TensorId]) -> Vec<u32> {
    tensors.iter().map(|tensor| tensor.0).collect()
}

fn op_tuples<'a, 'py>(
    py: Python<'py>,
    lists: impl Iterator<Item = &'a [OpId]>,
) -> PyResult<Vec<Bound<'py, PyTuple>>> {
    lists.map(|ops| PyTuple::new(py, ops.iter().map(|op| op.0))).collect()
}
