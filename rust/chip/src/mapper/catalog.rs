//! What is known of every kernel that the mapper might choose.
//!
//! A *problem* is a segment's shape together with what is held and stored around it. A *query* is a
//! problem with the room that is left beside the held tensors that only pass through.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::constraints::{Constraints, Rule};
use super::kernel::{Found, Genome, Role, Space};
use super::objective::{Score, Totals, Weights};
use super::segment::{Segment, op_shapes};
use crate::bound::Floors;
use crate::chip::{Bytes, Chip, fits};
use crate::place::Unplaced;
use crate::tree::Node;
use crate::workload::{Kind, Op, Workload};

/// A search with this share of a query's room, or more, stands for a search of the query.
const ENOUGH_ROOM: f64 = 0.95;
/// A sibling gains less often than its floor promises, so it is doubted as this many contractions are.
const SIBLINGS_CAUTION: usize = 8;
/// The share of a shape's least excess over its floor that is expected of its other problems.
const EXCESS_A_CAUTION: f64 = 6.0;
const MOST_EXCESS: f64 = 0.8;

pub(super) struct Shape {
    pub workload: Workload,
    /// For each op.
    pub rules: Vec<Rule>,
    pub contractions: usize,
    /// The ops before the last that nothing in it reads.
    siblings: usize,
    /// Made when it is first searched.
    pub space: std::sync::OnceLock<Space>,
    /// The best of each search of any of its problems, as places to start from.
    pub starts: Vec<Genome>,
    /// The least by which any of those has scored above its floor.
    least_excess: f64,
    floors: Floors,
}

pub(super) struct Problem {
    pub shape: usize,
    /// For each of the shape's tensors.
    pub roles: Roles,
    floor: Totals,
    found: Vec<Found>,
    searches: Vec<Searched>,
}

pub(super) type Roles = SmallVec<[Role; 16]>;

struct Searched {
    room: Bytes,
    level: u32,
    /// Its place in `found`.
    best: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Query {
    pub problem: usize,
    pub room: Bytes,
}

pub(super) struct Catalog<'a> {
    pub workload: &'a Workload,
    pub chip: &'a Chip,
    pub constraints: &'a Constraints,
    pub shapes: Vec<Shape>,
    pub problems: Vec<Problem>,
    pub queries: Vec<Query>,
    op_shapes: Vec<u32>,
    shape_ids: FxHashMap<SmallVec<[u32; 64]>, usize>,
    problem_ids: FxHashMap<(usize, Roles), usize>,
    query_ids: FxHashMap<Query, u32>,
}

impl<'a> Catalog<'a> {
    pub(super) fn new(
        workload: &'a Workload,
        chip: &'a Chip,
        constraints: &'a Constraints,
    ) -> Self {
        Self {
            workload,
            chip,
            constraints,
            shapes: Vec::new(),
            problems: Vec::new(),
            queries: Vec::new(),
            op_shapes: op_shapes(workload, constraints),
            shape_ids: FxHashMap::default(),
            problem_ids: FxHashMap::default(),
            query_ids: FxHashMap::default(),
        }
    }

    pub(super) fn shape_id(&mut self, segment: &Segment<'_>) -> usize {
        *self.shape_ids.entry(segment.key(&|op| self.op_shapes[op])).or_insert_with(|| {
            let workload = segment.extracted();
            let contractions =
                workload.ops.iter().filter(|op| op.kind == Kind::Contraction).count();
            let is_unread = |op: &&Op| workload.readers[op.output.tensor].is_empty();
            self.shapes.push(Shape {
                siblings: workload.ops.iter().filter(is_unread).count() - 1,
                rules: self.constraints.rules_within(segment.ops, &workload),
                workload,
                contractions,
                space: Default::default(),
                starts: Vec::new(),
                least_excess: f64::INFINITY,
                floors: Floors::default(),
            });
            self.shapes.len() - 1
        })
    }

    pub(super) fn query_id(&mut self, shape: usize, roles: Roles, room: Bytes) -> u32 {
        let problem = *self.problem_ids.entry((shape, roles)).or_insert_with_key(|(_, roles)| {
            let Shape { workload, floors, .. } = &mut self.shapes[shape];
            let floor = floors
                .of(workload, self.chip, &|x| roles[x].is_resident, &|x| roles[x].is_needed)
                .into();
            let (found, searches) = (Vec::new(), Vec::new());
            self.problems.push(Problem { shape, roles: roles.clone(), floor, found, searches });
            self.problems.len() - 1
        });
        let query = Query { problem, room };
        *self.query_ids.entry(query).or_insert_with(|| {
            self.queries.push(query);
            self.queries.len() as u32 - 1
        })
    }

