//! Prices genomes for a search, and counts what that takes.

use std::collections::hash_map::Entry;

use super::genome::Genome;
use super::layout::{self, Sunk};
use super::trees::{Analysed, Trees, tiles_of};
use super::{Found, Task};
use crate::chip::{Bytes, Memory, fits};
use crate::cost::Pricer;
use crate::mapper::objective::{Score, Totals};

/// Analysing a tree takes about as long as counting this many tilings of it, and timing one this many.
const TRIALS_A_TREE: u64 = 12;
const TRIALS_A_TIMING: u64 = 2;
const TRIALS_A_POLL: u64 = 64;
/// The pricer's effort that counts as one more trial.
const EFFORT_A_TRIAL: usize = 400;
const STEPS_A_TRIAL: usize = 500;
/// After a tiling that takes this much counting, the clock is read at once.
const LONG_EFFORT: usize = 1 << 14;
/// A search that has analysed so many forgets them. On cores, each may take tens of kilobytes.
const MOST_TREES: usize = 1500;

#[derive(Clone)]
pub(super) struct Candidate {
    pub genome: Genome,
    pub score: Score,
    /// The room that it takes: see [`Trials::pressure`].
    pub bytes: u64,
    pub sunk: Sunk,
}

impl Candidate {
    pub(super) fn better(self, other: Self) -> Self {
        if other.score < self.score { other } else { self }
    }
}

pub(super) struct Trials<'a> {
    pub task: &'a Task<'a>,
    /// Until it is set, nothing is timed, and ties go to less room. That leaves more for the tiles
    /// that matter.
    pub is_timed: bool,
    /// That in the scratchpad.
    pub room: u64,
    trees: Trees,
    /// With the id of the tree that it was last turned to.
    pricer: Option<(Pricer, usize)>,
    /// A score at which the search stops.
    enough: f64,
    start: u64,
    pub spent: u64,
    next_poll: u64,
    limit: u64,
}

impl<'a> Trials<'a> {
    pub(super) fn new(task: &'a Task<'a>) -> Self {
        Self {
            task,
            is_timed: task.weights.counts_time(),
            room: task.room[Memory::Scratchpad as usize],
            trees: Trees::new(task.roles),
            pricer: None,
            enough: task.floor,
            start: 0,
            spent: 0,
            next_poll: 0,
            limit: task.trials,
        }
    }

    pub(super) fn is_half_spent(&mut self) -> bool {
        self.is_spent() || self.spent - self.start >= (self.limit - self.start) / 2
    }

    /// From now on ties go to less latency. That gets the trials that are left, or half as many again.
    pub(super) fn start_timing(&mut self) {
        let trials = self.task.trials;
        (self.is_timed, self.start, self.next_poll) = (true, self.spent, 0);
        (self.limit, self.enough) = (trials.max(self.spent + trials / 2), f64::NEG_INFINITY);
    }

    /// What it took to find a first tree that fits leaves as many trials to improve that.
    pub(super) fn begin_anew(&mut self) {
        if self.limit > 0 {
            (self.limit, self.start) = (self.limit + self.spent - self.start, self.spent);
        }
    }

    /// Lets it stop at so much above the floor.
    pub(super) fn settle_for(&mut self, share: f64) {
        self.enough = self.task.floor * (1.0 + share);
    }

    pub(super) fn is_spent(&mut self) -> bool {
        if self.spent >= self.next_poll {
            self.next_poll = self.spent + TRIALS_A_POLL;
            self.limit = if (self.task.has_time)() { self.limit } else { 0 };
        }
        self.spent >= self.limit
    }

    pub(super) fn fits(&self, candidate: &Candidate) -> bool {
        candidate.bytes <= self.room
    }

    /// All the memories' use as one number, on the scratchpad's scale: the fullest one's if they all
    /// fit, and else the room and all that is too much.
    #[inline]
    fn pressure(room: Bytes, bytes: Bytes) -> u64 {
        let (mut fullest, mut excess) = (bytes[0].min(room[0]), bytes[0].saturating_sub(room[0]));
        for memory in (1..bytes.len()).filter(|&memory| bytes[memory] > 0) {
            let scaled =
                |own: u64| (own as f64 * room[0] as f64 / room[memory].max(1) as f64).ceil() as u64;
            fullest = fullest.max(scaled(bytes[memory]).min(room[0]));
            excess = excess.saturating_add(scaled(bytes[memory].saturating_sub(room[memory])));
        }
        fullest.saturating_add(excess)
    }

