//! An environment's rules, and its graphs under them.

use std::num::NonZeroU32;
use std::sync::Arc;

use fuseplan_contest::environment::{Extents, Layout, Rules, Task};
use fuseplan_contest::stepper::StepCache;
use pyo3::prelude::*;

use crate::contest::NativeGraph;
use crate::signals::attached;

/// Its ops, tensors and edges.
#[pyfunction]
pub(super) fn graph_extents(graph: &NativeGraph) -> (usize, usize, usize) {
    let Extents { ops, tensors, edges } = Extents::of(&graph.graph);
    (ops, tensors, edges)
}

#[pyclass(frozen, module = "fuseplan._native")]
pub(super) struct NativeRules(pub(super) Arc<Rules>);

#[pymethods]
impl NativeRules {
    #[new]
    fn new(
        max_actions: NonZeroU32,
        max_ops: NonZeroU32,
        is_wide: bool,
        room: (usize, usize, usize),
        is_flat: bool,
        cache_bytes: usize,
    ) -> Self {
        let room = Extents { ops: room.0, tensors: room.1, edges: room.2 };
        let layout = Layout { actions: max_actions.get(), room, is_flat };
        Self(Arc::new(Rules::new(layout, max_ops.get(), is_wide, StepCache::new(cache_bytes))))
    }

    fn holds(&self, graph: &NativeGraph) -> bool {
        self.0.layout().holds(&graph.graph)
    }

    /// For a graph that it holds. `None` if no schedule is known.
    fn task(&self, py: Python<'_>, graph: &NativeGraph) -> PyResult<Option<NativeTask>> {
        let task = attached(py, |meter| Task::new(&self.0, &graph.graph, meter))?;
        Ok(task.map(|task| NativeTask(Arc::new(task))))
    }
}

#[pyclass(frozen, module = "fuseplan._native")]
pub(super) struct NativeTask(pub(super) Arc<Task>);

#[pymethods]
impl NativeTask {
    #[getter]
    fn bound(&self) -> f64 {
        self.0.bound()
    }

    #[getter]
    fn forbidden_return(&self) -> f64 {
        self.0.forbidden_return()
    }
}
