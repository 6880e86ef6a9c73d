//! How ops depend on each other. An op's number is above those of the ops that it needs.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::workload::Workload;

pub(super) type Set = BTreeSet<usize>;

/// The ops that must run before it.
pub(super) fn makers(workload: &Workload, op: usize) -> impl Iterator<Item = usize> + '_ {
    let op = &workload.ops[op];
    let read = op.reads.iter().map(|read| read.access.tensor).chain(workload.awaited(op));
    read.filter_map(|tensor| workload.producer[tensor])
}

/// Whether `maker` must be in an earlier kernel than `op`.
pub(super) fn awaits(workload: &Workload, op: usize, maker: usize) -> bool {
    workload.awaited(&workload.ops[op]).any(|tensor| workload.producer[tensor] == Some(maker))
}

/// An op of `ops` and a tensor that it awaits, which another of them makes.
pub(super) fn awaited_within(workload: &Workload, ops: &Set) -> Option<(usize, usize)> {
    let is_made = |&tensor: &usize| workload.producer[tensor].is_some_and(|x| ops.contains(&x));
    ops.iter().find_map(|&op| Some((op, workload.awaited(&workload.ops[op]).find(is_made)?)))
}

/// `ops`, and all up to number `last` that depend on them.
pub(super) fn below(workload: &Workload, ops: &Set, last: usize) -> Set {
    let mut all = ops.clone();
    for op in ops.first().map_or(0, |first| first + 1)..=last {
        if makers(workload, op).any(|maker| all.contains(&maker)) {
            all.insert(op);
        }
    }
    all
}

/// `ops`, and all from number `first` on that they depend on.
pub(super) fn above(workload: &Workload, ops: &Set, first: usize) -> Set {
    let (mut all, mut pending) = (ops.clone(), Vec::from_iter(ops.iter().copied()));
    while let Some(op) = pending.pop() {
        pending.extend(makers(workload, op).filter(|&maker| maker >= first && all.insert(maker)));
    }
    all
}

/// `ops`, and all on the paths between them. A kernel that has the former has the latter.
pub(super) fn closed(workload: &Workload, ops: &Set) -> Set {
    let (Some(&first), Some(&last)) = (ops.first(), ops.last()) else { return Set::new() };
    &below(workload, ops, last) & &above(workload, ops, first)
}

/// The first op that is or depends on each of the two.
pub(super) fn first_join(workload: &Workload, pair: [usize; 2]) -> Option<usize> {
    let mut sides = pair.map(|op| FxHashSet::from_iter([op]));
    (pair[0].min(pair[1])..workload.ops.len()).find(|&op| {
        for side in &mut sides {
            if makers(workload, op).any(|maker| side.contains(&maker)) {
                side.insert(op);
            }
        }
        sides.iter().all(|side| side.contains(&op))
    })
}

/// Those of `ops` that a chain of tensors among them links to `start`.
pub(super) fn linked(workload: &Workload, ops: impl Iterator<Item = usize>, start: usize) -> Set {
    let mut touches: Vec<_> =
        ops.flat_map(|op| workload.ops[op].touched().map(move |x| (x, op))).collect();
    touches.sort_unstable();
    let (mut all, mut seen, mut pending) = (Set::from([start]), FxHashSet::default(), vec![start]);
    while let Some(op) = pending.pop() {
        for tensor in workload.ops[op].touched().filter(|&tensor| seen.insert(tensor)) {
            let own = touches[touches.partition_point(|x| x.0 < tensor)..].iter();
            pending
                .extend(own.take_while(|x| x.0 == tensor).map(|x| x.1).filter(|&x| all.insert(x)));
        }
    }
    all
}

/// Whether the rules allow them to be one kernel, if no other op stands between them.
pub(super) fn may_be_kernel(workload: &Workload, ops: &Set) -> bool {
    ops.first().is_some_and(|&first| linked(workload, ops.iter().copied(), first) == *ops)
        && awaited_within(workload, ops).is_none()
}

/// A run of ops that grows backwards, in groups that are worth fusing.
#[derive(Default)]
pub(super) struct Links {
    /// The last first, each with its group.
    ops: SmallVec<[(usize, usize); 12]>,
}

impl Links {
    /// It joins its last reader, and all that read a large tensor that it touches.
    pub(super) fn prepend(
        &mut self,
        workload: &Workload,
        op: usize,
        is_large: &dyn Fn(usize) -> bool,
    ) {
        let reads = |other: usize, tensor: usize| {
            workload.ops[other].reads.iter().any(|read| read.access.tensor == tensor)
        };
        let reader = self.ops.iter().find(|x| reads(x.0, workload.ops[op].output.tensor));
        let mut joined: SmallVec<[usize; 12]> = reader.map(|x| x.1).into_iter().collect();
        for tensor in workload.ops[op].touched().filter(|&tensor| is_large(tensor)) {
            joined.extend(self.ops.iter().filter(|x| reads(x.0, tensor)).map(|x| x.1));
        }
        self.ops.iter_mut().filter(|x| joined.contains(&x.1)).for_each(|x| x.1 = op);
        self.ops.push((op, op));
    }

    pub(super) fn is_one(&self) -> bool {
        self.ops.windows(2).all(|pair| pair[0].1 == pair[1].1)
    }
}
