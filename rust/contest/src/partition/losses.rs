//! Tensors that are *lost*: ephemeral in their own group, not retained, and read by another.

use fuseplan_common::ids::TensorId;
use fuseplan_common::meter::{Meter, Metered};

use super::groups::Groups;
use super::handovers::Handovers;
use super::wiring::Wiring;

/// The most ops that one group runs again. It keeps a schedule's size linear in the graph's.
const MOST_RECOMPUTED: usize = 8;

#[derive(Debug)]
pub(super) struct Losses {
    /// For each tensor.
    is_lost: Vec<bool>,
    /// For each group.
    reads_lost: Vec<bool>,
}

impl Losses {
    pub fn new(wiring: &Wiring) -> Self {
        let is_lost = vec![false; wiring.graph.tensor_count()];
        Self { is_lost, reads_lost: vec![false; wiring.op_count()] }
    }

    pub fn find(&mut self, wiring: &Wiring, groups: &Groups, links: &Handovers) {
        self.reads_lost.fill(false);
        for &tensor in &wiring.forks {
            let own = groups.of[wiring.producers[tensor.index()] as usize];
            let readers = wiring.readers[tensor.index()].iter().map(|&op| groups.of[op as usize]);
            // One that no other group reads counts too, since recomputing may come to need it.
            let is_lost = readers.clone().any(|group| group == own) && !links.is_retained(tensor);
            self.is_lost[tensor.index()] = is_lost;
            if is_lost {
                readers
                    .filter(|&group| group != own)
                    .for_each(|g| self.reads_lost[g as usize] = true);
            }
        }
    }

    #[inline]
    pub fn reads_lost(&self, group: u32) -> bool {
        self.reads_lost[group as usize]
    }

    /// The ops of other groups whose lost outputs `group` reads. They may repeat.
    pub fn producers(
        &self,
        wiring: &Wiring,
        groups: &Groups,
        group: u32,
    ) -> impl Iterator<Item = u32> {
        let inputs = groups.members(group).flat_map(|op| wiring.graph.inputs(wiring.id(op)));
        let lost = inputs.filter(|tensor| self.is_lost[tensor.index()]);
        lost.map(|t| wiring.producers[t.index()]).filter(move |&op| groups.of[op as usize] != group)
    }

    /// Lists the ops that `group` must run again to have all its inputs. False if they are too many.
    pub fn recomputed(
        &self,
        (wiring, groups, links): (&Wiring, &Groups, &Handovers),
        group: u32,
        ops: &mut Vec<u32>,
        meter: &mut Meter,
    ) -> Metered<bool> {
        let add = |ops: &mut Vec<u32>, op| {
            if !ops.contains(&op) {
                ops.push(op);
            }
            ops.len() <= MOST_RECOMPUTED
        };
        let is_missing = |&&tensor: &&TensorId| {
            let Some(&own) = groups.of.get(wiring.producers[tensor.index()] as usize) else {
                return false;
            };
            match wiring.readers[tensor.index()] {
                _ if links.is_retained(tensor) => links.after[own as usize] != group,
                [reader] => groups.of[reader as usize] == own,
                _ => self.is_lost[tensor.index()],
            }
        };
        let (mut is_short, mut traced) =
            (self.producers(wiring, groups, group).all(|op| add(ops, op)), 0);
        while is_short && let Some(&op) = ops.get(traced) {
            let inputs = wiring.graph.inputs(wiring.id(op));
            meter.spend(inputs.len())?;
            is_short =
                inputs.iter().filter(is_missing).all(|t| add(ops, wiring.producers[t.index()]));
            traced += 1;
        }
        Ok(is_short)
    }
}
