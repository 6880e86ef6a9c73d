//! When a program ends: `end = max(unit free, waits) + duration` for every instruction, without
//! visiting most of them.
//!
//! A trip of a repeat maps clocks to clocks by sums and maxima alone. So once a trip moves them all
//! on by the same time, every later trip does too, and the timer jumps over those. Times are whole
//! ticks, which makes that test exact.
//!
//! That still plays a few trips of each loop, and so very many of a deep nest. There a block that is
//! played often is turned into its *paths*: the longest from each clock before it to each after it.
//!
//! Several lanes, each with its own durations and trips, take the same steps. A repeat goes on until
//! the last is through it, and then gives the others back the clocks with which they finished.

use smallvec::SmallVec;

use super::instructions::Trips;
use super::steps::{Block, FIRST_OF_SITES, GATHERED, NEVER, Step, Timer, UNREAD, ZERO};
use crate::lanes::Lanes;

/// A steady state with a longer period is played in full.
const LONGEST_PERIOD: usize = 12;
/// How many steps one timing may take.
const MOST_EFFORT: usize = 1 << 27;
/// A timing that has taken so many starts to look for blocks that are worth their paths. One of
/// several lanes gives up.
const LONG: usize = 1 << 14;

#[derive(Clone, Debug)]
enum Habit<T> {
    /// How often it has taken longer than its paths would.
    Played(usize),
    /// From one clock to another, in so many ticks.
    Paths(Vec<(usize, usize, T)>),
}

/// The memory for timing.
#[derive(Debug, Default)]
pub struct Clocks<T = i64> {
    now: Vec<T>,
    durations: Vec<T>,
    /// What a wait adds, if it is for an end and if it is for a result.
    fills: [T; 2],
    /// A stack of the clocks after the latest trips of each repeat that is under way.
    seen: Vec<T>,
    /// Likewise, of those with which lanes have finished.
    kept: Vec<T>,
    /// For each block that has been steady, where `steady_states` has it: a mask of the lanes in
    /// which it has been, its gain a trip, and its clocks.
    steady: Vec<Option<usize>>,
    steady_states: Vec<T>,
    /// For each block, once the timing is long.
    habits: Vec<Habit<T>>,
    /// The work of the last timing, in steps.
    pub effort: usize,
}

impl Timer {
    /// The ticks from its start to its last result, which must be under 2^58, in the lanes of the
    /// mask `live`. `None` if that takes too long to find.
    #[inline(always)]
    pub fn ticks<T: Lanes>(
        &self,
        clocks: &mut Clocks<T>,
        fill: T,
        trips: &[T],
        live: T,
    ) -> Option<T> {
        clocks.now.resize(self.clock_count, T::default());
        for (at, time) in clocks.now.iter_mut().enumerate() {
            *time = T::splat(if at < FIRST_OF_SITES as usize { 0 } else { NEVER }).in_turn();
        }
        clocks.seen.clear();
        clocks.kept.clear();
        clocks.habits.clear();
        clocks.steady.clear();
        clocks.steady.resize(self.blocks.len(), None);
        clocks.steady_states.clear();
        (clocks.fills[1], clocks.effort) = (fill, 0);
        Timing { timer: self, trips, clocks }.play(self.blocks.len() - 1, &live)?;
        let mut end = T::splat(0);
        for &time in &clocks.now {
            end = end.later(time).in_turn();
        }
        Some(end)
    }
}

impl<T: Lanes> Clocks<T> {
    /// For each of so many amounts, to be set for the next timing.
    #[inline(always)]
    pub fn durations(&mut self, amounts: usize) -> &mut [T] {
        if self.durations.len() <= amounts {
            self.durations.resize(1 + amounts, T::splat(0));
        }
        &mut self.durations[1..=amounts]
    }

