//! The latency of a group at its best config, remembered at three levels.
//!
//! A group's *key* is the sum of a random 128-bit number for each of its ops and tensors, so it needs
//! no analysis. Each thread has a small table by key, all share a large one, and behind that are the
//! prices by structure, which like layers share.

use fuseplan_common::ids::TensorId;
use fuseplan_common::memo::Memo;
use fuseplan_common::meter::{Meter, Metered};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::groups::Groups;
use super::handovers::Handovers;
use super::wiring::Wiring;
use crate::graph::Graph;
use crate::sim::Thoroughness;
use crate::sim::cache::{Price, SharedPrices, Workspace};

/// For each of the two shared tables.
const SHARED_BYTES: usize = 32 << 20;
const MOST_NEAR_ENTRIES: usize = 1 << 13;

#[derive(Debug)]
pub(super) struct KnownPrices {
    op_keys: Vec<u128>,
    tensor_keys: Vec<u128>,
    by_key: Memo<u128, f64>,
    by_structure: SharedPrices,
}

/// A group to price, with its ops by rank.
#[derive(Clone, Copy)]
pub(super) struct Question<Ops, Tensors> {
    pub ops: Ops,
    pub resident: Tensors,
    pub retain: Tensors,
}

/// One thread's part.
#[derive(Debug)]
pub(super) struct NearPrices {
    /// Each key has one place, and its latency is infinite if the group does not fit.
    entries: Vec<(u128, f64)>,
    group_keys: Vec<u128>,
    workspace: Workspace,
}

impl KnownPrices {
    pub fn new(graph: &Graph) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
        Self {
            op_keys: graph.ops().map(|_| rng.random()).collect(),
            tensor_keys: graph.tensors().map(|_| rng.random()).collect(),
            by_key: Memo::new(SHARED_BYTES),
            by_structure: SharedPrices::new(SHARED_BYTES),
        }
    }

    fn retained_key(&self, tensor: TensorId) -> u128 {
        self.tensor_keys[tensor.index()]
    }

    fn resident_key(&self, tensor: TensorId) -> u128 {
        self.retained_key(tensor).swap_bytes()
    }
}

impl NearPrices {
    pub fn new(ops: usize) -> Self {
        let len = (128 * ops).next_power_of_two().min(MOST_NEAR_ENTRIES);
        let (entries, group_keys) = (vec![(0, f64::INFINITY); len], vec![0; ops]);
        Self { entries, group_keys, workspace: Workspace::default() }
    }

    /// Sums the key of each group, without what it recomputes.
    pub fn key_groups(
        &mut self,
        (wiring, groups, links): (&Wiring, &Groups, &Handovers),
        known: &KnownPrices,
    ) {
        let keys = &mut self.group_keys[..];
        keys.fill(0);
        let mut add =
            |group: u32, key| keys[group as usize] = keys[group as usize].wrapping_add(key);
        groups.of.iter().zip(&known.op_keys).for_each(|(&group, &key)| add(group, key));
        for &tensor in &links.tensors {
            let group = groups.of[wiring.producers[tensor.index()] as usize];
            add(group, known.retained_key(tensor));
            add(links.after[group as usize], known.resident_key(tensor));
        }
    }

    /// The latency of a group that recomputes nothing, if this thread has it at hand.
    #[inline]
    pub fn at_hand(&self, group: u32) -> Option<f64> {
        let key = self.group_keys[group as usize];
        let (found, latency) = self.entries[self.place(key)];
        (found == key).then_some(latency)
    }

    #[inline]
    fn place(&self, key: u128) -> usize {
        key as usize & (self.entries.len() - 1)
    }

    /// Infinite if no config is legal.
    pub fn latency(
        &mut self,
        graph: &Graph,
        known: &KnownPrices,
        group: Question<impl Iterator<Item = u32> + Clone, impl Iterator<Item = TensorId> + Clone>,
        meter: &mut Meter,
    ) -> Metered<f64> {
        let key = (group.ops.clone().map(|op| known.op_keys[op as usize]))
            .chain(group.retain.clone().map(|tensor| known.retained_key(tensor)))
            .chain(group.resident.clone().map(|tensor| known.resident_key(tensor)))
            .fold(0, u128::wrapping_add);
        let place = self.place(key);
        if self.entries[place].0 != key {
            let latency = match known.by_key.get(&key) {
                Some(latency) => latency,
                None => {
                    let latency = match self.price(graph, known, group, meter)? {
                        Price::Fits(best) => best.latency,
                        _ => f64::INFINITY,
                    };
                    known.by_key.insert(key, latency, 0);
                    latency
                }
            };
            self.entries[place] = (key, latency);
        }
        Ok(self.entries[place].1)
    }

    #[cold]
    pub fn price(
        &mut self,
        graph: &Graph,
        known: &KnownPrices,
        Question { ops, resident, retain }: Question<
            impl Iterator<Item = u32>,
            impl Iterator<Item = TensorId>,
        >,
        meter: &mut Meter,
    ) -> Metered<Price> {
        let ops = ops.map(|op| graph.topological_order()[op as usize]);
        let analysed = self.workspace.analyse(graph, ops, resident, retain, meter)?;
        analysed.expect("a group is connected, and retains only its own tensors");
        known.by_structure.price(&mut self.workspace, Thoroughness::Exact, meter)
    }
}
