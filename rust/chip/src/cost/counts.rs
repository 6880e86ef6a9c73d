//! Counts a tiling, as the product of a row for each group.

use super::Moved;
use super::row::{BODY_COUNTS, Layout, ROOM_COUNTS, RoomCounts, WORK_COUNTS, WorkCounts};
use super::times::Times;
use super::walk::{MOST_MEASURES, Walker};
use crate::masks::{Mask, has};
use crate::plan::Plan;

/// The memory for pricing tilings of one plan. It remembers each group's row for recent tiles.
pub struct Pricer {
    layout: Layout,
    /// A power of two: how many rows are remembered for each group.
    slots: usize,
    /// For each group and slot, its loops' tiles; 0 while the slot is empty.
    keys: Vec<u64>,
    /// The product, the row of the group with no loops, and then the other groups' slots.
    rows: Vec<f64>,
    runs: Vec<(i64, i64)>,
    is_started: bool,
    effort: usize,
    pub(super) cycles_per_bit: f64,
    pub(super) cycles_per_operation: f64,
    pub(super) cycles_per_array_cycle: f64,
    /// The works that have partial results.
    pub(super) partial: Mask,
    /// For each room: its transfers and their cycles.
    pub(super) transfers: Vec<(f64, f64)>,
    /// For each body.
    pub(super) times: Vec<Times>,
    pub(super) moved: Vec<Moved>,
}

impl Pricer {
    pub fn bytes_a_slot(plan: &Plan) -> usize {
        8 * (Layout::of(plan).len * plan.walks.groups.len() + plan.loop_count())
    }

    /// `slots` is a power of two.
    pub fn new(plan: &Plan, slots: usize) -> Self {
        let layout = Layout::of(plan);
        Self {
            layout,
            slots,
            keys: vec![0; slots * plan.loop_count()],
            rows: vec![0.0; layout.len * (2 + slots * (plan.walks.groups.len() - 1))],
            runs: vec![(0, 0); plan.extents.len() * plan.walks.depth],
            is_started: false,
            effort: 0,
            cycles_per_bit: plan.chip.cycles_per_bit(),
            cycles_per_operation: 1.0 / plan.chip.vector_lanes as f64,
            cycles_per_array_cycle: 1.0 / plan.chip.matrix_efficiency,
            partial: 0,
            transfers: vec![(0.0, 0.0); plan.rooms.len()],
            times: vec![Times::default(); plan.bodies.len()],
            moved: vec![[0.0; 2]; plan.moved.len()],
        }
    }

    /// Counts for `tiles`, one for each loop and none 0. `None` if there are too many kinds of tile.
    #[inline]
    pub fn count(&mut self, plan: &Plan, tiles: &[u64]) -> Option<()> {
        let (layout, len) = (self.layout, self.layout.len);
        let (product, rest) = self.rows.split_at_mut(len);
        let (constant, remembered) = rest.split_at_mut(len);
        let mut groups = plan.walks.groups.iter().map(|group| group.of(&plan.walks.levels));
        let without_loops = groups.next().unwrap_or_default();
        if !self.is_started {
            Walker::count(plan, without_loops, tiles, layout, &mut self.runs, constant)?;
            self.is_started = true;
        }
        product.copy_from_slice(constant);
        let mut keys = &mut self.keys[..];
        for (group, rows) in groups.zip(remembered.chunks_mut(len * self.slots)) {
            let own = || group[1..].iter().map(|level| tiles[level.body - 1]);
            let hash =
                own().fold(0u64, |hash, tile| hash.wrapping_mul(0x9E37_79B9).wrapping_add(tile));
            let (slot, count) = (hash as usize & (self.slots - 1), group.len() - 1);
            let (all_keys, later) = keys.split_at_mut(count * self.slots);
            let (key, row) =
                (&mut all_keys[slot * count..][..count], &mut rows[slot * len..][..len]);
            if !own().zip(key.iter()).all(|(tile, &known)| tile == known) {
                key.fill(0);
                let measures = Walker::count(plan, group, tiles, layout, &mut self.runs, row);
                self.effort += measures.unwrap_or(MOST_MEASURES);
                measures?;
                key.iter_mut().zip(own()).for_each(|(known, tile)| *known = tile);
            }
            product.iter_mut().zip(&*row).for_each(|(count, factor)| *count *= factor);
            keys = later;
        }
        self.partial = 0;
        for (at, work) in plan.works.iter().enumerate() {
            let is_cut = work.summing_loops.iter().any(|&(body, extent)| tiles[body - 1] < extent);
            self.partial |= Mask::from(work.rates.is_always_partial || is_cut) << at;
        }
        Some(())
    }

    /// The width of a work's output until that is finished.
    #[inline]
    pub(super) fn partial_bits(&self, plan: &Plan, at: usize) -> f64 {
        let work = &plan.works[at];
        if has(self.partial, at) { work.rates.partial_bits } else { plan.rooms[work.target].bits }
    }

    /// Its work since the last call, in a meter's units.
    #[inline]
    pub fn take_effort(&mut self) -> usize {
        self.layout.len / 2 + std::mem::take(&mut self.effort)
    }

    #[inline]
    pub(super) fn visits(&self, body: usize) -> f64 {
        self.rows[BODY_COUNTS * body]
    }

    /// Its visits, with a ragged tile counted as its share of a full one.
    #[inline]
    pub(super) fn full_visits(&self, body: usize) -> f64 {
        self.rows[BODY_COUNTS * body + 1]
    }

    #[inline]
    pub(super) fn room(&self, plan: &Plan, room: usize) -> RoomCounts {
        if plan.rooms[room].held {
            let elements = plan.rooms[room].elements;
            return RoomCounts { entries: 1.0, elements, fresh: 1.0, largest: elements };
        }
        let own = &self.rows[self.layout.rooms + ROOM_COUNTS * room..][..ROOM_COUNTS];
        RoomCounts { entries: own[0], elements: own[1], fresh: own[2], largest: own[3] }
    }

    #[inline]
    pub(super) fn work(&self, work: usize) -> WorkCounts {
        let own = &self.rows[self.layout.works + WORK_COUNTS * work..][..WORK_COUNTS];
        WorkCounts {
            runs: own[0],
            points: own[1],
            outputs: own[2],
            cycles: own[3],
            fed: own[4],
            kept: own[5],
            drained: own[6],
            in_flight: own[7],
            rows: own[8],
        }
    }
}
