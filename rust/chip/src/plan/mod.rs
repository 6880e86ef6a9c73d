//! A kernel's tree, checked against every rule that does not depend on its tiles, and laid out so
//! that any tiling is cheap to price.
//!
//! A *body* is the kernel's top or the inside of a loop. Bodies, buffers and computes are each
//! numbered top to bottom, so a body comes before those inside it, and body `i` has the loop whose
//! tile is number `i - 1`.

mod context;
mod cores;
pub mod geometry;
mod layout;
mod resolve;
mod sharing;
mod speeds;
mod stream;

pub use context::{Context, MappingPlan, bytes_in_dram, check_dram};

use smallvec::SmallVec;

use crate::chip::{Chip, Memory};
use crate::fault::Fault;
use crate::masks::{Mask, bit, has, mask_of, members};
use crate::tree::{Choices, Node};
use crate::workload::{Kind, Op, Read, Workload};
use geometry::Geometry;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Body(usize),
    Compute(usize),
}

/// What sets an instruction's rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unit {
    /// Between DRAM and the cores. That passes through the shared buffer, and so takes the link too.
    #[default]
    Dma,
    Matrix,
    Vector,
    /// Between the shared buffer and the cores.
    Link,
    /// Between DRAM and the shared buffer, on the DMA engine alone.
    Fetch,
}

#[derive(Debug, Default)]
pub struct Body {
    pub parent: usize,
    pub depth: usize,
    pub steps: SmallVec<[Step; 4]>,
    pub buffers: SmallVec<[usize; 4]>,
    /// Every compute below it.
    pub computes: Mask,
    /// The computes whose output nothing here reads, each with the rank that the loop cuts.
    pub drivers: SmallVec<[(usize, usize); 1]>,
    pub is_spatial: bool,
    /// The outermost spatial loop at or above it.
    pub nest: Option<usize>,
    /// The computes whose parts are merged after its loop.
    pub merges: Mask,
}

/// A compute, and which of its op's reads.
pub type Reader = (usize, usize);

#[derive(Debug, Default)]
pub struct Buffer {
    pub tensor: usize,
    pub bits: f64,
    pub elements: f64,
    pub body: usize,
    pub operand: Option<usize>,
    pub two_copies: bool,
    pub held: bool,
    pub loads: bool,
    pub stores: bool,
    pub writer: Option<usize>,
    pub readers: SmallVec<[Reader; 2]>,
    /// The lookups whose table it holds.
    pub pickers: Mask,
    /// The first and the last step of its body that touch it.
    pub life: (usize, usize),
    /// Its tensor's place in [`Plan::moved`], if it loads or stores.
    pub moved: usize,
    pub shared: bool,
    /// The shared buffer that it loads from and stores to, in place of DRAM.
    pub home: Option<usize>,
    /// Whether it stands above a nest that reads it, so that every core loads it.
    pub is_on_every_core: bool,
    /// Whether a spatial loop cuts its writer's sums, so that each box is a part.
    pub has_parts: bool,
}

impl Buffer {
    /// That of its loads and stores.
    #[inline]
    pub fn route(&self) -> Unit {
        match self.home {
            Some(_) => Unit::Link,
            None if self.shared => Unit::Fetch,
            None => Unit::Dma,
        }
    }

    #[inline]
    pub fn memory(&self) -> Memory {
        if self.shared { Memory::Shared } else { Memory::Scratchpad }
    }

    /// The computes that read it.
    pub fn reading(&self) -> Mask {
        mask_of(self.readers.iter().map(|reader| reader.0)) | self.pickers
    }

    /// Whether loops above it can cut its writer's sums.
    #[inline]
    pub fn may_spill(&self) -> bool {
        self.writer.is_some() && self.readers.is_empty() && !self.held
    }
}

#[derive(Debug)]
pub struct Compute {
    pub op: usize,
    pub choices: Choices,
    pub unit: Unit,
    pub body: usize,
    /// Those of its output, within the kernel.
    pub readers: SmallVec<[Reader; 2]>,
    pub target: usize,
    /// The axes of its output on which it makes only what is read.
    pub followed: Mask,
    /// The bodies whose loops cut one of its sums, top down, each with the rank's extent.
    pub summing_loops: SmallVec<[(usize, u64); 2]>,
    /// The body whose tile has all the sums that are begun and not finished at one time.
    pub in_flight: usize,
    /// Likewise for those in its buffer's home, if they spill there.
    pub in_flight_at_home: Option<usize>,
    /// The loop after which its parts are merged, if it has any.
    pub merged_after: Option<usize>,
    /// For a contraction, the softmax that is streamed into it.
    pub streamed_by: Option<usize>,
    /// Where its ranks start, among those of all the computes, and how many it has.
    pub first_rank: usize,
    pub ranks: usize,
    /// On the matrix unit: the ranks of the batch, and those that are streamed through the array,
    /// laid down it and laid across it.
    pub letters: [Mask; 4],
    pub rates: Rates,
}