    /// Takes the steps up to the first repeat, and returns the rest.
    #[inline(always)]
    fn advance<'a>(&mut self, mut steps: &'a [Step]) -> &'a [Step] {
        // Masking with a length that is a power of two spares the bounds checks.
        let mask = self.now.len() - 1;
        let (now, durations) = (&mut self.now[..=mask], &self.durations[..]);
        while let [
            Step::Time { waits: [a, b, c], is_for_result, duration, unit, ends },
            later @ ..,
        ] = steps
        {
            let at = |clock: u32| clock as usize & mask;
            // One lane is quicker to compute than to skip.
            let mut end = now[at(*a)];
            if !T::IS_WIDE || *is_for_result {
                end = end.plus(self.fills[usize::from(*is_for_result)]);
            }
            end = end.later(now[at(*b)]);
            if !T::IS_WIDE || *c != ZERO || *unit <= GATHERED {
                end = end.later(now[at(*c)]);
            }
            end = end.plus(durations[*duration as usize]);
            now[at(*unit)] = end;
            if ends.len > 0 {
                if ends.len > 1 {
                    for age in (2..ends.len).rev() {
                        now[at(ends.start + age)] = now[at(ends.start + age - 1)];
                    }
                    now[at(ends.start + 1)] = now[at(ends.start)];
                }
                now[at(ends.start)] = end;
            }
            steps = later;
        }
        steps
    }

    #[inline(always)]
    fn shift(&mut self, block: &Block, ticks: T) {
        for &clock in &block.clocks {
            self.now[clock as usize] = self.now[clock as usize].plus(ticks);
        }
    }
}

#[inline(always)]
fn copy<T: Copy>(now: &[T], clocks: &[u32], to: &mut Vec<T>) {
    for &clock in clocks {
        // `push` would copy a vector twice.
        to.extend_from_slice(std::slice::from_ref(&now[clock as usize]));
    }
}

struct Timing<'a, T> {
    timer: &'a Timer,
    trips: &'a [T],
    clocks: &'a mut Clocks<T>,
}

