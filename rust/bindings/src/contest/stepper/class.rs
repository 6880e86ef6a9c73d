//! The builder. Its calls nearly always take microseconds, so they keep the GIL.

use std::cell::Cell;
use std::num::NonZeroU32;

use fuseplan_common::meter::{Meter, Metered};
use fuseplan_contest::schedule::{Action, Order};
use fuseplan_contest::stepper::{Breadth, Policy, Stepper};
use numpy::PyArray1;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyType};
use pyo3::{IntoPyObjectExt, intern};

use super::candidate::NativeCandidates;
use crate::arrays::Array;
use crate::contest::simulate::errors::{fuseplan_error, schedule_error};
use crate::contest::simulate::graph::NativeGraph;
use crate::contest::simulate::read::{self, ActionReader};
use crate::contest::simulate::write;
use crate::signals::attached;

type Object<'py> = PyResult<Bound<'py, PyAny>>;

thread_local! {
    /// Taken out while in use, since reading an action can run Python code.
    static READER: Cell<ActionReader> = Cell::default();
}

/// Its history holds the caller's own action objects, which are immutable.
#[pyclass(module = "fuseplan._native")]
pub(super) struct NativeBuilder(Stepper<Py<PyAny>>);

#[pymethods]
impl NativeBuilder {
    #[new]
    fn new(graph: &NativeGraph) -> Self {
        Self(Stepper::new(graph.graph.clone()))
    }

