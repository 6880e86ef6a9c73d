//! Choosing for the caller: the config of one action.

use fuseplan_common::ids::TensorId;
use fuseplan_common::meter::{Meter, Metered};
use fuseplan_common::reuse::with_reused;

use super::{Stepper, WORKSPACE};
use crate::schedule::ScheduleError;
use crate::sim::{Analysis, Best};

impl<Note> Stepper<Note> {
    /// The best config and order of `ops` as the next action. If none is legal, the error says how
    /// much room they need.
    pub fn best_next(
        &self,
        ops: &[i64],
        retain: &[i64],
        meter: &mut Meter,
    ) -> Metered<Result<Best, ScheduleError>> {
        let (graph, state, index) = (self.graph(), &self.state, self.step_count());
        with_reused(&WORKSPACE, |space| {
            let filled = space.analysis.fill(
                graph,
                ops.iter().copied(),
                state.resident().iter().copied(),
                retain.iter().copied(),
                |tensor| state.is_stored(tensor),
                &mut space.scratch,
                meter,
            )?;
            let analysis: &Analysis = &space.analysis;
            if let Err(fault) = filled {
                return Ok(Err(fault.into_error(analysis, Some(index))));
            }
            let ops: Vec<_> = analysis.ops().collect();
            let retain: Vec<_> = retain.iter().map(|&id| TensorId(id as u32)).collect();
            let best = self.with_knowledge(meter, |_, prices, _, meter| {
                prices.best(graph, &ops, state.resident(), &retain, meter)
            })?;
            Ok(match best {
                Some(best) => Ok(best),
                None => Err(analysis.misfit(index, meter)?),
            })
        })
    }
}
