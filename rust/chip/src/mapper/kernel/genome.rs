//! One point of a segment's space.

use smallvec::SmallVec;

use crate::masks::{Mask, bit};
use crate::tree::Choices;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::mapper) struct Genome {
    /// For each class, the rung of its outer loops and that of its inner ones: see `Space`.
    pub(super) rungs: SmallVec<[u16; 48]>,
    /// The classes. Each op's stand together, outermost first.
    pub(super) order: SmallVec<[u16; 32]>,
    /// For each op. A softmax is streamed only where its reader cuts its axes.
    pub(super) choices: SmallVec<[Choices; 12]>,
    /// By [`flag`]: the tensors with one copy, and those with a buffer for each reader.
    pub(super) single: Mask,
    pub(super) split: Mask,
    /// By [`flag`] too: those whose buffer stands above every loop, or above every inner one. That
    /// takes room, and saves transfers.
    pub(super) whole: Mask,
    pub(super) raised: Mask,
}

/// In a segment of more than 64 tensors, some share a flag.
pub(super) fn flag(tensor: usize) -> Mask {
    bit(tensor % 64)
}

/// A change to a genome other than of a tile.
#[derive(Clone, Copy)]
pub(super) enum Change {
    /// Of two places in the order.
    Swap(usize, usize),
    Choose(usize, Choices),
    /// Turns a class's outer loops into inner ones, or the reverse.
    SwapBands(usize),
    Copies(Mask),
    Split(Mask),
    Whole(Mask),
    Raise(Mask),
}

impl Genome {
    pub(super) fn changed(&self, change: Change) -> Self {
        let mut genome = self.clone();
        match change {
            Change::Swap(a, b) => genome.order.swap(a, b),
            Change::Choose(op, choices) => genome.choices[op] = choices,
            Change::SwapBands(class) => genome.rungs.swap(2 * class, 2 * class + 1),
            Change::Copies(flag) => genome.single ^= flag,
            Change::Split(flag) => genome.split ^= flag,
            Change::Whole(flag) => genome.whole ^= flag,
            Change::Raise(flag) => genome.raised ^= flag,
        }
        genome
    }

    pub(super) fn with_rung(&self, variable: usize, rung: usize) -> Self {
        let mut genome = self.clone();
        genome.rungs[variable] = rung as u16;
        genome
    }
}
