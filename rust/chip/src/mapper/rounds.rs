//! Searches the kernels that look best, a round at a time.
//!
//! Most edges of the network are never searched. Each round takes the path that would be best if
//! every unsearched edge came near its floor, and searches the edges on it. When that path has no
//! more to search, the next *stage* hopes for more, or searches harder.

use super::catalog::Query;
use super::kernel::Found;
use super::network::{Edge, Network};
use super::objective::{Score, Totals};
use super::searcher::{DESCENDED, Searcher};
use crate::tree::Kernel;

/// How far above its floor an unsearched kernel is expected to be, and how hard kernels are searched.
const STAGES: [(f64, u32); 10] = [
    (0.8, 0),
    (0.3, 0),
    (0.3, 1),
    (0.12, 1),
    (0.12, 2),
    (0.05, 2),
    (0.05, 3),
    (0.02, 3),
    (0.0, 3),
    (0.0, 4),
];
/// After so many stages, every kernel of the mapping has had a whole descent.
pub(super) const FIRST_PASS: usize = 5;
/// What a kernel searched at level 0 is hoped to gain for each level that it lags behind the stage.
const HOPED_GAIN: f64 = 0.04;
/// Or, if that is more, this share of what it lies above its floor.
const HOPED_SHARE: f64 = 0.25;
const MOST_LATE_ROUNDS: usize = 2;
const REFITTING_ROUNDS: usize = 4;

pub(super) struct Rounds<'a> {
    pub searcher: Searcher<'a>,
    /// Scores are rounded to multiples of its inverse.
    pub scale: f64,
    pub network: Network<'a>,
}

