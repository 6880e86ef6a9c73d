//! Checks that a played program is safe: no instruction reads what is not there, and no two boxes
//! that live at one time share an address.
//!
//! It knows nothing of waits, nor of how addresses were chosen, so it cannot share their bugs. It
//! goes through the tree in program order to see which box each instruction touches, and takes the
//! times from the events. Each site's events are in program order too, so the two can be paired.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::chip::Memory;
use crate::count::{BoxFlags, Kinds, PatternReader};
use crate::masks::members;
use crate::place::{Placed, Role};
use crate::plan::{Plan, Step};
use crate::program::events::Event;
use crate::program::sites::Action;

/// What is wrong, if anything is.
pub fn check(
    plan: &Plan,
    kinds: &Kinds,
    events: &[Event],
    placed: &[Placed],
) -> Result<(), String> {
    let mut queues: FxHashMap<_, VecDeque<Event>> = FxHashMap::default();
    events.iter().for_each(|event| queues.entry(event.action).or_default().push_back(*event));
    let boxes = vec![Vec::new(); plan.buffers.len()];
    let mut checker =
        Checker { plan, kinds, queues, boxes, is_open: vec![false; plan.buffers.len()] };
    checker.body(0, &mut PatternReader::new(&kinds.pattern))?;
    if let Some((action, _)) = checker.queues.iter().find(|(_, left)| !left.is_empty()) {
        return Err(format!("{action:?} runs too often"));
    }
    checker.check_addresses(placed)
}

/// The times of one box.
#[derive(Clone, Copy)]
struct Life {
    /// When it is first and last touched.
    start: f64,
    end: f64,
    /// When what its writer makes is there, and what a load or a rescale writes.
    computed: f64,
    written: f64,
    read: f64,
    stored: f64,
}

struct Checker<'a> {
    plan: &'a Plan,
    kinds: &'a Kinds,
    queues: FxHashMap<Action, VecDeque<Event>>,
    /// For each buffer, its boxes so far.
    boxes: Vec<Vec<Life>>,
    is_open: Vec<bool>,
}

