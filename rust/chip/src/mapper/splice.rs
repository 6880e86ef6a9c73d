//! Changes a mapping so that given ops are one kernel, and searches the kernels that change.
//!
//! The network has only runs of one order, and a few held tensors at a time. A splice has neither
//! limit, but tries one fusion at a time.

use std::rc::Rc;

use super::catalog::Roles;
use super::graph::{Set, above, awaits, below, closed, may_be_kernel};
use super::holds::{MOST_HELD, SMALL};
use super::kernel::{self, Role};
use super::objective::Totals;
use super::searcher::{DESCENDED, Searcher};
use super::segment::Segment;
use crate::chip::{Bytes, Chip, Memory, fits};
use crate::cost::Pricer;
use crate::plan::{Context, Plan};
use crate::tree::{Kernel, Node};
use crate::workload::Workload;

pub(super) const MOST_OPS: usize = 16;
/// Each kernel is searched from the usual starts, and then by shaking the best of them.
const LEVELS: u32 = DESCENDED + 2;
/// A splice goes over the whole mapping, which takes as long as an iteration for so many kernels.
const KERNELS_AN_ITERATION: u64 = 8;
/// What shaking is hoped to gain.
const HOPED_GAIN: f64 = 0.05;

/// A kernel, without its tree.
#[derive(Clone, PartialEq)]
pub(super) struct Part {
    pub ops: Rc<Set>,
    hold: Rc<Set>,
}

#[derive(Clone)]
struct Tiled {
    body: Rc<[Node]>,
    totals: Totals,
    /// If a splice searched it.
    query: Option<u32>,
}

/// A mapping, in a form that is cheap to copy.
#[derive(Clone)]
pub(super) struct Spliced<'a> {
    workload: &'a Workload,
    chip: &'a Chip,
    pub parts: Vec<Part>,
    tiled: Vec<Tiled>,
    /// For each op, its kernel.
    pub homes: Vec<usize>,
    is_needed: Vec<bool>,
}

pub(super) enum Failure {
    /// The fused kernel would fit in so many bytes, if that is known.
    NoRoom(Option<Bytes>),
    NoGain,
    OutOfBudget,
}

impl<'a> Spliced<'a> {
    /// `totals` are those of each of `kernels`.
    pub(super) fn new(
        workload: &'a Workload,
        chip: &'a Chip,
        kernels: &[Kernel],
        totals: &[Totals],
    ) -> Self {
        let part = |kernel: &Kernel| Part {
            ops: Rc::new(kernel.ops().into_iter().collect()),
            hold: Rc::new(kernel.hold.iter().copied().collect()),
        };
        let tiled = |(kernel, &totals): (&Kernel, _)| Tiled {
            body: kernel.body[..].into(),
            totals,
            query: None,
        };
        let mut own = Self::untiled(workload, chip, kernels.iter().map(part).collect());
        own.tiled = kernels.iter().zip(totals).map(tiled).collect();
        own
    }

    fn untiled(workload: &'a Workload, chip: &'a Chip, parts: Vec<Part>) -> Self {
        let mut homes = vec![0; workload.ops.len()];
        let mut is_needed: Vec<bool> = workload.tensors.iter().map(|x| x.is_result).collect();
        // The last kernel that has each tensor on the chip without loading it.
        let mut local_to = vec![usize::MAX; is_needed.len()];
        for (at, Part { ops, hold }) in parts.iter().enumerate() {
            for &op in ops.iter() {
                (homes[op], local_to[workload.ops[op].output.tensor]) = (at, at);
            }
            for tensor in
                ops.iter().flat_map(|&op| workload.ops[op].touched()).chain(hold.iter().copied())
            {
                is_needed[tensor] |= local_to[tensor] != at;
            }
            hold.iter().for_each(|&tensor| local_to[tensor] = at + 1);
        }
        Self { workload, chip, parts, tiled: Vec::new(), homes, is_needed }
    }

    pub(super) fn kernels(&self) -> Vec<Kernel> {
        let kernel = |(part, tiled): (&Part, &Tiled)| Kernel {
            body: tiled.body.to_vec(),
            hold: part.hold.iter().copied().collect(),
        };
        self.parts.iter().zip(&self.tiled).map(kernel).collect()
    }

    pub(super) fn totals(&self) -> Totals {
        self.tiled.iter().fold(Totals::default(), |sum, own| sum.add(own.totals))
    }

    pub(super) fn query(&self, kernel: usize) -> Option<u32> {
        self.tiled[kernel].query
    }

