//! The choices that there are for one segment.
//!
//! Each op's ranks fall into *classes* by which of the segment's inputs depend on them. A class has
//! a *variable* for each *band* of loops, which is their tile. From the top, the bands are:
//!
//! | band | its loops |
//! | --- | --- |
//! | staged | cut the boxes of shared buffers. With none among them, they only order the dealing |
//! | spatial | are the op's nest |
//! | outer | stand above every buffer whose box they move |
//! | inner | stand above a buffer only if that loads nothing again, so they thin out what is streamed |
//!
//! A chip with one core and no shared buffer has only the last two, and so has an op in another's nest.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::genome::{Genome, flag};
use super::ladder::{Rung, ladder};
use crate::bound::{ON_ARRAY, least, options};
use crate::chip::{Chip, Memory};
use crate::mapper::constraints::Rule;
use crate::masks::{Mask, has, mask_of, members};
use crate::tree::Choices;
use crate::workload::{Access, Index, Kind, Op, Workload};

/// A tensor this many times smaller than the largest, and than the scratchpad, starts out whole.
const SMALL: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Band {
    Outer,
    Inner,
    Spatial,
    Staged,
}

impl Band {
    pub const ALL: [Self; 4] = [Self::Outer, Self::Inner, Self::Spatial, Self::Staged];
    pub const FROM_THE_TOP: [Self; 4] = [Self::Staged, Self::Spatial, Self::Outer, Self::Inner];
}

pub(super) struct Class {
    pub op: usize,
    /// Outermost first.
    pub ranks: SmallVec<[usize; 4]>,
    /// For each of those, what its tiles are a multiple of.
    pub multiples: SmallVec<[u64; 4]>,
    pub ladder: Vec<Rung>,
    /// The least size whose transfers fill their bursts.
    pub thinnest: u64,
    pub is_summed: bool,
    /// Whether a softmax could be streamed along it.
    pub is_streamed: bool,
    /// Whether it is tried from the start: it is the last op's or a contraction's.
    pub is_main: bool,
    /// Whether it only repeats the last rank of the class before it.
    pub is_column: bool,
    /// By [`flag`], the inputs that depend on it.
    pub inputs: Mask,
}

pub(in crate::mapper) struct Space {
    /// Each op's stand together, in their usual order.
    pub(super) classes: Vec<Class>,
    pub(super) kinds: SmallVec<[Kind; 12]>,
    /// For each op: how it may run, and how it is quickest alone.
    pub(super) options: Vec<SmallVec<[Choices; 3]>>,
    pub(super) quickest: SmallVec<[Choices; 12]>,
    /// For each op and each rank of the last op, its own rank that the same loop could cut.
    pub(super) twins: Vec<SmallVec<[Option<usize>; 8]>>,
    /// The loaded tensors that several operands read.
    pub(super) shared: SmallVec<[usize; 4]>,
    /// For each tensor, all its bytes.
    pub(super) bytes: SmallVec<[u64; 16]>,
    /// By [`flag`]: those that are small enough to start out whole.
    pub(super) small: Mask,
    pub(super) side: u64,
    /// Whether a cut of the last op may repeat a sum: there are several, or one is broadcast.
    pub(super) fuses_sums: bool,
    /// 2 or 4.
    pub(super) bands: usize,
    pub(super) cores: u64,
    pub(super) has_shared: bool,
    pub(super) shared_bytes: u64,
    pub(super) multicast: bool,
    /// For each op.
    pub(super) outputs: SmallVec<[usize; 12]>,
    /// The ops that nothing reads.
    pub(super) sinks: Mask,
    /// The ops whose output a product reads, and which are too dear for each core to repeat.
    pub(super) dear_operands: Mask,
}

/// What a rank leads to among the segment's inputs.
#[derive(Clone, Copy, Default, PartialEq)]
struct Reach {
    inputs: Mask,
    /// Whether neighbouring tiles share a halo.
    is_windowed: bool,
}