/// What a compute's counts are multiplied by.
#[derive(Debug, Default)]
pub struct Rates {
    pub operations: f64,
    /// Its op's points, if it is a contraction.
    pub macs: u64,
    /// The moving and the stationary operand's widths; on the vector unit, only their sum counts.
    pub operand_bits: [f64; 2],
    /// The output's width while it holds partial results.
    pub partial_bits: f64,
    /// Whether it has partial results even if no loop cuts its sums.
    pub is_always_partial: bool,
    /// The inverse of the arrays' speed-up at its widths.
    pub slowness: f64,
    /// The table of a lookup from DRAM: its place in [`Plan::moved`], and its width.
    pub table: (usize, f64),
}

#[derive(Debug)]
pub struct Plan {
    pub chip: Chip,
    pub bodies: Vec<Body>,
    pub buffers: Vec<Buffer>,
    pub computes: Vec<Compute>,
    /// The tensors that it holds for the next kernel.
    pub hold: SmallVec<[usize; 4]>,
    /// The tensors that move between DRAM and the chip.
    pub moved: SmallVec<[usize; 8]>,
    /// The extent of every rank of every compute.
    pub extents: Vec<i64>,
    pub geometry: Geometry,
    /// Whether it has no spatial loop, and the chip no shared buffer. That is quicker to price.
    pub is_plain: bool,
}

impl Plan {
    /// `nodes` must compute each op once, after the ops that it reads; [`MappingPlan`] checks that.
    pub fn new(
        workload: &Workload,
        chip: &Chip,
        nodes: &[Node],
        context: &Context<'_>,
    ) -> Result<Self, Fault> {
        let mut plan = resolve::resolved(workload, chip, nodes, context)?;
        stream::link_streams(&mut plan, workload)?;
        let speeds = speeds::Speeds::checked(&plan, workload)?;
        plan.geometry = layout::geometry(&plan, workload, &speeds);
        Ok(plan)
    }

    /// Whether loops above a buffer cut its writer's sums, so that those leave it and come back.
    pub fn spills(&self, buffer: &Buffer) -> bool {
        let first_cut = buffer.writer.and_then(|at| self.computes[at].summing_loops.first());
        let is_cut = first_cut.is_some_and(|&(body, _)| body <= buffer.body);
        is_cut && buffer.may_spill() && !buffer.has_parts
    }

    /// The buffer of parts that has a streamed softmax's maxima and sums.
    pub fn parts_of_softmax(&self, softmax: usize) -> Option<usize> {
        let reader = self.computes.iter().find(|x| x.streamed_by == Some(softmax))?;
        self.buffers[reader.target].has_parts.then_some(reader.target)
    }

    pub fn computes_of(&self, step: Step) -> Mask {
        match step {
            Step::Compute(at) => bit(at),
            Step::Body(body) => self.bodies[body].computes,
        }
    }

    /// The first and the last compute of the steps through which one copy of a buffer lives.
    pub fn computes_in_life(&self, buffer: &Buffer) -> (usize, usize) {
        let computes = |place| members(self.computes_of(self.bodies[buffer.body].steps[place]));
        let (first, last) = (computes(buffer.life.0).next(), computes(buffer.life.1).last());
        first.zip(last).expect("every loop computes something")
    }

    /// The spatial loop that stands alone in another.
    #[inline]
    pub fn next_in_nest(&self, body: usize) -> Option<usize> {
        self.bodies.get(body + 1).filter(|x| x.is_spatial && x.parent == body).map(|_| body + 1)
    }

    /// The buffers that a compute reads.
    pub fn sources(&self, compute: usize) -> impl Iterator<Item = usize> {
        let is_read = move |buffer: &Buffer| !buffer.shared && has(buffer.reading(), compute);
        (0..self.buffers.len()).filter(move |&at| is_read(&self.buffers[at]))
    }

    pub fn loop_count(&self) -> usize {
        self.bodies.len() - 1
    }

    /// From `body` up to the top.
    pub fn path(&self, body: usize) -> impl Iterator<Item = usize> + '_ {
        std::iter::successors(Some(body), |&at| (at > 0).then(|| self.bodies[at].parent))
    }

    /// Whether `inner` is `outer` or lies inside it.
    pub fn is_within(&self, inner: usize, outer: usize) -> bool {
        self.path(inner).any(|body| body == outer)
    }

    fn op_of<'a>(&self, workload: &'a Workload, compute: usize) -> &'a Op {
        &workload.ops[self.computes[compute].op]
    }

    fn read_of<'a>(&self, workload: &'a Workload, (compute, read): Reader) -> &'a Read {
        &self.op_of(workload, compute).reads[read]
    }

    fn is_driver(&self, body: usize, compute: usize) -> bool {
        let below = self.bodies[body].computes;
        !self.computes[compute].readers.iter().any(|&(reader, _)| has(below, reader))
    }
}

impl Unit {
    pub fn of(op: &Op, choices: Choices) -> Self {
        match op.kind {
            Kind::Lookup { .. } if !choices.on_vector_unit => Self::Dma,
            Kind::Contraction if !choices.on_vector_unit => Self::Matrix,
            _ => Self::Vector,
        }
    }
}
