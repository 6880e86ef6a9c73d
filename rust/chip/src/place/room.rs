//! How much of the scratchpad a tiling needs.

use crate::count::Counts;
use crate::plan::{Plan, Step};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Box,
    /// Sums in flight that cannot narrow where they lie.
    Accumulator,
    /// For each row of a streamed softmax: a maximum, a sum, and a factor for each copy of the scores.
    Statistics,
}

/// One part of a buffer's room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    pub role: Role,
    /// Of one copy: a multiple of the alignment.
    pub bytes: u64,
    pub copies: u64,
    pub alignment: u64,
}

impl Piece {
    #[inline]
    fn new(role: Role, elements: u64, bits: u64, copies: u64) -> Self {
        let alignment = bits.div_ceil(8).next_power_of_two();
        let bytes = ((elements * bits).div_ceil(8) + alignment - 1) & !(alignment - 1);
        Self { role, bytes, copies, alignment }
    }

    #[inline]
    pub fn all_bytes(self) -> u64 {
        self.bytes * self.copies
    }
}

/// The most that lives at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Peaks {
    /// As legality counts it, as if every sum could narrow in place.
    pub counted: u64,
    /// In pieces.
    pub placed: u64,
}

/// The elements of a buffer's largest box, of its sums in flight and of its statistics, each with
/// its width.
#[inline]
fn contents(plan: &Plan, counts: &Counts, at: usize) -> [(u64, u64); 3] {
    let buffer = &plan.buffers[at];
    let (own, nothing) = ((counts.buffers[at].largest, buffer.bits as u64), (0, 8));
    let Some(writer) = buffer.writer else { return [own, nothing, nothing] };
    let (sums, partial) = (&counts.computes[writer], counts.partial_bits(plan, writer) as u64);
    let statistics = plan.computes[writer].streamed_by.map_or(nothing, |softmax| {
        let numbers = 3 + u64::from(plan.buffers[plan.computes[softmax].target].two_copies);
        (sums.rows * numbers, plan.chip.accumulator_bits.into())
    });
    [own, if partial > own.1 { (sums.in_flight, partial) } else { nothing }, statistics]
}

/// Some may be empty.
#[inline]
pub(super) fn pieces(plan: &Plan, counts: &Counts, at: usize) -> [Piece; 3] {
    pieces_of(plan, at, contents(plan, counts, at))
}

/// Sums narrow from the front of their room. That is safe only if they are the whole box, and it
/// frees nothing of a tensor that stays.
#[inline]
fn pieces_of(
    plan: &Plan,
    at: usize,
    [mut own, mut sums, statistics]: [(u64, u64); 3],
) -> [Piece; 3] {
    let (buffer, copies) = (&plan.buffers[at], 1 + u64::from(plan.buffers[at].two_copies));
    if sums.0 == own.0 && !buffer.held {
        (own, sums.0) = (sums, 0);
    }
    [
        Piece::new(Role::Box, own.0, own.1, copies),
        Piece::new(Role::Accumulator, sums.0, sums.1, copies),
        Piece::new(Role::Statistics, statistics.0, statistics.1, 1),
    ]
}

/// Counted and placed.
#[inline]
fn bytes_of(plan: &Plan, counts: &Counts, at: usize) -> [u64; 2] {
    let all @ [own, sums, statistics] = contents(plan, counts, at);
    let copy = ((own.0 - sums.0) * own.1 + sums.0 * sums.1).div_ceil(8);
    let counted = (copy << u32::from(plan.buffers[at].two_copies))
        + (statistics.0 * statistics.1).div_ceil(8);
    [counted, pieces_of(plan, at, all).into_iter().map(Piece::all_bytes).sum()]
}

/// Two copies take turns, so their room is never free. Single ones share theirs with whatever lives
/// at another time.
#[inline]
pub fn peaks(plan: &Plan, counts: &Counts) -> Peaks {
    let (mut always, mut has_singles) = ([0; 2], false);
    for (at, buffer) in plan.buffers.iter().enumerate() {
        if buffer.two_copies {
            always = sum(always, bytes_of(plan, counts, at));
        }
        has_singles |= !buffer.two_copies;
    }
    let [counted, placed] =
        if has_singles { sum(always, shared_peak(plan, counts, 0)) } else { always };
    Peaks { counted, placed }
}

#[inline]
fn sum(a: [u64; 2], b: [u64; 2]) -> [u64; 2] {
    [a[0].saturating_add(b[0]), a[1].saturating_add(b[1])]
}

/// That of the single copies in a body and inside it.
fn shared_peak(plan: &Plan, counts: &Counts, body: usize) -> [u64; 2] {
    let (body, mut live, mut peak) = (&plan.bodies[body], [0; 2], [0; 2]);
    for (place, &step) in body.steps.iter().enumerate() {
        let mut ending = [0; 2];
        for &at in body.buffers.iter().filter(|&&at| !plan.buffers[at].two_copies) {
            let (first, last) = plan.buffers[at].life;
            if place == first || place == last {
                let bytes = bytes_of(plan, counts, at);
                live = if place == first { sum(live, bytes) } else { live };
                ending = if place == last { sum(ending, bytes) } else { ending };
            }
        }
        let all = match step {
            Step::Body(inner) => sum(live, shared_peak(plan, counts, inner)),
            Step::Compute(_) => live,
        };
        (peak, live) = ([0, 1].map(|x| all[x].max(peak[x])), [0, 1].map(|x| live[x] - ending[x]));
    }
    peak
}
