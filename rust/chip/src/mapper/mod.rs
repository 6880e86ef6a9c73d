//! Finds a good mapping of a whole workload.
//!
//! `order` puts the ops in a row, `network` has every way to cut that row into kernels and to hold
//! tensors between them, `kernel` finds one kernel's tree, and `rounds` decides which to search.
//! `fusion` then tries what that row leaves out, by way of `splice`. `rows` offers the same choices
//! to other searches.

mod catalog;
mod checks;
mod constraints;
mod dram;
mod fusion;
mod graph;
mod hasty;
mod holds;
mod kernel;
mod network;
mod objective;
mod order;
mod rounds;
pub mod rows;
mod searcher;
mod segment;
mod splice;

use std::sync::Arc;
use std::time::{Duration, Instant};

use fuseplan_common::parallel::thread_count;
use fuseplan_common::progress::{Watcher, watched};
use fuseplan_common::stop::{Budget, StopReason, StopRule, meets_bound};

pub use checks::NoMapping;
pub use constraints::{Constraints, Rule};
pub use fusion::{Verdict, why_not_fused};
pub use objective::Objective;

use crate::bound::Floor;
use crate::chip::Chip;
use crate::place::Unplaced;
use crate::tree::Kernel;
use crate::workload::Workload;
use catalog::Catalog;
use checks::{Refusal, checked};
use kernel::Found;
use network::{Edge, Network};
use objective::Totals;
use rounds::{FIRST_PASS, Rounds};
use searcher::Searcher;
use splice::Spliced;

/// The default time limit grows with the ops, between these.
const LEAST_TIME: Duration = Duration::from_millis(200);
const MOST_TIME: Duration = Duration::from_secs(3);
const TIME_AN_OP: Duration = Duration::from_millis(50);
/// With more ops, even the first path can outlast a time limit, so a hasty mapping comes first.
const MANY_OPS: usize = 4000;
/// The share of the budget after which fusions that the network lacks are tried.
const NETWORKS_SHARE: f64 = 0.8;
/// The share of the time that may go to the initial mapping.
const REFITTING_SHARE: f64 = 0.25;
/// To check a mapping takes time, so between two checks come so many iterations for each kernel.
const ITERATIONS_A_CHECK: f64 = 1000.0;
/// Each such share that a mapping would gain counts those iterations once more.
const GAIN_A_CHECK: f64 = 0.003;
/// The best path is searched further whenever the iterations have grown by this factor.
const POLISH_GROWTH: u64 = 2;
const MOST_MENDINGS: usize = 8;
const TILTS: [f64; 6] = [1.0, 1.0, 0.4, 1.0, 0.4, 2.5];

pub struct Options {
    pub objective: Objective,
    pub budget: Budget,
    pub seed: u64,
    pub threads: Option<usize>,
    pub constraints: Constraints,
    /// These kernels are fitted to the chip, beside the usual search. It is never worse than them, if
    /// they are legal, meet the constraints and can be given addresses.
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
    /// Whether the budget ended before each kernel had one whole search.
    pub is_unfinished: bool,
}

/// In the objective's unit, for mappings in which up to `resident_bytes` of further weights stay.
pub fn lower_bound(
    workload: &Workload,
    chip: &Chip,
    objective: Objective,
    resident_bytes: u64,
) -> f64 {
    objective.value(chip, Floor::with_any_resident(workload, chip, resident_bytes).into())
}

pub fn solve(
    workload: &Workload,
    chip: &Chip,
    options: &Options,
    watcher: &mut dyn Watcher<Solution>,
) -> Result<Solution, NoMapping> {
    let time = TIME_AN_OP.saturating_mul(workload.ops.len() as u32).clamp(LEAST_TIME, MOST_TIME);
    let stop = StopRule::start(options.budget.or_time(time));
    checks::check_constraints(workload, chip, &options.constraints)?;
    let order = order::fusion_order(workload, chip, &options.constraints);
    let order = &order.map_err(|op| NoMapping::Circular { op })?;
    let floor = Floor::of_workload(workload, chip).into();
    watched(&stop, watcher, Some, |post| {
        let (best, given, ceiling, posted, stage) = (None, None, f64::INFINITY, f64::INFINITY, 0);
        Mapper {
            workload,
            chip,
            options,
            order,
            stop: &stop,
            floor,
            post,
            best,
            given,
            ceiling,
            posted,
            stage,
        }
        .run()
    })
}

