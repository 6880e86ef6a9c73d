//! Searches the kernels that look best, a round at a time.
//!
//! Most edges of the network are never searched. Each round takes the path that would be best if
//! every unsearched edge came near its floor, and searches the edges on it. When that path has no
//! more to search, the next *stage* hopes for more, or searches harder.

use std::time::Duration;

use fuseplan_common::parallel::for_each_task;
use fuseplan_common::stop::StopRule;

use super::catalog::{Catalog, Query};
use super::kernel::{self, Found, Genome, Space, Task};
use super::network::{Edge, Network};
use super::objective::{Score, Totals, Weights};
use crate::chip::Chip;
use crate::tree::Kernel;

/// How far above its floor an unsearched kernel is expected to be, and how hard kernels are searched.
const STAGES: [(f64, u32); 7] =
    [(0.3, 0), (0.12, 0), (0.05, 0), (0.05, 1), (0.02, 1), (0.0, 1), (0.0, 2)];
/// What a kernel searched at level 0 is hoped to gain for each level that it lags behind the stage.
const HOPED_GAIN: f64 = 0.04;
/// The tilings that a search may price at level 0. Each level doubles that, up to the last.
const TRIALS: u64 = 4000;
const LAST_DOUBLING: u32 = 5;
/// How many earlier results of a shape a search starts from.
const STARTS: usize = 3;
/// A first mapping must be found whatever the limit. For this long it is still found with care.
const GRACE: Duration = Duration::from_millis(15);
const MOST_LATE_ROUNDS: usize = 2;
/// For this long, even Ctrl-C waits for a first mapping.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Rounds<'a> {
    pub chip: &'a Chip,
    pub stop: &'a StopRule,
    pub seed: u64,
    pub threads: usize,
    /// Whether some mapping is known already, so that nothing need outlast the time limit.
    pub has_fallback: bool,
    pub weights: Weights,
    /// Scores are rounded to multiples of its inverse.
    pub scale: f64,
    pub catalog: Catalog,
    pub network: Network<'a>,
}

