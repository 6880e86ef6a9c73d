//! When a program ends: `end = max(unit free, waits) + duration` for every instruction, without
//! visiting most of them.
//!
//! A *clock* holds when a unit is free, or when one of a site's last few instructions ends. A trip of
//! a repeat maps clocks to clocks by sums and maxima alone. So once a trip moves them all on by the
//! same time, every later trip does too, and the timer jumps over those. Times are whole ticks, which
//! makes that test exact.

use std::ops::Range;

use smallvec::SmallVec;

use super::instructions::{Instruction, Item, Program, Trips};
use super::sites::{BARRIER, Wait};
use crate::plan::Unit;

/// A steady state with a longer period is played in full.
const LONGEST_PERIOD: usize = 12;
/// How many steps one timing may take.
const MOST_EFFORT: usize = 1 << 26;
/// A block that runs once, and has up to so many steps, is copied into its place.
const SHORT: usize = 48;

/// Clocks: one that stays 0, one that nothing reads, one for a long list of waits, and the units'.
const ZERO: u32 = 0;
const UNREAD: u32 = 1;
const GATHERED: u32 = 2;
const FIRST_UNIT: u32 = 3;
const FIRST_OF_SITES: u32 = FIRST_UNIT + 3;

/// Durations: none, the arrays' fill, and then one for each amount.
const NO_TIME: u32 = 0;
const FILL: u32 = 1;
const FIRST_AMOUNT: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Time { waits: [u32; 3], duration: u32, unit: u32, ends: Series },
    Repeat { trips: Trips, block: u32 },
}

/// The clocks of a site's last `len` instructions, the latest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Series {
    start: u32,
    len: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Block {
    steps: Range<usize>,
    /// The clocks that it sets and that matter afterwards.
    clocks: SmallVec<[u32; 12]>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Timer {
    steps: Vec<Step>,
    blocks: Vec<Block>,
    clock_count: usize,
    /// For each amount.
    pub units: Vec<Unit>,
}

/// The memory for timing.
#[derive(Debug, Default)]
pub struct Clocks {
    now: Vec<i64>,
    durations: Vec<i64>,
    /// A stack of the clocks after the latest trips of each repeat that is under way.
    seen: Vec<i64>,
    /// For each block that has been steady: its gain a trip, and where `steady_clocks` has its clocks.
    steady: Vec<Option<(i64, usize)>>,
    steady_clocks: Vec<i64>,
    /// The work of the last timing, in steps.
    pub effort: usize,
}

impl Timer {
    pub fn new(program: &Program, amounts: usize, units_overlap: bool) -> Self {
        let mut maker = Maker {
            program,
            units_overlap,
            series: vec![[Series::default(); 2]; program.sites.all.len()],
            timer: Self {
                steps: Vec::with_capacity(8 * program.blocks.len()),
                blocks: Vec::with_capacity(program.blocks.len()),
                clock_count: 0,
                units: vec![Unit::Dma; amounts],
            },
        };
        maker.allot_clocks();
        program.blocks.iter().for_each(|block| maker.add_block(block));
        maker.timer
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.steps[..]) + size_of_val(&self.blocks[..]) + self.units.len()
    }

    /// The ticks from its start to its last result, which must be under 2^61. `None` if that takes
    /// too long to find.
    #[inline]
    pub fn ticks(
        &self,
        clocks: &mut Clocks,
        fill: i64,
        durations: impl Iterator<Item = i64>,
        trips: &[u64],
    ) -> Option<i64> {
        clocks.now.clear();
        clocks.now.resize(self.clock_count, 0);
        clocks.durations.clear();
        clocks.durations.extend([0, fill]);
        clocks.durations.extend(durations);
        clocks.seen.clear();
        clocks.steady.clear();
        clocks.steady.resize(self.blocks.len(), None);
        clocks.steady_clocks.clear();
        clocks.effort = 0;
        Timing { timer: self, trips, clocks }.run(self.blocks.last()?)?;
        clocks.now.iter().copied().max()
    }
}

impl Clocks {
    /// Takes the steps up to the first repeat, and returns the rest.
    #[inline]
    fn advance<'a>(&mut self, mut steps: &'a [Step]) -> &'a [Step] {
        // Masking with a length that is a power of two spares the bounds checks.
        let mask = self.now.len() - 1;
        let (now, durations) = (&mut self.now[..=mask], &self.durations[..]);
        while let [Step::Time { waits: [a, b, c], duration, unit, ends }, later @ ..] = steps {
            let at = |clock: u32| clock as usize & mask;
            let end = now[at(*a)].max(now[at(*b)]).max(now[at(*c)]) + durations[*duration as usize];
            now[at(*unit)] = end;
            let mut newer = std::mem::replace(&mut now[at(ends.start)], end);
            let mut age = 1;
            while age < ends.len {
                newer = std::mem::replace(&mut now[at(ends.start + age)], newer);
                age += 1;
            }
            steps = later;
        }
        steps
    }
}

