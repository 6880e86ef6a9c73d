//! The editor. Its calls nearly always take microseconds, so they keep the GIL.

use fuseplan_contest::editor::{Edit, Editor, Names, Plan, Subgraph, SubgraphId};
use fuseplan_contest::schedule::Planned;
use fuseplan_contest::sim::Thoroughness;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::arguments;
use crate::contest::simulate::errors::{fuseplan_error, schedule_error};
use crate::contest::simulate::graph::NativeGraph;
use crate::contest::simulate::{read, write};
use crate::signals::{ACTIONS_BETWEEN_POLLS, attached};

type Any<'py> = Bound<'py, PyAny>;
type Tuple<'py> = PyResult<Bound<'py, PyTuple>>;
type Delta = PyResult<Option<f64>>;

#[pyclass(module = "fuseplan._native")]
pub(super) struct NativeEditor {
    editor: Editor,
    /// The caller's own actions, which are handed back for subgraphs that no edit has changed.
    given: Py<PyTuple>,
}

#[pymethods]
impl NativeEditor {
    #[new]
    fn new(
        graph: &NativeGraph,
        actions: Bound<'_, PyTuple>,
        max_undo: usize,
        exact: bool,
    ) -> PyResult<Self> {
        let thoroughness = if exact { Thoroughness::Exact } else { Thoroughness::Brief };
        let packed = read::schedule(&actions)?;
        let editor = attached(actions.py(), |meter| {
            Editor::new(&graph.graph, packed.schedule(0), max_undo, thoroughness, meter)
        })?;
        Ok(Self { editor: editor.map_err(schedule_error)?, given: actions.unbind() })
    }

    fn clone(&self, py: Python<'_>) -> Self {
        Self { editor: self.editor.clone(), given: self.given.clone_ref(py) }
    }

    fn merge(&mut self, subgraphs: &Bound<'_, PyTuple>, lost: &Any) -> Delta {
        let subgraphs: PyResult<Vec<_>> = subgraphs.iter().map(|id| self.find(&id)).collect();
        self.edit(lost.py(), Edit::Merge(&subgraphs?, arguments::lost(lost)?))
    }

    fn split(&mut self, subgraph: &Any, ops: &Bound<'_, PyTuple>, lost: &Any) -> Delta {
        let subgraph = self.find(subgraph)?;
        let ops: PyResult<Vec<_>> =
            ops.iter().map(|op| arguments::op_of(&self.editor, subgraph, &op)).collect();
        self.edit(lost.py(), Edit::Split(subgraph, &ops?, arguments::lost(lost)?))
    }

    fn move_op(&mut self, op: &Any, target: &Any, source: Option<&Any>, lost: &Any) -> Delta {
        let (py, editor) = (op.py(), &self.editor);
        let source = match source {
            Some(source) => arguments::subgraph(editor, source, "source")?,
            None => self.first_runner(op)?,
        };
        let op = arguments::op_of(editor, source, op)?;
        let target = arguments::subgraph(editor, target, "target")?;
        self.edit(py, Edit::Move { op, source, target, lost: arguments::lost(lost)? })
    }

    fn reorder(&mut self, subgraph: &Any, after: Option<&Any>) -> Delta {
        let after = after.map(|id| arguments::subgraph(&self.editor, id, "after")).transpose()?;
        self.edit(subgraph.py(), Edit::Reorder { subgraph: self.find(subgraph)?, after })
    }

    fn retain(&mut self, subgraph: &Any, tensor: &Any) -> Delta {
        let edit = Edit::Retain(self.find(subgraph)?, arguments::tensor(&self.editor, tensor)?);
        self.edit(tensor.py(), edit)
    }

    fn release(&mut self, subgraph: &Any, tensor: &Any) -> Delta {
        let edit = Edit::Release(self.find(subgraph)?, arguments::tensor(&self.editor, tensor)?);
        self.edit(tensor.py(), edit)
    }

    fn undo(&mut self) -> PyResult<f64> {
        self.editor.undo().ok_or_else(|| fuseplan_error("there is no edit to undo".into()))
    }

    fn rollback(&mut self) -> PyResult<f64> {
        const FORGOTTEN: &str =
            "over max_undo edits were made since the last commit, and the oldest are forgotten";
        self.editor.rollback().ok_or_else(|| fuseplan_error(FORGOTTEN.into()))
    }

    fn commit(&mut self) {
        self.editor.commit();
    }

    fn refusal(&self) -> Option<(&'static str, String)> {
        self.editor.refusal()
    }

    #[getter]
    fn undo_depth(&self) -> usize {
        self.editor.undo_depth()
    }

    #[getter]
    fn total_latency(&self) -> f64 {
        self.editor.total_latency()
    }

    #[getter]
    fn count(&self) -> usize {
        self.editor.subgraph_count()
    }

    fn listed(&self, index: &Any) -> Option<SubgraphId> {
        self.editor.listed(index.extract().ok()?).map(|subgraph| self.editor.id(subgraph))
    }

    fn has(&self, subgraph: &Any) -> bool {
        subgraph.extract().is_ok_and(|id| self.editor.find(id).is_some())
    }

