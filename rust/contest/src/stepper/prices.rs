//! The price of an action in a state.

use fuseplan_common::meter::{Meter, Metered};

use super::state::RuleState;
use crate::graph::Graph;
use crate::schedule::Action;
use crate::sim::cache::Workspace;
use crate::sim::{Cost, Fault};

/// What `action` costs as the next one. Its analysis is left in `workspace`.
pub(super) fn price_next(
    workspace: &mut Workspace,
    graph: &Graph,
    state: &RuleState,
    action: Action<'_>,
    meter: &mut Meter,
) -> Metered<Result<Cost, Fault>> {
    let filled = workspace.analysis.fill(
        graph,
        action.ops.iter().copied(),
        state.resident().iter().copied(),
        action.retain.iter().copied(),
        |tensor| state.is_stored(tensor),
        &mut workspace.scratch,
        meter,
    )?;
    if let Err(fault) = filled {
        return Ok(Err(fault));
    }
    workspace.pricer.price(&workspace.analysis, action.config, action.order, meter)
}