impl Checker<'_> {
    fn body(&mut self, at: usize, pattern: &mut PatternReader<'_>) -> Result<(), String> {
        let body = &self.plan.bodies[at];
        let flags: Vec<_> =
            body.buffers.iter().map(|&buffer| (buffer, pattern.box_flags())).collect();
        let buffers = &self.plan.buffers;
        for (place, &step) in body.steps.iter().enumerate() {
            let mut opening = flags.iter().filter(|x| buffers[x.0].life.0 == place);
            opening.try_for_each(|&(buffer, own)| self.open(buffer, own))?;
            match step {
                Step::Compute(compute) if pattern.has_tile() => self.compute(compute)?,
                Step::Compute(_) => {}
                Step::Body(inner) => self.run_loop(inner, pattern)?,
            }
            // Homes come first in a body, and close last.
            let mut closing =
                flags.iter().rev().filter(|x| buffers[x.0].life.1 == place && x.1.stores());
            closing.try_for_each(|&(buffer, _)| self.store(buffer))?;
        }
        Ok(())
    }

    fn run_loop(&mut self, at: usize, pattern: &mut PatternReader<'_>) -> Result<(), String> {
        while let Some((run, _)) = pattern.run() {
            let tile = *pattern;
            for _ in 0..self.kinds.trips[run as usize] {
                *pattern = tile;
                self.body(at, pattern)?;
            }
        }
        for compute in members(self.plan.bodies[at].merges).filter(|_| pattern.has_tile()) {
            let parts = self.plan.computes[compute].target;
            let mut ready = self.boxes[parts].iter().map(|life| life.stored).fold(0.0, f64::max);
            for action in [Action::Gather, Action::Add, Action::Put] {
                let event = self.next(action(compute))?;
                if event.start < std::mem::replace(&mut ready, event.end) {
                    return Err(format!("{event:?} merges parts that are not yet there"));
                }
                self.visit(parts, event, true)?;
            }
        }
        Ok(())
    }

    fn store(&mut self, buffer: usize) -> Result<(), String> {
        let store = self.next(Action::Store(buffer))?;
        // Under a mask a box may be all zeros that nothing has made.
        if self.boxes[buffer].last().is_some_and(|life| life.start.is_finite()) {
            self.touch(buffer, store, store.end, true)?;
        }
        self.boxes[buffer].last_mut().into_iter().for_each(|life| life.stored = store.end);
        self.visit(buffer, store, true)
    }

    /// That of a buffer's home, if it has one.
    fn visit(&mut self, buffer: usize, event: Event, writes: bool) -> Result<(), String> {
        let Some(home) = self.plan.buffers[buffer].home else { return Ok(()) };
        // Spilled sums need only their own earlier box, and `open` checks that.
        let needs_results = writes || self.plan.buffers[buffer].writer.is_none();
        let Some(life) = self.touch(home, event, event.end, needs_results)? else {
            return Err(format!("{event:?} visits a shared buffer that has no box"));
        };
        if writes && event.start < life.read {
            return Err(format!("{event:?} overwrites what is still being read"));
        }
        *(if writes { &mut life.computed } else { &mut life.read }) = event.end;
        Ok(())
    }

    fn next(&mut self, action: Action) -> Result<Event, String> {
        let event = self.queues.get_mut(&action).and_then(VecDeque::pop_front);
        event.ok_or_else(|| format!("{action:?} runs too seldom"))
    }

    fn open(&mut self, buffer: usize, flags: BoxFlags) -> Result<(), String> {
        self.is_open[buffer] = flags != BoxFlags::EMPTY;
        if !self.is_open[buffer] {
            return Ok(());
        }
        let mut life = Life {
            start: f64::INFINITY,
            end: 0.0,
            computed: 0.0,
            written: 0.0,
            read: 0.0,
            stored: 0.0,
        };
        if flags.loads() {
            let load = self.next(Action::Load(buffer))?;
            let earlier = self.boxes[buffer].iter().rev().skip(usize::from(!flags.comes_back()));
            if earlier.take(2).any(|life| life.stored > load.start) {
                return Err(format!("{load:?} reads sums that are not yet stored"));
            }
            self.visit(buffer, load, false)?;
            life = Life { start: load.start, end: load.end, written: load.end, ..life };
        }
        self.boxes[buffer].push(life);
        Ok(())
    }

    fn compute(&mut self, at: usize) -> Result<(), String> {
        let (plan, target) = (self.plan, self.plan.computes[at].target);
        if let Some(softmax) = plan.computes[at].streamed_by {
            let rescale = self.next(Action::Rescale(at))?;
            self.touch(plan.computes[softmax].target, rescale, rescale.end, true)?;
            self.touch(target, rescale, rescale.end, true)?
                .into_iter()
                .for_each(|x| x.written = rescale.end);
        }
        let event = self.next(Action::Compute(at))?;
        for source in plan.sources(at) {
            self.touch(source, event, event.end, true)?
                .into_iter()
                .for_each(|x| x.read = x.read.max(event.end));
        }
        if let Some(life) = plan.parts_of_softmax(at).and_then(|x| self.boxes[x].last_mut()) {
            (life.start, life.end) = (life.start.min(event.start), life.end.max(event.end));
        }
        // A unit adds to its own results as they come.
        if let Some(life) = self.touch(target, event, event.result, false)? {
            if event.start < life.read {
                return Err(format!("{event:?} overwrites what is still being read"));
            }
            life.computed = event.result;
        }
        Ok(())
    }

    /// The buffer's present box, unless that is empty.
    fn touch(
        &mut self,
        buffer: usize,
        event: Event,
        end: f64,
        needs_results: bool,
    ) -> Result<Option<&mut Life>, String> {
        let Some(life) = self.boxes[buffer].last_mut().filter(|_| self.is_open[buffer]) else {
            return Ok(None);
        };
        // Before anything has filled a box, a reader can only be touching its padding.
        if life.start.is_infinite() && matches!(event.action, Action::Compute(_)) && needs_results {
            return Ok(None);
        }
        if event.start < life.written || (needs_results && event.start < life.computed) {
            return Err(format!("{event:?} reads buffer {buffer} before that is filled"));
        }
        (life.start, life.end) = (life.start.min(event.start), life.end.max(end));
        Ok(Some(life))
    }

    fn check_addresses(&self, placed: &[Placed]) -> Result<(), String> {
        Memory::ALL.into_iter().try_for_each(|memory| self.check_memory(placed, memory))
    }

    fn check_memory(&self, placed: &[Placed], memory: Memory) -> Result<(), String> {
        let mut uses: Vec<(Range<f64>, Range<u64>, usize)> = Vec::new();
        for (buffer, boxes) in self.boxes.iter().enumerate() {
            let own: Vec<_> = placed.iter().filter(|placed| placed.buffer == buffer).collect();
            if !boxes.is_empty() && own.iter().all(|placed| placed.piece.role != Role::Box) {
                return Err(format!("buffer {buffer} has no address"));
            }
            for &Placed { piece, address, .. } in
                own.into_iter().filter(|x| x.piece.memory == memory)
            {
                if address % piece.alignment != 0
                    || address + piece.all_bytes() > self.plan.chip.capacity(memory)
                {
                    return Err(format!("buffer {buffer} is out of line or out of its memory"));
                }
                let bytes =
                    |copy: u64| address + copy * piece.bytes..address + (copy + 1) * piece.bytes;
                // Such a piece serves one box after another, in the order of the unit that uses it.
                let serves_both = piece.copies == 1 && self.plan.buffers[buffer].two_copies;
                if self.plan.buffers[buffer].held || serves_both {
                    uses.push((0.0..f64::INFINITY, bytes(0), buffer));
                    continue;
                }
                let lives = boxes.iter().zip(0..).filter(|(life, _)| life.start.is_finite());
                uses.extend(
                    lives
                        .map(|(life, at)| (life.start..life.end, bytes(at % piece.copies), buffer)),
                );
            }
        }
        uses.sort_by(|a, b| a.0.start.total_cmp(&b.0.start));
        let mut live: Vec<&(Range<f64>, Range<u64>, usize)> = Vec::new();
        for own in &uses {
            live.retain(|other| other.0.end > own.0.start);
            if let Some(other) =
                live.iter().find(|x| x.1.start < own.1.end && own.1.start < x.1.end)
            {
                return Err(format!(
                    "buffers {} and {} overlap at cycle {}",
                    other.2, own.2, own.0.start
                ));
            }
            live.push(own);
        }
        Ok(())
    }
}
