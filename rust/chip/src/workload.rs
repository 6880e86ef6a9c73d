//! Tensors, and ops with affine indices. Python has checked them, and bounded every size so that
//! an index fits an `i64` and an op's points an `f64`.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::chip::Chip;
use crate::masks::{Mask, bit, has, mask_of, members};
use crate::numbers::{Number, fixed};

#[derive(Clone, Debug)]
pub struct Tensor {
    pub name: Arc<str>,
    pub shape: SmallVec<[u64; 5]>,
    /// `None` for a float of the chip's own width.
    pub bits: Option<u32>,
    /// Whether it must reach DRAM: an output is a view of it, or it is a cache's new rows.
    pub is_result: bool,
    /// Whether it is such rows and nothing else, so that it takes no DRAM for long.
    pub is_only_rows: bool,
    /// A weight is laid out beforehand as the boxes in which it is loaded.
    pub is_weight: bool,
    /// For a cache that is written in place, the tensor of its new rows.
    pub rows: Option<usize>,
}

impl Tensor {
    pub fn elements(&self) -> u64 {
        self.shape.iter().product()
    }

    pub fn bits_on(&self, chip: &Chip) -> u32 {
        self.bits.unwrap_or(chip.float_bits)
    }

    pub fn bytes_on(&self, chip: &Chip) -> u64 {
        (self.elements() * u64::from(self.bits_on(chip))).div_ceil(8)
    }

    /// The elements from one value of an axis to the next.
    pub fn stride(&self, axis: usize) -> i64 {
        self.shape[axis + 1..].iter().product::<u64>() as i64
    }
}

/// `offset + Σ factor·rank`, over `terms` of `(rank, factor)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Index {
    pub terms: SmallVec<[(usize, i64); 2]>,
    pub offset: i64,
}

impl Index {
    pub fn ranks(&self) -> Mask {
        mask_of(self.terms.iter().map(|&(rank, _)| rank))
    }

    /// From its least value to one past its greatest, where each rank has the values `run(rank)`.
    #[inline]
    pub fn reach(&self, run: impl Fn(usize) -> (i64, i64)) -> (i64, i64) {
        reach(&self.terms, self.offset, run)
    }
}

/// [`Index::reach`], of an index's parts.
#[inline]
pub fn reach<I: Number<i64>>(
    terms: &[(usize, i64)],
    offset: i64,
    run: impl Fn(usize) -> (I, I),
) -> (I, I) {
    terms.iter().fold(
        (fixed(offset), fixed(offset + 1)),
        |(start, end): (I, I), &(rank, factor)| {
            let (first, past) = run(rank);
            let (a, b) = (first * factor, (past - 1) * factor);
            (start + a.at_most(b), end + a.at_least(b))
        },
    )
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub tensor: usize,
    pub indices: Vec<Index>,
}

impl Access {
    pub fn ranks(&self) -> Mask {
        self.indices.iter().fold(0, |ranks, index| ranks | index.ranks())
    }
}

/// One part of one operand.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Read {
    pub operand: usize,
    pub access: Access,
    /// The axes that it reads whole: with no gaps, and whatever it reads on the others.
    pub covered: Mask,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Contraction,
    Vector,
    /// Over the ranks `axes`.
    Softmax {
        axes: Mask,
    },
    Lookup {
        table: usize,
    },
}

#[derive(Clone, Debug)]
pub struct Op {
    pub name: Arc<str>,
    pub kind: Kind,
    pub rank_names: Vec<Arc<str>>,
    pub extents: SmallVec<[u64; 8]>,
    pub output: Access,
    pub reads: Vec<Read>,
    /// On the vector unit, at each point.
    pub operations: f64,
    /// A maximum or minimum, whose partial results need no more bits than the final ones.
    pub is_extremum: bool,
    /// A contraction's product is zero wherever one of these is negative.
    pub bands: Vec<Index>,
    /// The ranks along which a lookup's picks lie evenly in its table, with their rising strides.
    pub table_strides: Vec<(usize, i64)>,
    /// The ranks whose tiles may meet in one element of the output. [`Workload::new`] fills it in.
    pub summed: Mask,
    /// Whether each axis of the output is [dense](Self::is_dense). [`Workload::new`] fills it in.
    pub has_plain_output: bool,
}