    /// The bytes that are held into a kernel, or out of it.
    pub(super) fn held_bytes(&self, kernel: usize) -> u64 {
        self.bytes(&(&*self.resident(kernel) | &self.parts[kernel].hold))
    }

    fn resident(&self, kernel: usize) -> Rc<Set> {
        let first = || Rc::new(self.workload.resident.iter().copied().collect());
        kernel.checked_sub(1).map_or_else(first, |before| self.parts[before].hold.clone())
    }

    fn bytes<'b>(&self, tensors: impl IntoIterator<Item = &'b usize>) -> u64 {
        tensors.into_iter().map(|&x| self.workload.tensors[x].bytes_on(self.chip)).sum()
    }

    /// Whether it is worth giving up, to make room.
    fn is_large(&self, tensor: &usize) -> bool {
        self.bytes([tensor]) > self.chip.holding_bytes() / SMALL
            && !self.workload.is_resident(*tensor)
    }

    fn tensors(&self, ops: &Set) -> Set {
        ops.iter().flat_map(|&op| self.workload.ops[op].touched()).collect()
    }

    fn is_searchable(&self, ops: &Set) -> bool {
        ops.len() <= MOST_OPS && may_be_kernel(self.workload, ops)
    }

    /// The kernels worth trying around `fewest`, which has every op between its ops: those alone;
    /// with all else in their kernels; and with what there leads to them, or from them.
    pub(super) fn groups(&self, fewest: &Set) -> Vec<Set> {
        let workload = self.workload;
        let mates: Set =
            fewest.iter().flat_map(|&op| self.parts[self.homes[op]].ops.iter().copied()).collect();
        let (Some(&first), Some(&last)) = (mates.first(), mates.last()) else { return Vec::new() };
        let (before, after) = (above(workload, fewest, first), below(workload, fewest, last));
        let mut groups = Vec::new();
        for ops in [fewest, &mates, &(&mates & &before), &(&mates & &after)] {
            let group = closed(workload, ops);
            if !groups.contains(&group) && self.is_searchable(&group) {
                groups.push(group);
            }
        }
        groups
    }

    /// The kernels with `fused` as one of them, for each way to hold tensors around it.
    pub(super) fn layouts(&self, fused: &Set) -> Vec<Vec<Part>> {
        let homes: Set = fused.iter().map(|&op| self.homes[op]).collect();
        let (Some(&first), Some(&last)) = (homes.first(), homes.last()) else { return Vec::new() };
        let window = self.window(fused, &self.parts[first..=last]);
        let mut held = Set::clone(&self.resident(first));
        held.extend(self.parts[first..=last].iter().flat_map(|part| part.hold.iter()));
        let parted = if self.chip.holding_bytes() > 0 { self.parted(&window) } else { Set::new() };
        let small = parted.iter().copied().filter(|tensor| !self.is_large(tensor)).collect();
        let [kept, with_parted] = [small, parted].map(|more: Set| {
            let own = self.holding(&window, &(&held | &more), first, last);
            [&self.parts[..first], &own, &self.parts[last + 1..]].concat()
        });
        let at = first + window.iter().take_while(|ops| ***ops != *fused).count();
        let freed = self.freed(kept.clone(), at);
        let (mut layouts, most) = (Vec::new(), MOST_HELD + self.workload.resident.len());
        for parts in [kept, with_parted, freed] {
            if !layouts.contains(&parts) && parts.iter().all(|part| part.hold.len() <= most) {
                layouts.push(parts);
            }
        }
        layouts
    }

    /// The ops of `parts` anew: what can run before `fused`, then it, and then the rest.
    fn window(&self, fused: &Set, parts: &[Part]) -> Vec<Rc<Set>> {
        let last = parts.iter().filter_map(|part| part.ops.last()).max();
        let later = below(self.workload, fused, last.copied().unwrap_or(0));
        let mut sides = [Vec::new(), vec![Rc::new(fused.clone())]];
        for Part { ops, .. } in parts {
            for (side, own) in sides.iter_mut().zip([&**ops - &later, &(&**ops & &later) - fused]) {
                match () {
                    () if own == **ops => side.push(ops.clone()),
                    () if self.is_searchable(&own) => side.push(Rc::new(own)),
                    () => side.extend(self.runs(&own).into_iter().rev().map(Rc::new)),
                }
            }
        }
        sides.concat()
    }

    /// `ops` in runs where each but the last is read by a later one. The last run comes first.
    fn runs(&self, ops: &Set) -> Vec<Set> {
        let mut runs: Vec<Set> = Vec::new();
        for &op in ops.iter().rev() {
            let readers = &self.workload.readers[self.workload.ops[op].output.tensor];
            let takes = |run: &&mut Set| {
                run.len() < MOST_OPS
                    && readers.iter().any(|reader| run.contains(reader))
                    && !run.iter().any(|&other| awaits(self.workload, other, op))
            };
            match runs.last_mut().filter(takes) {
                Some(run) => run.extend([op]),
                None => runs.push(Set::from([op])),
            }
        }
        runs
    }

    /// The tensors that were made and read in one kernel, and now pass between two.
    fn parted(&self, window: &[Rc<Set>]) -> Set {
        let parted = |ops: &Set, op: usize| {
            let made = self.workload.ops[op].output.tensor;
            let has_left = |x: &usize| !ops.contains(x) && self.homes[*x] == self.homes[op];
            self.workload.readers[made].iter().any(has_left).then_some(made)
        };
        window.iter().flat_map(|ops| ops.iter().filter_map(|&op| parted(ops, op))).collect()
    }

    /// In place of kernels `first` to `last`. Each holds those of `held` that have come and are wanted.
    fn holding(&self, window: &[Rc<Set>], held: &Set, first: usize, last: usize) -> Vec<Part> {
        let (mut come, after) = (Set::clone(&self.resident(first)), &self.parts[last].hold);
        let tensors: Vec<Set> = window.iter().map(|ops| self.tensors(ops)).collect();
        let part = |(at, ops): (usize, &Rc<Set>)| {
            come.extend(&tensors[at]);
            let is_wanted = |x: &usize| {
                after.contains(x) || tensors[at + 1..].iter().any(|own| own.contains(x))
            };
            let hold = match at + 1 == window.len() {
                true => after.clone(),
                false => Rc::new(held.intersection(&come).copied().filter(is_wanted).collect()),
            };
            Part { ops: ops.clone(), hold }
        };
        window.iter().enumerate().map(part).collect()
    }

    /// With no large tensor held into kernel number `fused`, or out of it.
    fn freed(&self, mut parts: Vec<Part>, fused: usize) -> Vec<Part> {
        let large = |part: &Part| -> Set {
            part.hold.iter().copied().filter(|x| self.is_large(x)).collect()
        };
        // Each is given up as far as the nearest kernel that touches it.
        let mut dropped = fused.checked_sub(1).map_or_else(Set::new, |x| large(&parts[x]));
        for part in parts[..fused].iter_mut().rev() {
            if !dropped.is_empty() {
                part.hold = Rc::new(&*part.hold - &dropped);
                dropped = &dropped - &self.tensors(&part.ops);
            }
        }
        let mut dropped = large(&parts[fused]);
        for (at, part) in parts[fused..].iter_mut().enumerate() {
            if at > 0 && !dropped.is_empty() {
                dropped = &dropped - &self.tensors(&part.ops);
            }
            if !dropped.is_empty() {
                part.hold = Rc::new(&*part.hold - &dropped);
            }
        }
        parts
    }

    /// `parts` with their trees: this mapping's where they still do, and else the best that are
    /// found. It gives up once it cannot hope to score less than `bar`.
    pub(super) fn built(
        &self,
        searcher: &mut Searcher<'_>,
        parts: Vec<Part>,
        fused: &Set,
        bar: f64,
    ) -> Result<Self, Failure> {
        searcher.spend(parts.len() as u64 / KERNELS_AN_ITERATION);
        let mut new = Self::untiled(self.workload, self.chip, parts);
        let mut tiled: Vec<_> = (0..new.parts.len()).map(|at| self.kept(&new, at)).collect();
        let kept = tiled.iter().flatten().map(|own| searcher.weights.score(own.totals)[0]);
        let bar = bar - kept.sum::<f64>();
        let mut open: Vec<(usize, u32)> = (0..tiled.len())
            .filter(|&at| tiled[at].is_none())
            .map(|at| (at, new.query_of(searcher, at)))
            .collect();
        // If the fused kernel does not fit, the others need no search.
        open.sort_by_key(|&(at, _)| *new.parts[at].ops != *fused);
        for (level, &(at, id)) in (0..LEVELS).flat_map(|level| open.iter().map(move |x| (level, x)))
        {
            let query = searcher.catalog.queries[id as usize];
            if searcher.catalog.level(query).is_none_or(|own| own < level) {
                if open.iter().map(|&(_, id)| hope(searcher, id)).sum::<f64>() >= bar {
                    return Err(Failure::NoGain);
                }
                if searcher.has_budget() {
                    searcher.search(&[query], false);
                }
                // One that is cut short proves nothing.
                if !searcher.has_budget() {
                    return Err(Failure::OutOfBudget);
                }
            }
            if searcher.catalog.best(query, &searcher.weights).is_none() {
                let shape =
                    &searcher.catalog.shapes[searcher.catalog.problems[query.problem].shape];
                let is_sized = *new.parts[at].ops == *fused && bar.is_infinite();
                let least =
                    is_sized.then(|| kernel::smallest(&shape.workload, self.chip, &shape.rules));
                let holding = self.chip.holding_memory().unwrap_or(Memory::Scratchpad);
                let mut enough = least.flatten().map(|found| found.bytes);
                enough.iter_mut().for_each(|bytes| bytes[holding as usize] += new.held_bytes(at));
                return Err(Failure::NoRoom(enough));
            }
        }
        for (at, id) in open {
            let ops = Vec::from_iter(new.parts[at].ops.iter().copied());
            let found =
                searcher.catalog.kernel(id, &searcher.weights, &Segment::new(self.workload, &ops));
            tiled[at] =
                found.map(|(body, totals)| Tiled { body: body.into(), totals, query: Some(id) });
        }
        new.tiled = tiled.into_iter().collect::<Option<_>>().ok_or(Failure::NoRoom(None))?;
        Ok(new)
    }

    /// This mapping's tree for a kernel of `new`, if it has one that is still legal.
    fn kept(&self, new: &Self, at: usize) -> Option<Tiled> {
        let (part, resident) = (&new.parts[at], new.resident(at));
        let home = self.homes[*part.ops.first()?];
        (part.ops == self.parts[home].ops).then_some(())?;
        let (own, mut made) =
            (&self.tiled[home], part.ops.iter().map(|&op| self.workload.ops[op].output.tensor));
        if (&part.hold, &resident) == (&self.parts[home].hold, &self.resident(home))
            && made.all(|tensor| new.is_needed[tensor] == self.is_needed[tensor])
        {
            return Some(own.clone());
        }
        let [resident, hold] = [&resident, &part.hold].map(|x| Vec::from_iter(x.iter().copied()));
        let context = Context { resident: &resident, hold: &hold, is_needed: &new.is_needed };
        let plan = Plan::new(self.workload, self.chip, &own.body, &context).ok()?;
        let tiles = Kernel { body: own.body.to_vec(), hold }.tiles();
        let figures = Pricer::new(&plan).figures(&plan, &tiles)?;
        fits(figures.placed_bytes, self.chip.capacities)
            .then(|| Tiled { totals: figures.into(), ..own.clone() })
    }

    fn query_of(&self, searcher: &mut Searcher<'_>, at: usize) -> u32 {
        let (Part { ops, hold }, resident) = (&self.parts[at], self.resident(at));
        let in_order = Vec::from_iter(ops.iter().copied());
        let segment = Segment::new(self.workload, &in_order);
        let role = |tensor: &usize| Role {
            is_resident: resident.contains(tensor),
            is_kept: hold.contains(tensor) && !resident.contains(tensor),
            is_needed: self.is_needed[*tensor]
                && self.workload.producer[*tensor].is_some_and(|maker| ops.contains(&maker)),
        };
        let roles: Roles = segment.tensors.iter().map(role).collect();
        let passing = self.bytes(resident.union(hold).filter(|x| !segment.tensors.contains(x)));
        let shape = searcher.catalog.shape_id(&segment);
        searcher.catalog.query_id(shape, roles, self.chip.room_beside(passing))
    }
}

/// The least that a query can be hoped to score, once a splice has searched it.
fn hope(Searcher { catalog, weights, .. }: &Searcher<'_>, id: u32) -> f64 {
    let query = catalog.queries[id as usize];
    match (catalog.level(query), catalog.best(query, weights)) {
        (Some(level @ 0..=DESCENDED), Some((_, score))) => (score[0]
            * (1.0 - HOPED_GAIN * f64::from(1 << (DESCENDED - level))))
        .max(catalog.floor(query, weights)),
        (Some(_), Some((_, score))) => score[0],
        _ => catalog.hope(query, weights, 0.0)[0],
    }
}
