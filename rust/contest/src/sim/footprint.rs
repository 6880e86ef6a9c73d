//! The working set. Within a regime it is a polynomial in `w`, `h` and `k` that only grows.

use fuseplan_common::ids::TensorId;

use super::analysis::{Analysis, TensorRole};
use super::items::{Item, WHOLE};
use super::needs::{Part, Parts, SinkGroup, Source};
use super::tiling::Tiling;
use crate::graph::Shape;

/// Elements for each of 1, `w`, `h` and `w·h`. Sums saturate, far above any capacity.
#[derive(Clone, Copy, Debug, Default)]
struct Room([u64; 4]);

impl Room {
    #[inline]
    fn add(&mut self, parts: Parts, elements: u64) {
        let term = usize::from(parts[0] == Part::Tile) * 2 + usize::from(parts[1] == Part::Tile);
        self.0[term] = self.0[term].saturating_add(elements);
    }

    #[inline(always)]
    fn on_tile(&self, w: u64, h: u64) -> u128 {
        let [fixed, per_w, per_h, per_area] = self.0.map(u128::from);
        fixed + per_w * u128::from(w) + per_h * u128::from(h) + per_area * u128::from(w * h)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Footprint {
    held: Room,
    held_per_k: Room,
    /// The sinks, and the accumulators, which share their room.
    outputs: [Room; 2],
}

impl Footprint {
    /// All but the held slices, which [`Self::hold`] adds.
    pub fn new(analysis: &Analysis, tiling: Tiling) -> Self {
        let mut footprint = Self::pinned(analysis);
        for group in &analysis.groups {
            footprint.store(analysis, tiling, group);
        }
        footprint
    }

    /// The resident and retained tensors alone.
    #[inline]
    pub fn pinned(analysis: &Analysis) -> Self {
        let mut footprint = Self::default();
        footprint.held.add(WHOLE, analysis.pinned);
        footprint
    }

    /// Adds the group's sinks and accumulators.
    #[inline]
    pub fn store(&mut self, analysis: &Analysis, tiling: Tiling, group: &SinkGroup) {
        let parts = tiling.covered([Part::Tile; 2], group.shape);
        let unit = Tiling { w: 1, h: 1, k: 1 }.slice_shape(parts, group.shape).size();
        let accumulators = if analysis.accumulates(tiling) { group.accumulators } else { 0 };
        for (room, count) in self.outputs.iter_mut().zip([group.stores, accumulators]) {
            room.add(parts, unit.saturating_mul(count.into()));
        }
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        let merge = |own: &mut Room, other: Room| {
            own.0 = std::array::from_fn(|term| own.0[term].saturating_add(other.0[term]));
        };
        merge(&mut self.held, other.held);
        merge(&mut self.held_per_k, other.held_per_k);
        merge(&mut self.outputs[0], other.outputs[0]);
        merge(&mut self.outputs[1], other.outputs[1]);
    }

    #[inline]
    pub fn hold(&mut self, item: &Item<'_>) {
        let room = if item.by_step { &mut self.held_per_k } else { &mut self.held };
        room.add(item.parts, item.work.moved as i64 as u64);
    }

    #[inline(always)]
    fn with(&self, outputs: u128, Tiling { w, h, k }: Tiling) -> u64 {
        let (w, h) = (w.into(), h.into());
        let held = self.held.on_tile(w, h) + self.held_per_k.on_tile(w, h) * u128::from(k);
        u64::try_from(held + outputs).unwrap_or(u64::MAX)
    }

    #[inline(always)]
    pub fn at(&self, tiling: Tiling) -> u64 {
        let (w, h) = (tiling.w.into(), tiling.h.into());
        self.with(self.outputs[0].on_tile(w, h).max(self.outputs[1].on_tile(w, h)), tiling)
    }

    /// The terms in 1, `w`, `h` and `w·h` of what is held, what is held for each unit of `k`, and
    /// the two sums of outputs.
    #[inline]
    pub fn coefficients(&self) -> [[f64; 4]; 4] {
        let rooms = [self.held, self.held_per_k, self.outputs[0], self.outputs[1]];
        rooms.map(|room| room.0.map(|term| term as f64))
    }

    /// The largest size up to `most` for which `tiling(size)` fits; 0 if none does.
    #[inline]
    pub fn largest(&self, capacity: u64, most: u32, tiling: impl Fn(u32) -> Tiling) -> u32 {
        if self.at(tiling(most)) <= capacity {
            return most;
        }
        // With either sum of outputs, the working set is linear in any one size.
        let largest_with = |outputs: &Room| {
            let at = |t: Tiling| self.with(outputs.on_tile(t.w.into(), t.h.into()), t);
            let (base, one) = (at(tiling(0)), at(tiling(1)));
            if one > capacity {
                0
            } else {
                (capacity - base).checked_div(one - base).unwrap_or(u64::MAX)
            }
        };
        self.outputs.iter().map(largest_with).fold(most.into(), u64::min) as u32
    }
}

/// One share of the working set. A tensor has several if it is held in several ways.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Occupant {
    pub tensor: TensorId,
    pub size: u64,
}

impl Analysis {
    /// Whether tile 0 takes more than one step.
    fn accumulates(&self, tiling: Tiling) -> bool {
        self.depths.last().is_some_and(|&depth| depth > tiling.k)
    }

    /// The working set by tensor, largest first.
    pub fn occupants_at(&self, tiling: Tiling) -> Vec<Occupant> {
        let occupant = |member: u32, parts| {
            let member = &self.members[member as usize];
            let slice: Shape = tiling.slice_shape(parts, member.shape);
            Occupant { tensor: member.id, size: slice.size() }
        };
        let (mut all, mut sinks, mut accumulators) = (Vec::new(), Vec::new(), Vec::new());
        self.for_each_item(tiling, &mut Vec::new(), |item| {
            if let Source::Load(member) = item.source {
                all.push(occupant(member, item.parts));
            }
        });
        for (place, member) in (0..).zip(&self.members) {
            if member.resident || member.retained {
                all.push(occupant(place, WHOLE));
            }
            if member.role() == TensorRole::Sink && !member.retained {
                sinks.push(occupant(place, [Part::Tile; 2]));
            }
        }
        for one in self.uses.iter().filter(|one| one.stepped && self.accumulates(tiling)) {
            let Source::Job(op) = one.source else { continue };
            let output = self.ops[op as usize].output;
            if !self.members[output as usize].retained {
                accumulators.push(occupant(output, [Part::Tile; 2]));
            }
        }
        let total = |list: &[Occupant]| list.iter().map(|o| u128::from(o.size)).sum::<u128>();
        all.extend(if total(&accumulators) > total(&sinks) { accumulators } else { sinks });
        all.sort_by_key(|occupant| (std::cmp::Reverse(occupant.size), occupant.tensor));
        all
    }
}
