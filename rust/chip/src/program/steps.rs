//! A program as steps on *clocks*, which is all that its time depends on.
//!
//! A clock holds when a unit is free, or when one of a site's last few instructions ends.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::instructions::{Form, Instruction, Item, Program, Trips};
use super::sites::{Action, BARRIER, SiteId, Wait, Waits, is_barrier};
use crate::chip::Chip;
use crate::plan::Unit;

/// Blocks that run a fixed number of times, in up to so many steps, are copied into their place.
const SHORT: usize = 48;

/// Clocks: one that stays 0, one that nothing reads, one for a long list of waits, and the units'.
pub(super) const ZERO: u32 = 0;
pub(super) const UNREAD: u32 = 1;
pub(super) const GATHERED: u32 = 2;
const FIRST_UNIT: u32 = 3;
pub(super) const FIRST_OF_SITES: u32 = FIRST_UNIT + 4;
/// The end of an instruction that has not been issued.
pub(super) const NEVER: i64 = -(1 << 60);

/// Durations are numbered from this, and then by their amounts.
const NO_TIME: u32 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// The first wait may be for a result.
    Time {
        waits: [u32; 3],
        is_for_result: bool,
        duration: u32,
        unit: u32,
        ends: Series,
    },
    Repeat {
        trips: Trips,
        block: u32,
    },
}

/// The clocks of a site's last `len` instructions, the latest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Series {
    pub start: u32,
    pub len: u32,
}

const NO_SERIES: Series = Series { start: UNREAD, len: 0 };

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Block {
    pub steps: Range<usize>,
    /// The clocks that it sets and that matter afterwards, if it repeats often.
    pub clocks: SmallVec<[u32; 12]>,
}

impl Block {
    /// Whether each of its trips is played, with no look for a steady state.
    #[inline]
    pub fn is_played(&self) -> bool {
        self.clocks.is_empty()
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Timer {
    pub(super) steps: Vec<Step>,
    pub(super) blocks: Vec<Block>,
    /// A power of two.
    pub(super) clock_count: usize,
    /// For each amount.
    pub units: Vec<Unit>,
    /// Whether it serves every tiling of its pattern.
    pub is_general: bool,
}

impl Timer {
    pub fn new(program: &Program, amounts: usize, chip: &Chip) -> Self {
        let mut maker = Maker {
            program,
            chip,
            series: vec![NO_SERIES; program.sites.all.len()],
            moulds: Vec::with_capacity(program.forms.count()),
            latest: vec![None; program.forms.count()],
            timer: Self {
                steps: Vec::with_capacity(2 * program.blocks.items().len()),
                blocks: Vec::with_capacity(program.blocks.len()),
                clock_count: 0,
                units: vec![Unit::Dma; amounts],
                is_general: program.is_general,
            },
        };
        maker.allot_clocks();
        (0..program.blocks.len()).for_each(|block| maker.add_block(block));
        maker.timer.steps.shrink_to_fit();
        maker.timer
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.steps[..]) + size_of_val(&self.blocks[..]) + self.units.len()
    }
}

/// What the instructions of one form have in common, if they stand behind the same release.
struct Mould {
    release: Option<Form>,
    waits: Waits,
    /// Those of the first such instruction, and which of them takes its time.
    steps: Option<(Range<usize>, usize)>,
    /// The one before it of its form.
    earlier: Option<usize>,
}

struct Maker<'a> {
    program: &'a Program,
    chip: &'a Chip,
    /// For each site.
    series: Vec<Series>,
    moulds: Vec<Mould>,
    /// For each form, its latest mould.
    latest: Vec<Option<usize>>,
    timer: Timer,
}

