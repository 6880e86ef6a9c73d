//! A latency that no legal schedule beats. `docs/lower-bound.md` gives the argument.
//!
//! Each op answers to one consumer, which makes the graph a [`forest`]. Any schedule cuts that
//! forest into *pieces*, each within one subgraph. A [`tariff`] prices what a piece cannot avoid
//! computing and moving, and a [`pass`] finds the cheapest cut whose pieces all fit in memory.

mod forest;
mod front;
mod meter;
mod pass;
mod piece;
mod reach;
mod role;
mod root;
mod skips;
mod tariff;
#[cfg(test)]
mod tests;
mod tiles;
mod zones;

use self::forest::Forest;
use self::meter::{Meter, Stopped};
use self::role::Role;
use self::tariff::{Sharing, Tariff};
use self::zones::Standing;
use crate::graph::Graph;

/// What [`Effort::Full`] may spend, in the units of [`Meter::spend`].
const BASE_WORK: u64 = 500_000;
const WORK_PER_OP: u64 = 400;
const MOST_WORK: u64 = 4_000_000;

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
    let mut best = graph.simple_bound();
    let (Ok(()) | Err(Stopped)) = raise(&mut best, graph, effort, &mut Meter::new(keep_going));
    best
}

/// Tries tariffs, the likeliest first, while the budget lasts.
fn raise(best: &mut f64, graph: &Graph, effort: Effort, meter: &mut Meter) -> Result<(), Stopped> {
    let forest = Forest::new(graph, meter)?;
    let standings = zones::standings(&forest, meter)?;
    let mut favourite = Tariff::TRAFFIC;
    *best = best.max(pass::bound(&forest, &standings, &[favourite], 0, meter)?);
    if effort == Effort::Quick {
        return Ok(());
    }

    let ops = graph.op_count() as u64;
    let budget = (BASE_WORK + WORK_PER_OP * ops).min(MOST_WORK);
    let end = meter.used() + budget;
    let mut run = |tariffs: &[Tariff]| {
        let left = end.saturating_sub(meter.used());
        if left == 0 || best.is_infinite() {
            return Err(Stopped);
        }
        let work = if tariffs.len() > 1 { left } else { left / 3 };
        let bound = pass::bound(&forest, &standings, tariffs, work, meter)?;
        *best = best.max(bound);
        Ok(bound)
    };
    let mut record = run(&[favourite])?;
    let mut challenge = |favourite: &mut Tariff, tariff| {
        let bound = run(&[tariff])?;
        let wins = bound > record;
        if wins {
            (record, *favourite) = (bound, tariff);
        }
        Ok(wins)
    };
    if graph.tensors().any(|tensor| forest.readers(tensor).sharers(Role::WHOLE) > 1) {
        challenge(&mut favourite, Tariff { sharing: Sharing::ByRoom, ..Tariff::TRAFFIC })?;
    }
    let corners = Tariff::corners(favourite.sharing);
    for &corner in &corners[1..] {
        challenge(&mut favourite, corner)?;
    }
    // The bound is nearly concave in λ, so a short climb from the best corner gets most of it.
    for stride in [0.2, 0.07] {
        for corner in corners {
            let step = favourite.towards(corner, stride);
            if corner != favourite && challenge(&mut favourite, step)? {
                break;
            }
        }
    }
    if standings.iter().filter(|&&standing| standing == Standing::Barrier).count() > 1 {
        let mut tariffs = vec![corners[0].towards(corners[2], 0.5)];
        tariffs.extend(corners);
        tariffs.extend(Some(favourite).filter(|favourite| !corners.contains(favourite)));
        run(&tariffs)?;
    }
    Ok(())
}
