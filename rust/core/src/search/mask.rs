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
    members(mask).fold(0, |union, index| union | sets[index])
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
    (mask != 0).then(|| members(mask).nth(rng.random_range(0..mask.count_ones()) as usize))?
}
