//! Questions about the schedule. None takes longer in a longer one, unless its answer is longer.

use fuseplan_common::ids::{OpId, TensorId};

use super::group::{Plan, has};
use super::order::Slot;
use super::{Editor, Subgraph, SubgraphId};

impl Editor {
    pub fn subgraph_count(&self) -> usize {
        self.tables.listed().len()
    }

    /// Each index below the count gives another subgraph, in no order that means anything.
    pub fn listed(&self, index: usize) -> Option<Subgraph> {
        self.tables.listed().get(index).copied().map(Subgraph)
    }

    pub fn in_order(&self) -> impl Iterator<Item = Subgraph> {
        self.tables.order().iter().map(Subgraph)
    }

    pub fn find(&self, id: SubgraphId) -> Option<Subgraph> {
        self.tables.slot(id).map(Subgraph)
    }

    pub fn id(&self, subgraph: Subgraph) -> SubgraphId {
        self.tables.id(subgraph.0)
    }

    /// In topological order.
    pub fn ops(&self, subgraph: Subgraph) -> &[OpId] {
        &self.tables.group(subgraph.0).body.ops
    }

    pub fn runs(&self, subgraph: Subgraph, op: OpId) -> bool {
        self.tables.group(subgraph.0).body.runs(&self.graph, op)
    }

    pub fn retained(&self, subgraph: Subgraph) -> &[TensorId] {
        &self.tables.group(subgraph.0).retain
    }

    /// What it makes and does not retain, and the next subgraph reads.
    pub fn retainable(&self, subgraph: Subgraph) -> impl Iterator<Item = TensorId> {
        let made = self.tables.group(subgraph.0).body.made.iter().copied();
        made.filter(move |&tensor| self.tables.can_hand_over(subgraph.0, tensor))
    }

    pub fn plan(&self, subgraph: Subgraph) -> Plan {
        self.tables.group(subgraph.0).plan
    }

    pub fn latency(&self, subgraph: Subgraph) -> f64 {
        self.tables.group(subgraph.0).latency
    }

    pub fn previous(&self, subgraph: Subgraph) -> Option<Subgraph> {
        Some(self.tables.order().previous(subgraph.0)).filter(|&at| at != Slot::END).map(Subgraph)
    }

    pub fn next(&self, subgraph: Subgraph) -> Option<Subgraph> {
        Some(self.tables.order().next(subgraph.0)).filter(|&at| at != Slot::END).map(Subgraph)
    }

    /// The subgraphs that run the op, in order. There is at least one.
    pub fn runners(&self, op: OpId) -> impl Iterator<Item = Subgraph> {
        self.tables.runners(op).iter().map(Subgraph)
    }

    /// For each input, the subgraph that retained it or last stored it.
    pub fn producers(&self, Subgraph(slot): Subgraph) -> Vec<Subgraph> {
        let (group, order) = (self.tables.group(slot), self.tables.order());
        let source = |&tensor| match has(&group.resident, tensor) {
            true => Some(order.previous(slot)),
            false => self.tables.storers(tensor).around(slot, order).0.next(),
        };
        self.ordered(group.body.inputs.iter().filter_map(source))
    }

    /// Those that have it as a producer, up to the `nearest` for each tensor.
    pub fn consumers(&self, Subgraph(slot): Subgraph, nearest: usize) -> Vec<Subgraph> {
        let (group, order) = (self.tables.group(slot), self.tables.order());
        let loaders = group.stores().flat_map(|tensor| {
            let stored_again = self.tables.storers(tensor).around(slot, order).1.next();
            let later = self.tables.loaders(tensor).around(slot, order).1.take(nearest);
            later.take_while(move |&at| stored_again.is_none_or(|again| order.is_before(at, again)))
        });
        let next = order.next(slot);
        let is_read = |&tensor| has(&self.tables.group(next).body.inputs, tensor);
        self.ordered(loaders.chain(group.retain.iter().any(is_read).then_some(next)))
    }

    /// The others that load a tensor which it loads, up to the `nearest` on each side for each.
    pub fn siblings(&self, Subgraph(slot): Subgraph, nearest: usize) -> Vec<Subgraph> {
        self.ordered(self.tables.group(slot).loads().flat_map(|tensor| {
            let (before, after) = self.tables.loaders(tensor).around(slot, self.tables.order());
            before.take(nearest).chain(after.take(nearest))
        }))
    }

    fn ordered(&self, slots: impl Iterator<Item = Slot>) -> Vec<Subgraph> {
        let mut subgraphs: Vec<_> = slots.map(Subgraph).collect();
        subgraphs.sort_unstable_by_key(|subgraph| self.tables.order().label(subgraph.0));
        subgraphs.dedup();
        subgraphs
    }
}