struct Mapper<'a> {
    workload: &'a Workload,
    chip: &'a Chip,
    options: &'a Options,
    order: &'a [usize],
    stop: &'a StopRule,
    floor: Totals,
    post: &'a (dyn Fn(Solution) + Sync),
    best: Option<Best>,
    /// The best that comes of the initial mapping. The search does not see it, so it cannot mislead.
    given: Option<Best>,
    /// The values of the initial mapping, and of the last report of progress.
    ceiling: f64,
    posted: f64,
    stage: usize,
}

struct Best {
    solution: Solution,
    totals: Totals,
    each_kernel: Vec<Totals>,
}

impl<'a> Mapper<'a> {
    fn run(mut self) -> Result<Solution, NoMapping> {
        let Self { workload, chip, options: Options { constraints, initial, .. }, order, .. } =
            self;
        let shortage = match checks::dram_shortage(workload, chip, constraints, order) {
            Some(sure @ NoMapping::Dram { least, .. })
                if Some(least) > chip.dram_capacity_bytes =>
            {
                return Err(sure);
            }
            shortage => shortage,
        };
        if !initial.is_empty() && self.offer(initial.clone()).is_ok() {
            (self.ceiling, self.given) = (self.posted, self.best.take());
        }
        if self.given.is_none()
            && self.stop.budget.time.is_some()
            && workload.ops.len() > MANY_OPS
            && constraints.kernels.is_empty()
            && workload.resident.is_empty()
        {
            let weights = self.options.objective.weights(chip, self.floor);
            let threads = thread_count(self.options.threads);
            if let Some(kernels) = hasty::op_by_op(workload, chip, constraints, weights, threads) {
                // If it does not do, the search below finds one that does.
                _ = self.offer(kernels);
            }
        }
        // Tensors that are always held can crowd a kernel out, so the last resort holds nothing.
        for fuses in [true, false] {
            let Some(mut rounds) = self.rounds(fuses) else { continue };
            let refitted = self.refit(&mut rounds);
            if self.has_mapping() && !rounds.searcher.has_budget() {
                break;
            }
            if self.find_first(&mut rounds, !fuses || shortage.is_some()) {
                self.improve(&mut rounds);
                self.take_given();
                rounds.searcher.catalog.recall(refitted);
                self.offer_known(&mut rounds);
                break;
            }
        }
        self.take_given();
        if self.best.is_none() && !workload.resident.is_empty() {
            return Err(shortage.unwrap_or(NoMapping::Resident));
        }
        if self.best.is_none() {
            _ = self.offer(checks::smallest_mapping(workload, chip, constraints, order)?);
        }
        let reason = if self.is_optimal() { StopReason::Optimal } else { self.stop.reason() };
        let is_unfinished = !self.is_optimal() && self.stage < FIRST_PASS;
        let Some(Best { solution, .. }) = self.best else {
            return Err(shortage.expect("the smallest mapping fits the scratchpad"));
        };
        let iterations = self.stop.iterations();
        Ok(Solution { stop_reason: Some(reason), iterations, is_unfinished, ..solution })
    }

    fn has_mapping(&self) -> bool {
        self.best.is_some() || self.given.is_some()
    }

