//! What a product needs again, because its operands do not fit.
//!
//! Cut its run into phases that each bring `2S` bits into a scratchpad of `S`. A phase then has `3S`
//! bits of operands and sums to work on, and `x`, `w` and `y` elements of those feed at most
//! `√(x·w·y)` multiplications. That gives the fewest phases, and so the fewest bits.
//!
//! Cores that each load for themselves have phases of their own, and each may leave one unfinished.
//!
//! An operand that is made may be made again in place of a load. Elementwise work only hands on what
//! it was given, so an operand is traced back through it to an input or to another product.

use smallvec::SmallVec;

use super::least::{Least, ON_ARRAY, SWAPPED, least, one_mac};
use super::sure::{Sure, has_separate_axes, touched};
use super::{bits, in_bursts};
use crate::chip::Chip;
use crate::workload::{Kind, Op, Read, Workload};

/// Bits that must arrive beyond what is counted already.
pub(super) struct Again {
    pub bits: f64,
    /// What it would take the arrays to make them all in place of loading them, if they can.
    pub remade: Option<Least>,
}

/// Equal memories, each of which is filled for itself.
#[derive(Clone, Copy)]
pub(super) struct Stores {
    pub count: f64,
    pub bits: f64,
}

/// An operand, and the tensors that it is made from one to one.
struct Lineage {
    tensors: SmallVec<[usize; 8]>,
    /// The narrowest.
    width: f64,
    /// The bits of it that cost nothing more: those that are loaded or made anyway.
    counted: f64,
    /// For one bit.
    remade: Option<Least>,
}

struct Tracer<'a> {
    workload: &'a Workload,
    chip: &'a Chip,
    sure: &'a [Sure],
    loaded: &'a [f64],
    stores: Stores,
    /// Two products could share one tensor's loads, so it counts for only one of them.
    is_taken: Vec<bool>,
}

/// `loaded` has the bits of each tensor that are counted already.
pub(super) fn of_products(
    workload: &Workload,
    chip: &Chip,
    sure: &[Sure],
    loaded: &[f64],
    stores: Stores,
) -> Vec<Again> {
    // One phase could do it all, even if no element had two uses.
    let is_small = |op: &Op| {
        let cubed: f64 = op.touched().map(|tensor| bits(workload, chip, tensor)).product();
        op.points() as f64 * (cubed / stores.bits).sqrt() <= stores.bits * stores.count
    };
    let is_counted = |&(op, sure): &(&Op, &Sure)| {
        op.kind == Kind::Contraction && op.has_plain_output && *sure == Sure::All && !is_small(op)
    };
    let mut products: Vec<&Op> =
        workload.ops.iter().zip(sure).filter(is_counted).map(|(op, _)| op).collect();
    if products.is_empty() {
        return Vec::new();
    }
    products.sort_by_key(|op| std::cmp::Reverse(op.points()));
    let mut tracer =
        Tracer { workload, chip, sure, loaded, stores, is_taken: vec![false; loaded.len()] };
    products.into_iter().filter_map(|op| tracer.again(op)).collect()
}