    /// Whether or not it fits, with a floor for its latency. `None` if it is illegal otherwise.
    pub(super) fn counted(&mut self, genome: Genome) -> Option<Candidate> {
        self.priced(genome, [f64::NEG_INFINITY; 3])
    }

    /// The same, but with its true score if it fits.
    pub(super) fn tried(&mut self, genome: Genome) -> Option<Candidate> {
        self.priced(genome, [f64::INFINITY; 3])
    }

    /// Timing is dear, so only what fits and could score less than `bar` is timed.
    pub(super) fn priced(&mut self, genome: Genome, bar: Score) -> Option<Candidate> {
        let task = self.task;
        if self.trees.count() >= MOST_TREES {
            (self.trees, self.pricer) = (Trees::new(task.roles), None);
        }
        let (analysed, is_new) = self.trees.of(task, &genome);
        self.spent += 1 + if is_new { TRIALS_A_TREE } else { 0 };
        let Analysed { id, plan, sources, sunk, latencies } = analysed?;
        let (pricer, turned_to) = self.pricer.get_or_insert_with(|| (Pricer::hurried(plan), *id));
        if std::mem::replace(turned_to, *id) != *id {
            pricer.turn_to(plan);
        }
        let tiles = tiles_of(task, &genome, sources);
        let counted = pricer.counted(plan, &tiles);
        // What timing takes depends on what other threads have timed, so it is charged by this too.
        let trials = (pricer.counts.effort / EFFORT_A_TRIAL) as u64;
        self.spent += trials;
        let scored = counted.and_then(|figures| {
            let (mut totals, bytes) =
                (Totals::from(figures), Self::pressure(task.room, figures.placed_bytes));
            if !self.is_timed {
                return Some((
                    [task.weights.score(totals)[0], totals.dram_bytes, bytes as f64],
                    bytes,
                ));
            }
            if bytes <= self.room && task.weights.score(totals) < bar {
                totals.latency = match latencies.entry(tiles) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(new) => {
                        let timed = pricer.timed(plan, figures);
                        self.spent += TRIALS_A_TIMING * (1 + trials)
                            + (pricer.steps_timed() / STEPS_A_TRIAL) as u64;
                        *new.insert(timed?.latency)
                    }
                };
                totals.energy += task.chip.leaked(totals.latency - figures.latency);
            }
            Some((task.weights.score(totals), bytes))
        });
        if pricer.take_effort() > LONG_EFFORT {
            self.next_poll = 0;
        }
        let (score, bytes) = scored?;
        if score[0] <= self.enough && score < bar && bytes <= self.room {
            self.limit = 0;
        }
        Some(Candidate { genome, score, bytes, sunk: *sunk })
    }

    pub(super) fn without_idle_loops(&mut self, mut best: Candidate) -> Candidate {
        for variable in 0..self.task.space.variables() {
            if self.task.space.has_loops(&best.genome, variable) {
                let without = best.genome.with_rung(variable, self.task.space.whole(variable));
                let without = self.priced(without, best.score.map(f64::next_up));
                best = without.filter(|x| self.fits(x) && x.score <= best.score).unwrap_or(best);
            }
        }
        best
    }

    /// Makes the tree, and prices it as a user would. `None` if it then does not do.
    pub(super) fn found(&mut self, Candidate { genome, .. }: Candidate) -> Option<Found> {
        let Analysed { plan, sources, .. } = self.trees.of(self.task, &genome).0?;
        let figures = Pricer::new(plan).figures(plan, &tiles_of(self.task, &genome, sources))?;
        let (tree, bytes) = (layout::tree(self.task, &genome)?.nodes, figures.placed_bytes);
        fits(bytes, self.task.room).then(|| Found { tree, genome, totals: figures.into(), bytes })
    }
}
