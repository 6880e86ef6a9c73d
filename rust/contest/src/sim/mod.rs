//! The cost model, in closed form.
//!
//! Pricing has three stages, each done as rarely as it can be:
//!
//! 1. An [`Analysis`], once for an op set, lists every job and slice with the steps that need it.
//! 2. `PriceTables`, once for a *regime* (which axes one tile or step covers), merge the jobs and
//!    slices that the regime makes identical and sum them into coefficients.
//! 3. A config splits the tiles and steps into classes of equal cost. `uniform` does so for sinks
//!    of one shape and `zones` for a few, both for several configs at once; `mixed` for any sinks
//!    and any order.
//!
//! Compute is held in elements (time × bandwidth), so a latency is divided once, at the end.

mod analysis;
mod best;
mod bits;
mod block;
pub(crate) mod cache;
mod evaluator;
mod fault;
mod floor;
pub(crate) mod footprint;
pub(crate) mod grid;
pub(crate) mod items;
mod lanes;
mod limits;
mod many;
mod message;
pub(crate) mod mixed;
pub(crate) mod needs;
mod pricer;
mod regimes;
mod results;
mod subgraph;
mod tables;
#[cfg(test)]
mod tests;
mod tiling;
mod trace;
mod uniform;
pub(crate) mod work;
mod zones;

pub use analysis::{Analysis, Member, Scratch, TensorRole};
pub use best::{Best, Thoroughness};
pub use evaluator::Evaluator;
pub use fault::Fault;
pub use footprint::Occupant;
pub use pricer::Pricer;
pub use results::Results;
pub use subgraph::Subgraph;
pub use tables::Cost;
pub use tiling::Tiling;

/// Times this close, relative to their size, are a tie: rounding alone could part them.
pub(crate) const TIE: f64 = 1e-12;

/// Whether `time` is at most `limit`, allowing for the rounding of long sums. For assertions.
pub(crate) fn is_at_most(time: f64, limit: f64) -> bool {
    time <= limit * (1.0 + 1e-9)
}

pub(crate) fn is_close(one: f64, other: f64) -> bool {
    is_at_most(one, other) && is_at_most(other, one)
}