struct Maker<'a> {
    program: &'a Program,
    units_overlap: bool,
    /// For each site, those of its ends and of its results.
    series: Vec<[Series; 2]>,
    timer: Timer,
}

impl Maker<'_> {
    fn unit_clock(&self, unit: Option<Unit>) -> Option<u32> {
        unit.map(|unit| FIRST_UNIT + if self.units_overlap { unit as u32 } else { 0 })
    }

    /// A unit runs its instructions in order, so they need not wait for each other's ends.
    fn waits(&self, own: &Instruction) -> SmallVec<[Wait; 8]> {
        let sites = &self.program.sites;
        if own.site == BARRIER {
            return sites.barrier_waits().collect();
        }
        let unit = |site| self.unit_clock(sites.get(site).unit);
        let is_implied = |wait: &Wait| {
            !wait.is_for_result && unit(own.site).is_some() && unit(wait.site) == unit(own.site)
        };
        own.waits.iter().copied().filter(|wait| !is_implied(wait)).collect()
    }

    fn allot_clocks(&mut self) {
        for item in self.program.blocks.iter().flatten() {
            let Item::Instruction(own) = item else { continue };
            // The kernel itself waits for every result.
            let result = Some(self.program.sites.result(own.site)).filter(|x| x.is_for_result);
            for wait in self.waits(own).into_iter().chain(result) {
                let series =
                    &mut self.series[usize::from(wait.site)][usize::from(wait.is_for_result)];
                series.len = series.len.max(u32::from(wait.age) + 1);
            }
        }
        let mut next = FIRST_OF_SITES;
        for series in self.series.iter_mut().flatten() {
            series.start = if series.len == 0 { UNREAD } else { next };
            next += series.len;
        }
        self.timer.clock_count = (next as usize).next_power_of_two();
    }

    fn add_block(&mut self, items: &[Item]) {
        let start = self.timer.steps.len();
        for item in items {
            match *item {
                Item::Instruction(ref own) => self.add_instruction(own),
                Item::Repeat { trips, block, .. } => {
                    match (trips, self.timer.blocks[block].steps.clone()) {
                        (Trips::Fixed(count), steps) if count as usize * steps.len() <= SHORT => {
                            (0..count)
                                .for_each(|_| self.timer.steps.extend_from_within(steps.clone()));
                        }
                        _ => self.timer.steps.push(Step::Repeat { trips, block: block as u32 }),
                    }
                }
            }
        }
        self.timer
            .blocks
            .push(Block { steps: start..self.timer.steps.len(), clocks: SmallVec::new() });
        for at in start..self.timer.steps.len() {
            if let Step::Repeat { trips: Trips::Of { .. }, block } = self.timer.steps[at]
                && self.timer.blocks[block as usize].clocks.is_empty()
            {
                self.timer.blocks[block as usize].clocks = self.clocks_of(block as usize);
            }
        }
    }

    fn clocks_of(&self, block: usize) -> SmallVec<[u32; 12]> {
        let mut is_set: SmallVec<[bool; 64]> = smallvec::smallvec![false; self.timer.clock_count];
        let (mut blocks, mut at) = (SmallVec::<[usize; 16]>::from_elem(block, 1), 0);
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

    fn add_instruction(&mut self, own: &Instruction) {
        let site = self.program.sites.get(own.site);
        let (unit, [ends, results]) =
            (self.unit_clock(site.unit), self.series[usize::from(own.site)]);
        if unit.is_none() && ends.len == 0 {
            return;
        }
        let clock = |wait: Wait| {
            self.series[usize::from(wait.site)][usize::from(wait.is_for_result)].start
                + u32::from(wait.age)
        };
        let mut clocks: SmallVec<[u32; 8]> =
            self.waits(own).into_iter().map(clock).chain(unit).collect();
        let nothing = Series { start: UNREAD, len: 0 };
        while let [.., _, a, b, c] = clocks[..] {
            self.timer.steps.push(Step::Time {
                waits: [a, b, c],
                duration: NO_TIME,
                unit: GATHERED,
                ends: nothing,
            });
            clocks.truncate(clocks.len() - 3);
            clocks.push(GATHERED);
        }
        let waits = [0, 1, 2].map(|at| clocks.get(at).copied().unwrap_or(ZERO));
        if let Some((amount, unit)) = own.amount.zip(site.unit) {
            self.timer.units[amount as usize] = unit;
        }
        let duration = own.amount.map_or(NO_TIME, |amount| FIRST_AMOUNT + amount);
        self.timer.steps.push(Step::Time { waits, duration, unit: unit.unwrap_or(UNREAD), ends });
        if let Some(unit) = unit.filter(|_| results.len > 0) {
            let waits = [unit, ZERO, ZERO];
            self.timer.steps.push(Step::Time {
                waits,
                duration: FILL,
                unit: UNREAD,
                ends: results,
            });
        }
    }
}

struct Timing<'a> {
    timer: &'a Timer,
    trips: &'a [u64],
    clocks: &'a mut Clocks,
}