impl Rounds<'_> {
    fn whole(&self, score: Score) -> Score {
        [(score[0] * self.scale).round(), score[1].round(), score[2]]
    }

    /// The best path over kernels that have been found.
    pub(super) fn known_path(&self) -> Option<Vec<Edge>> {
        let Searcher { catalog, weights, .. } = &self.searcher;
        let known = |&query| Some(self.whole(catalog.best(query, weights)?.1));
        let scores: Vec<_> = catalog.queries.iter().map(known).collect();
        self.network.best_path(|edge| scores[edge.query as usize])
    }

    /// Searches until some path is known, or none can be. Plain kernels come first, since they are
    /// quick and seldom bad. Unless it is the last resort, it gives up after a few rounds past the budget.
    pub(super) fn first_path(&mut self, is_last_resort: bool) -> Option<Vec<Edge>> {
        let filters: [&dyn Fn(&Edge) -> bool; 2] = [&|edge| edge.is_plain, &|_| true];
        let mut late_rounds = 0;
        if let Some(path) = self.known_path() {
            return Some(path);
        }
        for is_allowed in filters {
            while self.round(0, is_allowed, true) {
                if let Some(path) = self.known_path() {
                    return Some(path);
                }
                late_rounds += usize::from(!is_last_resort && !self.searcher.has_budget());
                if late_rounds > MOST_LATE_ROUNDS || self.searcher.is_abandoned() {
                    return None;
                }
            }
        }
        None
    }

    /// Searches the kernels of `initial` from its tiles, beside the budget of iterations.
    pub(super) fn refit(&mut self, initial: &[Kernel]) {
        let ends = self.start_from(initial);
        let is_initial = |edge: &Edge| ends[edge.start as usize] == edge.end;
        self.searcher.is_free = true;
        for stage in [1, 2] {
            let mut rounds = 0..REFITTING_ROUNDS;
            while rounds.next().is_some()
                && self.searcher.has_budget()
                && self.round(stage, &is_initial, false)
            {}
        }
        self.searcher.is_free = false;
    }

    /// Gives up a tensor that found no address in a kernel of `path`, and those in its place in equal
    /// kernels. False if no path holds it by choice.
    pub(super) fn stop_holding(&mut self, path: &[Edge], kernel: usize, tensor: usize) -> bool {
        let tensors =
            |edge: &Edge| self.network.segment(edge.start as usize, edge.end as usize).tensors;
        let place = tensors(&path[kernel]).iter().position(|&own| own == tensor);
        let equal = path.iter().filter(|edge| edge.query == path[kernel].query);
        let all: Vec<usize> =
            equal.filter_map(|edge| Some(tensors(edge)[place?])).chain([tensor]).collect();
        self.network.stop_holding(&all)
    }

    /// Searches what `path` has become, since it was given less room or fewer holds.
    pub(super) fn mend(&mut self, path: &[Edge]) {
        let mut ends = vec![0; self.network.order.len()];
        path.iter().for_each(|edge| ends[edge.start as usize] = edge.end);
        self.round(0, &|edge| ends[edge.start as usize] == edge.end, true);
    }

    /// False if the stage has nothing more to search.
    pub(super) fn round(
        &mut self,
        stage: usize,
        is_allowed: &dyn Fn(&Edge) -> bool,
        is_first: bool,
    ) -> bool {
        let (caution, level) =
            STAGES.get(stage).copied().unwrap_or_else(|| (0.0, (stage + 5 - STAGES.len()) as u32));
        let Searcher { catalog, weights, .. } = &self.searcher;
        let expected = |&query: &Query| {
            let known = catalog.best(query, weights).map(|(_, score)| score);
            let score = match catalog.level(query) {
                Some(own) if own >= level => known?,
                Some(lagging) => {
                    let ([own, tie, transfers], floor) = (known?, catalog.floor(query, weights));
                    let gain = HOPED_GAIN.max(HOPED_SHARE * (1.0 - floor / own));
                    // A descent that was cut short may still have far to go.
                    let doubt = if lagging < DESCENDED { 1 } else { lagging + 1 };
                    let gain = gain * f64::from(level - lagging) / f64::from(doubt);
                    [(own * (1.0 - gain)).max(floor), tie, transfers]
                }
                None => {
                    let hope = catalog.hope(query, weights, caution);
                    known.filter(|known| *known < hope).unwrap_or(hope)
                }
            };
            Some(self.whole(score))
        };
        let scores: Vec<_> = catalog.queries.iter().map(expected).collect();
        let path = self.network.best_path(|x| scores[x.query as usize].filter(|_| is_allowed(x)));
        let open: Vec<Query> = (path.iter().flatten())
            .map(|edge| catalog.queries[edge.query as usize])
            .filter(|&query| catalog.level(query).is_none_or(|own| own < level))
            .collect();
        let is_open = !open.is_empty();
        self.search(open, is_first);
        is_open
    }

    /// Searches the best known path further. While that is far above its floor, every other path looks
    /// better, and the rounds would try them all first.
    pub(super) fn polish(&mut self) {
        let (catalog, path) = (&self.searcher.catalog, self.known_path());
        let queries = path.iter().flatten().map(|edge| catalog.queries[edge.query as usize]);
        let is_rough = |&query: &Query| catalog.level(query).is_none_or(|own| own < DESCENDED);
        self.search(queries.filter(is_rough).collect(), false);
    }

    fn search(&mut self, mut queries: Vec<Query>, is_first: bool) {
        // What is found with the most room often serves a problem's other queries too.
        queries.sort_by_key(|query| (query.problem, std::cmp::Reverse(query.room)));
        queries.dedup_by_key(|query| query.problem);
        self.searcher.search(&queries, is_first);
    }

    fn found(&self, edge: &Edge) -> &Found {
        let Searcher { catalog, weights, .. } = &self.searcher;
        let best = catalog.best(catalog.queries[edge.query as usize], weights);
        best.expect("a known path has only known kernels").0
    }

    pub(super) fn totals(&self, path: &[Edge]) -> Totals {
        path.iter().fold(Totals::default(), |sum, edge| sum.add(self.found(edge).totals))
    }

    pub(super) fn kernels(&self, path: &[Edge]) -> Vec<Kernel> {
        let workload = self.network.workload;
        let mut hold = workload.resident.clone();
        let kernel = |edge: &Edge| {
            let (start, end) = (edge.start as usize, edge.end as usize);
            let (segment, holds) = (self.network.segment(start, end), &self.network.holds);
            let is_new = |x: usize| holds.lives[x].first >= start && !workload.is_resident(x);
            hold.extend(segment.tensors.iter().filter(|&&tensor| is_new(tensor)));
            hold.retain(|&tensor| holds.is_held(tensor, end, edge.state_after));
            let found = self.searcher.catalog.kernel(edge.query, &self.searcher.weights, &segment);
            let (body, _) = found.expect("a known path has only known kernels");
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
                || !self.network.starts(last + 1).contains(&start)
            {
                continue;
            }
            ends[start] = last as u32 + 1;
            let segment = self.network.segment(start, last + 1);
            let shape = self.searcher.catalog.shape_id(&segment);
            if self.searcher.catalog.shapes[shape].starts.is_empty() {
                let (space, is_timed) =
                    (self.searcher.space(shape), self.searcher.weights.counts_time());
                let like =
                    space.genomes_like(self.network.workload, segment.ops, &kernel.body, is_timed);
                self.searcher.catalog.shapes[shape].starts.extend(like);
            }
        }
        ends
    }
}
