//! Takes from one schedule of a window each independent part in which it beats another.
//!
//! An annealer is rarely at its best everywhere at once. Two schedules differ in *regions*: sets
//! of ops that both cover with whole groups, and whose edges retain the same tensors in both.
//! Either's version of a region can be used.

use super::group::{Score, Ties};
use super::mask::Mask;
use super::state::{Settler, Slot, State};

/// Runs of groups that retain tensors for each other in a way that `other` does not.
fn runs<'a>(state: &'a State, other: &'a State) -> impl Iterator<Item = Mask> + 'a {
    let is_own = |slot: &Slot, _: &Slot| {
        slot.retain != 0 && other.slots.iter().all(|twin| twin.retain != slot.retain)
    };
    state.slots.chunk_by(is_own).map(|run| run.iter().fold(0, |all, slot| all | slot.made))
}

pub(super) fn recombine(
    settler: &mut Settler<'_, '_>,
    best: &mut State,
    other: &State,
    ties: Ties,
) {
    let mut regions: Vec<Mask> = Vec::with_capacity(best.slots.len());
    for mut region in runs(best, other).chain(runs(other, best)) {
        regions.retain(|&earlier| {
            let overlaps = earlier & region != 0;
            region |= if overlaps { earlier } else { 0 };
            !overlaps
        });
        regions.push(region);
    }
    let within = |state: &State, region: Mask| -> Score {
        state.slots.iter().filter(|slot| slot.made & region != 0).map(|slot| slot.score).sum()
    };
    for region in regions {
        if ties.prefers(within(other, region), within(best, region))
            && let Some(mut child) = spliced(settler, best, other, region)
            && settler.settle(&mut child, f64::INFINITY).is_some()
            && ties.prefers(child.score, best.score)
        {
            *best = child;
        }
    }
    if ties.prefers(other.score, best.score) {
        best.clone_from(other);
    }
}

/// `base` with `donor`'s version of `region`, in an order that works; `None` if there is none.
fn spliced(settler: &Settler<'_, '_>, base: &State, donor: &State, region: Mask) -> Option<State> {
    let window = settler.window;
    let mut loose: Vec<_> = base.slots.iter().filter(|slot| slot.made & region == 0).collect();
    loose.extend(donor.slots.iter().filter(|slot| slot.made & region != 0));

    // Groups that retention ties together move as one chain.
    let mut chains: Vec<Vec<Slot>> = Vec::new();
    let mut resident = window.resident;
    while let Some(head) = loose.iter().position(|slot| slot.resident == resident) {
        let mut chain = vec![*loose.remove(head)];
        while let retain @ 1.. = chain[chain.len() - 1].retain
            && let Some(next) = loose.iter().position(|slot| slot.resident == retain)
        {
            chain.push(*loose.remove(next));
        }
        chains.push(chain);
        resident = 0;
    }
    // The chains that join the window's neighbours stay at its ends.
    chains.sort_by_key(|chain| (chain[0].resident == 0, chain[chain.len() - 1].retain != 0));

    let mut slots = Vec::with_capacity(base.slots.len());
    let mut stored = window.stored;
    let after = |stored: Mask, chain: &[Slot]| {
        chain.iter().try_fold(stored, |stored, slot| {
            let is_supplied = slot.needs() & !slot.resident & !stored == 0;
            is_supplied.then_some(stored | slot.sinks() & !slot.retain)
        })
    };
    while !chains.is_empty() {
        let next;
        (next, stored) =
            chains.iter().enumerate().find_map(|(at, chain)| Some((at, after(stored, chain)?)))?;
        slots.extend(chains.remove(next));
    }
    loose.is_empty().then(|| State::new(slots, base.keep & !region | donor.keep & region))
}