impl<T: Lanes> Timing<'_, T> {
    #[inline(always)]
    fn run(&mut self, at: usize, live: &T) -> Option<()> {
        match self.clocks.effort < LONG {
            true => self.play(at, live),
            false if T::IS_WIDE => None,
            false => self.run_by_habit(at),
        }
    }

    #[cold]
    fn run_by_habit(&mut self, at: usize) -> Option<()> {
        let Clocks { now, habits, effort, .. } = self.clocks;
        habits.resize(self.timer.blocks.len(), Habit::Played(0));
        match habits[at] {
            Habit::Paths(ref paths) => {
                let before: SmallVec<[T; 64]> = now[..].into();
                paths.iter().for_each(|&(_, to, _)| now[to] = T::splat(i64::MIN));
                for &(from, to, ticks) in paths {
                    now[to] = now[to].later(before[from].plus(ticks));
                }
                *effort += 1 + paths.len() / 2;
                (*effort <= MOST_EFFORT).then_some(())
            }
            // Finding them takes one play for each clock.
            Habit::Played(times) if times > now.len() => {
                self.clocks.habits[at] = Habit::Paths(self.paths(at)?);
                self.run_by_habit(at)
            }
            Habit::Played(times) => {
                let (before, worth) = (*effort, now.len() * now.len() / 4);
                self.play(at, &T::splat(-1))?;
                self.clocks.habits[at] =
                    Habit::Played(times + usize::from(self.clocks.effort - before > worth));
                Some(())
            }
        }
    }

    /// Plays a block from each clock alone, with all the others far in the past.
    fn paths(&mut self, at: usize) -> Option<Vec<(usize, usize, T)>> {
        let (present, mut paths) = (self.clocks.now.clone(), Vec::new());
        for from in 0..present.len() {
            self.clocks.now.fill(T::splat(NEVER));
            self.clocks.now[from] = T::splat(0);
            self.play(at, &T::splat(-1))?;
            let reached = self.clocks.now.iter().enumerate().filter(|x| x.1.exceeds(-1).any());
            paths.extend(
                reached.filter(|x| x.0 > GATHERED as usize).map(|(to, &time)| (from, to, time)),
            );
        }
        self.clocks.now = present;
        Some(paths)
    }

    fn play(&mut self, at: usize, live: &T) -> Option<()> {
        let block = &self.timer.blocks[at];
        self.clocks.effort += block.steps.len() + 1;
        if self.clocks.effort > MOST_EFFORT {
            return None;
        }
        let mut steps = &self.timer.steps[block.steps.clone()];
        T::run(
            #[inline(always)]
            move || {
                while let [Step::Repeat { trips, block }, later @ ..] = self.clocks.advance(steps) {
                    match *trips {
                        Trips::Fixed(count) if self.timer.blocks[*block as usize].is_played() => {
                            for _ in 0..count {
                                self.run(*block as usize, live)?;
                            }
                        }
                        _ => self.repeat(*block as usize, *trips, live)?,
                    }
                    steps = later;
                }
                Some(())
            },
        )
    }

    #[inline(always)]
    fn repeat(&mut self, at: usize, trips: Trips, live: &T) -> Option<()> {
        let block = &self.timer.blocks[at];
        let mut left = live.and(match trips {
            Trips::Fixed(count) => T::splat(count.into()),
            Trips::Of { run, less } => self.trips[run as usize].minus(T::splat(less.into())),
        });
        let (base, first_kept) = (self.clocks.seen.len(), self.clocks.kept.len());
        // `in_a_row` says how many of the latest in `seen` have no jump between them.
        let (mut going, mut in_a_row) = (left.exceeds(0), T::splat(0));
        if !going.any() {
            return Some(());
        }
        loop {
            self.run(at, &going)?;
            left = left.minus(going.and(T::splat(1)));
            if !block.is_played() && left.any() {
                left = self.skip_known(at, left);
                if left.any() {
                    self.note(block, base);
                    in_a_row = in_a_row.plus(T::splat(1));
                    let trips = self.jump(at, base, left, in_a_row)?;
                    (left, in_a_row) = (left.minus(trips), in_a_row.without(trips.exceeds(0)));
                }
            }
            if !left.any() {
                break;
            }
            if T::IS_WIDE && going.without(left.exceeds(0)).any() {
                self.keep(block, first_kept, going);
                going = left.exceeds(0);
            }
        }
        let Clocks { now, seen, kept, .. } = self.clocks;
        if T::IS_WIDE {
            for (&clock, &own) in block.clocks.iter().zip(&kept[first_kept..]) {
                now[clock as usize] = going.choose(now[clock as usize], own);
            }
            kept.truncate(first_kept);
        }
        seen.truncate(base);
        Some(())
    }

    #[inline(always)]
    fn note(&mut self, block: &Block, base: usize) {
        let (Clocks { now, seen, .. }, width) = (&mut *self.clocks, block.clocks.len());
        if seen.len() - base == width * (2 * LONGEST_PERIOD + 1) {
            seen.drain(base..base + width);
        }
        copy(now, &block.clocks, seen);
    }

    /// Puts aside the clocks of some lanes.
    #[inline(always)]
    fn keep(&mut self, block: &Block, first: usize, lanes: T) {
        let Clocks { now, kept, .. } = self.clocks;
        if kept.len() == first {
            return copy(now, &block.clocks, kept);
        }
        for (&clock, own) in block.clocks.iter().zip(&mut kept[first..]) {
            *own = lanes.choose(now[clock as usize], *own);
        }
    }

    /// Ends a repeat whose clocks stand to each other as they did when it was last steady. Returns
    /// the trips that are then left.
    #[inline(always)]
    fn skip_known(&mut self, at: usize, left: T) -> T {
        let (Clocks { now, steady, steady_states, .. }, block) =
            (&*self.clocks, &self.timer.blocks[at]);
        let Some([known, gain, then @ ..]) = steady[at].map(|start| &steady_states[start..]) else {
            return left;
        };
        let (first, mut apart) = (now[block.clocks[0] as usize].minus(then[0]), T::splat(0));
        for (&clock, &then) in block.clocks.iter().zip(then) {
            apart = apart.or(now[clock as usize].minus(then).minus(first)).in_turn();
        }
        let trips = left.and(*known).and(apart.equals(T::splat(0)));
        if trips.any() {
            self.clocks.shift(block, gain.times(trips));
        }
        left.minus(trips)
    }

    /// Notes that in some lanes a block is steady as its clocks now stand, unless it has been before.
    #[inline(always)]
    fn note_steady(&mut self, at: usize, lanes: T, gain: T) {
        let (Clocks { now, steady, steady_states: states, .. }, own) =
            (&mut *self.clocks, &self.timer.blocks[at].clocks);
        let Some(start) = steady[at] else {
            steady[at] = Some(states.len());
            states.push(lanes);
            states.push(gain);
            return copy(now, own, states);
        };
        let new = lanes.without(states[start]);
        if new.any() {
            states[start] = states[start].or(new);
            states[start + 1] = new.choose(gain, states[start + 1]);
            for (&clock, then) in own.iter().zip(&mut states[start + 2..]) {
                *then = new.choose(now[clock as usize], *then);
            }
        }
    }

    /// The trips jumped over, where the latest ones show a steady state.
    #[inline(always)]
    fn jump(&mut self, at: usize, base: usize, left: T, in_a_row: T) -> Option<T> {
        let block = &self.timer.blocks[at];
        let (width, zero) = (block.clocks.len(), T::splat(0));
        let (mut open, mut jumped) = (T::splat(-1), zero);
        for period in 1..=LONGEST_PERIOD {
            let trips = period as i64;
            open = open.and(in_a_row.exceeds(2 * trips - 1)).and(left.exceeds(trips - 1));
            if !open.any() {
                break;
            }
            let seen = &self.clocks.seen[base..];
            let after = |back: usize| &seen[seen.len() - (1 + back * period) * width..][..width];
            let (new, old) = (after(0), after(1));
            let (first, mut uneven) = (new[0].minus(old[0]), zero);
            for (&new, &old) in new.iter().zip(old) {
                uneven = uneven.or(new.minus(old).minus(first)).in_turn();
            }
            let even = open.and(uneven.equals(zero));
            open = open.without(even);
            let mut on_line =
                open.and(in_a_row.exceeds(2 * trips)).and(left.exceeds(5 * trips - 1));
            if on_line.any() {
                let mut bend = zero;
                let older = after(2);
                for at in 0..width {
                    bend =
                        bend.or(new[at].minus(old[at]).minus(old[at].minus(older[at]))).in_turn();
                }
                on_line = on_line.and(bend.equals(zero));
            }
            if even.any() {
                if period == 1 {
                    self.note_steady(at, even, first);
                }
                let periods = even.and(if period == 1 { left } else { left.each(|x| x / trips) });
                self.clocks.shift(block, first.times(periods));
                jumped = jumped.plus(periods.times(T::splat(trips)));
            }
            if on_line.any() {
                let most = on_line.and(if period == 1 { left } else { left.each(|x| x / trips) });
                jumped = jumped.plus(self.follow_line(at, period, &most)?.times(T::splat(trips)));
                open = open.without(on_line);
            }
        }
        Some(jumped)
    }

    /// Jumps over the periods for which unequal gains last, as while one unit uses up its lead.
    ///
    /// A period is a convex function of the clocks, and has been on one line twice. If it is on that
    /// line again further on, it is so all the way.
    #[inline(never)]
    fn follow_line(&mut self, at: usize, period: usize, most: &T) -> Option<T> {
        T::run(
            #[inline(always)]
            || {
                let own = &self.timer.blocks[at].clocks;
                let Clocks { now, seen, kept, .. } = self.clocks;
                let (first, mut steepest) = (kept.len(), T::splat(1));
                let (earlier, latest) = seen.split_at(seen.len() - own.len());
                let before = &earlier[earlier.len() - period * own.len()..];
                for ((&clock, &new), &old) in own.iter().zip(latest).zip(before) {
                    kept.push(now[clock as usize]);
                    kept.push(new.minus(old));
                    steepest = steepest
                        .zip(new.minus(old), |most, x| most.max(x.wrapping_abs()))
                        .in_turn();
                }
                let mut most = most.zip(steepest, |most, gain| {
                    if most.checked_mul(gain).is_some_and(|x| x <= 1 << 61) {
                        most
                    } else {
                        (1 << 61) / gain
                    }
                });
                let mut found = T::splat(0);
                while most.exceeds(2).any() {
                    let trying = most.exceeds(2);
                    self.go_along(own, first, most.minus(T::splat(1)));
                    for _ in 0..period {
                        self.run(at, &trying)?;
                    }
                    let Clocks { now, kept, .. } = self.clocks;
                    // These last held times of the trial, which may be later than any true one.
                    now[UNREAD as usize..=GATHERED as usize].fill(T::splat(0));
                    let mut holds = trying;
                    for (&clock, line) in own.iter().zip(kept[first..].chunks_exact(2)) {
                        holds = holds
                            .and(now[clock as usize].equals(line[0].plus(line[1].times(most))))
                            .in_turn();
                    }
                    (found, most) =
                        (found.or(most.and(holds)), most.each(|x| x / 2).without(holds));
                }
                self.go_along(own, first, found);
                self.clocks.kept.truncate(first);
                Some(found)
            },
        )
    }

    /// `kept` has the line from `first` on: a start and a gain for each of `own`.
    #[inline(always)]
    fn go_along(&mut self, own: &[u32], first: usize, periods: T) {
        let Clocks { now, kept, .. } = self.clocks;
        for (&clock, line) in own.iter().zip(kept[first..].chunks_exact(2)) {
            now[clock as usize] = line[0].plus(line[1].times(periods));
        }
    }
}
