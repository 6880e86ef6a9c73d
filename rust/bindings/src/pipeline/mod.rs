//! What `fuseplan.pipeline` calls. Python has checked the values; lengths are checked here.

mod plan;

use fuseplan_core::pipeline::{self, PipelineError};
use pyo3::prelude::*;

use crate::simulate::graph::NativeGraph;

mod python {
    pyo3::import_exception!(fuseplan.pipeline._errors, PipelineError);
    pyo3::import_exception!(fuseplan.pipeline._errors, DeadlockError);
}

fn pipeline_error(error: PipelineError) -> PyErr {
    match error {
        PipelineError::Invalid(message) => python::PipelineError::new_err(message),
        PipelineError::Deadlock { message, cycle } => {
            let names: Vec<_> = cycle.iter().map(ToString::to_string).collect();
            python::DeadlockError::new_err((message, names))
        }
    }
}

/// Its ops, its estimate, the tensors to copy, and the elements sent on.
type Run = (Vec<u32>, f64, Vec<u32>, u128);

#[pyfunction]
fn cut_stages(graph: &NativeGraph, count: usize) -> PyResult<Vec<Run>> {
    let runs = pipeline::cut(&graph.graph, count).map_err(pipeline_error)?;
    let plain = |run: pipeline::Run| {
        let ops = run.ops.iter().map(|op| op.0).collect();
        (ops, run.estimate, run.copied.iter().map(|tensor| tensor.0).collect(), run.sent)
    };
    Ok(runs.into_iter().map(plain).collect())
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("MAX_PLAN_OPS", pipeline::MAX_OPS)?;
    module.add_function(wrap_pyfunction!(cut_stages, module)?)?;
    module.add_class::<plan::NativePlan>()
}
