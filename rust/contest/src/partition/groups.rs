//! Which ops run together, and the two ways in which groups are cut.

use super::NONE;
use super::wiring::Wiring;

#[derive(Debug)]
pub(super) struct Groups {
    /// Each op's group.
    pub of: Vec<u32>,
    /// Every group, ascending.
    pub all: Vec<u32>,
    /// The next op of the same group.
    next: Vec<u32>,
    /// Only ops of one class can share a group.
    classes: Vec<i64>,
    edges: Vec<(u32, u32)>,
    sorted: Vec<(i64, u32)>,
}

/// Where groups are to be cut so that nothing is lost by it.
#[derive(Debug)]
pub(super) struct Cuts {
    /// For each op: it must part from its readers.
    is_stored: Vec<bool>,
    /// For each op: at least how many pieces of its group run after it.
    heights: Vec<u32>,
    is_wanted: bool,
}

impl Groups {
    pub fn new(ops: usize) -> Self {
        let (of, next, classes) = (vec![0; ops], vec![0; ops], vec![0; ops]);
        Self { of, all: Vec::new(), next, classes, edges: Vec::new(), sorted: Vec::new() }
    }

    /// Ascending.
    pub fn members(&self, group: u32) -> impl Iterator<Item = u32> + Clone {
        let after = |&op: &u32| Some(self.next[op as usize]).filter(|&next| next != NONE);
        std::iter::successors(Some(group), after)
    }

    pub fn read(&mut self, wiring: &Wiring, labels: &[i64]) {
        for (class, op) in self.classes.iter_mut().zip(wiring.graph.topological_order()) {
            *class = labels[op.index()];
        }
        self.connect(wiring);
    }

    /// Parts the ops of a group whose levels differ.
    pub fn part(&mut self, wiring: &Wiring, levels: &[u32]) {
        for ((class, &group), &level) in self.classes.iter_mut().zip(&self.of).zip(levels) {
            *class = i64::from(group) << 32 | i64::from(level);
        }
        self.connect(wiring);
    }

    /// Makes a group of each connected piece of each class.
    fn connect(&mut self, wiring: &Wiring) {
        /// Up to this many readers of a tensor, comparing them is quicker than sorting them.
        const FEW: usize = 24;
        let Self { of, all, next, classes, edges, sorted } = self;
        let (of, classes) = (&mut of[..], &classes[..]);
        (0..).zip(of.iter_mut()).for_each(|(op, parent)| *parent = op);
        let is_within = |(from, to): (u32, u32)| classes[from as usize] == classes[to as usize];
        select(edges, wiring.edges.iter().map(|&edge| (edge, is_within(edge))));
        edges.iter().for_each(|&(from, to)| join(of, from, to));
        for tensor in &wiring.shared {
            let readers = &wiring.readers[tensor.index()];
            if readers.len() <= FEW {
                for (at, &reader) in readers.iter().enumerate().skip(1) {
                    let is_like =
                        |&&other: &&u32| classes[other as usize] == classes[reader as usize];
                    if let Some(&other) = readers[..at].iter().rfind(is_like) {
                        join(of, other, reader);
                    }
                }
            } else {
                sorted.clear();
                sorted.extend(readers.iter().map(|&op| (classes[op as usize], op)));
                sorted.sort_unstable();
                let alike = sorted.windows(2).filter(|pair| pair[0].0 == pair[1].0);
                alike.for_each(|pair| join(of, pair[0].1, pair[1].1));
            }
        }
        // A parent comes before its child, so one pass takes each op to its root.
        (0..of.len()).for_each(|op| of[op] = of[of[op] as usize]);
        select(all, of.iter().enumerate().map(|(op, &group)| (group, group as usize == op)));
        // Until its own turn, which is the last, a group's first op holds the rest of the list.
        next.fill(NONE);
        for (op, &group) in of.iter().enumerate().rev() {
            next[op] = std::mem::replace(&mut next[group as usize], op as u32);
        }
    }
}

/// Fills `list` with the chosen items. It does not branch, since no processor predicts a genome.
#[inline]
pub(super) fn select<T: Copy + Default>(
    list: &mut Vec<T>,
    items: impl ExactSizeIterator<Item = (T, bool)>,
) {
    list.resize(items.len(), T::default());
    let (places, mut len) = (&mut list[..], 0);
    for (item, is_chosen) in items {
        places[len] = item;
        len += usize::from(is_chosen);
    }
    list.truncate(len);
}

/// Union-find with path halving, in which the first op of a set is its root.
#[inline]
fn join(parents: &mut [u32], one: u32, other: u32) {
    let mut root = |mut op: u32| {
        while parents[op as usize] != op {
            parents[op as usize] = parents[parents[op as usize] as usize];
            op = parents[op as usize];
        }
        op
    };
    let (one, other) = (root(one), root(other));
    parents[one.max(other) as usize] = one.min(other);
}

impl Cuts {
    pub fn new(ops: usize) -> Self {
        Self { is_stored: vec![false; ops], heights: vec![0; ops], is_wanted: false }
    }

    pub fn clear(&mut self) {
        if std::mem::take(&mut self.is_wanted) {
            self.is_stored.fill(false);
            self.heights.fill(0);
        }
    }

    /// Has the op's outputs become sinks.
    pub fn store(&mut self, op: u32) {
        (self.is_stored[op as usize], self.is_wanted) = (true, true);
    }

    /// Parts the first half of the group's ops from the second.
    pub fn halve(&mut self, groups: &Groups, group: u32) {
        let members = groups.members(group);
        members.clone().take(members.count() / 2).for_each(|op| self.heights[op as usize] = 1);
        self.is_wanted = true;
    }

    /// Makes the cuts. An op stays with its readers only if they all stay together, or else its
    /// output would be an ephemeral that another piece needs.
    pub fn apply(&mut self, wiring: &Wiring, groups: &mut Groups) {
        if !self.is_wanted {
            return;
        }
        for op in (0..wiring.op_count()).rev() {
            let readers = wiring.successors[op].iter().map(|&reader| reader as usize);
            let heights =
                readers.filter(|&r| groups.of[r] == groups.of[op]).map(|r| self.heights[r]);
            let span = heights.map(|h| (h, h)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
            if let Some((lowest, highest)) = span {
                let height = highest + u32::from(lowest < highest || self.is_stored[op]);
                self.heights[op] = self.heights[op].max(height);
            }
        }
        groups.part(wiring, &self.heights);
    }
}