impl Space {
    /// Tiles that are `is_fine` use up the room more exactly, and take longer to search.
    pub(in crate::mapper) fn new(
        workload: &Workload,
        chip: &Chip,
        rules: &[Rule],
        is_fine: bool,
    ) -> Self {
        let mut reaches: Vec<SmallVec<[Reach; 8]>> = Vec::new();
        let mut classes = Vec::new();
        for (at, op) in workload.ops.iter().enumerate() {
            reaches.push(reaches_of(workload, op, &reaches));
            classes.extend(classes_of(workload, at, &reaches[at], chip, &rules[at], is_fine));
        }
        let bytes: SmallVec<[u64; 16]> =
            workload.tensors.iter().map(|x| x.bytes_on(chip)).collect();
        let ops = || workload.ops.iter().zip(rules);
        let allowed = |(op, rule): (&Op, &Rule)| match op.kind {
            Kind::Softmax { .. } => [Choices { streamed: true, ..ON_ARRAY }, ON_ARRAY][..].into(),
            _ => options(op, chip).iter().copied().filter(|&x| rule.allows(x)).collect(),
        };
        let options: Vec<SmallVec<[Choices; 3]>> = ops().map(allowed).collect();
        let quickest = |(op, options): (&Op, &SmallVec<[Choices; 3]>)| {
            let cycles = |&choices: &Choices| least(workload, chip, op, choices).cycles;
            match op.table() {
                Some(table)
                    if bytes[table] <= chip.capacity(Memory::Scratchpad) / 2
                        && workload.tensors[table].elements() <= op.points() =>
                {
                    options.last().copied()
                }
                _ => options.iter().min_by(|a, b| cycles(a).total_cmp(&cycles(b))).copied(),
            }
        };
        let (last, last_rule) = ops().next_back().expect("a segment has ops");
        let twins = |(op, rule): (&Op, &Rule)| {
            let twin = |(theirs, name): (usize, &Arc<str>)| {
                op.rank_named(name).filter(|&own| {
                    !has(op.softmax_axes(), own)
                        && has(op.summed, own) == has(last.summed, theirs)
                        && last_rule.multiple(theirs).is_multiple_of(rule.multiple(own))
                })
            };
            let is_sibling = workload.readers[op.output.tensor].is_empty();
            last.rank_names.iter().enumerate().filter(|_| is_sibling).map(twin).collect()
        };
        let is_shared = |&tensor: &usize| {
            workload.producer[tensor].is_none() && workload.readers[tensor].len() > 1
        };
        let small =
            bytes.iter().fold(0, |a, &b| b.max(a)).min(chip.capacity(Memory::Scratchpad)) / SMALL;
        let is_small = |&x: &usize| bytes[x] <= small && workload.producer[x].is_none();
        let sums = || workload.ops.iter().filter(|op| op.summed != 0);
        let elements = |op: &Op| workload.tensors[op.output.tensor].elements();
        Self {
            kinds: workload.ops.iter().map(|op| op.kind).collect(),
            quickest: workload.ops.iter().zip(&options).filter_map(quickest).collect(),
            twins: ops().map(twins).collect(),
            shared: (0..bytes.len()).filter(is_shared).collect(),
            small: (0..bytes.len()).filter(is_small).filter(|_| bytes.len() <= 64).map(flag).sum(),
            side: chip.rows.max(chip.columns),
            fuses_sums: sums().count() > 1 || sums().any(|op| elements(op) < elements(last)),
            bands: if chip.cores > 1 || chip.has(Memory::Shared) { 4 } else { 2 },
            cores: chip.cores,
            has_shared: chip.has(Memory::Shared),
            shared_bytes: chip.capacity(Memory::Shared),
            multicast: chip.multicast,
            outputs: workload.ops.iter().map(|op| op.output.tensor).collect(),
            sinks: mask_of((0..workload.ops.len()).filter(|&op| readers(workload, op).is_empty())),
            dear_operands: dear_operands(workload),
            options,
            bytes,
            classes,
        }
    }

    pub(super) fn variables(&self) -> usize {
        self.bands * self.classes.len()
    }

    #[inline]
    pub(super) fn variable(&self, class: usize, band: Band) -> usize {
        self.bands * class + band as usize
    }

    #[inline]
    pub(super) fn class_of(&self, variable: usize) -> &Class {
        &self.classes[variable >> (self.bands / 2)]
    }

    #[inline]
    pub(super) fn band_of(&self, variable: usize) -> Band {
        Band::ALL[variable & (self.bands - 1)]
    }

    /// Whether its staged and spatial loops count.
    #[inline]
    pub(super) fn has_nest(&self, genome: &Genome, op: usize) -> bool {
        self.bands > 2 && (has(self.sinks, op) || genome.staged & flag(self.outputs[op]) != 0)
    }

    /// The rung from which it has no loops, since those above it have cut as much.
    #[inline]
    pub(super) fn ceiling(&self, genome: &Genome, variable: usize) -> usize {
        if self.bands == 2 {
            return self.whole(variable);
        }
        let (has_nest, first) = (self.has_nest(genome, self.class_of(variable).op), variable & !3);
        let rung = |band: Band| usize::from(genome.rungs[first + band as usize]);
        match self.band_of(variable) {
            Band::Outer | Band::Inner if !has_nest => self.whole(variable),
            Band::Outer | Band::Inner if self.cores == 1 => rung(Band::Staged),
            Band::Outer | Band::Inner => rung(Band::Staged).min(rung(Band::Spatial)),
            Band::Spatial if has_nest && self.cores > 1 => rung(Band::Staged),
            Band::Staged if has_nest => self.whole(variable),
            _ => 0,
        }
    }

