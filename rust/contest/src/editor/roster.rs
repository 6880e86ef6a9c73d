//! Some subgraphs, in the schedule's order: those that load one tensor, say.
//!
//! Most rosters hold one or two, but a weight may have a reader in every subgraph. So a roster is a
//! list of short runs, and a change shifts only one of them. It holds no labels, since those change.

use smallvec::{SmallVec, smallvec};

use super::order::{Order, Slot};

const LONGEST_RUN: usize = 256;

type Run = SmallVec<[Slot; 4]>;

/// No run is empty. A subgraph must be taken out before it moves.
#[derive(Clone, Debug, Default)]
pub(super) struct Roster(SmallVec<[Run; 1]>);

impl Roster {
    pub fn first(&self) -> Option<Slot> {
        self.0.first().map(|run| run[0])
    }

    pub fn iter(&self) -> impl Iterator<Item = Slot> {
        self.0.iter().flatten().copied()
    }

    /// Those before `slot` and those after it, each with the nearest first.
    pub fn around(
        &self,
        slot: Slot,
        order: &Order,
    ) -> (impl Iterator<Item = Slot>, impl Iterator<Item = Slot>) {
        let (run, at) = self.place(slot, order);
        let (earlier, rest) = self.0.split_at(run);
        let (here, later) = rest.split_first().map_or((&[][..], rest), |(run, rest)| (run, rest));
        let before = earlier.iter().flatten().chain(&here[..at]).rev().copied();
        let after = here[at..].iter().chain(later.iter().flatten()).copied();
        (before, after.skip_while(move |&other| other == slot))
    }

    pub fn insert(&mut self, slot: Slot, order: &Order) {
        if self.0.is_empty() {
            return self.0.push(smallvec![slot]);
        }
        let (run, at) = self.place(slot, order);
        self.0[run].insert(at, slot);
        if self.0[run].len() > LONGEST_RUN {
            let half = self.0[run].drain(LONGEST_RUN / 2..).collect();
            self.0.insert(run + 1, half);
        }
    }

    pub fn remove(&mut self, slot: Slot, order: &Order) {
        let (run, at) = self.place(slot, order);
        let removed = self.0[run].remove(at);
        debug_assert_eq!(removed, slot);
        if self.0[run].is_empty() {
            self.0.remove(run);
        }
    }

    /// The run in which `slot` is or would be, and its place there.
    fn place(&self, slot: Slot, order: &Order) -> (usize, usize) {
        let Some((_, later)) = self.0.split_first() else { return (0, 0) };
        let run = later.partition_point(|run| !order.is_before(slot, run[0]));
        (run, self.0[run].partition_point(|&other| order.is_before(other, slot)))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::{Rng, SeedableRng};
    use rand_xoshiro::Xoshiro256PlusPlus;

    use super::*;

    #[test]
    fn acts_as_a_sorted_set_while_it_fills_and_empties() {
        const COUNT: u32 = 1000;
        let (mut rng, mut order) = (Xoshiro256PlusPlus::seed_from_u64(0), Order::new());
        (0..COUNT).for_each(|at| order.insert(Slot(at + 1), Slot(at)));
        let (mut roster, mut expected) = (Roster::default(), BTreeSet::new());
        for fills in [true, false, true] {
            for _ in 0..10 * COUNT {
                let at = rng.random_range(1..=COUNT);
                if fills && expected.insert(at) {
                    roster.insert(Slot(at), &order);
                } else if !fills && expected.remove(&at) {
                    roster.remove(Slot(at), &order);
                } else {
                    continue;
                }
                let (before, after) = roster.around(Slot(at), &order);
                assert!(before.eq(expected.range(..at).rev().map(|&at| Slot(at))));
                assert!(after.eq(expected.range(at + 1..).map(|&at| Slot(at))));
                assert_eq!(roster.first(), expected.first().map(|&at| Slot(at)));
            }
        }
    }
}
