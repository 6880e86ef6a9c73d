//! Where a schedule's time and memory go, and why two ops are not fused.
//!
//! Nothing here prices anything itself: it sorts the simulator's own charges by op, tensor and
//! time. Tiles that cost the same are visited once, so the work does not grow with their number.

mod fusion;
mod group;
mod in_place;
mod regroup;
mod slices;
mod subgraph;
#[cfg(test)]
mod tests;
mod time;
mod timeline;

pub use fusion::{Attempt, Verdict, why_not_fused};
pub use regroup::{Entry, Regrouped};
pub use slices::{Level, Slice};
pub use subgraph::{OpFigures, SubgraphFigures, TensorFigures};
pub use time::Time;
pub use timeline::{Span, timeline};

use fuseplan_common::meter::{Meter, Metered};

use crate::graph::Graph;
use crate::schedule::{Action, Order, ScheduleError};
use crate::sim::{Analysis, Cost, Evaluator, Tiling};

/// One subgraph of a legal schedule.
#[derive(Clone, Copy)]
struct Priced<'a> {
    analysis: &'a Analysis,
    tiling: Tiling,
    /// A list that spells out a named order has become that order.
    order: Order<'a>,
    cost: Cost,
}

/// Each subgraph's figures, or the first broken rule.
pub fn explain(
    graph: &Graph,
    actions: &[Action<'_>],
    meter: &mut Meter,
) -> Metered<Result<Vec<SubgraphFigures>, ScheduleError>> {
    if let Err(error) = Evaluator::default().evaluate(graph, actions.iter().copied(), meter)? {
        return Ok(Err(error));
    }
    let mut has_run = vec![false; graph.op_count()];
    let mut subgraphs = map_subgraphs(graph, actions, meter, |_, priced, meter| {
        subgraph::figures(priced, &mut has_run, meter)
    })?;
    subgraph::keep_last_uses(graph, &mut subgraphs);
    Ok(Ok(subgraphs))
}

/// `convert` of each subgraph's index and price. The schedule must be legal.
fn map_subgraphs<T>(
    graph: &Graph,
    actions: &[Action<'_>],
    meter: &mut Meter,
    mut convert: impl FnMut(usize, Priced<'_>, &mut Meter) -> Metered<T>,
) -> Metered<Vec<T>> {
    let mut results = Vec::with_capacity(actions.len());
    let visit = |analysis: &Analysis, cost, meter: &mut Meter| {
        let Action { config, order, .. } = actions[results.len()];
        let tiling = analysis.tiling(config).expect("the config was just priced");
        let order = analysis.checked_order(tiling, order).expect("the order was just priced");
        results.push(convert(results.len(), Priced { analysis, tiling, order, cost }, meter)?);
        Ok(())
    };
    let outcome = Evaluator::default().run(graph, actions.iter().copied(), meter, visit)?;
    outcome.expect("the schedule was just found legal");
    Ok(results)
}
