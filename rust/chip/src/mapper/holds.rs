//! Which tensors may be held on the chip between kernels.
//!
//! A *boundary* is a place in the order of ops: boundary `b` is just before the op at position `b`.
//! A tensor is held from the kernel that first touches it to the one that last does, or not at all.

use super::constraints::Constraints;
use crate::bound::ON_LANES;
use crate::chip::{Chip, Memory};
use crate::workload::{Op, Tensor, Workload};

/// How many tensors at one boundary the search decides on.
pub(super) const SLOTS: usize = 5;
/// A tensor of up to this share of the memory is always held,
pub(super) const SMALL: u64 = 64;
/// as long as all such at one boundary stay within this share.
const ALL_SMALL: u64 = 8;
/// As Python's `Kernel` allows.
pub(super) const MOST_HELD: usize = 256;
const MOST_SMALL: usize = MOST_HELD - SLOTS;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hold {
    Never,
    Always,
    /// At every boundary, the first and the last too.
    Resident,
    /// If this bit of a boundary's state is set.
    Slot(u8),
}

#[derive(Clone, Copy)]
pub(super) struct Life {
    /// The positions of the first and the last op that touch it.
    pub first: usize,
    pub last: usize,
    pub bytes: u64,
    pub hold: Hold,
}

pub(super) struct Holds {
    /// For each tensor.
    pub lives: Vec<Life>,
    /// For each boundary: the tensor in each slot, and the bytes that are always held.
    pub slots: Vec<[Option<usize>; SLOTS]>,
    pub always_bytes: Vec<u64>,
    always_counts: Vec<usize>,
}

impl Holds {
    pub(super) fn new(
        workload: &Workload,
        chip: &Chip,
        constraints: &Constraints,
        order: &[usize],
        holds_any: bool,
    ) -> Self {
        let life = |tensor: &Tensor| Life {
            first: usize::MAX,
            last: 0,
            bytes: tensor.bytes_on(chip),
            hold: Hold::Never,
        };
        let mut lives: Vec<Life> = workload.tensors.iter().map(life).collect();
        let mut may_hold = vec![holds_any; lives.len()];
        let mut is_read_whole: Vec<bool> = workload.producer.iter().map(Option::is_some).collect();
        for (position, op) in order.iter().map(|&op| &workload.ops[op]).enumerate() {
            for tensor in op.touched() {
                (lives[tensor].first, lives[tensor].last) =
                    (lives[tensor].first.min(position), position);
            }
            if let Some(table) = op.table() {
                may_hold[table] &= constraints.rule(order[position]).allows(ON_LANES)
                    && lives[table].bytes < chip.capacity(Memory::Scratchpad);
            }
            for read in &op.reads {
                is_read_whole[read.access.tensor] |=
                    read.covered.count_ones() as usize == read.access.indices.len();
            }
        }
        // Picking from a held table takes the vector unit's time, so it is no sure gain either.
        workload.ops.iter().filter_map(Op::table).for_each(|table| is_read_whole[table] = false);
        let mut resident_bytes = 0u64;
        for &tensor in &workload.resident {
            (lives[tensor].hold, may_hold[tensor]) = (Hold::Resident, false);
            resident_bytes = resident_bytes.saturating_add(lives[tensor].bytes);
        }
        let capacity = chip.holding_bytes().saturating_sub(resident_bytes);
        let is_candidate = |&tensor: &usize| {
            let life = lives[tensor];
            may_hold[tensor] && life.first < life.last && life.bytes < capacity
        };
        let mut candidates: Vec<usize> = (0..lives.len()).filter(is_candidate).collect();
        // What saves most for the time that it takes a slot comes first.
        let worth = |tensor: usize| {
            let Life { first, last, bytes, .. } = lives[tensor];
            bytes as f64 * (1 + workload.readers[tensor].len()) as f64 / (4 + last - first) as f64
        };
        candidates.sort_by(|&a, &b| worth(b).total_cmp(&worth(a)));

        let boundaries = order.len() + 1;
        let mut holds = Self {
            lives,
            slots: vec![[None; SLOTS]; boundaries],
            always_bytes: vec![0; boundaries],
            always_counts: vec![0; boundaries],
        };
        for tensor in candidates {
            holds.admit(tensor, capacity, is_read_whole[tensor]);
        }
        holds.always_bytes.iter_mut().for_each(|held| *held += resident_bytes);
        holds
    }

    /// Holding a loaded tensor loads all of it, which is a sure gain only if it `is_read_whole`.
    fn admit(&mut self, tensor: usize, capacity: u64, is_read_whole: bool) {
        let life = &mut self.lives[tensor];
        let crossed = life.first + 1..=life.last;
        let has_room = |held: &u64| held + life.bytes <= capacity / ALL_SMALL;
        if is_read_whole
            && life.bytes <= capacity / SMALL
            && self.always_bytes[crossed.clone()].iter().all(has_room)
            && self.always_counts[crossed.clone()].iter().all(|&count| count < MOST_SMALL)
        {
            self.always_counts[crossed.clone()].iter_mut().for_each(|count| *count += 1);
            self.always_bytes[crossed].iter_mut().for_each(|held| *held += life.bytes);
            life.hold = Hold::Always;
        } else if let Some(slot) =
            (0..SLOTS).find(|&slot| self.slots[crossed.clone()].iter().all(|x| x[slot].is_none()))
        {
            self.slots[crossed].iter_mut().for_each(|slots| slots[slot] = Some(tensor));
            life.hold = Hold::Slot(slot as u8);
        }
    }

    /// Whether `tensor` is on the chip at `boundary`, whose slots are set as in `state`.
    pub(super) fn is_held(&self, tensor: usize, boundary: usize, state: u8) -> bool {
        let life = self.lives[tensor];
        let is_live = life.first < boundary && boundary <= life.last;
        match life.hold {
            Hold::Never => false,
            Hold::Always => is_live,
            Hold::Resident => true,
            Hold::Slot(slot) => is_live && state >> slot & 1 == 1,
        }
    }

    /// All that is held at a boundary; `None` if `state` sets an empty slot.
    pub(super) fn bytes(&self, boundary: usize, state: u8) -> Option<u64> {
        let mut set = (0..SLOTS).filter(|slot| state >> slot & 1 == 1);
        set.try_fold(self.always_bytes[boundary], |sum, slot| {
            Some(sum + self.lives[self.slots[boundary][slot]?].bytes)
        })
    }
}
