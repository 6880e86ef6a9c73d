//! The retain bits that stand.
//!
//! A retained tensor is not stored, and is gone after the next group. So a bit stands only if just one
//! other group reads the tensor, and that group can run straight after. Such a pair is *linked*, and a
//! *chain* is a run of linked groups.

use fuseplan_common::ids::TensorId;

use super::NONE;
use super::groups::Groups;
use super::wiring::Wiring;

#[derive(Debug)]
pub(super) struct Handovers {
    /// The tensors whose bits stand, ascending.
    pub tensors: Vec<TensorId>,
    /// For each tensor.
    is_retained: Vec<bool>,
    /// For each group, the one that it is linked to and the one that is linked to it.
    pub after: Vec<u32>,
    pub before: Vec<u32>,
    /// For each group, the place in `tensors` of one that it retains; for each place, another.
    first: Vec<u32>,
    next: Vec<u32>,
    is_linked: bool,
}

impl Handovers {
    pub fn new(wiring: &Wiring) -> Self {
        let unset = || vec![NONE; wiring.op_count()];
        Self {
            tensors: Vec::new(),
            is_retained: vec![false; wiring.graph.tensor_count()],
            after: unset(),
            before: unset(),
            first: unset(),
            next: Vec::new(),
            is_linked: false,
        }
    }

    pub fn read(&mut self, wiring: &Wiring, bits: &[bool]) {
        self.tensors.drain(..).for_each(|tensor| self.is_retained[tensor.index()] = false);
        if !bits.is_empty() {
            self.tensors.extend(wiring.retainable.iter().filter(|tensor| bits[tensor.index()]));
            self.tensors.iter().for_each(|tensor| self.is_retained[tensor.index()] = true);
        }
    }

    #[inline]
    pub fn is_retained(&self, tensor: TensorId) -> bool {
        self.is_retained[tensor.index()]
    }

    /// Links the groups, and clears the bits that cannot stand. Of two rivals, the lower id wins.
    pub fn link(&mut self, wiring: &Wiring, groups: &Groups) {
        let Self { tensors, is_retained, after, before, first, next, is_linked } = self;
        if *is_linked {
            [&mut *after, before, first].into_iter().for_each(|list| list.fill(NONE));
        }
        next.clear();
        tensors.retain(|tensor| {
            let from = groups.of[wiring.producers[tensor.index()] as usize];
            let readers = wiring.readers[tensor.index()].iter().map(|&op| groups.of[op as usize]);
            let mut others = readers.filter(|&group| group != from);
            let is_free = |to: u32| {
                after[from as usize] == to
                    || (after[from as usize], before[to as usize]) == (NONE, NONE)
            };
            let to = others.next().filter(|&to| others.all(|other| other == to) && is_free(to));
            match to.filter(|_| is_retained[tensor.index()]) {
                Some(to) => {
                    (after[from as usize], before[to as usize]) = (to, from);
                    next.push(std::mem::replace(&mut first[from as usize], next.len() as u32));
                }
                None => is_retained[tensor.index()] = false,
            }
            is_retained[tensor.index()]
        });
        *is_linked = !tensors.is_empty();
    }

    /// What `group`, which may be `NONE`, retains.
    #[inline]
    pub fn retained_by(&self, group: u32) -> impl Iterator<Item = TensorId> + Clone {
        let place = |&place: &u32| Some(place as usize).filter(|_| place != NONE);
        let first = self.first.get(group as usize).and_then(place);
        std::iter::successors(first, move |&at| place(&self.next[at])).map(|at| self.tensors[at])
    }

    /// Clears the bits of what `group` retains. The lists follow at the next [`Self::link`].
    pub fn unlink(&mut self, group: u32) {
        let mut at = self.first[group as usize];
        while at != NONE {
            self.is_retained[self.tensors[at as usize].index()] = false;
            at = self.next[at as usize];
        }
    }
}
