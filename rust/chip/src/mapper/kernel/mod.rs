//! Finds a good tree for one segment.
//!
//! A *genome* gives each op its loops, their order and their tiles. `space` says what genomes there
//! are, `layout` turns one into a tree, `trials` prices it, `fitting` shrinks it until it
//! fits, and `descent` improves it.

mod descent;
mod fitting;
mod genome;
mod ladder;
mod layout;
mod moves;
mod space;
mod trials;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

pub(super) use genome::Genome;
pub(super) use space::Space;

use super::objective::{Objective, Totals, Weights};
use crate::chip::Chip;
use crate::tree::Node;
use crate::workload::Workload;
use trials::{Candidate, Trials};

/// How many of the best starting points are followed to the end.
const DESCENTS: usize = 3;
/// A start this much worse than the best is not followed.
const HOPELESS: f64 = 1.5;
/// One shake in this many starts afresh, from a usual kind of tree.
const RESTART_ODDS: usize = 5;

/// What one of a segment's tensors is to the kernels around it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Role {
    pub is_resident: bool,
    /// Held from this kernel on.
    pub is_kept: bool,
    /// Made here, and wanted in DRAM.
    pub is_needed: bool,
}

pub(super) struct Task<'a> {
    /// The segment alone.
    pub workload: &'a Workload,
    pub chip: &'a Chip,
    pub space: &'a Space,
    pub roles: &'a [Role],
    pub room: u64,
    pub weights: Weights,
    /// No tree scores less.
    pub floor: f64,
    /// Neither limit stops the search for a first tree that fits.
    pub trials: u64,
    pub has_time: &'a dyn Fn() -> bool,
}

pub(super) struct Found {
    pub genome: Genome,
    pub tree: Vec<Node>,
    pub totals: Totals,
    pub peak_bytes: u64,
}

/// Without a `seed`, it descends from `starts` and from the usual kinds of tree. With one, it
/// shakes the best of `starts` at random and descends again, until its trials are spent.
pub(super) fn search(task: &Task<'_>, starts: &[&Genome], seed: Option<u64>) -> Option<Found> {
    let mut trials = Trials::new(task);
    let usual = task.space.usual_genomes();
    let mut fitted: Vec<Candidate> = Vec::new();
    for genome in starts.iter().copied().chain(usual.iter().filter(|_| seed.is_none())).cloned() {
        if fitted.is_empty() || trials.spent() < task.trials / 2 && !trials.is_spent() {
            fitted.extend(trials.fitted(genome).map(|start| trials.grown(start)));
        }
    }
    if fitted.is_empty() {
        fitted.extend(trials.fitted(task.space.smallest_genome()).map(|start| trials.grown(start)));
    }
    fitted.sort_by(|a, b| a.score.partial_cmp(&b.score).expect("no score is NaN"));
    fitted.dedup_by(|a, b| a.score[0] == b.score[0]);
    let least = fitted.first()?.score[0];
    let hopeful =
        fitted.into_iter().take(DESCENTS).filter(|start| start.score[0] <= HOPELESS * least);
    let mut best = hopeful.map(|start| trials.descended(start)).reduce(Candidate::better)?;

    if let Some(seed) = seed {
        let (mut random, mut current) = (Xoshiro256PlusPlus::seed_from_u64(seed), best.clone());
        while !trials.is_spent() {
            let shaken = match usual.get(random.random_range(0..RESTART_ODDS * usual.len())) {
                Some(afresh) => trials.fitted(afresh.clone()).map(|start| trials.grown(start)),
                None => trials.fitted(task.space.shaken(&current.genome, &mut random)),
            };
            let Some(shaken) = shaken else { continue };
            let next = trials.descended(shaken);
            // Now and then a slightly worse tree is the way to a better one.
            if next.score[0] <= current.score[0] * (1.0 + 0.02 * random.random::<f64>()) {
                current = next.clone();
            }
            best = best.better(next);
        }
    }
    Some(trials.finished(best))
}

/// The most usual kind of tree, shrunk until it fits.
pub(super) fn first_that_fits(task: &Task<'_>) -> Option<Found> {
    let mut trials = Trials::new(task);
    let usual = task.space.usual_genomes().swap_remove(0);
    let fitted = trials.fitted(usual).or_else(|| trials.fitted(task.space.smallest_genome()))?;
    Some(trials.found(fitted))
}

/// The room in which [`search`] is sure to find a tree for one op alone.
pub(super) fn least_room(workload: &Workload, chip: &Chip) -> Option<u64> {
    let task = Task {
        workload,
        chip,
        space: &Space::new(workload, chip, false),
        roles: &vec![Role::default(); workload.tensors.len()],
        room: u64::MAX,
        weights: Objective::Traffic.weights(Totals::default()),
        floor: 0.0,
        trials: 0,
        has_time: &|| true,
    };
    Trials::new(&task).tried(task.space.smallest_genome()).map(|smallest| smallest.peak_bytes)
}
