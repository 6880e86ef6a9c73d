//! Labels for repaired groups. The first piece of a label keeps it, and the others get the lowest
//! numbers from 0 that the genome does not use.

use rustc_hash::FxHashSet;

use super::groups::Groups;
use super::wiring::Wiring;

#[derive(Debug)]
pub(super) struct Labeller {
    /// For the labels below the number of ops, which are the usual ones and enough for any genome.
    is_taken: Vec<bool>,
    others_taken: FxHashSet<i64>,
    unlabelled: Vec<u32>,
}

impl Labeller {
    pub fn new(ops: usize) -> Self {
        Self {
            is_taken: vec![false; ops],
            others_taken: FxHashSet::default(),
            unlabelled: Vec::new(),
        }
    }

    pub fn write(&mut self, wiring: &Wiring, groups: &Groups, labels: &mut [i64]) {
        self.is_taken.fill(false);
        self.others_taken.clear();
        for &group in &groups.all {
            let label = labels[wiring.id(group).index()];
            let is_new = match usize::try_from(label).ok().and_then(|at| self.is_taken.get_mut(at))
            {
                Some(is_taken) => !std::mem::replace(is_taken, true),
                None => self.others_taken.insert(label),
            };
            if !is_new {
                self.unlabelled.push(group);
            }
        }
        let free = (0..).zip(&self.is_taken).filter(|&(_, &is_taken)| !is_taken);
        for (group, (label, _)) in self.unlabelled.drain(..).zip(free) {
            groups.members(group).for_each(|op| labels[wiring.id(op).index()] = label);
        }
    }
}
