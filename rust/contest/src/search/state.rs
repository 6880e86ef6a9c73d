//! One schedule of a window, and how any edit of it is settled: made legal again, and scored.
//!
//! A move only says which ops run together and which tensors should be retained. Settling then
//! recomputes whatever is not available, drops whatever is not needed, and splits groups that are
//! no longer connected. Only groups that changed are scored again.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::group::{Score, Sequence};
use super::mask::{Mask, members, reach, union_of};
use super::scorer::{Over, Scorer};
use super::window::Window;
use crate::sim::is_at_most;

/// One group, as sets of the window's values. Edit `made` through [`Slot::set`].
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Slot<const N: usize> {
    /// The outputs of its ops.
    pub made: Mask<N>,
    /// What its ops read.
    consumed: Mask<N>,
    pub resident: Mask<N>,
    pub retain: Mask<N>,
    pub score: Score,
    /// Whether `made` has been checked to be connected.
    is_connected: bool,
    is_priced: bool,
}

impl<const N: usize> Slot<N> {
    pub fn of(window: &Window<N>, made: Mask<N>) -> Self {
        Self { made, consumed: union_of(&window.inputs, made), ..Self::default() }
    }

    /// `consumed` is kept current, because later edits of the same move order groups by it.
    pub fn set(&mut self, window: &Window<N>, made: Mask<N>) {
        (self.made, self.consumed) = (made, union_of(&window.inputs, made));
        (self.is_connected, self.is_priced) = (false, false);
    }

    pub fn is_edited(&self) -> bool {
        !self.is_priced
    }

    /// What it reads and does not make.
    pub fn needs(&self) -> Mask<N> {
        self.consumed & !self.made
    }

    pub fn sinks(&self) -> Mask<N> {
        self.made & !self.consumed
    }
}

#[derive(Debug, Default)]
pub(super) struct State<const N: usize> {
    pub slots: Vec<Slot<N>>,
    /// The values that a group should retain if it makes them and the next group reads them.
    pub keep: Mask<N>,
    pub score: Score,
}

impl<const N: usize> Clone for State<N> {
    fn clone(&self) -> Self {
        Self { slots: self.slots.clone(), ..*self }
    }

    fn clone_from(&mut self, source: &Self) {
        self.slots.clone_from(&source.slots);
        (self.keep, self.score) = (source.keep, source.score);
    }
}

impl<const N: usize> State<N> {
    pub fn new(slots: Vec<Slot<N>>, keep: Mask<N>) -> Self {
        Self { slots, keep, score: Score::default() }
    }
}

impl<const N: usize> Window<N> {
    /// A latency that the group cannot beat; infinite if what it keeps in fast memory cannot fit.
    pub fn floor(&self, slot: &Slot<N>) -> f64 {
        let size = |values: Mask<N>| members(values).map(|at| self.sizes[at]).sum::<f64>();
        if size(slot.resident | slot.retain) > self.hardware.capacity as f64 {
            return f64::INFINITY;
        }
        let mut moved = size(slot.needs() & !slot.resident | slot.sinks() & !slot.retain);
        let mut compute = 0.0;
        for at in members(slot.made) {
            compute += self.least[at][0];
            moved += self.least[at][1];
        }
        compute.max(moved / self.hardware.bandwidth)
    }

    /// A settled state as groups of the whole schedule.
    pub fn groups(&self, state: &State<N>, scorer: &mut Scorer<'_>) -> Sequence {
        let group = |slot: &Slot<N>| {
            let ops: Vec<_> = self.ops(slot.made).collect();
            let [resident, retain] =
                [slot.resident, slot.retain].map(|m| self.tensors(m).collect::<Vec<_>>());
            Arc::new(scorer.group(&ops, &resident, &retain).expect("a settled slot has a price"))
        };
        state.slots.iter().map(group).collect()
    }
}