impl Op {
    pub fn points(&self) -> u64 {
        self.extents.iter().product()
    }

    pub fn size_of(&self, ranks: Mask) -> u64 {
        members(ranks).map(|rank| self.extents[rank]).product()
    }

    /// The ranks of extent over 1. The others are in no index.
    pub fn long_ranks(&self) -> Mask {
        mask_of((0..self.extents.len()).filter(|&rank| self.extents[rank] > 1))
    }

    pub fn rank_named(&self, name: &str) -> Option<usize> {
        self.rank_names.iter().position(|own| **own == *name)
    }

    pub fn softmax_axes(&self) -> Mask {
        if let Kind::Softmax { axes } = self.kind { axes } else { 0 }
    }

    pub fn table(&self) -> Option<usize> {
        if let Kind::Lookup { table } = self.kind { Some(table) } else { None }
    }

    /// What it reads, and then what it looks up.
    pub fn inputs(&self) -> impl Iterator<Item = usize> + '_ {
        self.reads.iter().map(|read| read.access.tensor).chain(self.table())
    }

    /// Its inputs, and then what it makes.
    pub fn touched(&self) -> impl Iterator<Item = usize> + '_ {
        self.inputs().chain([self.output.tensor])
    }

    pub fn whole_reach(&self, index: &Index) -> (i64, i64) {
        index.reach(|rank| (0, self.extents[rank] as i64))
    }

    /// Whether the index is one rank that spans its axis, or the 0 of an axis with one element.
    pub fn is_plain(&self, index: &Index, size: u64) -> bool {
        index.offset == 0
            && match index.terms[..] {
                [] => size == 1,
                [(rank, 1)] => self.extents[rank] == size,
                _ => false,
            }
    }

    /// Whether an axis of its output takes each value once, from ranks that no other axis has.
    pub fn is_dense(&self, axis: usize, size: u64) -> bool {
        let index = &self.output.indices[axis];
        let mut terms = index.terms.clone();
        terms.sort_by_key(|&(_, factor)| factor);
        let span = terms.iter().try_fold(1, |span, &(rank, factor)| {
            (factor == span as i64).then(|| span * self.extents[rank])
        });
        let mut others = self.output.indices.iter().enumerate().filter(|&(at, _)| at != axis);
        let is_alone = others.all(|(_, other)| other.ranks() & index.ranks() == 0);
        self.is_plain(index, size) || (index.offset == 0 && span == Some(size) && is_alone)
    }

    /// Whether the vector unit may take this contraction.
    pub fn may_use_lanes(&self, chip: &Chip) -> bool {
        let [_, m, _, n] = self.letters(false);
        chip.vector_matmul || m == 0 || n == 0
    }

    /// A contraction's ranks as `B` products of `M×K` by `K×N`, the second being stationary.
    pub fn letters(&self, first_stationary: bool) -> [Mask; 4] {
        let side = |operand| {
            let reads = self.reads.iter().filter(move |read| read.operand == operand);
            reads.fold(0, |ranks, read| ranks | read.access.ranks())
        };
        let (moving, stationary) =
            (side(first_stationary.into()), side((!first_stationary).into()));
        let kept = self.output.ranks();
        let (m, n) = (kept & moving & !stationary, kept & stationary & !moving);
        [kept & !m & !n, m, self.long_ranks() & !kept, n]
    }

    fn derive(&mut self, tensors: &[Tensor]) {
        let reads = self.reads.iter_mut().map(|read| &mut read.access);
        for index in reads
            .chain([&mut self.output])
            .flat_map(|access| &mut access.indices)
            .chain(&mut self.bands)
        {
            index.terms.retain(|&mut (rank, _)| self.extents[rank] > 1);
        }
        let shape = &tensors[self.output.tensor].shape;
        let dense = (0..shape.len()).filter(|&axis| self.is_dense(axis, shape[axis]));
        let (count, apart) = dense
            .fold((0, 0), |(n, ranks), axis| (n + 1, ranks | self.output.indices[axis].ranks()));
        self.has_plain_output = count == self.output.indices.len();
        self.summed = self.long_ranks() & !apart;
        for at in 0..self.reads.len() {
            let access = &self.reads[at].access;
            let shape = &tensors[access.tensor].shape;
            let covered = (0..shape.len()).filter(|&axis| self.covers(access, axis, shape[axis]));
            self.reads[at].covered = mask_of(covered);
        }
    }

    fn covers(&self, access: &Access, axis: usize, size: u64) -> bool {
        let index = &access.indices[axis];
        let others = access.indices.iter().enumerate().filter(|&(at, _)| at != axis);
        let shared = others.fold(0, |ranks, (_, other)| ranks | other.ranks());
        let mut terms = index.terms.clone();
        terms.sort_by_key(|&(_, factor)| factor.abs());
        let mut length = 1;
        let is_gapless = terms.iter().all(|&(rank, factor)| {
            let fits = factor.abs() <= length && !has(shared, rank);
            length += factor.abs() * (self.extents[rank] as i64 - 1);
            fits
        });
        let (start, end) = self.whole_reach(index);
        is_gapless && start <= 0 && end >= size as i64
    }
}