    /// Improves `given`, and returns the kernels that it has found, which `rounds` forgets.
    fn refit(&mut self, rounds: &mut Rounds<'_>) -> Vec<Vec<Found>> {
        if self.options.initial.is_empty() {
            return Vec::new();
        }
        let (queries, edges) =
            (rounds.searcher.catalog.queries.clone(), rounds.network.edges.clone());
        std::mem::swap(&mut self.best, &mut self.given);
        rounds.searcher.share = REFITTING_SHARE;
        rounds.refit(&self.options.initial);
        self.offer_known(rounds);
        std::mem::swap(&mut self.best, &mut self.given);
        (rounds.network.edges, rounds.searcher.share) = (edges, 1.0);
        rounds.searcher.has_fallback = self.has_mapping();
        rounds.searcher.catalog.forget(queries)
    }

    fn take_given(&mut self) {
        let Some(given) = self.given.take() else { return };
        let is_above = self.best.as_ref().is_some_and(|best| best.solution.value > self.ceiling);
        if is_above || self.is_better(given.totals) {
            self.best = Some(given);
        }
    }

    /// `None` if the network cannot be laid out in time, and there is something to fall back on.
    fn rounds(&self, fuses: bool) -> Option<Rounds<'a>> {
        let has_fallback = self.has_mapping();
        let keep_going = || match (has_fallback, fuses) {
            // Some time must be left to search it, or else to lay out the smaller one.
            (true, true) => self.stop.has_time(0.6, Duration::ZERO, Duration::ZERO),
            (true, false) => self.stop.has_time(0.9, Duration::ZERO, Duration::ZERO),
            (false, _) => !fuses || !self.stop.is_interrupted(),
        };
        keep_going().then_some(())?;
        let mut catalog = Catalog::new(self.workload, self.chip, &self.options.constraints);
        let network = Network::new(&mut catalog, self.order, fuses, &keep_going)?;
        let weights = self.options.objective.weights(self.chip, self.floor);
        let (seed, threads) = (self.options.seed, thread_count(self.options.threads));
        Some(Rounds {
            network,
            searcher: Searcher {
                seed,
                threads,
                has_fallback,
                ..Searcher::new(catalog, weights, self.stop)
            },
            // A sum of 8,000 times the floor is still exact.
            scale: 2f64.powi(40 - weights.score(self.floor)[0].max(1.0).log2().ceil() as i32),
        })
    }

    /// Whether the network has a path that can be given addresses.
    fn find_first(&mut self, rounds: &mut Rounds<'_>, is_last_resort: bool) -> bool {
        while let Some(path) = rounds.first_path(is_last_resort) {
            match self.offer_path(rounds, &path) {
                Err(Refusal::Unplaced(_)) => {}
                outcome => return outcome.is_ok(),
            }
        }
        false
    }

    fn improve(&mut self, rounds: &mut Rounds<'_>) {
        self.reweigh(rounds, 0);
        rounds.searcher.share = NETWORKS_SHARE;
        self.search_network(rounds);
        rounds.searcher.share = 1.0;
        if let Some(best) =
            self.best.as_ref().filter(|_| rounds.searcher.has_budget() && !self.is_optimal())
        {
            let mapping =
                Spliced::new(self.workload, self.chip, &best.solution.kernels, &best.each_kernel);
            fusion::take_gains(&mut rounds.searcher, mapping, &mut |kernels| self.offer(kernels));
        }
        self.search_network(rounds);
    }

    fn search_network(&mut self, rounds: &mut Rounds<'_>) {
        let mut checked_at = self.stop.iterations();
        let mut polish_at = POLISH_GROWTH * 2 * checked_at;
        while rounds.searcher.has_budget() && !self.is_optimal() {
            if self.stop.iterations() > polish_at {
                rounds.polish();
                polish_at = POLISH_GROWTH * self.stop.iterations();
            } else if !rounds.round(self.stage, &|_| true, false) {
                self.stage += 1;
                self.reweigh(rounds, self.stage);
            }
            if let Some(path) = self.better_path(rounds) {
                let (value, since) =
                    (self.value(rounds.totals(&path)), self.stop.iterations() - checked_at);
                let gain = self.best.as_ref().map_or(1.0, |best| 1.0 - value / best.solution.value);
                let is_due = since as f64 * (1.0 + gain / GAIN_A_CHECK)
                    >= ITERATIONS_A_CHECK * path.len() as f64;
                if is_due || meets_bound(value, self.value(self.floor)) {
                    self.offer_known(rounds);
                    checked_at = self.stop.iterations();
                }
            }
        }
        self.offer_known(rounds);
    }

    /// Where it cannot be given addresses, the kernels that then change are searched, even past the
    /// last iteration. Else all that the path gained elsewhere would be lost.
    fn offer_known(&mut self, rounds: &mut Rounds<'_>) {
        let mut mendings = 0..MOST_MENDINGS;
        while let Some(path) = self.better_path(rounds)
            && let Err(Refusal::Unplaced(_)) = self.offer_path(rounds, &path)
            && self.stop.has_time(1.0, Duration::ZERO, Duration::ZERO)
        {
            if mendings.next().is_some() {
                rounds.mend(&path);
            }
        }
    }

    /// A product can be least along its own tangent, and yet be less elsewhere. So that is tilted.
    fn reweigh(&self, rounds: &mut Rounds<'_>, stage: usize) {
        if let Some(Best { totals, .. }) = self.best {
            let near = Totals { latency: totals.latency * TILTS[stage % TILTS.len()], ..totals };
            rounds.searcher.weights = self.options.objective.weights(self.chip, near);
        }
    }

    fn value(&self, totals: Totals) -> f64 {
        self.options.objective.value(self.chip, totals)
    }

    fn is_optimal(&self) -> bool {
        self.best
            .iter()
            .chain(&self.given)
            .any(|x| meets_bound(x.solution.value, x.solution.lower_bound))
    }

    fn is_better(&self, totals: Totals) -> bool {
        let rank = |totals| self.options.objective.rank(self.chip, totals);
        // Nothing above the initial mapping takes the place of what is not.
        let is_within = |totals| self.value(totals) <= self.ceiling;
        self.best.as_ref().is_none_or(|best| {
            rank(totals) < rank(best.totals) && (is_within(totals) || !is_within(best.totals))
        })
    }

    fn better_path(&self, rounds: &Rounds<'_>) -> Option<Vec<Edge>> {
        rounds.known_path().filter(|path| self.is_better(rounds.totals(path)))
    }

    /// If it cannot be given addresses, a tensor is no longer held, or a kernel has less room.
    fn offer_path(&mut self, rounds: &mut Rounds<'_>, path: &[Edge]) -> Result<(), Refusal> {
        let started = Instant::now();
        let outcome = self.offer(rounds.kernels(path));
        rounds.searcher.reserve = started.elapsed();
        if let Err(Refusal::Unplaced(own @ Unplaced { kernel, held, .. })) = outcome
            && !held.is_some_and(|tensor| rounds.stop_holding(path, kernel, tensor))
        {
            let Searcher { catalog, weights, .. } = &mut rounds.searcher;
            catalog.tighten(path[kernel].query, weights, own);
        }
        outcome
    }

    fn offer(&mut self, kernels: Vec<Kernel>) -> Result<(), Refusal> {
        let each_kernel = checked(self.workload, self.chip, &self.options.constraints, &kernels)?;
        let totals = each_kernel.iter().copied().fold(Totals::default(), Totals::add);
        if self.is_better(totals) {
            let solution = Solution {
                kernels: Arc::new(kernels),
                value: self.value(totals),
                lower_bound: self.value(self.floor),
                stop_reason: None,
                iterations: self.stop.iterations(),
                is_unfinished: self.stage < FIRST_PASS,
            };
            debug_assert!(meets_bound(solution.lower_bound, solution.value));
            // One that gives a little time for much traffic is kept, but is no news.
            if solution.value <= self.posted {
                self.posted = solution.value;
                (self.post)(solution.clone());
            }
            self.best = Some(Best { solution, totals, each_kernel });
        }
        Ok(())
    }
}
