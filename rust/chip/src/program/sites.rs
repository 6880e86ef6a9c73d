//! The places in a tree that issue instructions, and what the instructions of each wait for.

use smallvec::SmallVec;

use crate::chip::{Chip, Memory};
use crate::masks::members;
use crate::plan::{Plan, Step, Unit};

pub type SiteId = u16;

/// Where the life of a single copy starts, it may be taking another's room. So all computes, and
/// all transfers of single copies, must have ended.
pub const BARRIER: SiteId = 0;
/// The same for the shared buffer's single copies, which only transfers touch.
pub const SHARED_BARRIER: SiteId = 1;

#[inline]
pub fn is_barrier(site: SiteId) -> bool {
    site <= SHARED_BARRIER
}

/// With the number of its buffer or compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    Barrier,
    SharedBarrier,
    Load(usize),
    Store(usize),
    /// One of two copies is free again.
    Release(usize),
    /// Scales the sums so far, before the reader of a streamed softmax adds to them.
    Rescale(usize),
    Compute(usize),
    /// The three steps of the merge of a compute's parts.
    Gather(usize),
    Add(usize),
    Put(usize),
    /// Stands after a loop for the last instruction of a site inside it, so that no age depends on
    /// the trips. It has that wait, and the loop's body.
    Mark(Wait, usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Wait {
    pub site: SiteId,
    pub age: u8,
    /// Whether it is for an array's result, which comes some time after the compute ends.
    pub is_for_result: bool,
}

pub type Waits = SmallVec<[Wait; 5]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Motion {
    /// It moves up until it meets something that it waits for.
    Early,
    Fixed,
    /// It moves down to where its next tile stood.
    Late,
    /// It moves down with what it waits for.
    Follows,
    /// It moves both down and up. A mark does, so as not to stop a load that waits for it.
    Clings,
}

#[derive(Clone, Debug)]
pub struct Site {
    pub action: Action,
    /// Without one, it takes no time.
    pub unit: Option<Unit>,
    pub motion: Motion,
    /// For each barrier, whether that waits for it.
    pub is_before: [bool; 2],
    /// In program order. A barrier's are not listed, since they never age.
    pub waits: Waits,
    body: usize,
}

#[derive(Clone, Debug)]
pub struct Sites {
    pub all: Vec<Site>,
    first_compute: usize,
    /// For each buffer, whether it is a core's that only loads from DRAM.
    only_loads: Vec<bool>,
    has_fill: bool,
}

impl Sites {
    pub fn new(plan: &Plan) -> Self {
        let site = |action, unit, motion, is_before, body| Site {
            action,
            unit,
            motion,
            is_before,
            waits: Waits::new(),
            body,
        };
        let barriers = [Action::Barrier, Action::SharedBarrier];
        let mut all = Vec::with_capacity(4 + 3 * plan.buffers.len() + 2 * plan.computes.len());
        all.extend(barriers.map(|action| site(action, None, Motion::Early, [false; 2], 0)));
        let visits_single =
            |at: usize| plan.buffers[at].home.is_some_and(|x| !plan.buffers[x].two_copies);
        for (at, buffer) in plan.buffers.iter().enumerate() {
            let (is_single, body, unit) = (!buffer.two_copies, buffer.body, Some(buffer.route()));
            let is_before = |moves: bool| {
                [is_single && !buffer.shared, is_single && buffer.shared || visits_single(at)]
                    .map(|x| x && moves)
            };
            let loads = buffer.loads || plan.spills(buffer);
            all.extend([
                site(Action::Load(at), unit, Motion::Early, is_before(loads), body),
                site(Action::Store(at), unit, Motion::Follows, is_before(buffer.stores), body),
                site(Action::Release(at), None, Motion::Follows, [false; 2], body),
            ]);
        }
        let first_compute = all.len();
        for (at, compute) in plan.computes.iter().enumerate() {
            let [rescale, own] =
                late_sites(plan, at).map(|x| if x { Motion::Late } else { Motion::Fixed });
            let is_streamed = compute.streamed_by.is_some();
            all.extend([
                site(
                    Action::Rescale(at),
                    Some(Unit::Vector),
                    rescale,
                    [is_streamed, false],
                    compute.body,
                ),
                site(Action::Compute(at), Some(compute.unit), own, [true, false], compute.body),
            ]);
        }
        for (at, compute) in plan.computes.iter().enumerate() {
            let Some(body) = compute.merged_after.map(|x| plan.bodies[x].parent) else { continue };
            let (unit, is_before) = (
                Some(plan.buffers[compute.target].route()),
                [false, visits_single(compute.target)],
            );
            all.extend([
                site(Action::Gather(at), unit, Motion::Fixed, is_before, body),
                site(Action::Add(at), Some(Unit::Vector), Motion::Fixed, [false; 2], body),
                site(Action::Put(at), unit, Motion::Fixed, is_before, body),
            ]);
        }
        let only_loads =
            plan.buffers.iter().map(|x| x.writer.is_none() && x.route() == Unit::Dma).collect();
        let mut sites =
            Self { all, first_compute, only_loads, has_fill: plan.chip.fill_cycles() > 0 };
        (0..plan.buffers.len()).for_each(|buffer| sites.link_buffer(plan, buffer));
        (0..plan.computes.len()).for_each(|compute| sites.link_compute(plan, compute));
        sites
    }

    pub fn id(&self, action: Action) -> SiteId {
        (match action {
            Action::Load(buffer) => 2 + 3 * buffer,
            Action::Store(buffer) => 3 + 3 * buffer,
            Action::Release(buffer) => 4 + 3 * buffer,
            Action::Rescale(compute) => self.first_compute + 2 * compute,
            Action::Compute(compute) => self.first_compute + 2 * compute + 1,
            _ => self.all.iter().position(|site| site.action == action).unwrap_or(self.all.len()),
        }) as SiteId
    }

    #[inline]
    pub fn get(&self, site: SiteId) -> &Site {
        &self.all[usize::from(site)]
    }

    pub fn only_loads(&self, buffer: usize) -> bool {
        self.only_loads[buffer]
    }

    /// Those that stand after the loop of `body`.
    pub fn marks(&self, body: usize) -> impl Iterator<Item = SiteId> {
        let marks = self.all.iter().enumerate().rev().map_while(|(at, site)| match site.action {
            Action::Mark(_, own) => Some((at as SiteId, own)),
            _ => None,
        });
        marks.filter(move |mark| mark.1 == body).map(|mark| mark.0)
    }

    pub fn barrier_waits(&self, barrier: SiteId) -> impl Iterator<Item = Wait> {
        let all = 0..self.all.len() as SiteId;
        let sites = all.filter(move |&site| self.get(site).is_before[usize::from(barrier)]);
        sites.map(|site| self.result(site))
    }

    /// For what the latest instruction of a site has made.
    pub fn result(&self, site: SiteId) -> Wait {
        Wait {
            site,
            age: 0,
            is_for_result: self.has_fill && self.get(site).unit == Some(Unit::Matrix),
        }
    }

    pub fn end(&self, action: Action) -> Wait {
        Wait { site: self.id(action), age: 0, is_for_result: false }
    }

    /// For the copy that a buffer's next box takes.
    fn room(&self, plan: &Plan, buffer: usize) -> Wait {
        match &plan.buffers[buffer] {
            own if own.two_copies => Wait { age: 1, ..self.end(Action::Release(buffer)) },
            own if own.shared => self.end(Action::SharedBarrier),
            _ => self.end(Action::Barrier),
        }
    }

    /// What any visit to a buffer's home waits for.
    fn visiting(&self, plan: &Plan, buffer: usize) -> Waits {
        let Some(at) = plan.buffers[buffer].home else { return Waits::new() };
        let home = &plan.buffers[at];
        let load = (home.loads || plan.spills(home)).then(|| self.end(Action::Load(at)));
        load.into_iter().chain([self.room(plan, at)]).collect()
    }

    fn writes(&self, plan: &Plan, at: usize) -> Waits {
        let buffer = &plan.buffers[at];
        let load = (buffer.loads || plan.spills(buffer)).then_some(Action::Load(at));
        if buffer.shared {
            let visit = buffer.writer.map(|writer| match &plan.computes[writer] {
                own if own.merged_after.is_some() => Action::Put(writer),
                own => Action::Store(own.target),
            });
            return load.into_iter().chain(visit).map(|action| self.end(action)).collect();
        }
        let streamed = buffer.writer.filter(|&writer| plan.computes[writer].streamed_by.is_some());
        let actions = [load, streamed.map(Action::Rescale), buffer.writer.map(Action::Compute)];
        actions.into_iter().flatten().map(|action| self.result(self.id(action))).collect()
    }

    fn link_buffer(&mut self, plan: &Plan, at: usize) {
        let (buffer, mut uses) = (&plan.buffers[at], self.writes(plan, at));
        let is_reader = |&x: &usize| plan.buffers[x].home == Some(at) && plan.buffers[x].loads;
        uses.extend((0..plan.buffers.len()).filter(is_reader).map(|x| self.end(Action::Load(x))));
        for reader in members(buffer.reading()).filter(|_| !buffer.shared) {
            uses.push(self.end(Action::Compute(reader)));
            if buffer.writer.is_some() && plan.computes[reader].streamed_by == buffer.writer {
                uses.push(self.end(Action::Rescale(reader)));
            }
        }
        let visiting = self.visiting(plan, at);
        let filling = buffer.home.filter(|_| buffer.loads).map(|home| self.writes(plan, home));
        let before = [self.room(plan, at)].into_iter().chain(visiting.iter().copied());
        self.link(plan, Action::Load(at), before.chain(filling.into_iter().flatten()));
        if buffer.stores {
            self.link(plan, Action::Store(at), uses.iter().copied().chain(visiting));
            uses.push(self.end(Action::Store(at)));
        }
        if buffer.two_copies {
            self.link(plan, Action::Release(at), uses);
        }
    }

    fn link_compute(&mut self, plan: &Plan, at: usize) {
        let compute = &plan.computes[at];
        let mut own = self.writes(plan, compute.target);
        own.extend([self.end(Action::Barrier), self.room(plan, compute.target)]);
        own.extend(plan.parts_of_softmax(at).map(|parts| self.room(plan, parts)));
        // In a loop below its buffer, it may overwrite what the tile before made.
        let target = &plan.buffers[compute.target];
        let mut below = plan.path(compute.body).take_while(|&body| body > target.body);
        if below.any(|body| plan.bodies[body].computes & target.reading() != 0) {
            own.extend(members(target.reading()).map(|reader| self.end(Action::Compute(reader))));
        }
        if let Some(softmax) = compute.streamed_by {
            let scores = self.writes(plan, plan.computes[softmax].target);
            self.link(plan, Action::Rescale(at), own.iter().copied().chain(scores));
        }
        plan.sources(at).for_each(|source| own.extend(self.writes(plan, source)));
        self.link(plan, Action::Compute(at), own);
        if compute.merged_after.is_some() {
            let visiting = self.visiting(plan, compute.target);
            let after =
                |sites: &Self, action| visiting.clone().into_iter().chain([sites.end(action)]);
            self.link(plan, Action::Gather(at), after(self, Action::Store(compute.target)));
            self.link(plan, Action::Add(at), [self.end(Action::Gather(at))]);
            self.link(plan, Action::Put(at), after(self, Action::Add(at)));
        }
    }

    fn link(&mut self, plan: &Plan, action: Action, waits: impl IntoIterator<Item = Wait>) {
        let id = self.id(action);
        for wait in waits.into_iter().filter(|wait| wait.site != id) {
            let wait = self.seen_from(plan, self.get(id).body, wait);
            let own = &mut self.all[usize::from(id)].waits;
            if !own.contains(&wait) {
                own.push(wait);
            }
            let awaited = &mut self.all[usize::from(wait.site)];
            if matches!((action, awaited.action), (Action::Load(_), Action::Mark(..))) {
                awaited.motion = Motion::Clings;
            }
        }
    }

    /// A site in another loop is seen by a mark after that loop.
    fn seen_from(&mut self, plan: &Plan, body: usize, wait: Wait) -> Wait {
        let apart = plan.path(self.get(wait.site).body).take_while(|&x| !plan.is_within(body, x));
        let Some(outermost) = apart.last() else { return wait };
        let action = Action::Mark(wait, outermost);
        if usize::from(self.id(action)) == self.all.len() {
            self.all.push(Site {
                action,
                unit: None,
                motion: Motion::Follows,
                is_before: [false; 2],
                waits: [wait].into_iter().collect(),
                body: plan.bodies[outermost].parent,
            });
        }
        self.end(action)
    }
}

impl Unit {
    /// Those of a chip's four engines that its instructions occupy.
    pub fn engines(self, chip: &Chip) -> &'static [usize] {
        match self {
            _ if !chip.units_overlap => &[0],
            Self::Dma if chip.has(Memory::Shared) => &[0, 3],
            Self::Dma | Self::Fetch => &[0],
            Self::Matrix => &[1],
            Self::Vector => &[2],
            Self::Link => &[3],
        }
    }
}