    /// Its rung, or its ceiling if that is lower.
    pub(super) fn rung_in_effect(&self, genome: &Genome, variable: usize) -> usize {
        usize::from(genome.rungs[variable]).min(self.ceiling(genome, variable))
    }

    /// The places in its class of the ranks that it has loops for.
    #[inline]
    pub(super) fn places(&self, genome: &Genome, variable: usize) -> Range<usize> {
        let (own, ceiling) = (usize::from(genome.rungs[variable]), self.ceiling(genome, variable));
        let ladder = self.ladder(variable);
        if own < ceiling {
            ladder[ceiling].loops.saturating_sub(1)..ladder[own].loops
        } else {
            0..0
        }
    }

    /// Their numbers, which are also their places in a genome's order.
    pub(super) fn classes_of(&self, op: usize) -> Range<usize> {
        self.classes.partition_point(|class| class.op < op)
            ..self.classes.partition_point(|class| class.op <= op)
    }

    /// A rank's class, and its place in that.
    pub(super) fn place_of(&self, op: usize, rank: usize) -> Option<(usize, usize)> {
        self.classes_of(op)
            .find_map(|x| Some((x, self.classes[x].ranks.iter().position(|&own| own == rank)?)))
    }

    #[inline]
    pub(super) fn ladder(&self, variable: usize) -> &[Rung] {
        &self.class_of(variable).ladder
    }

    #[inline]
    pub(super) fn rung(&self, genome: &Genome, variable: usize) -> Rung {
        self.ladder(variable)[usize::from(genome.rungs[variable])]
    }

    /// The rung without loops.
    pub(super) fn whole(&self, variable: usize) -> usize {
        self.ladder(variable).len() - 1
    }

    /// The first of at least `size`, or else the whole.
    pub(super) fn rung_of_size(&self, variable: usize, size: u64) -> usize {
        self.ladder(variable).partition_point(|rung| rung.size < size).min(self.whole(variable))
    }

    pub(super) fn has_loops(&self, genome: &Genome, variable: usize) -> bool {
        usize::from(genome.rungs[variable]) < self.ceiling(genome, variable)
    }

    /// Whether a descent tries every size of it.
    pub(super) fn is_active(&self, genome: &Genome, variable: usize) -> bool {
        let class = self.class_of(variable);
        let is_usual = match self.band_of(variable) {
            Band::Outer => {
                let leads = class.op + 1 == self.kinds.len();
                (class.is_main && (class.is_summed || leads))
                    && !self.has_loops(genome, variable + 1)
            }
            Band::Inner => false,
            Band::Spatial => !class.is_column && !class.is_summed,
            Band::Staged => {
                !class.is_column && genome.staged != 0 && class.op + 1 == self.kinds.len()
            }
        };
        self.has_loops(genome, variable) || (is_usual && self.ceiling(genome, variable) > 0)
    }
}

fn readers(workload: &Workload, op: usize) -> &[usize] {
    &workload.readers[workload.ops[op].output.tensor]
}

fn dear_operands(workload: &Workload) -> Mask {
    let (mut after_sums, mut operands) = (0, 0);
    for (at, op) in workload.ops.iter().enumerate() {
        let mut makers = op.reads.iter().filter_map(|read| workload.producer[read.access.tensor]);
        let is_dear = op.summed != 0 || makers.any(|maker| has(after_sums, maker));
        let is_product = |&reader: &usize| workload.ops[reader].kind == Kind::Contraction;
        let is_operand = op.softmax_axes() == 0 && readers(workload, at).iter().any(is_product);
        after_sums |= Mask::from(is_dear) << at;
        operands |= Mask::from(is_dear && is_operand) << at;
    }
    operands
}

/// For each rank of `op`. `earlier` has those of the ops before it.
fn reaches_of(
    workload: &Workload,
    op: &Op,
    earlier: &[SmallVec<[Reach; 8]>],
) -> SmallVec<[Reach; 8]> {
    let mut reaches: SmallVec<[Reach; 8]> = op.extents.iter().map(|_| Reach::default()).collect();
    for read in &op.reads {
        let maker = workload.producer[read.access.tensor];
        for (axis, index) in read.access.indices.iter().enumerate() {
            let (start, end) = op.whole_reach(index);
            let is_windowed = op.size_of(index.ranks()) > (end - start) as u64;
            let mut own = Reach { inputs: flag(read.access.tensor), is_windowed };
            if let Some(maker) = maker {
                own.inputs = 0;
                for rank in members(workload.ops[maker].output.indices[axis].ranks()) {
                    own.inputs |= earlier[maker][rank].inputs;
                    own.is_windowed |= earlier[maker][rank].is_windowed;
                }
            }
            for rank in members(index.ranks()) {
                reaches[rank].inputs |= own.inputs;
                reaches[rank].is_windowed |= own.is_windowed;
            }
        }
    }
    reaches
}

