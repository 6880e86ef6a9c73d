//! Moves instructions, so that the units overlap.
//!
//! 1. **Late computes.** One that needs another unit's work in its loop is issued where its next
//!    tile stood, or sooner if something needs it. Its unit does other work meanwhile.
//! 2. **Early loads.** A load moves up until it meets something that it waits for.
//!
//! No rule looks at a duration. Both only exchange neighbours of which neither waits for the other,
//! so the order cannot deadlock. Each is a pass that carries a few instructions along. It peels trips
//! off a repeat until one ends carrying what it began with, for then so will the rest.

use std::ops::Range;

use fuseplan_common::lists::Lists;

use super::forms::Forms;
use super::instructions::{Instruction, Item, Program, Trips};
use super::lower::lower;
use super::sites::{Motion, Sites};
use crate::count::{Kinds, MANY_TRIPS};
use crate::plan::Plan;

/// How many instructions one pass may handle.
const MOST_EFFORT: usize = 1 << 24;
/// How far back an equal block is looked for.
const NEAR: usize = 16;

impl Program {
    /// `None` if it is too large to order.
    pub fn new(plan: &Plan, kinds: &Kinds) -> Option<Self> {
        let mut program = lower(plan, &kinds.pattern);
        if program.sites.all.iter().any(|site| site.motion == Motion::Late) {
            program = Pass::over(program, Direction::Down, &kinds.trips)?;
        }
        Pass::over(program, Direction::Up, &kinds.trips)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Down,
    Up,
}

/// One way through an old block.
struct Crossing {
    /// In [`Pass::noted`]: what was carried into it, and what came out.
    before: Range<usize>,
    after: Range<usize>,
    block: u32,
    /// The one before it through the same block.
    earlier: Option<usize>,
}

struct Pass<'a> {
    sites: &'a Sites,
    forms: &'a mut Forms,
    old: &'a Lists<Item>,
    direction: Direction,
    trips: &'a [u64],
    new: Lists<Item>,
    /// The items of the new blocks that are under way, in the pass's direction.
    open: Vec<Item>,
    /// In the order in which the pass met them.
    carried: Vec<Instruction>,
    /// Those that are being put down together, the last first.
    going: Vec<Instruction>,
    crossings: Vec<Crossing>,
    noted: Vec<Instruction>,
    /// For each old block, its latest crossing.
    latest: Vec<Option<usize>>,
    is_general: bool,
    effort: usize,
}

