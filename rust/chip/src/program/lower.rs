//! Writes a tree out in program order: a load before the first use of its box, and a store after
//! the last.

use fuseplan_common::lists::Lists;
use smallvec::SmallVec;

use super::forms::Forms;
use super::instructions::{Instruction, Item, Program, Trips};
use super::sites::{Action, BARRIER, SHARED_BARRIER, SiteId, Sites, Waits};
use crate::count::{BoxFlags, MANY_TRIPS, PatternReader};
use crate::masks::members;
use crate::plan::{Plan, Step};

pub(super) fn lower(plan: &Plan, pattern: &[u8]) -> Program {
    let sites = Sites::new(plan);
    let blocks = Lists::with_capacity(pattern.len() / 2, 2 * pattern.len());
    let program = Program { forms: Forms::new(&sites), sites, blocks, is_general: true };
    let (pattern, open) = (PatternReader::new(pattern), Vec::with_capacity(40));
    let mut lowering = Lowering { plan, pattern, program, open };
    lowering.add_block(0);
    lowering.program
}

struct Lowering<'a> {
    plan: &'a Plan,
    pattern: PatternReader<'a>,
    program: Program,
    /// The items of the blocks that are under way, the innermost last.
    open: Vec<Item>,
}

/// One of a body's boxes, with the numbers of its transfers' amounts.
struct Entry {
    buffer: usize,
    flags: BoxFlags,
    load: Option<u32>,
    store: Option<u32>,
}

impl Lowering<'_> {
    fn add_block(&mut self, at: usize) -> u32 {
        let (buffers, body, start) = (&self.plan.buffers, &self.plan.bodies[at], self.open.len());
        let mut entries = SmallVec::<[Entry; 8]>::new();
        body.buffers.iter().for_each(|&buffer| entries.push(self.entry(buffer)));
        for (place, &step) in body.steps.iter().enumerate() {
            let opening = entries.iter().filter(|entry| buffers[entry.buffer].life.0 == place);
            for (barrier, shared) in [(BARRIER, false), (SHARED_BARRIER, true)] {
                let mut own = opening.clone().map(|entry| &buffers[entry.buffer]);
                if own.any(|buffer| !buffer.two_copies && buffer.shared == shared) {
                    self.open.push(Item::Instruction(of_site(barrier, None)));
                }
            }
            opening.filter(|entry| entry.load.is_some()).for_each(|entry| self.add_load(entry));
            match step {
                Step::Compute(compute) => self.add_compute(compute),
                Step::Body(inner) => self.add_loop(inner),
            }
            let closing = entries.iter().filter(|entry| buffers[entry.buffer].life.1 == place);
            let mut closing: SmallVec<[&Entry; 8]> = closing.collect();
            closing.sort_by_key(|entry| (buffers[entry.buffer].shared, entry.store.is_none()));
            for entry in closing {
                if entry.store.is_some() {
                    self.add(Action::Store(entry.buffer), entry.store);
                }
                if buffers[entry.buffer].two_copies && entry.flags != BoxFlags::EMPTY {
                    self.add(Action::Release(entry.buffer), None);
                }
            }
        }
        self.program.blocks.push(self.open.drain(start..));
        self.program.top() as u32
    }

    fn entry(&mut self, buffer: usize) -> Entry {
        let flags = self.pattern.box_flags();
        let [load, store] =
            [flags.loads(), flags.stores()].map(|x| x.then(|| self.pattern.amount()));
        Entry { buffer, flags, load, store }
    }

    fn add_load(&mut self, entry: &Entry) {
        let Program { sites, forms, .. } = &mut self.program;
        let mut load = of_site(sites.id(Action::Load(entry.buffer)), entry.load);
        // A single copy's store ends before the barrier anyway.
        if entry.flags.comes_back() && self.plan.buffers[entry.buffer].two_copies {
            let mut waits = Waits::from_slice(forms.waits(load.form));
            waits.push(sites.end(Action::Store(entry.buffer)));
            load.form = forms.of(load.site, &waits);
        }
        self.open.push(Item::Instruction(load));
    }

    fn add_compute(&mut self, at: usize) {
        if self.pattern.has_tile() {
            let rescale = self.plan.computes[at].streamed_by.map(|_| Action::Rescale(at));
            for action in rescale.into_iter().chain([Action::Compute(at)]) {
                let amount = self.pattern.amount();
                self.add(action, Some(amount));
            }
        }
    }

    fn add_loop(&mut self, body: usize) {
        while let Some((run, count)) = self.pattern.run() {
            let trips = if count < MANY_TRIPS {
                Trips::Fixed(count as u32)
            } else {
                Trips::Of { run, less: 0 }
            };
            let block = self.add_block(body);
            self.open.push(Item::Repeat { body: body as u32, trips, block });
        }
        let marks = self.program.sites.marks(body);
        self.open.extend(marks.map(|mark| Item::Instruction(of_site(mark, None))));
        for compute in members(self.plan.bodies[body].merges) {
            if self.pattern.has_tile() {
                for action in [Action::Gather, Action::Add, Action::Put] {
                    let amount = self.pattern.amount();
                    self.add(action(compute), Some(amount));
                }
            }
        }
    }

    #[inline]
    fn add(&mut self, action: Action, amount: Option<u32>) {
        self.open.push(Item::Instruction(of_site(self.program.sites.id(action), amount)));
    }
}

fn of_site(site: SiteId, amount: Option<u32>) -> Instruction {
    Instruction { site, form: site.into(), amount }
}
