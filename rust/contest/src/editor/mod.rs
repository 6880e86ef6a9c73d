//! A finished schedule that is edited in place, for local search.
//!
//! An edit makes its changes to the [`tables`] through a [`draft`], which notes their inverses and
//! the tensors that they concern. [`settle`] checks those tensors alone, repairs what it may, and
//! prices the subgraphs that differ. If that fails, the inverses are applied at once; otherwise
//! they go to the [`history`]. No step looks at the rest of the schedule.

mod draft;
mod edits;
mod group;
mod history;
mod order;
mod queries;
mod refusal;
mod roster;
mod settle;
mod sum;
mod tables;

use std::sync::Arc;

use fuseplan_common::meter::{Meter, Metered, Stopped};

use self::draft::{Draft, Notes};
pub use self::edits::Edit;
pub use self::group::Plan;
use self::group::{Body, Group, sorted};
use self::history::History;
use self::order::Slot;
use self::refusal::{Halt, Refusal};
pub use self::settle::Lost;
use self::tables::{Change, Tables};
use crate::graph::Graph;
use crate::schedule::{Action, ScheduleError};
use crate::sim::cache::{SharedPrices, Workspace};
use crate::sim::{Analysis, Cost, Evaluator, Member, Thoroughness};

const CACHE_BYTES: usize = 32 << 20;

/// Names a subgraph for as long as it lives. Only an undo lets a name be given again.
pub type SubgraphId = u64;

/// A subgraph of one editor, until the next edit or undo.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subgraph(Slot);

/// What a schedule does not say about an editor, and a saved one needs to go on in the same way.
#[derive(Clone, Debug)]
pub struct Names {
    /// Each subgraph's position in the schedule and its id, as [`Editor::listed`] gives them.
    pub listed: Vec<(usize, SubgraphId)>,
    pub next_id: SubgraphId,
}

#[derive(Debug)]
pub struct Editor {
    graph: Graph,
    tables: Tables,
    next_id: SubgraphId,
    history: History,
    refusal: Option<Refusal>,
    prices: Arc<SharedPrices>,
    thoroughness: Thoroughness,
    workspace: Workspace,
    notes: Notes,
}

/// A clone shares the remembered prices.
impl Clone for Editor {
    fn clone(&self) -> Self {
        Self {
            graph: self.graph.clone(),
            tables: self.tables.clone(),
            next_id: self.next_id,
            history: self.history.clone(),
            refusal: self.refusal.clone(),
            prices: Arc::clone(&self.prices),
            thoroughness: self.thoroughness,
            workspace: Workspace::default(),
            notes: Notes::default(),
        }
    }
}