/// Settles the states of one window.
pub(super) struct Settler<'a, 'graph, const N: usize> {
    pub window: &'a Window<N>,
    scorer: &'a mut Scorer<'graph>,
    /// Scores by what a slot makes, finds resident and retains, which spares analysing it again.
    known: FxHashMap<[Mask<N>; 3], Result<Score, Over>>,
    /// For each slot, the sinks that no earlier slot has.
    first_stores: Vec<Mask<N>>,
    /// The slots that hold only a floor as their latency, and have yet to be scored.
    pending: Vec<usize>,
    /// How many scores were not in `known`. These take far longer than the others.
    pub misses: u64,
}

impl<'a, 'graph, const N: usize> Settler<'a, 'graph, N> {
    pub fn new(window: &'a Window<N>, scorer: &'a mut Scorer<'graph>) -> Self {
        Self {
            window,
            scorer,
            known: FxHashMap::default(),
            first_stores: Vec::new(),
            pending: Vec::new(),
            misses: 0,
        }
    }

    /// The window's own schedule, settled.
    pub fn start(&mut self) -> Option<State<N>> {
        let window = self.window;
        let slots = window.own_groups.iter().map(|&made| Slot::of(window, made)).collect();
        let mut state = State::new(slots, window.own_keep);
        self.settle(&mut state, f64::INFINITY).map(|()| state)
    }

    /// `None` if the state cannot be made legal with a latency of at most `ceiling`. Groups that do
    /// not fit pass only if that is infinite.
    pub fn settle(&mut self, state: &mut State<N>, ceiling: f64) -> Option<()> {
        // A split can put a group between a retained tensor and its reader. The reader then
        // recomputes the tensor, which can join the pieces again, so this may not converge.
        const ATTEMPTS: usize = 4;
        self.split(state);
        for _ in 0..ATTEMPTS {
            self.supply(state)?;
            self.trim(state);
            // With no slots left, the groups on either side would become neighbours, and the later
            // one would find other tensors resident than it was scored with.
            if state.slots.is_empty() {
                return None;
            }
            if !self.split(state) {
                self.price(state, ceiling)?;
                debug_assert!(self.has_true_scores(state), "a move's score is stale: {state:?}");
                return Some(());
            }
        }
        None
    }

    /// Splits each edited group into its connected pieces. Returns whether any had several.
    fn split(&self, state: &mut State<N>) -> bool {
        let (mut at, mut any) = (0, false);
        while let Some(slot) = state.slots.get_mut(at) {
            at += 1;
            if slot.is_connected {
                continue;
            }
            let all = slot.made;
            let piece = reach(&self.window.linked, all.first(), all);
            if piece != all {
                let rest = Slot::of(self.window, all & !piece);
                slot.set(self.window, piece);
                state.slots.insert(at, rest);
                any = true;
            }
            state.slots[at - 1].is_connected = true;
        }
        any
    }

    /// Going forwards, adds to each group the producers of what it could not get otherwise.
    fn supply(&mut self, state: &mut State<N>) -> Option<()> {
        let window = self.window;
        let (mut stored, mut at_hand) = (window.stored, window.resident);
        let count = state.slots.len();
        self.first_stores.clear();
        for (at, slot) in state.slots.iter_mut().enumerate() {
            let retained = if at + 1 == count { window.retained } else { Mask::NONE };
            loop {
                let missing = slot.needs() & !stored & !at_hand | retained & !slot.made;
                if missing == Mask::NONE {
                    break;
                } else if missing & !window.producible != Mask::NONE {
                    return None;
                }
                slot.set(window, slot.made | union_of(&window.outputs, missing));
            }
            let stores = slot.sinks() & !retained;
            self.first_stores.push(stores & !stored);
            stored |= stores;
            at_hand = slot.made & state.keep;
        }
        (window.required & !stored == Mask::NONE).then_some(())
    }

