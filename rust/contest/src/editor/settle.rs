//! Makes a draft legal again, or finds why it cannot be, and prices what changed.
//!
//! One rule spans subgraphs and can be broken by an edit: the first subgraph to load a tensor must
//! come after the first to store it. Graph outputs need no check, since an edit keeps every op and
//! retains only what is read.

use fuseplan_common::ids::TensorId;
use fuseplan_common::meter::Meter;

use super::draft::Draft;
use super::group::{Body, Group, Plan, has, sorted};
use super::order::Slot;
use super::refusal::{Halt, MOST_REPAIRS, Refusal};
use super::tables::Change;
use crate::sim::Thoroughness;
use crate::sim::cache::{Price, SharedPrices, Workspace};

/// What to do where a subgraph would load a tensor that none stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lost {
    Refuse,
    /// The reader runs the tensor's producer too.
    Recompute,
    /// The subgraph before the reader retains the tensor, if it makes it.
    Retain,
}

impl Draft<'_> {
    /// With no `repairs`, nothing is changed but to grant wishes.
    pub fn settle(&mut self, repairs: Option<Lost>, meter: &mut Meter) -> Result<(), Halt> {
        // The pieces of a split may each need a pull to put them in order.
        for _ in 0..=MOST_REPAIRS + self.notes.touched.len() {
            self.grant_wishes(meter)?;
            let Some((tensor, reader)) = self.next_unavailable() else { return Ok(()) };
            meter.spend(self.notes.pulls.len() + self.tables.group(reader).body.ops.len())?;
            match (self.tables.storers(tensor).first(), repairs) {
                (Some(storer), Some(_)) => self.pull(storer, reader)?,
                (Some(_), None) => {
                    return Err(Refusal::StoredLate { tensor, reader: self.body(reader) }.into());
                }
                (None, Some(Lost::Recompute)) => self.recompute(tensor, reader),
                (None, Some(Lost::Retain))
                    if self.tables.can_hand_over(self.previous(reader), tensor) =>
                {
                    self.retain_too(self.previous(reader), [tensor]);
                }
                (None, _) => {
                    return Err(Refusal::NotStored { tensor, reader: self.body(reader) }.into());
                }
            }
        }
        Err(Refusal::TooFar.into())
    }

    /// A tensor and its first loader, where that comes too soon. It stays a suspect.
    ///
    /// The newest suspects go first, so all that a pulled subgraph needs is pulled before anything
    /// else is, and none has to be pulled twice.
    fn next_unavailable(&mut self) -> Option<(TensorId, Slot)> {
        while let Some(&tensor) = self.notes.suspects.last() {
            if self.graph.producer(tensor).is_some()
                && let Some(reader) = self.tables.loaders(tensor).first()
                && !self.is_in_time(self.tables.storers(tensor).first(), reader)
            {
                return Some((tensor, reader));
            }
            self.notes.suspects.pop();
        }
        None
    }

    fn is_in_time(&self, storer: Option<Slot>, reader: Slot) -> bool {
        storer.is_some_and(|storer| self.tables.order().is_before(storer, reader))
    }

    /// Moves `storer` to just before `reader`, unless `reader` was itself pulled for its sake.
    fn pull(&mut self, storer: Slot, reader: Slot) -> Result<(), Refusal> {
        let mut waiting = reader;
        for &(pulled, needed_by) in self.notes.pulls.iter().rev() {
            if pulled == waiting {
                waiting = needed_by;
                if waiting == storer {
                    let (storer, reader) = (self.body(storer), self.body(reader));
                    return Err(Refusal::Cycle { storer, reader });
                }
            }
        }
        self.notes.pulls.push((storer, reader));
        self.put_after(storer, self.previous(reader));
        Ok(())
    }

    fn recompute(&mut self, tensor: TensorId, reader: Slot) {
        let ops = self.tables.group(reader).body.ops.iter().copied();
        self.set_body(reader, Body::new(self.graph, ops.chain(self.graph.producer(tensor))));
    }

    pub fn retain_too(&mut self, slot: Slot, tensors: impl IntoIterator<Item = TensorId>) {
        let retain = self.tables.group(slot).retain.iter().copied();
        self.set_retain(slot, sorted(retain.chain(tensors)));
    }

    /// Retains each wish whose maker is directly before a reader, unless others need it stored.
    fn grant_wishes(&mut self, meter: &mut Meter) -> Result<(), Halt> {
        if self.notes.wishes.is_empty() {
            return Ok(());
        }
        for at in 0..self.notes.touched.len() {
            let slot = self.notes.touched[at].0;
            let made = &self.tables.group(slot).body.made;
            meter.spend(made.len())?;
            let granted = sorted(made.iter().copied().filter(|&tensor| {
                has(&self.notes.wishes, tensor)
                    && self.tables.can_hand_over(slot, tensor)
                    && !self.is_store_needed(slot, tensor)
            }));
            if !granted.is_empty() {
                self.retain_too(slot, granted);
            }
        }
        Ok(())
    }

    /// Whether `slot` stores the tensor for some subgraph other than the next.
    fn is_store_needed(&self, slot: Slot, tensor: TensorId) -> bool {
        let loader = self.tables.loaders(tensor).iter().find(|&other| other != self.next(slot));
        let storer = self.tables.storers(tensor).iter().find(|&other| other != slot);
        has(&self.tables.group(slot).body.sinks, tensor)
            && loader.is_some_and(|loader| !self.is_in_time(storer, loader))
    }

    /// Gives each subgraph that differs from before the edit its best config.
    pub fn price(
        &mut self,
        prices: &SharedPrices,
        thoroughness: Thoroughness,
        workspace: &mut Workspace,
        meter: &mut Meter,
    ) -> Result<(), Halt> {
        for at in 0..self.notes.touched.len() {
            let (slot, ref before) = self.notes.touched[at];
            let group = self.tables.group(slot);
            let Group { body, resident, retain, .. } = group;
            if body.ops.is_empty() || group.is_like(before) {
                continue;
            }
            workspace
                .analyse_lists(self.graph, &body.ops, resident, retain, meter)?
                .expect("its ops are linked, and it makes what it retains");
            let best = match prices.price(workspace, thoroughness, meter)? {
                Price::Fits(best) => best,
                Price::Needs(Some(needed)) => {
                    return Err(Refusal::OutOfMemory { body: self.body(slot), needed }.into());
                }
                Price::Needs(None) => return Err(Refusal::NoConfig(self.body(slot)).into()),
                Price::Over(_) => unreachable!("the search had no ceiling"),
            };
            let (plan, latency) = (Plan::Best(best.config, best.traversal), best.latency);
            self.apply(Change::Replace(slot, Group { plan, latency, ..group.clone() }));
        }
        Ok(())
    }
}
