//! Finds a good mapping of a whole workload.
//!
//! `order` puts the ops in a row, `network` has every way to cut that row into kernels and to hold
//! tensors between them, `kernel` finds one kernel's tree, and `rounds` decides which to search.

mod alone;
mod catalog;
mod hasty;
mod holds;
mod kernel;
mod network;
mod objective;
mod order;
mod rounds;
mod segment;

use std::sync::Arc;
use std::time::Duration;

use fuseplan_common::parallel::thread_count;
use fuseplan_common::progress::{Watcher, watched};
use fuseplan_common::stop::{Budget, StopReason, StopRule, meets_bound};

pub use alone::{Surroundings, search_kernel};
pub use objective::Objective;

use crate::bound::Floor;
use crate::chip::Chip;
use crate::plan::MappingPlan;
use crate::tree::Kernel;
use crate::workload::Workload;
use catalog::Catalog;
use network::{Edge, Network};
use objective::Totals;
use rounds::Rounds;

/// The default time limit grows with the ops, between these.
const LEAST_TIME: Duration = Duration::from_millis(200);
const MOST_TIME: Duration = Duration::from_secs(3);
const TIME_AN_OP: Duration = Duration::from_millis(50);
/// With more ops, even the first path can outlast a time limit, so a hasty mapping comes first.
const MANY_OPS: usize = 4000;

pub struct Options {
    pub objective: Objective,
    pub budget: Budget,
    pub seed: u64,
    pub threads: Option<usize>,
    /// The search starts from these kernels' tiles, and is never worse than them if they are legal.
    pub initial: Vec<Kernel>,
}

#[derive(Clone)]
pub struct Solution {
    pub kernels: Arc<Vec<Kernel>>,
    /// Both in the objective's unit.
    pub value: f64,
    pub lower_bound: f64,
    /// `None` in a report of progress.
    pub stop_reason: Option<StopReason>,
    pub iterations: u64,
}

/// No mapping was found. With `enough` bytes, which `op` needs, there is one.
#[derive(Debug)]
pub struct NoMapping {
    pub op: usize,
    /// `None` if `op` is too large to price.
    pub enough: Option<u64>,
}

/// In the objective's unit.
pub fn lower_bound(workload: &Workload, chip: &Chip, objective: Objective) -> f64 {
    objective.value(chip, Floor::of_workload(workload, chip).into())
}

pub fn solve(
    workload: &Workload,
    chip: &Chip,
    options: &Options,
    watcher: &mut dyn Watcher<Solution>,
) -> Result<Solution, NoMapping> {
    let time = TIME_AN_OP.saturating_mul(workload.ops.len() as u32).clamp(LEAST_TIME, MOST_TIME);
    let stop = StopRule::start(options.budget.or_time(time));
    let floor = Floor::of_workload(workload, chip).into();
    watched(&stop, watcher, Some, |post| {
        Mapper { workload, chip, options, stop: &stop, floor, post, best: None }.run()
    })
}

struct Mapper<'a> {
    workload: &'a Workload,
    chip: &'a Chip,
    options: &'a Options,
    stop: &'a StopRule,
    floor: Totals,
    post: &'a (dyn Fn(Solution) + Sync),
    best: Option<(Totals, Solution)>,
}

impl<'a> Mapper<'a> {
    fn run(mut self) -> Result<Solution, NoMapping> {
        if let Some(totals) = self.totals_of(&self.options.initial) {
            self.offer(totals, || self.options.initial.clone());
        }
        if self.best.is_none()
            && self.stop.budget.time.is_some()
            && self.workload.ops.len() > MANY_OPS
        {
            let weights = self.options.objective.weights(self.floor);
            let threads = thread_count(self.options.threads);
            if let Some((totals, kernels)) =
                hasty::op_by_op(self.workload, self.chip, weights, threads)
            {
                self.offer(totals, || kernels);
            }
        }
        // Tensors that are always held can crowd a kernel out, so the last resort holds nothing.
        for fuses in [true, false] {
            let Some(mut rounds) = self.rounds(fuses) else { continue };
            if self.best.is_some() && !rounds.has_budget() {
                break;
            }
            if let Some(path) = rounds.first_path(&self.options.initial, !fuses) {
                self.offer_path(&rounds, &path);
                self.improve(&mut rounds);
                break;
            }
        }
        let reason = if self.is_optimal() { StopReason::Optimal } else { self.stop.reason() };
        let Some((totals, best)) = &self.best else { return Err(self.hungriest_op()) };
        debug_assert!(self.totals_of(&best.kernels).is_some_and(|own| {
            own.dram_bytes == totals.dram_bytes && (own.latency / totals.latency - 1.0).abs() < 1e-9
        }));
        Ok(Solution {
            stop_reason: Some(reason),
            iterations: self.stop.iterations(),
            ..best.clone()
        })
    }