    /// Going backwards, drops the ops whose outputs nothing needs, and decides what is retained.
    fn trim(&self, state: &mut State<N>) {
        let window = self.window;
        let (mut loaded, mut read_next, mut keep) =
            (window.required, window.retained, window.retained);
        for (slot, &first_stores) in state.slots.iter_mut().zip(&self.first_stores).rev() {
            let handed = slot.made & read_next & keep;
            let stores = first_stores & (loaded | read_next & !handed);
            let wanted = stores | handed;
            if wanted == Mask::NONE {
                slot.made = Mask::NONE;
                continue;
            }
            if slot.sinks() & !wanted != Mask::NONE {
                let live = reach(&window.upstream, wanted, slot.made);
                if live != slot.made {
                    slot.set(window, live);
                }
            }
            let retain = handed & !stores;
            slot.is_priced &= slot.retain == retain;
            slot.retain = retain;
            loaded |= read_next & !retain;
            (read_next, keep) = (slot.needs(), state.keep);
        }
        state.slots.retain(|slot| slot.made != Mask::NONE);
    }

    /// Scores the edited slots. Known scores and floors are summed first, so that most states over
    /// the ceiling are refused before any group is analysed.
    fn price(&mut self, state: &mut State<N>, ceiling: f64) -> Option<()> {
        let window = self.window;
        let is_allowed = |score: &Score| score.fits() || ceiling.is_infinite();
        let key = |slot: &Slot<N>| [slot.made, slot.resident, slot.retain];
        // How much latency is left under the ceiling. It has a margin, because floors are rounded
        // differently from prices and must never decide a close call.
        let mut slack = ceiling * (1.0 + 1e-9);
        let mut resident = window.resident;
        self.pending.clear();
        for (at, slot) in state.slots.iter_mut().enumerate() {
            if !slot.is_priced || slot.resident != resident {
                (slot.resident, slot.is_priced) = (resident, true);
                match self.known.get(&key(slot)) {
                    Some(Ok(score)) => slot.score = Some(*score).filter(is_allowed)?,
                    known => {
                        let floor = match known {
                            Some(Err(Over(latency))) => *latency,
                            _ if ceiling.is_finite() => window.floor(slot),
                            _ => 0.0,
                        };
                        debug_assert!(
                            true_score(window, self.scorer, slot, resident).is_none_or(|score| {
                                !score.fits() || is_at_most(floor, score.latency)
                            }),
                            "{floor} is no floor for {slot:?}"
                        );
                        slot.score.latency = floor.is_finite().then_some(floor)?;
                        self.pending.push(at);
                    }
                }
            }
            resident = slot.retain;
            slack -= slot.score.latency;
        }
        for &at in &self.pending {
            let slot = &mut state.slots[at];
            let floor = slot.score.latency;
            if slack < 0.0 {
                return None;
            }
            self.misses += 1;
            let [resident, retain] = [slot.resident, slot.retain].map(|set| window.tensors(set));
            let price = self.scorer.score(window.ops(slot.made), resident, retain, floor + slack);
            self.known.insert(key(slot), price);
            slot.score = price.ok().filter(is_allowed)?;
            slack -= slot.score.latency - floor;
        }
        state.keep = state.slots.iter().fold(Mask::NONE, |keep, slot| keep | slot.retain);
        state.score = state.slots.iter().map(|slot| slot.score).sum();
        (state.score.latency <= ceiling).then_some(())
    }

    /// Whether scoring every slot anew gives what the edits and caches arrived at.
    fn has_true_scores(&mut self, state: &State<N>) -> bool {
        let mut resident = self.window.resident;
        state.slots.iter().all(|slot| {
            let resident = std::mem::replace(&mut resident, slot.retain);
            true_score(self.window, self.scorer, slot, resident) == Some(slot.score)
        })
    }
}

/// The slot's score by the auditor, for assertions.
fn true_score<const N: usize>(
    window: &Window<N>,
    scorer: &mut Scorer<'_>,
    slot: &Slot<N>,
    resident: Mask<N>,
) -> Option<Score> {
    let [resident, retain] = [resident, slot.retain].map(|set| window.tensors(set));
    scorer.auditor().score(window.ops(slot.made), resident, retain, f64::INFINITY).ok()
}