    fn order<'py>(&self, py: Python<'py>) -> Tuple<'py> {
        self.ids(py, self.editor.in_order().collect())
    }

    fn actions<'py>(&self, py: Python<'py>) -> PyResult<Vec<Any<'py>>> {
        let action = |(at, subgraph): (usize, _)| {
            if at.is_multiple_of(ACTIONS_BETWEEN_POLLS) {
                py.check_signals()?;
            }
            self.action_of(py, subgraph)
        };
        self.editor.in_order().enumerate().map(action).collect()
    }

    fn action<'py>(&self, subgraph: &Any<'py>) -> PyResult<Any<'py>> {
        self.action_of(subgraph.py(), self.find(subgraph)?)
    }

    fn latency(&self, subgraph: &Any) -> PyResult<f64> {
        Ok(self.editor.latency(self.find(subgraph)?))
    }

    fn ops<'py>(&self, subgraph: &Any<'py>) -> Tuple<'py> {
        PyTuple::new(subgraph.py(), self.editor.ops(self.find(subgraph)?).iter().map(|op| op.0))
    }

    fn retained<'py>(&self, subgraph: &Any<'py>) -> Tuple<'py> {
        let tensors = self.editor.retained(self.find(subgraph)?);
        PyTuple::new(subgraph.py(), tensors.iter().map(|tensor| tensor.0))
    }

    fn retainable<'py>(&self, subgraph: &Any<'py>) -> Tuple<'py> {
        let tensors = self.editor.retainable(self.find(subgraph)?);
        PyTuple::new(subgraph.py(), tensors.map(|tensor| tensor.0).collect::<Vec<_>>())
    }

    fn previous(&self, subgraph: &Any) -> PyResult<Option<SubgraphId>> {
        Ok(self.editor.previous(self.find(subgraph)?).map(|other| self.editor.id(other)))
    }

    fn next(&self, subgraph: &Any) -> PyResult<Option<SubgraphId>> {
        Ok(self.editor.next(self.find(subgraph)?).map(|other| self.editor.id(other)))
    }

    fn subgraph_of(&self, op: &Any) -> PyResult<SubgraphId> {
        Ok(self.editor.id(self.first_runner(op)?))
    }

    fn subgraphs_of<'py>(&self, op: &Any<'py>) -> Tuple<'py> {
        self.ids(op.py(), self.editor.runners(arguments::op(&self.editor, op)?).collect())
    }

    fn producers<'py>(&self, subgraph: &Any<'py>) -> Tuple<'py> {
        self.ids(subgraph.py(), self.editor.producers(self.find(subgraph)?))
    }

    fn consumers<'py>(&self, subgraph: &Any<'py>, nearest: Option<&Any>) -> Tuple<'py> {
        let found = self.editor.consumers(self.find(subgraph)?, arguments::nearest(nearest)?);
        self.ids(subgraph.py(), found)
    }

    fn siblings<'py>(&self, subgraph: &Any<'py>, nearest: Option<&Any>) -> Tuple<'py> {
        let found = self.editor.siblings(self.find(subgraph)?, arguments::nearest(nearest)?);
        self.ids(subgraph.py(), found)
    }

    fn names(&self) -> (Vec<(usize, SubgraphId)>, SubgraphId) {
        let Names { listed, next_id } = self.editor.names();
        (listed, next_id)
    }

    fn rename(&mut self, listed: Vec<(usize, SubgraphId)>, next_id: SubgraphId) -> PyResult<()> {
        let damaged = || fuseplan_error("the saved editor's ids do not fit its schedule".into());
        self.editor.rename(&Names { listed, next_id }).then_some(()).ok_or_else(damaged)
    }
}

impl NativeEditor {
    fn edit(&mut self, py: Python<'_>, edit: Edit<'_>) -> Delta {
        attached(py, |meter| self.editor.edit(edit, meter))
    }

    fn find(&self, id: &Any) -> PyResult<Subgraph> {
        arguments::subgraph(&self.editor, id, "subgraph")
    }

    fn first_runner(&self, op: &Any) -> PyResult<Subgraph> {
        let op = arguments::op(&self.editor, op)?;
        Ok(self.editor.runners(op).next().expect("a legal schedule runs every op"))
    }

    fn ids<'py>(&self, py: Python<'py>, subgraphs: Vec<Subgraph>) -> Tuple<'py> {
        PyTuple::new(py, subgraphs.into_iter().map(|subgraph| self.editor.id(subgraph)))
    }

    fn action_of<'py>(&self, py: Python<'py>, subgraph: Subgraph) -> PyResult<Any<'py>> {
        match self.editor.plan(subgraph) {
            Plan::Given(position) => self.given.bind(py).get_item(position),
            Plan::Best(config, traversal) => {
                let ops = self.editor.ops(subgraph).to_vec();
                let retain = self.editor.retained(subgraph).to_vec();
                let latency = self.editor.latency(subgraph);
                write::planned(py, &Planned { ops, config, retain, traversal, latency })
            }
        }
    }
}
