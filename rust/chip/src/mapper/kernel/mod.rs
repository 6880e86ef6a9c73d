//! Finds a good tree for one segment.
//!
//! A *genome* gives each op its loops, their order and their tiles. `space` says what genomes there
//! are, `layout` turns one into a tree, `trials` prices it, `fitting` shrinks it until it
//! fits, and `descent` improves it. For the map space, `genes` writes a genome as numbers, `repair`
//! makes any of them fit quickly, and `inverse` finds the genome of a tree.

mod descent;
mod fitting;
mod genes;
mod genome;
mod inverse;
mod ladder;
mod layout;
mod moves;
mod repair;
mod space;
mod starts;
mod trees;
mod trials;

use std::hash::{Hash, Hasher};

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

pub(super) use genes::{Lever, Wiring, tiling_traits};
pub use genes::{MOST_TILE_GENE, Trait};
pub(super) use genome::Genome;
pub(super) use inverse::genome_of;
pub(super) use repair::{plan_of, repaired, tree_of};
pub use space::Band;
pub(super) use space::Space;
pub(super) use trees::Trees;

use super::constraints::Rule;
use super::objective::{Objective, Totals, Weights};
use crate::chip::{Bytes, Chip};
use crate::tree::Node;
use crate::workload::Workload;
use trials::{Candidate, Trials};

/// How many of the best starting points are followed to the end.
const DESCENTS: usize = 3;
/// A start this much worse than the best is not followed.
const HOPELESS: f64 = 1.5;
/// A kernel's first search for latency stops this near to its floor. Later ones go on.
const NEAR_ENOUGH: f64 = 0.01;
/// One shake in this many starts afresh, from a usual kind of tree.
const RESTART_ODDS: usize = 5;

/// What one of a segment's tensors is to the kernels around it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Role {
    pub is_resident: bool,
    /// Held from this kernel on.
    pub is_kept: bool,
    /// Made here, and wanted in DRAM.
    pub is_needed: bool,
}

impl Role {
    pub(super) fn is_held(self) -> bool {
        self.is_resident || self.is_kept
    }

    /// Ten to a number.
    pub(super) fn packed(roles: &[Self]) -> impl Iterator<Item = i32> {
        let bits = |x: &Self| {
            i32::from(x.is_resident) | i32::from(x.is_kept) << 1 | i32::from(x.is_needed) << 2
        };
        roles.chunks(10).map(move |own| own.iter().fold(0, |all, x| all << 3 | bits(x)))
    }
}

impl Hash for Role {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Self::hash_slice(&[*self], state);
    }

    fn hash_slice<H: Hasher>(roles: &[Self], state: &mut H) {
        Self::packed(roles).for_each(|own| state.write_i32(own));
    }
}

pub(super) struct Task<'a> {
    /// The segment alone.
    pub workload: &'a Workload,
    pub chip: &'a Chip,
    pub space: &'a Space,
    pub roles: &'a [Role],
    pub room: Bytes,
    pub weights: Weights,
    /// No tree scores less.
    pub floor: f64,
    /// Neither limit stops the search for a first tree that fits.
    pub trials: u64,
    pub has_time: &'a dyn Fn() -> bool,
}

impl<'a> Task<'a> {
    /// With no trials, and for the least traffic.
    pub(super) fn unsearched(
        workload: &'a Workload,
        chip: &'a Chip,
        space: &'a Space,
        roles: &'a [Role],
        room: Bytes,
    ) -> Self {
        let weights = Objective::Traffic.weights(chip, Totals::default());
        Self {
            workload,
            chip,
            space,
            roles,
            room,
            weights,
            floor: 0.0,
            trials: 0,
            has_time: &|| true,
        }
    }

    /// A tensor that is held in the scratchpad does not.
    fn takes_buffers(&self, tensor: usize) -> bool {
        self.space.has_shared || !self.roles[tensor].is_held()
    }
}

pub(super) struct Found {
    pub genome: Genome,
    pub tree: Vec<Node>,
    pub totals: Totals,
    /// The room that it takes.
    pub bytes: Bytes,
}

/// Without a `seed`, it descends from `starts` and from the usual kinds of tree. With one, it
/// shakes the best of `starts` at random and descends again, until its trials are spent. Also says how
/// many it took.
pub(super) fn search(
    task: &Task<'_>,
    starts: &[&Genome],
    seed: Option<u64>,
) -> (Option<Found>, u64) {
    let mut trials = Trials::new(task);
    (best_of(&mut trials, starts, seed), trials.spent)
}

