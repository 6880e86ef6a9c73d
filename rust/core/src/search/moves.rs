//! Random edits of a window's schedule. They need not leave it legal: settling sees to that.

use rand::Rng;

use super::mask::{Mask, bit, choose, reach};
use super::state::{Slot, State};
use super::window::Window;

pub(super) struct Editor<'a, R> {
    pub window: &'a Window,
    pub state: &'a mut State,
    pub rng: &'a mut R,
    pub spare: &'a mut Vec<Slot>,
    pub p: [u32; 8],
    pub tags: u32,
}

impl<R: Rng> Editor<'_, R> {
    /// A group to start from, chosen by its ops or by its latency.
    pub fn focus(&mut self) -> Option<usize> {
        if self.chance(self.p[3]) {
            let mut left = self.rng.random::<f64>() * self.state.score.latency;
            let dear = self.state.slots.iter().position(|slot| {
                left -= slot.score.latency;
                left < 0.0
            });
            if dear.is_some() {
                return dear;
            }
        }
        let value = choose(self.window.producible, self.rng)?;
        self.maker(value)
    }

    /// One edit, or a few that follow on from each other. `None` if there was nothing to do.
    pub fn edit(&mut self, mut at: usize) -> Option<()> {
        loop {
            at = self.edit_at(at)?;
            if !self.chance(self.p[0]) {
                if self.chance(self.p[1]) {
                    self.keep_around_edits();
                }
                return Some(());
            }
            if self.chance(40) {
                at = self.neighbour(at).unwrap_or(at);
            }
        }
    }

    /// Returns the group that a further edit should work on.
    fn edit_at(&mut self, at: usize) -> Option<usize> {
        if self.chance(self.p[4]) {
            self.tags = self.tags.wrapping_mul(16) + 1;
            return self.fuse_many(at);
        }
        if self.chance(self.p[5]) {
            self.tags = self.tags.wrapping_mul(16) + 2;
            return self.gather_siblings(at);
        }
        if self.chance(self.p[7]) {
            self.tags = self.tags.wrapping_mul(16) + 3;
            return self.relay(at);
        }
        let r = self.rng.random_range(0..100u32);
        self.tags = self.tags.wrapping_mul(16)
            + 4
            + [22, 36, 64, 72, 76, 80, 95].iter().filter(|&&x| r >= x).count() as u32;
        match r {
            0..22 => self.fuse_with_neighbour(at),
            22..36 => self.split(at),
            36..64 => {
                let piece = self.split(at)?;
                self.fuse_with_neighbour(piece)
            }
            64..72 => self.recompute_input(at),
            72..76 => self.materialise(at),
            76..80 => self.exchange(at),
            _ if self.window.retainable == 0 => self.fuse_with_neighbour(at),
            80..95 => self.retain_input(at),
            _ => {
                let slot = &self.state.slots[at];
                let kept = (slot.made | slot.needs()) & self.state.keep;
                self.state.keep &= !bit(choose(kept, self.rng)?);
                Some(at)
            }
        }
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.rng.random_range(0..100u32) < percent
    }

    /// One of the groups that produce `value`.
    fn maker(&mut self, value: usize) -> Option<usize> {
        let slots = &self.state.slots;
        let start = self.rng.random_range(0..slots.len() as u32) as usize;
        (start..slots.len()).chain(0..start).find(|&at| slots[at].made & bit(value) != 0)
    }

    /// Another group that shares a tensor with this one.
    fn neighbour(&mut self, at: usize) -> Option<usize> {
        let made = self.state.slots[at].made;
        let edges = match self.rng.random_range(0..4u32) {
            0 => &self.window.upstream,
            1 => &self.window.downstream,
            _ => &self.window.linked,
        };
        let near = |edges| super::mask::union_of(edges, made) & !made;
        let near = Some(near(edges))
            .filter(|&near| near != 0)
            .unwrap_or_else(|| near(&self.window.linked));
        let value = choose(near, self.rng)?;
        self.maker(value)
    }

    fn set(&mut self, at: usize, made: Mask) {
        self.state.slots[at].set(self.window, made);
    }

    /// Sometimes asks for these values to be retained, so that a move can bring its own retention.
    fn maybe_keep(&mut self, values: Mask) {
        let values = values & self.window.retainable;
        if values != 0 {
            match self.rng.random_range(0..4u32) {
                0 => self.state.keep |= values,
                1 => self.state.keep |= values & self.rng.random::<Mask>(),
                _ => {}
            }
        }
    }

    /// Asks to retain what an edited group takes from, or hands to, the next one: sinks, and often
    /// the ephemerals that would be recomputed otherwise.
    fn keep_around_edits(&mut self) {
        let ephemerals_too = self.chance(self.p[2]);
        for pair in self.state.slots.windows(2).filter(|pair| pair.iter().any(Slot::is_edited)) {
            let offered = if ephemerals_too { pair[0].made } else { pair[0].sinks() };
            self.state.keep |= offered & pair[1].needs() & self.window.retainable;
        }
    }

    fn fuse_with_neighbour(&mut self, at: usize) -> Option<usize> {
        let other = self.neighbour(at)?;
        let (first, last) = self.bring_together(at.min(other), at.max(other));
        let made = self.state.slots.drain(first + 1..=last).fold(0, |all, slot| all | slot.made);
        self.set(first, self.state.slots[first].made | made);
        let slot = self.state.slots[first];
        if self.chance(50) {
            self.maybe_keep(slot.made | slot.needs());
        }
        Some(first)
    }

    /// Fuses a run of groups at once, for the steps between can all be worse than either end.
    fn fuse_many(&mut self, mut at: usize) -> Option<usize> {
        let count = self.rng.random_range(2..=8u32) as usize;
        if self.chance(50) {
            for _ in 0..count {
                at = self.fuse_with_neighbour(at)?;
            }
        } else {
            let end = (at + count + 1).min(self.state.slots.len());
            let made = self.state.slots.drain(at + 1..end).fold(0, |all, slot| all | slot.made);
            self.set(at, self.state.slots[at].made | made);
        }
        if self.chance(50) { self.split(at) } else { Some(at) }
    }

    /// Moves all the ops that share an input with one of the group's into the earliest group of them.
    fn gather_siblings(&mut self, at: usize) -> Option<usize> {
        let window = self.window;
        let value = choose(self.state.slots[at].made, self.rng)?;
        let mut siblings =
            window.linked[value] & !window.upstream[value] & !window.downstream[value];
        if siblings == 0 {
            return None;
        }
        siblings |= window.outputs[value];
        let first = self.state.slots.iter().position(|slot| slot.made & siblings != 0)?;
        let is_apart = self.chance(30);
        for slot in self.state.slots[first..].iter_mut().filter(|slot| slot.made & siblings != 0) {
            slot.set(window, slot.made & !siblings);
        }
        if is_apart {
            let piece = Slot::of(self.window, siblings);
            self.state.slots.insert(first, piece);
        } else {
            self.set(first, self.state.slots[first].made | siblings);
        }
        Some(first)
    }

    /// Has the group before make one of this group's inputs, and retain it.
    fn relay(&mut self, at: usize) -> Option<usize> {
        let before = at.checked_sub(1)?;
        let needs = self.state.slots[at].needs() & !self.state.slots[before].made;
        let value = choose(needs & self.window.retainable & self.window.producible, self.rng)?;
        self.set(before, self.state.slots[before].made | self.window.outputs[value]);
        self.state.keep |= bit(value);
        Some(before)
    }

    /// Cuts a group in two at one op. Returns either piece.
    fn split(&mut self, at: usize) -> Option<usize> {
        let (window, slot) = (self.window, self.state.slots[at]);
        let value = choose(slot.made, self.rng)?;
        let above = reach(&window.upstream, bit(value), slot.made);
        let below = reach(&window.downstream, window.outputs[value], slot.made);
        let (early, late) = match self.rng.random_range(0..4u32) {
            // Both pieces keep the ops that both need; settling drops the others.
            0 | 1 if slot.sinks() & bit(value) == 0 || self.chance(50) => {
                (above, slot.made & !window.outputs[value])
            }
            0 | 1 => (slot.made & !window.outputs[value], above),
            2 => (above, slot.made & !above),
            _ => (slot.made & !below, below),
        };
        let (early, late) =
            (self.without_dead(early, slot, late), self.without_dead(late, slot, 0));
        if early == 0 || late == 0 {
            return None;
        }
        self.set(at, late);
        let piece = Slot::of(self.window, early);
        self.state.slots.insert(at, piece);
        self.maybe_keep(early & self.state.slots[at + 1].needs());
        Some(at + usize::from(self.chance(50)))
    }

    /// The part of `piece` that leads to what `whole` delivered, or to an op of `later` alone.
    fn without_dead(&self, piece: Mask, whole: Slot, later: Mask) -> Mask {
        let read_later = super::mask::union_of(&self.window.inputs, later) & !later;
        let wanted = whole.sinks() | whole.made & self.state.keep | read_later;
        reach(&self.window.upstream, wanted & piece, piece)
    }

    /// Produces one of the group's inputs in the group itself, and perhaps in all its other readers.
    fn recompute_input(&mut self, at: usize) -> Option<usize> {
        let value = choose(self.state.slots[at].needs() & self.window.producible, self.rng)?;
        let everywhere = self.chance(30);
        for (position, slot) in self.state.slots.iter_mut().enumerate() {
            if position == at || everywhere && slot.needs() & bit(value) != 0 {
                slot.set(self.window, slot.made | self.window.outputs[value]);
            }
        }
        Some(at)
    }

    /// Stores one of the group's ephemerals, so that no group has to produce it again.
    fn materialise(&mut self, at: usize) -> Option<usize> {
        let slot = &self.state.slots[at];
        let value = choose(slot.made & !slot.sinks(), self.rng)?;
        let first = self.state.slots.iter().position(|slot| slot.made & bit(value) != 0)?;
        let piece = Slot::of(
            self.window,
            reach(&self.window.upstream, bit(value), self.state.slots[first].made),
        );
        for slot in self.state.slots.iter_mut().filter(|slot| slot.made & bit(value) != 0) {
            slot.set(self.window, slot.made & !self.window.outputs[value]);
        }
        self.state.slots.insert(first, piece);
        Some(first)
    }

    /// Fuses two groups and cuts them apart somewhere else.
    fn exchange(&mut self, at: usize) -> Option<usize> {
        let fused = self.fuse_with_neighbour(at)?;
        self.split(fused)
    }

    /// Runs the producer of one of the group's inputs just before it, and retains that input.
    fn retain_input(&mut self, at: usize) -> Option<usize> {
        let needs = self.state.slots[at].needs() & self.window.retainable;
        let value = choose(needs & !self.state.keep, self.rng)?;
        let maker = self.state.slots[..at].iter().rposition(|slot| slot.made & bit(value) != 0)?;
        let (first, last) = self.bring_together(maker, at);
        self.state.keep |= bit(value);
        (first + 1 == last).then(|| if self.chance(50) { first } else { last })
    }

    /// Reorders the groups so that only those on a path from `first` to `last` lie between the two.
    /// Returns their new positions. Chains of retention stay whole where they can.
    fn bring_together(&mut self, first: usize, last: usize) -> (usize, usize) {
        if first + 1 >= last {
            return (first, last);
        }
        let keep = self.state.keep;
        let slots = &mut self.state.slots;
        let is_chained = |at: usize| slots[at].made & keep & slots[at + 1].needs() != 0;

        // Which of those between must follow `first`, and which of these must precede `last`.
        let (mut follows, mut precedes): (Mask, Mask) = (0, 0);
        if last - first >= super::mask::WIDTH {
            return (first, last);
        }
        let offset = |at: usize| bit(at - first);
        let mut made = slots[first].made;
        for (at, slot) in slots.iter().enumerate().take(last).skip(first + 1) {
            if slot.needs() & made != 0 {
                follows |= offset(at);
                made |= slot.made;
            }
        }
        let mut needs = slots[last].needs();
        for at in (first + 1..last).rev() {
            if slots[at].made & needs != 0 {
                precedes |= offset(at);
                needs |= slots[at].needs();
            }
        }
        // A group that is free to go either way goes after, unless it is chained to one that cannot.
        let mut early = precedes & !follows;
        for at in first + 1..last - 1 {
            let is_free = (follows | precedes) & offset(at + 1) == 0;
            let needs_late = || {
                (first + 1..=at)
                    .any(|a| early & offset(a) == 0 && slots[a].made & slots[at + 1].needs() != 0)
            };
            if is_free && early & offset(at) != 0 && is_chained(at) && !needs_late() {
                early |= offset(at + 1);
            }
        }
        let between = follows & precedes;
        let late = (bit(last - first) - 2) & !early & !between;
        let moved = |set: Mask| super::mask::members(set).map(|at| slots[first + at]);
        let early_needs = moved(early).fold(0, |all, slot| all | slot.needs());
        let late_made = moved(late).fold(0, |all, slot| all | slot.made);
        let (mut head, mut tail) = (first, last);
        while head > 0 && is_chained(head - 1) && slots[head - 1].made & early_needs == 0 {
            head -= 1;
        }
        while tail + 1 < slots.len() && is_chained(tail) && slots[tail + 1].needs() & late_made == 0
        {
            tail += 1;
        }

        self.spare.clear();
        self.spare.extend(moved(early));
        self.spare.extend(&slots[head..=first]);
        let new_first = head + self.spare.len() - 1;
        self.spare.extend(moved(between));
        let new_last = head + self.spare.len();
        self.spare.extend(&slots[last..=tail]);
        self.spare.extend(moved(late));
        slots[head..=tail].copy_from_slice(self.spare);
        (new_first, new_last)
    }
}
