//! Takes from one schedule of a window each independent part in which it beats another.
//!
//! An annealer is rarely at its best everywhere at once. Two schedules differ in *regions*: sets
//! of ops that both cover with whole chains of groups. Either's version of a region can be used.

use super::group::Score;
use super::mask::Mask;
use super::state::{Settler, Slot, State};

/// Groups that retention ties together.
fn chains(state: &State) -> impl Iterator<Item = &[Slot]> {
    state.slots.chunk_by(|slot, _| slot.retain != 0)
}

fn made(chain: &[Slot]) -> Mask {
    chain.iter().fold(0, |all, slot| all | slot.made)
}

pub(super) fn recombine(settler: &mut Settler<'_, '_>, best: &mut State, other: &State) {
    let mut regions: Vec<Mask> = chains(best).map(made).collect();
    let mut merged = Vec::with_capacity(regions.len());
    for mut region in regions.drain(..).chain(chains(other).map(made)) {
        merged.retain(|&earlier: &Mask| {
            let overlaps = earlier & region != 0;
            region |= if overlaps { earlier } else { 0 };
            !overlaps
        });
        merged.push(region);
    }
    let within = |state: &State, region: Mask| -> Score {
        state.slots.iter().filter(|slot| slot.made & region != 0).map(|slot| slot.score).sum()
    };
    for region in merged {
        if within(other, region).beats(within(best, region))
            && let Some(mut child) = spliced(settler, best, other, region)
            && settler.settle(&mut child, true).is_some()
            && child.score.beats(best.score)
        {
            *best = child;
        }
    }
    if other.score.beats(best.score) {
        best.clone_from(other);
    }
}

/// `base` with `donor`'s version of `region`, in an order that works; `None` if there is none.
fn spliced(settler: &Settler<'_, '_>, base: &State, donor: &State, region: Mask) -> Option<State> {
    let window = settler.window;
    let mut waiting: Vec<_> = chains(base).filter(|chain| made(chain) & region == 0).collect();
    waiting.extend(chains(donor).filter(|chain| made(chain) & region != 0));
    // The chains that join the window's neighbours stay at its ends.
    waiting.sort_by_key(|chain| (chain[0].resident == 0, chain[chain.len() - 1].retain != 0));

    let mut slots = Vec::with_capacity(base.slots.len());
    let mut stored = window.stored;
    let after = |stored: Mask, chain: &[Slot]| {
        chain.iter().try_fold(stored, |stored, slot| {
            (slot.needs() & !slot.resident & !stored == 0)
                .then_some(stored | slot.sinks() & !slot.retain)
        })
    };
    while !waiting.is_empty() {
        let mut ready =
            waiting.iter().enumerate().filter_map(|(at, chain)| Some((at, after(stored, chain)?)));
        let (next, now_stored) = ready.next()?;
        stored = now_stored;
        slots.extend(waiting.remove(next));
    }
    Some(State::new(slots, base.keep & !region | donor.keep & region))
}