impl Rounds<'_> {
    pub(super) fn has_budget(&self) -> bool {
        self.stop.has_time(1.0, Duration::ZERO, Duration::ZERO)
            && self.stop.budget.iterations.is_none_or(|limit| self.stop.iterations() < limit)
    }

    fn is_abandoned(&self) -> bool {
        if self.has_fallback {
            return !self.stop.has_time(1.0, GRACE, Duration::ZERO);
        }
        self.stop.is_interrupted() && self.stop.elapsed() > PATIENCE
    }

    fn whole(&self, score: Score) -> Score {
        [(score[0] * self.scale).round(), score[1].round(), score[2]]
    }

    /// The best path over kernels that have been found.
    pub(super) fn known_path(&self) -> Option<Vec<Edge>> {
        let known = |&query| Some(self.whole(self.catalog.best(query, &self.weights)?.1));
        let scores: Vec<_> = self.catalog.queries.iter().map(known).collect();
        self.network.best_path(|edge| scores[edge.query as usize])
    }

    /// Searches until some path is known, or none can be. The segments of `initial` come first, from
    /// its tiles, and then plain kernels, which are quick. Unless it is the last resort, it gives up
    /// after a few rounds past the budget.
    pub(super) fn first_path(
        &mut self,
        initial: &[Kernel],
        is_last_resort: bool,
    ) -> Option<Vec<Edge>> {
        let ends = self.start_from(initial);
        let is_initial = |edge: &Edge| ends[edge.start as usize] == edge.end;
        let filters: [&dyn Fn(&Edge) -> bool; 3] = [&is_initial, &|edge| edge.is_plain, &|_| true];
        let mut late_rounds = 0;
        for is_allowed in filters.into_iter().skip(initial.is_empty().into()) {
            while self.round(0, is_allowed, true) {
                if let Some(path) = self.known_path() {
                    return Some(path);
                }
                late_rounds += usize::from(!is_last_resort && !self.has_budget());
                if late_rounds > MOST_LATE_ROUNDS || self.is_abandoned() {
                    return None;
                }
            }
        }
        None
    }

    /// False if the stage has nothing more to search.
    pub(super) fn round(
        &mut self,
        stage: usize,
        is_allowed: &dyn Fn(&Edge) -> bool,
        is_first: bool,
    ) -> bool {
        let (caution, level) =
            STAGES.get(stage).copied().unwrap_or_else(|| (0.0, (stage + 3 - STAGES.len()) as u32));
        let expected = |&query: &Query| {
            let known = self.catalog.best(query, &self.weights).map(|(_, score)| score);
            let score = match self.catalog.level(query) {
                Some(own) if own >= level => known?,
                Some(lagging) => {
                    let gain = HOPED_GAIN * f64::from(level - lagging) / f64::from(lagging + 1);
                    let [own, traffic, transfers] = known?;
                    [
                        (own * (1.0 - gain)).max(self.catalog.floor(query, &self.weights)),
                        traffic,
                        transfers,
                    ]
                }
                None => {
                    let hope = self.catalog.hope(query, &self.weights, caution);
                    known.filter(|known| *known < hope).unwrap_or(hope)
                }
            };
            Some(self.whole(score))
        };
        let scores: Vec<_> = self.catalog.queries.iter().map(expected).collect();
        let path = self.network.best_path(|x| scores[x.query as usize].filter(|_| is_allowed(x)));
        let mut open: Vec<Query> = (path.iter().flatten())
            .map(|edge| self.catalog.queries[edge.query as usize])
            .filter(|&query| self.catalog.level(query).is_none_or(|own| own < level))
            .collect();
        // What is found with the most room often serves a problem's other queries too.
        open.sort_by_key(|query| (query.problem, std::cmp::Reverse(query.room)));
        open.dedup_by_key(|query| query.problem);
        self.search(&open, is_first);
        !open.is_empty()
    }

    fn search(&mut self, queries: &[Query], is_first: bool) {
        // Trials are shared out before any is spent, so the threads' timing cannot change a result.
        let mut jobs: Vec<(Query, u32, u64, Option<Option<Found>>)> = Vec::new();
        for &query in queries {
            let level = self.catalog.level(query).map_or(0, |reached| reached + 1);
            let left = self
                .stop
                .budget
                .iterations
                .map_or(u64::MAX, |x| x.saturating_sub(self.stop.iterations()));
            let trials = (TRIALS << level.min(LAST_DOUBLING)).min(left);
            if trials > 0 || is_first {
                self.stop.add_iterations(trials);
                jobs.push((query, level, trials, None));
            }
        }
        let grace = if is_first { GRACE } else { Duration::ZERO };
        let has_time = || self.stop.has_time(1.0, grace, Duration::ZERO);
        let work = |(): &mut (), (query, level, trials, result): &mut (Query, u32, u64, _)| {
            if has_time() || is_first && !self.is_abandoned() {
                *result = Some(self.search_one(*query, *level, *trials, &has_time));
            }
        };
        let mut workers = vec![(); self.threads.min(jobs.len()).max(1)];
        for_each_task(&mut workers, jobs.iter_mut(), work, &mut || true);
        for (query, level, _, result) in jobs {
            result.into_iter().for_each(|found| self.catalog.record(query, level, found));
        }
    }

    fn search_one(
        &self,
        query: Query,
        level: u32,
        trials: u64,
        has_time: &dyn Fn() -> bool,
    ) -> Option<Found> {
        let problem = &self.catalog.problems[query.problem];
        let shape = &self.catalog.shapes[problem.shape];
        let own = self.catalog.best(query, &self.weights).map(|(found, _)| &found.genome);
        let starts: Vec<&Genome> =
            own.into_iter().chain(shape.starts.iter().rev().take(STARTS)).collect();
        let task = Task {
            workload: &shape.workload,
            chip: self.chip,
            space: self.space(problem.shape),
            roles: &problem.roles,
            room: query.room,
            weights: self.weights,
            floor: self.catalog.floor(query, &self.weights),
            trials,
            has_time,
        };
        let seed = self.seed ^ (u64::from(level) << 48) ^ ((query.problem as u64) << 16);
        kernel::search(&task, &starts, (level > 0).then_some(seed))
    }

    pub(super) fn space(&self, shape: usize) -> &Space {
        let shape = &self.catalog.shapes[shape];
        shape
            .space
            .get_or_init(|| Space::new(&shape.workload, self.chip, self.weights.counts_time()))
    }

    fn found(&self, edge: &Edge) -> &Found {
        let best = self.catalog.best(self.catalog.queries[edge.query as usize], &self.weights);
        best.expect("a known path has only known kernels").0
    }

    pub(super) fn totals(&self, path: &[Edge]) -> Totals {
        path.iter().fold(Totals::default(), |sum, edge| sum.add(self.found(edge).totals))
    }

    pub(super) fn kernels(&self, path: &[Edge]) -> Vec<Kernel> {
        let mut hold: Vec<usize> = Vec::new();
        let kernel = |edge: &Edge| {
            let (start, end) = (edge.start as usize, edge.end as usize);
            let (segment, holds) = (self.network.segment(start, end), &self.network.holds);
            hold.extend(
                segment.tensors.iter().filter(|&&tensor| holds.lives[tensor].first >= start),
            );
            hold.retain(|&tensor| holds.is_held(tensor, end, edge.state_after));
            let shape =
                self.catalog.problems[self.catalog.queries[edge.query as usize].problem].shape;
            let body =
                segment.adopted(&self.catalog.shapes[shape].workload, &self.found(edge).tree);
            Kernel { body, hold: hold.clone() }
        };
        path.iter().map(kernel).collect()
    }

    /// Lets searches start from the tiles of `kernels`, where those are segments of the order.
    /// Returns, for each boundary, where such a segment from it ends; 0 if none does.
    fn start_from(&mut self, kernels: &[Kernel]) -> Vec<u32> {
        let mut ends = vec![0; self.network.order.len()];
        let mut positions = vec![0; self.network.order.len()];
        self.network.order.iter().enumerate().for_each(|(position, &op)| positions[op] = position);
        for kernel in kernels {
            let own: Vec<usize> = kernel.ops().iter().map(|&op| positions[op]).collect();
            let (start, last) = own.iter().fold((usize::MAX, 0), |(a, b), &x| (a.min(x), b.max(x)));
            if own.is_empty()
                || last - start + 1 != own.len()
                || !self.network.has_segment(start, last + 1)
            {
                continue;
            }
            ends[start] = last as u32 + 1;
            let segment = self.network.segment(start, last + 1);
            let shape = self.network.shape_id(&mut self.catalog, &segment);
            if self.catalog.shapes[shape].starts.is_empty() {
                let like = self.space(shape).genomes_like(
                    self.network.workload,
                    segment.ops,
                    &kernel.body,
                );
                self.catalog.shapes[shape].starts.extend(like);
            }
        }
        ends
    }
}
