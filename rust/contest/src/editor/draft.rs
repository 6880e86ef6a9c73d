//! An edit in progress: changes that can be taken back, with notes of what they may have broken.
//!
//! Changing a subgraph or its place first releases what is retained into it and out of it. Those
//! tensors become *wishes*, which settling retains again wherever it still can.

use std::sync::Arc;

use fuseplan_common::ids::TensorId;

use super::SubgraphId;
use super::group::{Body, Group, Tensors, sorted};
use super::order::Slot;
use super::tables::{Change, Tables};
use crate::graph::Graph;

/// Empty between edits, and kept for its memory.
#[derive(Debug, Default)]
pub(super) struct Notes {
    pub inverses: Vec<Change>,
    /// Each slot whose group was replaced, with the group that it had before the edit.
    pub touched: Vec<(Slot, Group)>,
    is_touched: Vec<bool>,
    /// Tensors that may now be loaded before they are stored.
    pub suspects: Vec<TensorId>,
    pub wishes: Tensors,
    /// Each subgraph that settling pulled ahead, with the reader for which it did so.
    pub pulls: Vec<(Slot, Slot)>,
}

impl Notes {
    /// Leaves only the inverses.
    pub fn clear(&mut self) {
        self.touched.drain(..).for_each(|(slot, _)| self.is_touched[slot.index()] = false);
        self.suspects.clear();
        self.wishes.clear();
        self.pulls.clear();
    }
}

pub(super) struct Draft<'a> {
    pub graph: &'a Graph,
    pub tables: &'a mut Tables,
    pub notes: &'a mut Notes,
    pub next_id: SubgraphId,
}

impl Draft<'_> {
    pub fn body(&self, slot: Slot) -> Arc<Body> {
        Arc::clone(&self.tables.group(slot).body)
    }

    pub fn previous(&self, slot: Slot) -> Slot {
        self.tables.order().previous(slot)
    }

    pub fn next(&self, slot: Slot) -> Slot {
        self.tables.order().next(slot)
    }

    pub fn set_body(&mut self, slot: Slot, body: Arc<Body>) {
        self.release_around(slot);
        self.replace(slot, Group { body, ..self.tables.group(slot).clone() });
    }

    pub fn add(&mut self, body: Arc<Body>, after: Slot) -> Slot {
        self.release(after);
        let (slot, listed_at) = (self.tables.free_slot(), self.tables.listed().len());
        self.apply(Change::Add { id: self.next_id, after, listed_at });
        self.next_id += 1;
        self.set_body(slot, body);
        slot
    }

    pub fn remove(&mut self, slot: Slot) {
        self.release_around(slot);
        self.replace(slot, self.tables.group(Slot::END).clone());
        self.apply(Change::Remove(slot));
    }

    pub fn put_after(&mut self, slot: Slot, after: Slot) {
        self.release_around(slot);
        self.release(after);
        let group = self.tables.group(slot);
        self.notes.suspects.extend(group.stores().chain(group.loads()));
        self.apply(Change::Move { slot, after });
    }

    /// Sets what `slot` retains, and so what the next subgraph finds resident.
    pub fn set_retain(&mut self, slot: Slot, retain: Tensors) {
        let next = self.next(slot);
        if next != Slot::END {
            let resident = retain.clone();
            self.replace(next, Group { resident, ..self.tables.group(next).clone() });
        }
        self.replace(slot, Group { retain, ..self.tables.group(slot).clone() });
    }

    /// Turns what `slot` retains into wishes.
    fn release(&mut self, slot: Slot) {
        let retain = &self.tables.group(slot).retain;
        if !retain.is_empty() {
            self.notes.wishes = sorted(self.notes.wishes.iter().chain(retain).copied());
            self.set_retain(slot, Tensors::new());
        }
    }

    fn release_around(&mut self, slot: Slot) {
        self.release(self.previous(slot));
        self.release(slot);
    }

    fn touch(&mut self, slot: Slot) {
        let Notes { touched, is_touched, .. } = self.notes;
        if is_touched.len() <= slot.index() {
            is_touched.resize(slot.index() + 1, false);
        }
        if !std::mem::replace(&mut is_touched[slot.index()], true) {
            touched.push((slot, self.tables.group(slot).clone()));
        }
    }

    fn replace(&mut self, slot: Slot, group: Group) {
        self.touch(slot);
        self.notes.suspects.extend(self.tables.group(slot).stores().chain(group.loads()));
        self.apply(Change::Replace(slot, group));
    }

    pub fn apply(&mut self, change: Change) {
        self.notes.inverses.push(self.tables.apply(change));
    }
}