impl Tracer<'_> {
    fn again(&mut self, op: &Op) -> Option<Again> {
        let ([left, right], [b, m, k, n]) = (&op.reads[..], op.letters(false)) else { return None };
        let (room, written) = (self.stores.bits, bits(self.workload, self.chip, op.output.tensor));
        (left.access.ranks() == b | m | k && right.access.ranks() == b | k | n).then_some(())?;
        let [(left_uses, left_padded), (right_uses, right_padded)] =
            [self.uses(op, left)?, self.uses(op, right)?];
        let points = op.points() as f64 * (1.0 - left_padded - right_padded);
        let arriving = |left_width: f64, right_width: f64| {
            let each =
                (left_width * right_width * written / (left_uses * right_uses * room)).sqrt();
            // A sum starts from zero, and not from a load.
            2.0 * points * each
                - 2.0 * room * self.stores.count
                - op.size_of(b | m | n) as f64 * written
        };
        let own = |read: &Read| bits(self.workload, self.chip, read.access.tensor);
        (arriving(own(left), own(right)) > 0.0).then_some(())?;

        let [left, right] = [self.traced(left.access.tensor)?, self.traced(right.access.tensor)?];
        let bits = arriving(left.width, right.width) - left.counted - right.counted;
        (bits > 0.0 && left.tensors.iter().all(|x| !right.tensors.contains(x))).then_some(())?;
        left.tensors.iter().chain(&right.tensors).for_each(|&x| self.is_taken[x] = true);
        let cheapest = left.remade.into_iter().chain(right.remade).reduce(|a, b| Least {
            cycles: a.cycles.min(b.cycles),
            energy: a.energy.min(b.energy),
        });
        let remade = cheapest.map(|x| Least { cycles: bits * x.cycles, energy: bits * x.energy });
        Some(Again { bits, remade })
    }

    /// At most: in how many places of the operand one element stands, as under a convolution's
    /// windows, and the share of those places that are padding.
    fn uses(&self, op: &Op, read: &Read) -> Option<(f64, f64)> {
        has_separate_axes(read).then_some(())?;
        let (shape, mut uses, mut padded) =
            (&self.workload.tensors[read.access.tensor].shape, 1.0, 0.0);
        for (index, &size) in read.access.indices.iter().zip(shape) {
            let (mut terms, mut own, mut span) = (index.terms.clone(), 1.0, 1);
            terms.sort_by_key(|&(rank, factor)| (factor.abs(), op.extents[rank]));
            for &(rank, factor) in &terms {
                own *= op.extents[rank].min(u64::div_ceil(span, factor.unsigned_abs())) as f64;
                span += factor.unsigned_abs() * (op.extents[rank] - 1);
            }
            let (start, end) = op.whole_reach(index);
            let outside = (-start).max(0) + (end - size as i64).max(0);
            (uses, padded) =
                (uses * own, padded + outside as f64 * own / op.size_of(index.ranks()) as f64);
        }
        Some((uses, padded))
    }

    /// `None` if it could be had in some way that is not counted here.
    fn traced(&self, mut tensor: usize) -> Option<Lineage> {
        let (workload, chip) = (self.workload, self.chip);
        let (mut tensors, mut width) = (SmallVec::new(), f64::INFINITY);
        loop {
            (!self.is_taken[tensor]).then_some(())?;
            tensors.push(tensor);
            width = width.min(bits(workload, chip, tensor));
            let Some(maker) = workload.producer[tensor] else {
                let counted = in_bursts(chip, self.loaded[tensor]);
                return Some(Lineage { tensors, width, counted, remade: None });
            };
            let (op, elements) = (&workload.ops[maker], workload.tensors[tensor].elements() as f64);
            (op.has_plain_output && op.table().is_none()).then_some(())?;
            if op.kind == Kind::Contraction {
                (self.sure[maker] == Sure::All && !op.may_use_lanes(chip)).then_some(())?;
                let (mac, macs) =
                    (one_mac(workload, chip, op), op.points() as f64 / elements / width);
                let remade = Least { cycles: macs * mac.cycles, energy: macs * mac.energy };
                // Its idle cells could make some elements twice for nothing.
                let [a, b] = [ON_ARRAY, SWAPPED].map(|x| least(workload, chip, op, x).cycles);
                let counted = a.min(b) / remade.cycles;
                return Some(Lineage { tensors, width, counted, remade: Some(remade) });
            }
            let is_source = |read: &&Read| {
                !self.is_taken[read.access.tensor] && touched(workload, op, read) == elements
            };
            (op.points() as f64 == elements).then_some(())?;
            tensor = op.reads.iter().find(is_source)?.access.tensor;
        }
    }
}