/// Whether a compute's rescale, and the compute, need what another unit makes in their loop.
fn late_sites(plan: &Plan, at: usize) -> [bool; 2] {
    let body = plan.computes[at].body;
    if body == 0 || !plan.chip.units_overlap {
        return [false; 2];
    }
    // For each compute of the loop, the units on the way to its output.
    let (mut units, unit) = ([0u8; 64], |unit: Unit| 1u8 << unit as u8);
    let mut rescale = 0;
    for own in members(plan.bodies[body].computes).take_while(|&own| own <= at) {
        let compute = &plan.computes[own];
        rescale = compute.streamed_by.map_or(0, |softmax| units[softmax] | unit(Unit::Vector));
        units[own] |= unit(compute.unit) | rescale;
        compute.readers.iter().for_each(|&(reader, _)| units[reader] |= units[own]);
    }
    [rescale, units[at]].map(|units| units.count_ones() > 1)
}

/// All of a plan that its sites and their program depend on.
pub fn outline(plan: &Plan, bytes: &mut Vec<u8>) {
    let mut add = |number: usize| bytes.extend_from_slice(&(number as u16).to_le_bytes());
    let flags = |flags: &[bool]| flags.iter().fold(0, |all, &flag| all << 1 | usize::from(flag));
    add(flags(&[
        plan.chip.units_overlap,
        plan.chip.fill_cycles() > 0,
        plan.chip.has(Memory::Shared),
    ]));
    [plan.bodies.len(), plan.buffers.len(), plan.computes.len()].into_iter().for_each(&mut add);
    for body in &plan.bodies {
        add(body.steps.len());
        body.steps.iter().for_each(|step| add(usize::from(matches!(step, Step::Body(_)))));
    }
    for buffer in &plan.buffers {
        let moves = flags(&[
            buffer.two_copies,
            buffer.held,
            buffer.loads,
            buffer.stores,
            plan.spills(buffer),
            buffer.shared,
        ]);
        let home = buffer.home.map_or(0, |home| home + 1);
        [buffer.body, moves, home, buffer.reading().count_ones() as usize]
            .into_iter()
            .for_each(&mut add);
        members(buffer.reading()).for_each(&mut add);
    }
    for compute in &plan.computes {
        let streamed_by = compute.streamed_by.map_or(0, |softmax| softmax + 1);
        let merged_after = compute.merged_after.unwrap_or(0);
        [compute.unit as usize + 4 * streamed_by, compute.target, merged_after]
            .into_iter()
            .for_each(&mut add);
    }
}
