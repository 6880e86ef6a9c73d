//! A latency that no legal schedule beats. `docs/contest/lower-bound.md` gives the argument.
//!
//! The idea is to charge each op for compute and traffic that no schedule can avoid, never to
//! charge anything twice, and then to find the least that the charges could come to. These terms
//! are used throughout:
//!
//! - An op's *payer* is the one input of a later op to which its cost is charged. The op is then
//!   that later op's *child*, which makes the graph a [`forest`].
//! - A *piece* is a connected part of that forest which runs in one subgraph. Any schedule cuts the
//!   forest into pieces, and the output of each piece's *root* is stored or retained.
//! - A [`slicing`] says how a tensor is cut into slices: by tile, by step or not at all, on each
//!   axis.
//! - A [`tariff`] weighs compute and traffic into one charge, which is never above the latency.
//! - A [`front`] lists the least charge for each amount of fast memory.
//! - A *slot* is a position among an op's inputs.
//!
//! A [`pass`] finds the cheapest cut whose pieces all fit in memory. Every pass gives a bound, and
//! [`trials`] chooses which passes to make.

mod forest;
mod front;
mod pass;
mod piece;
mod reach;
mod root;
mod slicing;
mod tariff;
#[cfg(test)]
mod tests;
mod tiles;
mod trials;
mod zones;

use fuseplan_common::meter::{Meter, Stopped};

use self::trials::TariffTrials;
use crate::graph::Graph;

/// How much work the bound may take. Work is counted, so the answer never depends on a clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// Linear in the graph's size.
    Quick,
    Full,
}

/// Holds for every legal schedule, up to rounding, and is infinite only if there is none. Once
/// `keep_going` answers false, the best bound so far is returned.
pub fn lower_bound(graph: &Graph, effort: Effort, keep_going: &mut dyn FnMut() -> bool) -> f64 {
    let mut trials = TariffTrials::new(graph, Meter::new(keep_going));
    let (Ok(()) | Err(Stopped)) = trials.run(effort);
    trials.best
}
