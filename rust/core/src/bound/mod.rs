//! A latency that no legal schedule beats.

use crate::graph::Graph;

/// How much work the bound may take. Work is counted, so the answer never depends on a clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// Near-linear in the graph's size.
    Quick,
    Full,
}

/// Holds for every legal schedule, and is infinite only if there is none. Once `keep_going`
/// answers false, the best bound so far is returned.
pub fn lower_bound(graph: &Graph, _effort: Effort, _keep_going: &mut dyn FnMut() -> bool) -> f64 {
    graph.simple_bound()
}