    fn peek<'py>(&self, action: &Bound<'py, PyAny>) -> Object<'py> {
        let cost =
            with_action(action, |read, meter| self.0.peek(read, meter))?.map_err(schedule_error)?;
        entry(action, cost.latency)
    }

    /// The fields of `BatchResult`.
    fn peek_many<'py>(
        &self,
        actions: &Bound<'py, PyAny>,
    ) -> PyResult<(Array<'py, f64>, Array<'py, i64>, Array<'py, u8>)> {
        let (py, mut reader) = (actions.py(), ActionReader::default());
        let (mut latencies, mut working_sets, mut statuses) = (Vec::new(), Vec::new(), Vec::new());
        for action in actions.try_iter()? {
            py.check_signals()?;
            let action = reader.read(&action?)?;
            let cost = attached(py, |meter| self.0.price(action, meter))?;
            let (latency, working_set, status) = match cost {
                Ok(cost) => (cost.latency, cost.working_set, 0),
                Err(fault) => (f64::INFINITY, fault.working_set(), fault.code() as u8),
            };
            latencies.push(latency);
            working_sets.push(i64::try_from(working_set).unwrap_or(i64::MAX));
            statuses.push(status);
        }
        Ok((
            PyArray1::from_vec(py, latencies),
            PyArray1::from_vec(py, working_sets),
            PyArray1::from_vec(py, statuses),
        ))
    }

    fn apply<'py>(&mut self, action: &Bound<'py, PyAny>) -> Object<'py> {
        let cost =
            with_action(action, |read, meter| self.0.apply(read, action.clone().unbind(), meter))?;
        entry(action, cost.map_err(schedule_error)?.latency).inspect_err(|_| {
            self.0.undo();
        })
    }

    /// The next action that runs `ops` and retains `retain` at the least latency.
    fn best_action<'py>(&self, ops: &Bound<'py, PyAny>, retain: &Bound<'py, PyAny>) -> Object<'py> {
        let (py, mut ids) = (ops.py(), [Vec::new(), Vec::new()]);
        read::integers(ops, &mut ids[0])?;
        read::integers(retain, &mut ids[1])?;
        let [ops, retain] = &ids;
        let best =
            attached(py, |meter| self.0.best_next(ops, retain, meter))?.map_err(schedule_error)?;
        let order = Order::Named(best.traversal);
        write::action(py, Action { ops, config: best.tiling.into(), retain, order })
    }

    fn undo(&mut self) -> PyResult<()> {
        let nothing = || fuseplan_error("there is no action to undo".into());
        self.0.undo().then_some(()).ok_or_else(nothing)
    }

    fn clone(&self) -> Self {
        Self(self.0.clone())
    }

    #[getter]
    fn step_count(&self) -> usize {
        self.0.step_count()
    }

    #[getter]
    fn total_latency(&self) -> f64 {
        self.0.total_latency()
    }

    #[getter]
    fn done(&self) -> bool {
        self.0.is_done()
    }

    fn entries<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.0
            .steps()
            .into_iter()
            .map(|(action, latency)| entry(action.bind(py), latency))
            .collect()
    }

    fn ops_run(&self) -> Vec<u32> {
        self.0.ops_run().map(|op| op.0).collect()
    }

    fn resident(&self) -> Vec<u32> {
        self.0.resident().iter().map(|tensor| tensor.0).collect()
    }

    fn ready_ops(&self) -> Vec<u32> {
        self.0.ready_ops().into_iter().map(|op| op.0).collect()
    }

    fn key<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        bytes(py, &self.0.key())
    }

    fn frontier_key<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        bytes(py, &attached(py, |meter| self.0.frontier_key(meter))?)
    }

    fn candidates(
        &self,
        py: Python<'_>,
        max_ops: NonZeroU32,
        limit: NonZeroU32,
    ) -> PyResult<NativeCandidates> {
        let breadth = Breadth { max_ops: max_ops.get(), limit: limit.get() };
        attached(py, |meter| self.0.candidates(breadth, meter)).map(NativeCandidates)
    }

    fn wide_candidates(
        &self,
        py: Python<'_>,
        max_ops: NonZeroU32,
        limit: NonZeroU32,
    ) -> PyResult<NativeCandidates> {
        let breadth = Breadth { max_ops: max_ops.get(), limit: limit.get() };
        attached(py, |meter| self.0.wide_candidates(breadth, meter)).map(NativeCandidates)
    }

    /// The total latency of a finish and its actions, if one is known. With no seed it is greedy.
    fn rollout(
        &self,
        py: Python<'_>,
        seed: Option<u64>,
        breadth: (NonZeroU32, NonZeroU32),
        is_wide: bool,
    ) -> PyResult<Option<(f64, NativeCandidates)>> {
        let policy = seed.map_or(Policy::Greedy, |seed| Policy::Random { seed });
        let breadth = Breadth { max_ops: breadth.0.get(), limit: breadth.1.get() };
        let finish = attached(py, |meter| self.0.rollout(policy, breadth, is_wide, meter))?;
        Ok(finish.map(|(latency, actions)| (latency, NativeCandidates(actions.into()))))
    }
}

fn with_action<T>(
    action: &Bound<'_, PyAny>,
    work: impl FnOnce(Action<'_>, &mut Meter) -> Metered<T>,
) -> PyResult<T> {
    let mut reader = READER.take();
    let result =
        reader.read(action).and_then(|read| attached(action.py(), |meter| work(read, meter)));
    READER.set(reader);
    result
}

/// A `SubgraphEntry` that shares the action's fields.
fn entry<'py>(action: &Bound<'py, PyAny>, latency: f64) -> Object<'py> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let py = action.py();
    let field = |name| PyResult::Ok((name, action.getattr(name)?));
    let fields = [
        field(intern!(py, "operation_ids"))?,
        field(intern!(py, "config"))?,
        field(intern!(py, "tensors_to_retain"))?,
        field(intern!(py, "traversal_order"))?,
        (intern!(py, "latency"), latency.into_bound_py_any(py)?),
    ];
    crate::instances::instance(CLASS.import(py, "fuseplan", "SubgraphEntry")?, fields)
}

fn bytes<'py>(py: Python<'py>, words: &[u32]) -> PyResult<Bound<'py, PyBytes>> {
    PyBytes::new_with(py, size_of_val(words), |bytes| {
        for (place, word) in bytes.chunks_exact_mut(size_of::<u32>()).zip(words) {
            place.copy_from_slice(&word.to_le_bytes());
        }
        Ok(())
    })
}