impl Pass<'_> {
    fn over(mut program: Program, direction: Direction, trips: &[u64]) -> Option<Program> {
        let (top, blocks, items) =
            (program.top(), program.blocks.len(), program.blocks.items().len());
        let mut pass = Pass {
            sites: &program.sites,
            forms: &mut program.forms,
            old: &program.blocks,
            direction,
            trips,
            new: Lists::with_capacity(3 * blocks, 3 * items),
            open: Vec::with_capacity(40),
            carried: Vec::with_capacity(16),
            going: Vec::with_capacity(8),
            crossings: Vec::with_capacity(3 * blocks),
            noted: Vec::with_capacity(12 * blocks),
            latest: vec![None; blocks],
            is_general: program.is_general,
            effort: 0,
        };
        pass.add_items(top)?;
        pass.open.extend(pass.carried.drain(..).map(Item::Instruction));
        pass.close_block(0, 0);
        let (blocks, is_general) = (pass.new, pass.is_general);
        Some(Program { blocks, is_general, ..program })
    }

    /// Makes one of the open items from `start`. Trips that carry different things often still come
    /// out alike, so it may be one of those that are `near`.
    fn close_block(&mut self, start: usize, near: usize) -> u32 {
        let (items, count) = (&mut self.open[start..], self.new.len());
        if self.direction == Direction::Up {
            items.reverse();
        }
        let alike = (count.saturating_sub(near)..count).rfind(|&other| self.new[other] == *items);
        if alike.is_none() {
            self.new.push(items.iter().copied());
        }
        self.open.truncate(start);
        alike.unwrap_or(count) as u32
    }

    /// The new block, and whether it carries out what it carried in.
    fn block(&mut self, old: usize) -> Option<(u32, bool)> {
        let mut next = self.latest[old];
        while let Some(Crossing { before, after, block, earlier }) =
            next.map(|x| &self.crossings[x])
        {
            if self.noted[before.clone()] == self.carried {
                self.carried.clear();
                self.carried.extend_from_slice(&self.noted[after.clone()]);
                return Some((*block, before == after));
            }
            (next, self.effort) = (*earlier, self.effort + 1);
        }
        let (before, start) = (self.note_carried(), self.open.len());
        self.add_items(old)?;
        let (block, is_steady) =
            (self.close_block(start, NEAR), self.noted[before.clone()] == self.carried);
        let after = if is_steady { before.clone() } else { self.note_carried() };
        let earlier = self.latest[old].replace(self.crossings.len());
        self.crossings.push(Crossing { before, after, block, earlier });
        Some((block, is_steady))
    }

    fn note_carried(&mut self) -> Range<usize> {
        self.noted.extend_from_slice(&self.carried);
        self.noted.len() - self.carried.len()..self.noted.len()
    }

    fn add_items(&mut self, old: usize) -> Option<()> {
        let (items, start) = (&self.old[old], self.open.len());
        for at in 0..items.len() {
            self.effort += 1 + self.carried.len();
            (self.effort <= MOST_EFFORT).then_some(())?;
            match (self.direction, items[at], items[items.len() - 1 - at]) {
                (Direction::Down, Item::Instruction(own), _) => self.delay(own)?,
                (Direction::Up, _, Item::Instruction(own)) => self.prefetch(own)?,
                (Direction::Down, Item::Repeat { body, trips, block }, _)
                | (Direction::Up, _, Item::Repeat { body, trips, block }) => {
                    self.repeat(body, trips, block as usize, start)?;
                }
            }
        }
        Some(())
    }

    /// The block that it goes into has the open items from `start`.
    fn repeat(&mut self, body: u32, mut trips: Trips, old: usize, start: usize) -> Option<()> {
        while trips.value(self.trips) > 0 {
            let (block, is_steady) = self.block(old)?;
            self.append(body, if is_steady { trips } else { Trips::Fixed(1) }, block, start);
            if is_steady {
                return Some(());
            }
            trips = match trips {
                Trips::Fixed(count) => Trips::Fixed(count - 1),
                Trips::Of { run, less } => {
                    // At least one trip must be left for every tiling of the pattern.
                    self.is_general &= u64::from(less + 1) < MANY_TRIPS;
                    Trips::Of { run, less: less + 1 }
                }
            };
            self.effort += 1;
            (self.effort <= MOST_EFFORT).then_some(())?;
        }
        Some(())
    }

    /// Joins a repeat to the one before it, if that has the same block.
    fn append(&mut self, body: u32, trips: Trips, block: u32, start: usize) {
        if let [.., Item::Repeat { body: own, trips: before, block: same }] =
            &mut self.open[start..]
            && (*own, *same) == (body, block)
            && let Some(both) = before.plus(trips)
        {
            *before = both;
        } else {
            self.open.push(Item::Repeat { body, trips, block });
        }
    }

    /// By any of the first `at` that are carried. The nearest is the likeliest.
    fn is_blocked(&self, own: Instruction, at: usize) -> bool {
        let mut before = self.carried[..at].iter().rev();
        before.any(|earlier| self.forms.must_follow(own, earlier.site, self.sites))
    }

    fn delay(&mut self, own: Instruction) -> Option<()> {
        let count = self.carried.len();
        match self.sites.get(own.site).motion {
            Motion::Late => {
                let due = self.carried.iter().position(|earlier| earlier.site == own.site);
                self.carried.push(own);
                let Some(due) = due else { return Some(()) };
                self.put_down(due)?;
            }
            Motion::Follows | Motion::Clings if self.is_blocked(own, count) => {
                self.carried.push(own);
                return Some(());
            }
            _ => {
                self.issue(own, count)?;
                // Only the going of one that was carried can free others.
                if self.carried.len() == count {
                    return Some(());
                }
            }
        }
        let mut at = 0;
        while let Some(&own) = self.carried.get(at) {
            if self.sites.get(own.site).motion != Motion::Late && !self.is_blocked(own, at) {
                self.put_down(at)?;
            } else {
                at += 1;
            }
        }
        Some(())
    }

    fn prefetch(&mut self, own: Instruction) -> Option<()> {
        match self.sites.get(own.site).motion {
            Motion::Early | Motion::Clings => self.carried.push(own),
            _ => self.issue(own, self.carried.len())?,
        }
        Some(())
    }

    fn put_down(&mut self, at: usize) -> Option<()> {
        let own = self.carried.remove(at);
        self.issue(own, at)
    }

    /// Puts down an instruction, behind those of the first `at` carried ones that it cannot pass.
    fn issue(&mut self, own: Instruction, at: usize) -> Option<()> {
        let Self { carried, going, sites, forms, direction, .. } = self;
        going.push(own);
        let mut all = forms.reach(own);
        for place in (0..at).rev() {
            let other = &mut carried[place];
            if !all.meets(forms.reach(*other)) {
                continue;
            }
            let is_tied = |own: &Instruction| match direction {
                Direction::Down => forms.must_follow(*own, other.site, sites),
                Direction::Up => forms.must_follow(*other, own.site, sites),
            };
            if going.iter().any(is_tied) {
                all = all.with(forms.reach(*other));
                going.push(carried.remove(place));
            } else {
                going.iter_mut().try_for_each(|own| match direction {
                    Direction::Down => forms.pass(own, other),
                    Direction::Up => forms.pass(other, own),
                })?;
            }
        }
        while let Some(own) = going.pop() {
            self.open.push(Item::Instruction(own));
        }
        Some(())
    }
}
