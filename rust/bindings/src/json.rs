//! JSON as people save it, with comments and trailing commas.

use pyo3::prelude::*;

/// UTF-8 with its comments and trailing commas turned to spaces, so that every offset stays.
#[pyfunction]
pub(crate) fn blank_json_comments(text: &[u8]) -> Vec<u8> {
    let mut blanked = text.to_vec();
    if json_strip_comments::strip_slice(&mut blanked).is_err() {
        // It has stopped at a slash that begins no comment. Put that back, for the parser to name.
        let last = blanked.iter().zip(text).rposition(|(new, old)| new != old).unwrap_or(0);
        let from = last.saturating_sub(usize::from(text[last] != b'/'));
        blanked[from..].copy_from_slice(&text[from..]);
    }
    blanked
}
