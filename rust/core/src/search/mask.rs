//! Sets of a window's tensors, one bit each.

use rand::Rng;

pub(super) type Mask = u128;

pub(super) const WIDTH: usize = Mask::BITS as usize;

#[inline]
pub(super) fn bit(index: usize) -> Mask {
    1 << index
}

/// The set's members, ascending.
#[inline]
pub(super) fn members(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(index)
    })
}

/// The union of `sets[i]` over the members.
#[inline]
pub(super) fn union_of(sets: &[Mask], mask: Mask) -> Mask {
    // A word at a time, which is much quicker than stepping through both at once.
    let mut union = 0;
    for (start, mut word) in [(0, mask as u64), (64, (mask >> 64) as u64)] {
        while word != 0 {
            union |= sets[start + word.trailing_zeros() as usize];
            word &= word - 1;
        }
    }
    union
}

/// `start` and all that `edges` lead to from it, without leaving `within`.
#[inline]
pub(super) fn reach(edges: &[Mask], start: Mask, within: Mask) -> Mask {
    let (mut reached, mut frontier) = (start, start);
    while frontier != 0 {
        frontier = union_of(edges, frontier) & within & !reached;
        reached |= frontier;
    }
    reached
}

#[inline]
pub(super) fn choose(mask: Mask, rng: &mut impl Rng) -> Option<usize> {
    let (low, high) = (mask as u64, (mask >> 64) as u64);
    let (below, count) = (low.count_ones(), mask.count_ones());
    let nth = (count > 0).then(|| rng.random_range(0..count))?;
    let (start, word, skipped) = if nth < below { (0, low, nth) } else { (64, high, nth - below) };
    Some(start + (0..skipped).fold(word, |word, _| word & (word - 1)).trailing_zeros() as usize)
}