/// Each op comes after those whose tensors it reads.
#[derive(Clone, Debug)]
pub struct Workload {
    pub tensors: Vec<Tensor>,
    pub ops: Vec<Op>,
    pub producer: Vec<Option<usize>>,
    /// For each tensor, the op of each read of it. A lookup's table is not among them.
    pub readers: Vec<SmallVec<[usize; 2]>>,
    /// The weights that are on the chip before the first kernel, in rising order. Every kernel
    /// holds them.
    pub resident: Vec<usize>,
}

impl Workload {
    pub fn new(tensors: Vec<Tensor>, mut ops: Vec<Op>) -> Self {
        let mut producer = vec![None; tensors.len()];
        let mut readers = vec![SmallVec::new(); tensors.len()];
        for (id, op) in ops.iter_mut().enumerate() {
            op.derive(&tensors);
            producer[op.output.tensor] = Some(id);
            op.reads.iter().for_each(|read| readers[read.access.tensor].push(id));
        }
        Self { tensors, ops, producer, readers, resident: Vec::new() }
    }

    pub fn is_resident(&self, tensor: usize) -> bool {
        self.resident.binary_search(&tensor).is_ok()
    }

    /// The tensors that `op` takes from DRAM, so that an earlier kernel must have made them: a
    /// lookup's table, and the new rows of a cache.
    pub fn awaited<'a>(&'a self, op: &'a Op) -> impl Iterator<Item = usize> + 'a {
        op.inputs().filter_map(|tensor| self.tensors[tensor].rows).chain(op.table())
    }

    /// The axes of `op`'s output on which it makes only what `reads` need.
    pub fn followed_axes<'a>(
        &self,
        op: &Op,
        streamed: bool,
        reads: impl Iterator<Item = &'a Read>,
    ) -> Mask {
        let whole = op.summed | if streamed { 0 } else { op.softmax_axes() };
        let covered = reads.fold(Mask::MAX, |axes, read| axes & read.covered);
        let is_free = |index: &Index| index.terms.len() == 1 && index.ranks() & whole == 0;
        let axes = op.output.indices.iter().enumerate().filter(|(_, index)| is_free(index));
        axes.fold(0, |axes, (axis, _)| axes | bit(axis)) & covered
    }
}