fn best_of(trials: &mut Trials<'_>, starts: &[&Genome], seed: Option<u64>) -> Option<Found> {
    if trials.is_timed && seed.is_none() {
        trials.settle_for(NEAR_ENOUGH);
    }
    let mut best = trials.searched(starts, seed)?;
    if !trials.is_timed {
        // The least traffic or energy is known. Many trees have it, and one of them is quickest.
        trials.start_timing();
        let doubled = Genome { single: 0, lone: 0, ..best.genome.clone() };
        let starts: Vec<_> =
            [&best.genome, &doubled].into_iter().chain(starts.iter().copied()).collect();
        best = trials.searched(&starts, seed)?;
    }
    let best = trials.without_idle_loops(best);
    trials.found(best)
}

impl Trials<'_> {
    fn searched(&mut self, starts: &[&Genome], seed: Option<u64>) -> Option<Candidate> {
        let space = self.task.space;
        let usual = space.usual_genomes(self.is_timed);
        let (mut fitted, is_one_op) = (Vec::<Candidate>::new(), space.kinds.len() == 1);
        let given = starts.iter().copied().chain(usual.iter().filter(|_| seed.is_none()));
        for (at, genome) in given.enumerate() {
            let is_over = match fitted.is_empty() {
                // Once the budget is spent, the smallest tiles decide whether anything fits.
                true => (at == 1 && is_one_op || self.is_spent()) && self.is_hopeless(),
                false => self.is_half_spent(),
            };
            if is_over {
                break;
            }
            let start = self.fitted(genome.clone());
            if start.is_some() && fitted.is_empty() {
                self.begin_anew();
            }
            fitted.extend(start.map(|start| self.grown(start)));
        }
        if fitted.is_empty() && (!self.is_hopeless() || !is_one_op && !self.is_spent()) {
            fitted.extend(self.fitted(space.smallest_genome()).map(|start| self.grown(start)));
        }
        fitted.sort_by(|a, b| a.score.partial_cmp(&b.score).expect("no score is NaN"));
        fitted.dedup_by(|a, b| a.score[..2] == b.score[..2]);
        let least = fitted.first()?.score[0];
        let hopeful =
            fitted.into_iter().take(DESCENTS).filter(|start| start.score[0] <= HOPELESS * least);
        let mut best = hopeful.map(|start| self.descended(start)).reduce(Candidate::better)?;

        let Some(seed) = seed else { return Some(best) };
        let (mut random, mut current) = (Xoshiro256PlusPlus::seed_from_u64(seed), best.clone());
        while !self.is_spent() {
            let shaken = match usual.get(random.random_range(0..RESTART_ODDS * usual.len())) {
                Some(afresh) => self.fitted(afresh.clone()).map(|start| self.grown(start)),
                None => self.fitted(space.shaken(&current.genome, self.is_timed, &mut random)),
            };
            let Some(shaken) = shaken else { continue };
            let next = self.descended(shaken);
            // Now and then a slightly worse tree is the way to a better one.
            let figure = usize::from(next.score[0] == current.score[0]);
            if next.score[figure] <= current.score[figure] * (1.0 + 0.02 * random.random::<f64>()) {
                current = next.clone();
            }
            best = best.better(next);
        }
        Some(best)
    }
}

/// The most usual kind of tree, shrunk until it fits.
pub(super) fn first_that_fits(task: &Task<'_>) -> Option<Found> {
    let mut trials = Trials::new(task);
    let usual = task.space.usual_genomes(trials.is_timed).swap_remove(0);
    let fitted = trials.fitted(usual).or_else(|| trials.fitted(task.space.smallest_genome()))?;
    trials.found(fitted)
}

/// The tree with the smallest tiles, and nothing held. [`search`] is sure to find one in its room.
pub(super) fn smallest(workload: &Workload, chip: &Chip, rules: &[Rule]) -> Option<Found> {
    let (space, roles) =
        (Space::new(workload, chip, rules, false), vec![Role::default(); workload.tensors.len()]);
    let task = Task::unsearched(workload, chip, &space, &roles, [u64::MAX; 3]);
    let mut trials = Trials::new(&task);
    trials.counted(task.space.smallest_genome()).and_then(|smallest| trials.found(smallest))
}