    /// Its best kernel could not be given addresses, by some bytes. From now on it has less room.
    pub(super) fn tighten(
        &mut self,
        id: u32,
        weights: &Weights,
        Unplaced { memory, excess, .. }: Unplaced,
    ) {
        let (query, memory) = (self.queries[id as usize], memory as usize);
        let taken = self.best(query, weights).map_or(query.room, |(found, _)| found.bytes);
        self.queries[id as usize].room[memory] = taken[memory].saturating_sub(excess.max(1));
    }

    /// The body and the totals of the best kernel so far, over the ops of `segment`.
    pub(super) fn kernel(
        &self,
        id: u32,
        weights: &Weights,
        segment: &Segment<'_>,
    ) -> Option<(Vec<Node>, Totals)> {
        let query = self.queries[id as usize];
        let (found, _) = self.best(query, weights)?;
        let shape = &self.shapes[self.problems[query.problem].shape];
        Some((segment.adopted(&shape.workload, &found.tree), found.totals))
    }

    /// The best kernel so far that fits.
    pub(super) fn best(&self, query: Query, weights: &Weights) -> Option<(&Found, Score)> {
        let fitting =
            self.problems[query.problem].found.iter().filter(|x| fits(x.bytes, query.room));
        fitting.map(|x| (x, weights.score(x.totals))).reduce(|a, b| if b.1 < a.1 { b } else { a })
    }

    /// How hard it has been searched, if at all. Where nothing fits, no effort is enough to try again.
    pub(super) fn level(&self, Query { problem, room }: Query) -> Option<u32> {
        let problem = &self.problems[problem];
        let level = |search: &Searched| match search.best {
            None => fits(room, search.room).then_some(u32::MAX),
            Some(best) => (fits(problem.found[best].bytes, room)
                && fits(room.map(|x| (ENOUGH_ROOM * x as f64).ceil() as u64), search.room))
            .then_some(search.level),
        };
        problem.searches.iter().filter_map(level).max()
    }

    /// What a search might give at best: the floor, or what one with more room gave.
    pub(super) fn hope(
        &self,
        Query { problem, room }: Query,
        weights: &Weights,
        caution: f64,
    ) -> Score {
        let problem = &self.problems[problem];
        let mut hope = weights.score(problem.floor);
        // The more a kernel fuses, the further it tends to stay from its floor.
        let Shape { contractions, siblings, .. } = self.shapes[problem.shape];
        hope[0] *= 1.0 + caution * (contractions.max(1) + SIBLINGS_CAUTION * siblings) as f64;
        let roomier =
            problem.searches.iter().filter(|search| fits(room, search.room)).filter_map(|x| x.best);
        let best = roomier
            .map(|best| weights.score(problem.found[best].totals))
            .reduce(|a, b| if b < a { b } else { a });
        let mut hope = best.filter(|best| *best > hope).unwrap_or(hope);
        // Other holds do little to how far a shape stays from its floor.
        let share = (caution * EXCESS_A_CAUTION).min(MOST_EXCESS);
        let excess = self.shapes[problem.shape].least_excess;
        if excess.is_finite() {
            hope[0] = hope[0].max(weights.score(problem.floor)[0] + share * excess);
        }
        hope
    }

    pub(super) fn floor(&self, query: Query, weights: &Weights) -> f64 {
        weights.score(self.problems[query.problem].floor)[0]
    }

    /// Takes out all that searches have found, and leaves it as it was with these `queries`.
    pub(super) fn forget(&mut self, queries: Vec<Query>) -> Vec<Vec<Found>> {
        self.queries = queries;
        for shape in &mut self.shapes {
            (shape.starts, shape.least_excess) = (Vec::new(), f64::INFINITY);
        }
        self.problems.iter_mut().for_each(|problem| problem.searches.clear());
        self.problems.iter_mut().map(|problem| std::mem::take(&mut problem.found)).collect()
    }

    pub(super) fn recall(&mut self, found: Vec<Vec<Found>>) {
        self.problems.iter_mut().zip(found).for_each(|(problem, own)| problem.found.extend(own));
    }

    pub(super) fn record(
        &mut self,
        Query { problem, room }: Query,
        level: u32,
        found: Option<Found>,
        weights: &Weights,
    ) {
        let problem = &mut self.problems[problem];
        let best = found.map(|found| {
            let Shape { starts, least_excess, .. } = &mut self.shapes[problem.shape];
            *least_excess =
                least_excess.min(weights.score(found.totals)[0] - weights.score(problem.floor)[0]);
            starts.retain(|start| *start != found.genome);
            starts.push(found.genome.clone());
            problem.found.iter().position(|known| known.genome == found.genome).unwrap_or_else(
                || {
                    problem.found.push(found);
                    problem.found.len() - 1
                },
            )
        });
        problem.searches.push(Searched { room, level, best });
    }
}