impl Editor {
    /// Each subgraph's id is its position. Up to `most_undos` edits can be taken back.
    pub fn new<'a>(
        graph: &Graph,
        actions: impl IntoIterator<Item = Action<'a>>,
        most_undos: usize,
        thoroughness: Thoroughness,
        meter: &mut Meter,
    ) -> Metered<Result<Self, ScheduleError>> {
        let (mut tables, mut evaluator) = (Tables::new(graph), Evaluator::default());
        let append = |analysis: &Analysis, cost: Cost, _: &mut Meter| {
            let those = |is: fn(&&Member) -> bool| {
                sorted(analysis.members().iter().filter(is).map(|member| member.id))
            };
            let (slot, position) = (tables.free_slot(), tables.listed().len());
            let group = Group {
                body: Body::new(graph, analysis.ops()),
                resident: those(|member| member.resident),
                retain: those(|member| member.retained),
                plan: Plan::Given(position),
                latency: cost.latency,
            };
            let after = tables.order().previous(Slot::END);
            tables.apply(Change::Add { id: position as SubgraphId, after, listed_at: position });
            tables.apply(Change::Replace(slot, group));
            Ok(())
        };
        let actions: Vec<_> = actions.into_iter().collect();
        if evaluator.run(graph, actions.iter().copied(), meter, append)?.is_err() {
            let verdict = evaluator.evaluate(graph, actions, meter)?;
            return Ok(Err(verdict.expect_err("it has just broken a rule")));
        }
        Ok(Ok(Self {
            graph: graph.clone(),
            next_id: tables.listed().len() as SubgraphId,
            tables,
            history: History::new(most_undos),
            refusal: None,
            prices: Arc::new(SharedPrices::new(CACHE_BYTES)),
            thoroughness,
            workspace: Workspace::default(),
            notes: Notes::default(),
        }))
    }

    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The exact sum of the subgraphs' latencies, rounded once.
    pub fn total_latency(&self) -> f64 {
        self.tables.total().rounded()
    }

    /// The change in latency. An edit that is refused, which gives `None`, or stopped changes nothing.
    pub fn edit(&mut self, edit: Edit<'_>, meter: &mut Meter) -> Metered<Option<f64>> {
        let Self { graph, tables, notes, prices, workspace, .. } = self;
        let before = tables.total().clone();
        let mut draft = Draft { graph, tables, notes, next_id: self.next_id };
        let outcome = (draft.begin(edit).map_err(Halt::from))
            .and_then(|()| draft.settle(edit.repairs(), meter))
            .and_then(|()| draft.price(prices, self.thoroughness, workspace, meter));
        let next_id = draft.next_id;
        notes.clear();
        let Err(halt) = outcome else {
            self.history.record(&mut notes.inverses, std::mem::replace(&mut self.next_id, next_id));
            self.refusal = None;
            return Ok(Some(tables.total().minus(&before).rounded()));
        };
        for inverse in notes.inverses.drain(..).rev() {
            tables.apply(inverse);
        }
        let Halt::Refused(refusal) = halt else { return Err(Stopped) };
        self.refusal = Some(refusal);
        Ok(None)
    }

    /// The code and the detail, if the last edit that was tried was refused.
    pub fn refusal(&self) -> Option<(&'static str, String)> {
        self.refusal.as_ref().map(|refusal| (refusal.code(), refusal.detail(&self.graph)))
    }

    pub fn undo_depth(&self) -> usize {
        self.history.depth()
    }

    /// Takes back the last edit, and returns the change in latency; `None` if none is remembered.
    pub fn undo(&mut self) -> Option<f64> {
        (self.undo_depth() > 0).then(|| self.undo_many(1))
    }

    /// Takes back all edits since the last commit; `None` if some of them are forgotten.
    pub fn rollback(&mut self) -> Option<f64> {
        self.history.is_whole().then(|| self.undo_many(self.undo_depth()))
    }

    fn undo_many(&mut self, count: usize) -> f64 {
        let before = self.tables.total().clone();
        for _ in 0..count {
            self.next_id = self.history.undo(&mut self.tables).expect("so many are remembered");
        }
        self.tables.total().minus(&before).rounded()
    }

    /// Forgets how to undo the edits so far.
    pub fn commit(&mut self) {
        self.history.commit();
    }

    pub fn names(&self) -> Names {
        let mut listed = vec![(0, 0); self.subgraph_count()];
        for (position, slot) in self.tables.order().iter().enumerate() {
            listed[self.tables.listed_at(slot)] = (position, self.tables.id(slot));
        }
        Names { listed, next_id: self.next_id }
    }

    /// Takes the names of another editor with the same schedule, and commits. Returns false, and
    /// does nothing, if no such editor could have them.
    pub fn rename(&mut self, names: &Names) -> bool {
        let mut unnamed: Vec<_> = self.tables.order().iter().map(Some).collect();
        let named = |&(position, id): &(usize, SubgraphId)| {
            Some((unnamed.get_mut(position)?.take()?, id)).filter(|_| id < names.next_id)
        };
        let listed: Option<Vec<_>> = names.listed.iter().map(named).collect();
        let is_sound = names.next_id <= SubgraphId::MAX / 2
            && listed.is_some_and(|listed| self.tables.rename(&listed));
        if is_sound {
            self.next_id = names.next_id;
            self.commit();
        }
        is_sound
    }
}
