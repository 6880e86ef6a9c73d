//! The schedule with its indexes, and the four changes from which every edit is made.
//!
//! Nothing here knows whether the schedule is legal.

use fuseplan_common::ids::{OpId, TensorId};
use rustc_hash::FxHashMap;

use super::SubgraphId;
use super::group::{Group, has};
use super::order::{Order, Slot};
use super::roster::Roster;
use super::sum::ExactSum;
use crate::graph::Graph;

/// [`Tables::apply`] turns one of these into its inverse.
#[derive(Clone, Debug)]
pub(super) enum Change {
    /// Adds an empty subgraph, in the slot that [`Tables::free_slot`] gives.
    Add {
        id: SubgraphId,
        after: Slot,
        listed_at: usize,
    },
    /// The subgraph must be empty.
    Remove(Slot),
    Move {
        slot: Slot,
        after: Slot,
    },
    Replace(Slot, Group),
}

#[derive(Clone, Debug)]
struct Entry {
    group: Group,
    id: SubgraphId,
    listed_at: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Tables {
    order: Order,
    entries: Vec<Entry>,
    free: Vec<Slot>,
    slots: FxHashMap<SubgraphId, Slot>,
    /// Every subgraph with no gaps between, so that one can be drawn at random.
    listed: Vec<Slot>,
    runners: Vec<Roster>,
    storers: Vec<Roster>,
    loaders: Vec<Roster>,
    total: ExactSum,
}

impl Tables {
    pub fn new(graph: &Graph) -> Self {
        Self {
            order: Order::new(),
            entries: vec![Entry { group: Group::empty(), id: SubgraphId::MAX, listed_at: 0 }],
            free: Vec::new(),
            slots: FxHashMap::default(),
            listed: Vec::new(),
            runners: vec![Roster::default(); graph.op_count()],
            storers: vec![Roster::default(); graph.tensor_count()],
            loaders: vec![Roster::default(); graph.tensor_count()],
            total: ExactSum::ZERO,
        }
    }

    pub fn order(&self) -> &Order {
        &self.order
    }

    /// That of [`Slot::END`] is empty.
    pub fn group(&self, slot: Slot) -> &Group {
        &self.entries[slot.index()].group
    }

    pub fn id(&self, slot: Slot) -> SubgraphId {
        self.entries[slot.index()].id
    }

    pub fn slot(&self, id: SubgraphId) -> Option<Slot> {
        self.slots.get(&id).copied()
    }

    pub fn listed(&self) -> &[Slot] {
        &self.listed
    }

    pub fn listed_at(&self, slot: Slot) -> usize {
        self.entries[slot.index()].listed_at
    }

    pub fn runners(&self, op: OpId) -> &Roster {
        &self.runners[op.index()]
    }

    pub fn storers(&self, tensor: TensorId) -> &Roster {
        &self.storers[tensor.index()]
    }

    pub fn loaders(&self, tensor: TensorId) -> &Roster {
        &self.loaders[tensor.index()]
    }

    pub fn total(&self) -> &ExactSum {
        &self.total
    }

    /// Whether `slot` makes the tensor and does not retain it, and the next subgraph reads it.
    pub fn can_hand_over(&self, slot: Slot, tensor: TensorId) -> bool {
        let (group, next) = (self.group(slot), self.group(self.order.next(slot)));
        has(&group.body.made, tensor)
            && !has(&group.retain, tensor)
            && has(&next.body.inputs, tensor)
    }

    pub fn free_slot(&self) -> Slot {
        self.free.last().copied().unwrap_or(Slot(self.entries.len() as u32))
    }

    /// Lists these slots, which are distinct, under these ids. Returns false, and does nothing,
    /// unless every subgraph gets an id of its own.
    pub fn rename(&mut self, listed: &[(Slot, SubgraphId)]) -> bool {
        let slots: FxHashMap<_, _> = listed.iter().map(|&(slot, id)| (id, slot)).collect();
        if slots.len() != self.listed.len() {
            return false;
        }
        self.slots = slots;
        for (at, &(slot, id)) in listed.iter().enumerate() {
            let entry = &mut self.entries[slot.index()];
            (entry.id, entry.listed_at, self.listed[at]) = (id, at, slot);
        }
        true
    }

    /// Returns the change that takes this one back.
    pub fn apply(&mut self, change: Change) -> Change {
        match change {
            Change::Add { id, after, listed_at } => Change::Remove(self.add(id, after, listed_at)),
            Change::Remove(slot) => self.remove(slot),
            Change::Move { slot, after } => {
                self.update_rosters(slot, Roster::remove);
                let previous = self.order.remove(slot);
                self.order.insert(slot, after);
                self.update_rosters(slot, Roster::insert);
                Change::Move { slot, after: previous }
            }
            Change::Replace(slot, group) => Change::Replace(slot, self.replace(slot, group)),
        }
    }

    fn add(&mut self, id: SubgraphId, after: Slot, listed_at: usize) -> Slot {
        let slot = self.free_slot();
        if self.free.pop().is_none() {
            self.entries.push(self.entries[Slot::END.index()].clone());
        }
        self.entries[slot.index()].id = id;
        self.slots.insert(id, slot);
        self.order.insert(slot, after);
        let last = self.listed.len();
        self.listed.push(slot);
        self.swap_listed(listed_at, last);
        slot
    }

    fn remove(&mut self, slot: Slot) -> Change {
        debug_assert!(self.group(slot).body.ops.is_empty());
        let Entry { id, listed_at, .. } = self.entries[slot.index()];
        self.swap_listed(listed_at, self.listed.len() - 1);
        self.listed.pop();
        self.slots.remove(&id);
        self.free.push(slot);
        Change::Add { id, after: self.order.remove(slot), listed_at }
    }

    fn swap_listed(&mut self, one: usize, other: usize) {
        self.listed.swap(one, other);
        for at in [one, other] {
            self.entries[self.listed[at].index()].listed_at = at;
        }
    }

    fn replace(&mut self, slot: Slot, group: Group) -> Group {
        let is_like = group.is_like(self.group(slot));
        if !is_like {
            self.update_rosters(slot, Roster::remove);
        }
        self.total.add(group.latency);
        let old = std::mem::replace(&mut self.entries[slot.index()].group, group);
        self.total.add(-old.latency);
        if !is_like {
            self.update_rosters(slot, Roster::insert);
        }
        old
    }

    fn update_rosters(&mut self, slot: Slot, update: impl Fn(&mut Roster, Slot, &Order)) {
        let (group, order) = (&self.entries[slot.index()].group, &self.order);
        group.body.ops.iter().for_each(|op| update(&mut self.runners[op.index()], slot, order));
        group.stores().for_each(|tensor| update(&mut self.storers[tensor.index()], slot, order));
        group.loads().for_each(|tensor| update(&mut self.loaders[tensor.index()], slot, order));
    }
}