impl Timing<'_> {
    fn run(&mut self, block: &Block) -> Option<()> {
        self.clocks.effort += block.steps.len() + 1;
        if self.clocks.effort > MOST_EFFORT {
            return None;
        }
        let mut steps = &self.timer.steps[block.steps.clone()];
        while let [Step::Repeat { trips, block }, later @ ..] = self.clocks.advance(steps) {
            self.repeat(*block as usize, trips.value(self.trips))?;
            steps = later;
        }
        Some(())
    }

    fn repeat(&mut self, at: usize, mut left: u64) -> Option<()> {
        let block = &self.timer.blocks[at];
        let (base, width) = (self.clocks.seen.len(), block.clocks.len());
        while left > 0 {
            self.run(block)?;
            left -= 1;
            if left == 0 || block.clocks.is_empty() {
                continue;
            }
            if let Some(gain) = self.known_gain(at) {
                self.shift(block, gain * left as i64);
                break;
            }
            let Clocks { now, seen, .. } = self.clocks;
            if seen.len() - base == width * (2 * LONGEST_PERIOD + 1) {
                seen.drain(base..base + width);
            }
            seen.extend(block.clocks.iter().map(|&clock| now[clock as usize]));
            if let Some(trips) = self.jump(at, base, left)? {
                left -= trips;
                self.clocks.seen.truncate(base);
            }
        }
        self.clocks.seen.truncate(base);
        Some(())
    }

    /// That of a block whose clocks stand to each other as they did when it was last steady.
    #[inline]
    fn known_gain(&self, at: usize) -> Option<i64> {
        let (Clocks { now, steady, steady_clocks, .. }, own) =
            (&*self.clocks, &self.timer.blocks[at].clocks);
        let (gain, start) = steady[at]?;
        let mut shifts =
            own.iter().zip(&steady_clocks[start..]).map(|(&x, then)| now[x as usize] - then);
        let first = shifts.next()?;
        shifts.all(|shift| shift == first).then_some(gain)
    }

    #[inline]
    fn shift(&mut self, block: &Block, ticks: i64) {
        block.clocks.iter().for_each(|&clock| self.clocks.now[clock as usize] += ticks);
    }

    /// The trips jumped over, if the latest ones show a steady state.
    fn jump(&mut self, at: usize, base: usize, left: u64) -> Option<Option<u64>> {
        let block = &self.timer.blocks[at];
        let width = block.clocks.len();
        let count = (self.clocks.seen.len() - base) / width;
        for period in 1..=(count / 2).min(left as usize) {
            let after = |back: usize| {
                &self.clocks.seen[base + (count - 1 - back * period) * width..][..width]
            };
            let gains =
                |back: usize| after(back).iter().zip(after(back + 1)).map(|(new, old)| new - old);
            let (first, most) = (after(0)[0] - after(1)[0], left / period as u64);
            if gains(0).all(|gain| gain == first) {
                if period == 1 && self.clocks.steady[at].is_none() {
                    let Clocks { seen, steady, steady_clocks, .. } = self.clocks;
                    steady[at] = Some((first, steady_clocks.len()));
                    steady_clocks.extend_from_slice(&seen[seen.len() - width..]);
                }
                self.shift(block, first * most as i64);
                return Some(Some(most * period as u64));
            }
            if most > 4 && count > 2 * period && gains(0).eq(gains(1)) {
                let gains: SmallVec<[i64; 16]> = gains(0).collect();
                let periods = self.follow_line(block, period, &gains, most)?;
                return Some((periods > 0).then_some(periods * period as u64));
            }
        }
        Some(None)
    }

    /// Jumps over the periods for which unequal gains last, as while one unit uses up its lead.
    ///
    /// A period is a convex function of the clocks, and has been on one line twice. If it is on that
    /// line again further on, it is so all the way.
    fn follow_line(
        &mut self,
        block: &Block,
        period: usize,
        gains: &[i64],
        mut most: u64,
    ) -> Option<u64> {
        let start: SmallVec<[i64; 16]> =
            block.clocks.iter().map(|&x| self.clocks.now[x as usize]).collect();
        let line = |periods: u64| {
            let times =
                start.iter().zip(gains).map(move |(time, gain)| time + gain * periods as i64);
            block.clocks.iter().map(|&clock| clock as usize).zip(times)
        };
        let steepest = gains.iter().fold(1, |most, gain| gain.unsigned_abs().max(most));
        most = most.min((1 << 61) / steepest);
        while most > 2 {
            line(most - 1).for_each(|(clock, time)| self.clocks.now[clock] = time);
            (0..period).try_for_each(|_| self.run(block))?;
            // These last held times of the trial, which may be later than any true one.
            self.clocks.now[UNREAD as usize..=GATHERED as usize].fill(0);
            if line(most).all(|(clock, time)| self.clocks.now[clock] == time) {
                return Some(most);
            }
            most /= 2;
        }
        line(0).for_each(|(clock, time)| self.clocks.now[clock] = time);
        Some(0)
    }
}
