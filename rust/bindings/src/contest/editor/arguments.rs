//! The editor's arguments. They are checked here, since Python would take as long as the edit.

use fuseplan_common::ids::{OpId, TensorId};
use fuseplan_common::text::grouped;
use fuseplan_contest::editor::{Editor, Lost, Subgraph};
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyString};

use crate::contest::simulate::errors::fuseplan_error;

type Argument<'a, 'py> = &'a Bound<'py, PyAny>;

#[cold]
fn checks(py: Python<'_>) -> PyResult<Bound<'_, PyModule>> {
    py.import("fuseplan._core.checks")
}

/// `None` for a whole number that is negative or huge.
fn whole(value: Argument, place: &str) -> PyResult<Option<u64>> {
    // An int or one of numpy's needs no closer look; a bool does.
    if (value.is_exact_instance_of::<PyInt>() || !value.is_instance_of::<PyInt>())
        && let Ok(number) = value.extract()
    {
        return Ok(Some(number));
    }
    Ok(checks(value.py())?.call_method1("whole_number", (value, place))?.extract().ok())
}

#[cold]
fn missing(kind: &str, value: Argument, why: &str) -> PyErr {
    match checks(value.py()).and_then(|checks| checks.call_method1("shown", (value,))) {
        Ok(shown) => fuseplan_error(format!("there is no {kind} {shown}; {why}")),
        Err(error) => error,
    }
}

fn index(value: Argument, kind: &str, count: usize) -> PyResult<u32> {
    let why = || format!("the graph has {}, numbered from 0", grouped(count as u64));
    let index = whole(value, kind)?.filter(|&index| index < count as u64);
    index.map(|index| index as u32).ok_or_else(|| missing(kind, value, &why()))
}

pub(super) fn op(editor: &Editor, value: Argument) -> PyResult<OpId> {
    index(value, "op", editor.graph().op_count()).map(OpId)
}

pub(super) fn op_of(editor: &Editor, subgraph: Subgraph, value: Argument) -> PyResult<OpId> {
    let op = op(editor, value)?;
    let elsewhere = || fuseplan_error(format!("{op} is not in subgraph {}", editor.id(subgraph)));
    editor.runs(subgraph, op).then_some(op).ok_or_else(elsewhere)
}

pub(super) fn tensor(editor: &Editor, value: Argument) -> PyResult<TensorId> {
    index(value, "tensor", editor.graph().tensor_count()).map(TensorId)
}

pub(super) fn subgraph(editor: &Editor, value: Argument, place: &str) -> PyResult<Subgraph> {
    let found = whole(value, place)?.and_then(|id| editor.find(id));
    found.ok_or_else(|| missing("subgraph", value, "editor.subgraphs has the ids that are in use"))
}

pub(super) fn nearest(value: Option<Argument>) -> PyResult<usize> {
    let Some(value) = value else { return Ok(usize::MAX) };
    if let Some(count @ 1..) = whole(value, "nearest")? {
        return Ok(count.try_into().unwrap_or(usize::MAX));
    }
    checks(value.py())?.call_method1("whole_between", (value, "nearest")).map(|_| usize::MAX)
}

pub(super) fn lost(value: Argument) -> PyResult<Lost> {
    const CHOICES: [(&str, Lost); 3] =
        [("refuse", Lost::Refuse), ("recompute", Lost::Recompute), ("retain", Lost::Retain)];
    let text = value.cast::<PyString>().ok().and_then(|text| text.to_str().ok());
    match CHOICES.iter().find(|(name, _)| text == Some(name)) {
        Some(&(_, lost)) => Ok(lost),
        None => {
            let arguments = (value, CHOICES.map(|(name, _)| name), "lost");
            lost(&checks(value.py())?.call_method1("one_of", arguments)?)
        }
    }
}
