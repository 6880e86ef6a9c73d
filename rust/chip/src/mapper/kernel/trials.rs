//! Prices genomes. Those that differ only in their tiles share one analysed tree.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::genome::Genome;
use super::layout::{self, TileSource};
use super::{Found, Task};
use crate::cost::Pricer;
use crate::mapper::objective::{Score, Totals};
use crate::plan::{Context, Plan};

/// Analysing a tree takes about as long as pricing this many tilings of it.
const TRIALS_A_TREE: u64 = 12;
const TRIALS_A_POLL: u64 = 64;
/// After a tiling that takes this much counting, the clock is read at once.
const LONG_EFFORT: usize = 1 << 14;

#[derive(Clone)]
pub(super) struct Candidate {
    pub genome: Genome,
    pub score: Score,
    pub totals: Totals,
    pub peak_bytes: u64,
}

impl Candidate {
    pub(super) fn better(self, other: Self) -> Self {
        if other.score < self.score { other } else { self }
    }
}

struct Analysed {
    plan: Plan,
    pricer: Pricer,
    sources: Vec<TileSource>,
}

type TreeKey = SmallVec<[u8; 80]>;

pub(super) struct Trials<'a> {
    pub task: &'a Task<'a>,
    /// While set, ties go to less room, which leaves more for the tiles that matter.
    pub saves_room: bool,
    resident: Vec<usize>,
    hold: Vec<usize>,
    is_needed: Vec<bool>,
    /// `None` for an illegal tree.
    trees: FxHashMap<TreeKey, Option<Box<Analysed>>>,
    tiles: Vec<u64>,
    spent: u64,
    next_poll: u64,
    limit: u64,
}

impl<'a> Trials<'a> {
    pub(super) fn new(task: &'a Task<'a>) -> Self {
        let tensors = || 0..task.roles.len();
        Self {
            task,
            saves_room: !task.weights.counts_time(),
            resident: tensors().filter(|&tensor| task.roles[tensor].is_resident).collect(),
            hold: tensors().filter(|&tensor| task.roles[tensor].is_kept).collect(),
            is_needed: task.roles.iter().map(|role| role.is_needed).collect(),
            trees: FxHashMap::default(),
            tiles: Vec::new(),
            spent: 0,
            next_poll: 0,
            limit: task.trials,
        }
    }

    pub(super) fn spent(&self) -> u64 {
        self.spent
    }

    pub(super) fn is_spent(&mut self) -> bool {
        if self.spent >= self.next_poll {
            self.next_poll = self.spent + TRIALS_A_POLL;
            self.limit = if (self.task.has_time)() { self.limit } else { 0 };
        }
        self.spent >= self.limit
    }

    pub(super) fn fits(&self, candidate: &Candidate) -> bool {
        candidate.peak_bytes <= self.task.room
    }

    /// All of a genome that its tree depends on, tiles aside.
    fn key(&self, genome: &Genome) -> TreeKey {
        let Genome { rungs: _, order, choices, single, split } = genome;
        let mut key = TreeKey::new();
        for &class in order {
            let loops = [0, 1].map(|band| {
                self.task.space.rung(genome, 2 * usize::from(class) + band).loops as u8
            });
            if loops != [0, 0] {
                key.extend_from_slice(&[class, loops[0], loops[1]]);
            }
        }
        key.extend(choices.iter().map(|x| {
            u8::from(x.on_vector_unit) + 2 * u8::from(x.first_stationary) + 4 * u8::from(x.streamed)
        }));
        key.extend_from_slice(&single.to_le_bytes());
        key.extend_from_slice(&split.to_le_bytes());
        key
    }

    /// Whether or not it fits. `None` if it is illegal otherwise.
    pub(super) fn tried(&mut self, genome: Genome) -> Option<Candidate> {
        let (task, key) = (self.task, self.key(&genome));
        self.spent += 1;
        let analysed = self.trees.entry(key).or_insert_with(|| {
            self.spent += TRIALS_A_TREE;
            let (nodes, sources) = layout::tree(task, &genome)?;
            let context =
                Context { resident: &self.resident, hold: &self.hold, is_needed: &self.is_needed };
            let plan = Plan::new(task.workload, task.chip, &nodes, &context).ok()?;
            Some(Box::new(Analysed { pricer: Pricer::new(&plan), plan, sources }))
        });
        let Analysed { plan, pricer, sources } = analysed.as_deref_mut()?;
        self.tiles.clear();
        self.tiles.extend(sources.iter().map(|&source| layout::tile(task, &genome, source)));
        let figures = pricer.figures(plan, &self.tiles);
        if pricer.take_effort() > LONG_EFFORT {
            self.next_poll = 0;
        }
        let figures = figures?;
        let (totals, peak_bytes) = (figures.into(), figures.peak_bytes);
        let [own, traffic, transfers] = task.weights.score(totals);
        let score = [own, traffic, if self.saves_room { peak_bytes as f64 } else { transfers }];
        if self.saves_room && own <= task.floor && peak_bytes <= task.room {
            self.limit = 0;
        }
        Some(Candidate { genome, score, totals, peak_bytes })
    }

    /// Spends spare room on fewer transfers, drops the loops that do nothing, and makes the tree.
    pub(super) fn finished(&mut self, mut best: Candidate) -> Found {
        if std::mem::take(&mut self.saves_room) {
            best = self.tried(best.genome.clone()).unwrap_or(best);
            (self.limit, self.next_poll) = (self.spent + self.task.trials / 4, 0);
            best = self.descended(best);
        }
        for variable in 0..self.task.space.variables() {
            if self.task.space.has_loops(&best.genome, variable) {
                let without =
                    self.tried(best.genome.with_rung(variable, self.task.space.whole(variable)));
                best = without.filter(|x| self.fits(x) && x.score <= best.score).unwrap_or(best);
            }
        }
        self.found(best)
    }

    pub(super) fn found(&self, best: Candidate) -> Found {
        let (tree, _) = layout::tree(self.task, &best.genome).expect("it has been priced");
        Found { tree, genome: best.genome, totals: best.totals, peak_bytes: best.peak_bytes }
    }
}