fn classes_of(
    workload: &Workload,
    at: usize,
    reaches: &[Reach],
    chip: &Chip,
    rule: &Rule,
    is_fine: bool,
) -> Vec<Class> {
    let op = &workload.ops[at];
    let is_summed = |rank| !has(op.output.ranks(), rank);
    let mut groups: Vec<SmallVec<[usize; 4]>> = Vec::new();
    // A mask's ranks stand alone, so that they can be cut while the others stay whole.
    let masked = op.bands.iter().fold(0, |ranks, band| ranks | band.ranks());
    let may_be_cut = |&rank: &usize| rule.multiple(rank) < op.extents[rank];
    for rank in members(op.long_ranks() & !op.softmax_axes()).filter(may_be_cut) {
        let is_alike = |other: usize| {
            is_summed(other) == is_summed(rank)
                && has(masked, other) == has(masked, rank)
                && (is_summed(rank) || reaches[other].inputs == reaches[rank].inputs)
        };
        match groups.iter_mut().find(|group| is_alike(group[0])) {
            Some(group) => group.push(rank),
            None => groups.push([rank].into_iter().collect()),
        }
    }
    // To cut a rank that is interleaved with a later one would load the elements between.
    let is_interleaved = |rank: usize| {
        op.reads.iter().flat_map(|read| &read.access.indices).any(|Index { terms, .. }| {
            let own = terms.iter().find(|term| term.0 == rank);
            own.is_some_and(|own| terms.iter().any(|x| x.0 > rank && x.1.abs() > own.1.abs()))
        })
    };
    for group in groups.iter_mut().filter(|group| !is_summed(group[0])) {
        group.sort_by_key(|&rank| is_interleaved(rank));
    }
    // What cuts the most input comes first, and sums last.
    let weight = |rank: usize| {
        let inputs = (0..workload.tensors.len()).filter(|&x| reaches[rank].inputs & flag(x) != 0);
        inputs.map(|tensor| u128::from(workload.tensors[tensor].elements())).sum::<u128>()
    };
    groups.sort_by_key(|group| (is_summed(group[0]), std::cmp::Reverse(weight(group[0]))));

    let streams = op.reads.iter().any(|read| {
        let maker = workload.producer[read.access.tensor];
        maker.is_some_and(|maker| workload.can_stream(&workload.ops[maker], op, read))
    });
    let is_main = at + 1 == workload.ops.len() || op.kind == Kind::Contraction;
    let class = |ranks: &[usize], is_column: bool| {
        let sizes: SmallVec<[_; 4]> =
            ranks.iter().map(|&rank| (op.extents[rank], rule.multiple(rank))).collect();
        let runs = ranks.iter().map(|&rank| burst_elements(workload, chip, op, rank));
        let (thinnest, is_summed) = (runs.max().unwrap_or(1), is_summed(ranks[0]));
        Class {
            op: at,
            ranks: ranks.into(),
            multiples: sizes.iter().map(|size| size.1).collect(),
            ladder: ladder(&sizes, &[chip.rows, chip.columns, thinnest], is_fine, chip.cores),
            thinnest,
            is_summed,
            is_streamed: streams && is_summed,
            is_main: is_main && !is_column,
            is_column,
            inputs: reaches[ranks[0]].inputs,
        }
    };
    let mut classes = Vec::new();
    for ranks in &groups {
        classes.push(class(ranks, false));
        // Halos are least on square tiles, and so are a transposition's partial bursts. There the
        // last rank can be cut on its own as well.
        let is_row = |&rank: &usize| burst_elements(workload, chip, op, rank) > 1;
        if let [.., rows, columns] = ranks[..]
            && !is_summed(columns)
            && (reaches[rows].is_windowed && reaches[columns].is_windowed
                || is_row(&columns) && ranks[..ranks.len() - 1].iter().any(is_row))
        {
            classes.push(class(&[columns], true));
        }
    }
    classes
}

/// How many values of `rank` fill a burst, where it runs along an activation's rows; else 1.
fn burst_elements(workload: &Workload, chip: &Chip, op: &Op, rank: usize) -> u64 {
    let filling = |access: &Access| {
        let tensor = &workload.tensors[access.tensor];
        let (row, _) = access.indices.iter().zip(&tensor.shape).rfind(|&(_, &size)| size > 1)?;
        let bits = u64::from(tensor.bits_on(chip));
        (!tensor.is_weight && has(row.ranks(), rank)).then(|| (8 * chip.burst_bytes).div_ceil(bits))
    };
    let accesses = op.reads.iter().map(|read| &read.access).chain([&op.output]);
    accesses.filter_map(filling).max().unwrap_or(1)
}
