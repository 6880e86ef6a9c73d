//! New arrays for observations.

use fuseplan_contest::environment::{Layout, Observations};
use numpy::Element;
use pyo3::prelude::*;

use crate::arrays::Unshared;

/// Vectors in the order of [`Observations`], without those that the layout does not use.
pub(super) type Parts<'py> = Vec<Bound<'py, PyAny>>;

/// Has `write` fill observations of `rows` episodes.
pub(super) fn observed<'py, T>(
    py: Python<'py>,
    layout: &Layout,
    rows: usize,
    write: impl FnOnce(Observations<'_>) -> PyResult<T>,
) -> PyResult<(Parts<'py>, T)> {
    let lens = layout.lens();
    let (mut features, mut flags, mut nodes) =
        (zeros(py, lens.0, rows)?, zeros(py, lens.1, rows)?, zeros(py, lens.2, rows)?);
    let result = write(Observations {
        features: slices(&mut features),
        flags: slices(&mut flags),
        nodes: slices(&mut nodes),
    })?;
    Ok((finished(features).chain(finished(flags)).chain(finished(nodes)).collect(), result))
}

fn zeros<T: Element, const N: usize>(
    py: Python<'_>,
    lens: [usize; N],
    rows: usize,
) -> PyResult<[Option<Unshared<'_, T>>; N]> {
    let mut arrays = [const { None }; N];
    for (array, len) in arrays.iter_mut().zip(lens).filter(|&(_, len)| len > 0) {
        *array = Some(Unshared::zeros(py, len.saturating_mul(rows))?);
    }
    Ok(arrays)
}

fn slices<'a, T: Element, const N: usize>(
    arrays: &'a mut [Option<Unshared<'_, T>>; N],
) -> [&'a mut [T]; N] {
    arrays.each_mut().map(|array| array.as_mut().map(Unshared::as_mut_slice).unwrap_or_default())
}

fn finished<T: Element, const N: usize>(
    arrays: [Option<Unshared<'_, T>>; N],
) -> impl Iterator<Item = Bound<'_, PyAny>> {
    arrays.into_iter().flatten().map(|array| array.finish().into_any())
}
