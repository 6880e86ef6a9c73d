//! The functions behind `fuseplan.evaluate_partitions`. Genomes pass as flat arrays.

use fuseplan_contest::graph::Graph;
use fuseplan_contest::partition::Population;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::NativeGraph;
use super::simulate::errors::schedule_error;
use super::simulate::write;
use crate::arrays::{Array, Number, Unshared, copied, shared};
use crate::signals::{attached, is_long, metered};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(evaluate_genomes, module)?)?;
    module.add_function(wrap_pyfunction!(genome_actions, module)?)
}

/// The latencies, and the repaired labels and bits. `retain` may be empty.
#[pyfunction]
fn evaluate_genomes<'py>(
    graph: &Bound<'py, NativeGraph>,
    count: usize,
    labels: Array<'py, i64>,
    retain: Array<'py, bool>,
    threads: Option<usize>,
) -> PyResult<(Array<'py, f64>, Array<'py, i64>, Array<'py, bool>)> {
    let (py, decoder) = (graph.py(), graph.get().decoder(graph.py()));
    let (mut labels, mut retain) = (own(&labels)?, own(&retain)?);
    let mut latencies = Unshared::zeros(py, count)?;
    let population = Population {
        labels: labels.as_mut_slice(),
        retain: retain.as_mut_slice(),
        latencies: latencies.as_mut_slice(),
    };
    check_sizes(decoder.graph(), count, population.labels, population.retain)?;
    metered(py, is_long(decoder.nanos(count)), |meter| {
        decoder.evaluate(population, threads, meter)
    })?;
    Ok((latencies.finish(), labels.finish(), retain.finish()))
}

#[pyfunction]
fn genome_actions<'py>(
    graph: &Bound<'py, NativeGraph>,
    labels: Array<'py, i64>,
    retain: Array<'py, bool>,
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let (py, decoder) = (graph.py(), graph.get().decoder(graph.py()));
    let (labels, retain) = (copied(&labels)?, copied(&retain)?);
    check_sizes(decoder.graph(), 1, &labels, &retain)?;
    let schedule = attached(py, |meter| decoder.schedule(&labels, &retain, meter))?;
    schedule.map_err(schedule_error)?.iter().map(|planned| write::planned(py, planned)).collect()
}

fn own<'py, T: Number>(array: &Array<'py, T>) -> PyResult<Unshared<'py, T>> {
    let source = shared(array)?;
    let mut copy = Unshared::zeros(array.py(), source.len())?;
    copy.as_mut_slice().iter_mut().zip(source).for_each(|(to, from)| *to = T::load(from));
    Ok(copy)
}

fn check_sizes(graph: &Graph, count: usize, labels: &[i64], retain: &[bool]) -> PyResult<()> {
    let has_rows = |len, row: usize| row.checked_mul(count) == Some(len);
    let has_bits = retain.is_empty() || has_rows(retain.len(), graph.tensor_count());
    if has_rows(labels.len(), graph.op_count()) && has_bits {
        return Ok(());
    }
    Err(PyValueError::new_err("the genomes do not have the graph's size"))
}
