//! What a step does, and so how long it takes.

use std::ops::{Add, AddAssign, Mul};

use super::lanes::Lanes;

/// Both in elements: `compute` is time × bandwidth.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Work<L = f64> {
    pub compute: L,
    pub moved: L,
}

impl<L: Lanes> Work<L> {
    #[inline(always)]
    pub fn splat(work: Work, like: L) -> Self {
        Self { compute: like.splat(work.compute), moved: like.splat(work.moved) }
    }

    /// Compute and transfer overlap within a step.
    #[inline(always)]
    pub fn duration(self) -> L {
        self.compute.max(self.moved)
    }

    /// A longer slice moves more, but costs the same compute: the array pads.
    #[inline(always)]
    pub fn stretched(self, length: L) -> Self {
        Self { compute: self.compute, moved: self.moved * length }
    }
}

impl<L: Lanes> Add for Work<L> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self { compute: self.compute + other.compute, moved: self.moved + other.moved }
    }
}

impl<L: Lanes> AddAssign for Work<L> {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl<L: Lanes> Mul<L> for Work<L> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, times: L) -> Self {
        Self { compute: self.compute * times, moved: self.moved * times }
    }
}

/// Work split by the tile loops that it depends on; `moved` is for tile lengths of one.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ByLoop<L = f64> {
    pub neither: Work<L>,
    pub row: Work<L>,
    pub column: Work<L>,
    pub both: Work<L>,
}

impl ByLoop {
    pub fn part_mut(&mut self, by_row: bool, by_column: bool) -> &mut Work {
        match (by_row, by_column) {
            (false, false) => &mut self.neither,
            (true, false) => &mut self.row,
            (false, true) => &mut self.column,
            (true, true) => &mut self.both,
        }
    }
}

impl<L: Lanes> ByLoop<L> {
    #[inline(always)]
    pub fn splat(work: &ByLoop, like: L) -> Self {
        Self {
            neither: Work::splat(work.neither, like),
            row: Work::splat(work.row, like),
            column: Work::splat(work.column, like),
            both: Work::splat(work.both, like),
        }
    }

    #[inline(always)]
    pub fn add_scaled(&mut self, other: &ByLoop, times: L) {
        self.neither += Work::splat(other.neither, times) * times;
        self.row += Work::splat(other.row, times) * times;
        self.column += Work::splat(other.column, times) * times;
        self.both += Work::splat(other.both, times) * times;
    }

    /// All of it on a tile of `h` × `w`.
    #[inline(always)]
    pub fn on_tile(&self, h: L, w: L) -> Work<L> {
        self.neither + self.row.stretched(h) + self.column.stretched(w) + self.both.stretched(h * w)
    }
}

/// Work for each unit of depth. No slice has a `k` part and both tile parts.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PerDepth {
    pub fixed: Work,
    pub per_row: f64,
    pub per_column: f64,
}

impl PerDepth {
    pub fn add(&mut self, other: &Self) {
        self.fixed += other.fixed;
        self.per_row += other.per_row;
        self.per_column += other.per_column;
    }

    #[inline(always)]
    pub fn on_tile<L: Lanes>(&self, h: L, w: L) -> Work<L> {
        let Work { compute, moved } = Work::splat(self.fixed, h);
        Work { compute, moved: moved + h.splat(self.per_row) * h + h.splat(self.per_column) * w }
    }
}
