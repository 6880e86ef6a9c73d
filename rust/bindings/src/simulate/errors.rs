//! The core's errors as the exceptions that `fuseplan._base.errors` defines.

use fuseplan_core::problem::ProblemError;
use pyo3::prelude::*;

mod python {
    pyo3::import_exception!(fuseplan._base.errors, ProblemError);
}

pub(crate) fn problem_error(error: ProblemError) -> PyErr {
    python::ProblemError::new_err(error.0)
}