    /// `None` if the network cannot be laid out in time, and there is something to fall back on.
    fn rounds(&self, fuses: bool) -> Option<Rounds<'a>> {
        let (mut catalog, weights) =
            (Catalog::default(), self.options.objective.weights(self.floor));
        let has_fallback = self.best.is_some();
        let keep_going = || match (has_fallback, fuses) {
            // Some time must be left to search it, or else to lay out the smaller one.
            (true, true) => self.stop.has_time(0.6, Duration::ZERO, Duration::ZERO),
            (true, false) => self.stop.has_time(0.9, Duration::ZERO, Duration::ZERO),
            (false, _) => !fuses || !self.stop.is_interrupted(),
        };
        keep_going().then_some(())?;
        Some(Rounds {
            network: Network::new(self.workload, self.chip, &mut catalog, fuses, &keep_going)?,
            catalog,
            chip: self.chip,
            stop: self.stop,
            has_fallback,
            seed: self.options.seed,
            threads: thread_count(self.options.threads),
            // A sum of 8,000 times the floor is still exact.
            scale: 2f64.powi(40 - weights.score(self.floor)[0].max(1.0).log2().ceil() as i32),
            weights,
        })
    }

    fn improve(&mut self, rounds: &mut Rounds<'_>) {
        let mut stage = 0;
        while rounds.has_budget() && !self.is_optimal() {
            if !rounds.round(stage, &|_| true, false) {
                stage += 1;
                if let Some((totals, _)) = self.best {
                    rounds.weights = self.options.objective.weights(totals);
                }
            } else if let Some(path) = rounds.known_path() {
                self.offer_path(rounds, &path);
            }
        }
    }

    fn is_optimal(&self) -> bool {
        self.best.as_ref().is_some_and(|(_, best)| meets_bound(best.value, best.lower_bound))
    }

    fn offer_path(&mut self, rounds: &Rounds<'_>, path: &[Edge]) {
        self.offer(rounds.totals(path), || rounds.kernels(path));
    }

    fn offer(&mut self, totals: Totals, kernels: impl FnOnce() -> Vec<Kernel>) {
        let score = |totals| self.options.objective.score(self.chip, totals);
        if self.best.as_ref().is_none_or(|&(best, _)| score(totals) < score(best)) {
            let solution = Solution {
                kernels: Arc::new(kernels()),
                value: score(totals)[0],
                lower_bound: score(self.floor)[0],
                stop_reason: None,
                iterations: self.stop.iterations(),
            };
            debug_assert!(meets_bound(solution.lower_bound, solution.value));
            (self.post)(solution.clone());
            self.best = Some((totals, solution));
        }
    }

    /// `None` if they are not a legal mapping.
    fn totals_of(&self, kernels: &[Kernel]) -> Option<Totals> {
        let plan =
            (!kernels.is_empty()).then(|| MappingPlan::new(self.workload, self.chip, kernels))?;
        let tiles: Vec<u64> = kernels.iter().flat_map(Kernel::tiles).collect();
        plan.priced(&tiles).try_fold(Totals::default(), |sum, x| Some(sum.add(x.ok()?.2.into())))
    }

    fn hungriest_op(&self) -> NoMapping {
        let need = |op: usize| {
            let alone = segment::Segment::new(self.workload, std::slice::from_ref(&op)).extracted();
            NoMapping { op, enough: kernel::least_room(&alone, self.chip) }
        };
        let needs = (0..self.workload.ops.len()).rev().map(need);
        needs.max_by_key(|need| need.enough.unwrap_or(u64::MAX)).expect("a workload has ops")
    }
}