impl Maker<'_> {
    fn engines(&self, site: SiteId) -> &'static [usize] {
        self.program.sites.get(site).unit.map_or(&[], |unit| unit.engines(self.chip))
    }

    /// Whether it is the release of a buffer that only loads. Its load always stands just behind it,
    /// so the two can be one step.
    fn is_folded(&self, site: SiteId) -> bool {
        let sites = &self.program.sites;
        let Action::Release(buffer) = sites.get(site).action else { return false };
        sites.only_loads(buffer)
    }

    /// That of an instruction which stands behind the items `before`.
    #[inline]
    fn mould(&mut self, before: &[Item], own: Instruction) -> usize {
        let release = match before {
            [.., Item::Instruction(last)] if self.is_folded(last.site) => Some(*last),
            _ => None,
        };
        let mut next = self.latest[own.form as usize];
        while let Some(at) = next {
            if self.moulds[at].release == release.map(|x| x.form) {
                return at;
            }
            next = self.moulds[at].earlier;
        }
        let earlier = self.latest[own.form as usize].replace(self.moulds.len());
        let (waits, release) = (self.waits(own, release), release.map(|x| x.form));
        self.moulds.push(Mould { release, waits, steps: None, earlier });
        self.moulds.len() - 1
    }

    /// Without any that its unit's own order implies.
    fn waits(&self, own: Instruction, release: Option<Instruction>) -> Waits {
        let Program { sites, forms, .. } = self.program;
        if is_barrier(own.site) {
            return sites.barrier_waits(own.site).collect();
        }
        let all = forms.waits(own.form);
        let mut waits = Waits::from_slice(all);
        waits.retain(|wait| !self.is_folded(wait.site));
        if let Some(release) = release
            && all.iter().any(|wait| (wait.site, wait.age) == (release.site, 0))
        {
            waits.extend_from_slice(forms.waits(release.form));
        }
        let engines = self.engines(own.site);
        waits.retain(|x| {
            x.is_for_result || !self.engines(x.site).iter().any(|x| engines.contains(x))
        });
        waits
    }

    fn allot_clocks(&mut self) {
        for items in self.program.blocks.iter() {
            for (at, item) in items.iter().enumerate() {
                if let Item::Instruction(own) = *item
                    && !self.is_folded(own.site)
                {
                    self.mould(&items[..at], own);
                }
            }
        }
        for wait in self.results().iter().chain(self.moulds.iter().flat_map(|x| &x.waits)) {
            let len = &mut self.series[usize::from(wait.site)].len;
            *len = (u32::from(wait.age) + 1).max(*len);
        }
        let mut next = FIRST_OF_SITES;
        for series in self.series.iter_mut().filter(|series| series.len > 0) {
            (series.start, next) = (next, next + series.len);
        }
        self.timer.clock_count = (next as usize).next_power_of_two();
    }

    /// The kernel's end waits for these.
    fn results(&self) -> Waits {
        self.program.sites.barrier_waits(BARRIER).filter(|wait| wait.is_for_result).collect()
    }

    fn add_block(&mut self, block: usize) {
        let (items, start) = (&self.program.blocks[block], self.timer.steps.len());
        for (at, item) in items.iter().enumerate() {
            match *item {
                Item::Instruction(own) => self.add_instruction(&items[..at], own),
                Item::Repeat { trips, block, .. } => self.add_repeat(trips, block as usize),
            }
        }
        if block == self.program.top() {
            self.add_steps(&self.results(), &[], Series { start: GATHERED, len: 1 });
        }
        self.timer
            .blocks
            .push(Block { steps: start..self.timer.steps.len(), clocks: SmallVec::new() });
    }

    fn add_repeat(&mut self, trips: Trips, block: usize) {
        let steps = self.timer.blocks[block].steps.clone();
        match trips {
            Trips::Fixed(count) if count as usize * steps.len() <= SHORT => {
                return (0..count).for_each(|_| self.timer.steps.extend_from_within(steps.clone()));
            }
            Trips::Of { .. } if self.timer.blocks[block].clocks.is_empty() => {
                self.timer.blocks[block].clocks = self.clocks_of(block);
            }
            _ => {}
        }
        self.timer.steps.push(Step::Repeat { trips, block: block as u32 });
    }

    fn clocks_of(&self, block: usize) -> SmallVec<[u32; 12]> {
        let mut is_set: SmallVec<[bool; 64]> = smallvec![false; self.timer.clock_count];
        let (mut blocks, mut at): (SmallVec<[usize; 16]>, _) = (smallvec![block], 0);
        while let Some(&own) = blocks.get(at) {
            for step in &self.timer.steps[self.timer.blocks[own].steps.clone()] {
                match *step {
                    Step::Time { unit, ends, .. } => {
                        is_set[unit as usize] = true;
                        is_set[ends.start as usize..][..ends.len as usize].fill(true);
                    }
                    Step::Repeat { block, .. } if !blocks.contains(&(block as usize)) => {
                        blocks.push(block as usize);
                    }
                    Step::Repeat { .. } => {}
                }
            }
            at += 1;
        }
        (FIRST_UNIT..is_set.len() as u32).filter(|&clock| is_set[clock as usize]).collect()
    }

    fn add_instruction(&mut self, before: &[Item], own: Instruction) {
        let (unit, ends) =
            (self.program.sites.get(own.site).unit, self.series[usize::from(own.site)]);
        if unit.is_none() && ends.len == 0 {
            return;
        }
        let (mould, start) = (self.mould(before, own), self.timer.steps.len());
        let timed = if let Some((steps, timed)) = self.moulds[mould].steps.clone() {
            self.timer.steps.extend_from_within(steps);
            timed
        } else {
            let waits = std::mem::take(&mut self.moulds[mould].waits);
            let timed = self.add_steps(&waits, self.engines(own.site), ends) - start;
            self.moulds[mould].steps = Some((start..self.timer.steps.len(), timed));
            timed
        };
        if let Some((amount, unit)) = own.amount.zip(unit)
            && let Step::Time { duration, .. } = &mut self.timer.steps[start + timed]
        {
            (*duration, self.timer.units[amount as usize]) = (amount + 1, unit);
        }
    }

    /// A step has three waits, and only one for a result. More are first gathered in one clock.
    /// Returns the step that is to get a duration.
    fn add_steps(&mut self, waits: &[Wait], engines: &[usize], ends: Series) -> usize {
        let mut units = engines.iter().map(|&engine| FIRST_UNIT + engine as u32);
        let clock = |wait: &Wait| self.series[usize::from(wait.site)].start + u32::from(wait.age);
        let clocks =
            |results: bool| waits.iter().filter(move |x| x.is_for_result == results).map(clock);
        let mut results: SmallVec<[u32; 8]> = clocks(true).collect();
        let mut others: SmallVec<[u32; 8]> = clocks(false).chain(units.clone()).collect();
        loop {
            let result = results.pop();
            let mut next = || others.pop().unwrap_or(ZERO);
            let (waits, is_for_result) =
                ([result.unwrap_or_else(&mut next), next(), next()], result.is_some());
            if results.is_empty() && others.is_empty() {
                let (first, timed) = (units.next().unwrap_or(UNREAD), self.timer.steps.len());
                self.timer.steps.push(Step::Time {
                    waits,
                    is_for_result,
                    duration: NO_TIME,
                    unit: first,
                    ends,
                });
                let (waits, duration, ends) = ([first; 3], NO_TIME, NO_SERIES);
                let also = |unit| Step::Time { waits, is_for_result: false, duration, unit, ends };
                self.timer.steps.extend(units.map(also));
                return timed;
            }
            let (duration, unit, ends) = (NO_TIME, GATHERED, NO_SERIES);
            self.timer.steps.push(Step::Time { waits, is_for_result, duration, unit, ends });
            others.push(GATHERED);
        }
    }
}
