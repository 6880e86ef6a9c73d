//! One number or a vector of them, so that the same code prices one config or several with the same bits.
//!
//! Rust never fuses a product with a sum, so each lane is rounded as a lone number is. Code on
//! vectors must be inlined into `WithSimd::with_simd`, closures included, or each operation becomes
//! a call.

use std::ops::{Add, Div, Mul, Sub};

use pulp::Simd;

/// From here on, every `f64` is a whole number.
pub(super) const WHOLE: f64 = (1u64 << 52) as f64;

pub(crate) trait Lanes:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    /// `value` in each lane. Only a vector that exists shows that the processor can make another.
    fn splat(self, value: f64) -> Self;
    fn max(self, other: Self) -> Self;
    fn min(self, other: Self) -> Self;
    /// 1 where `self` is less than `other`, else 0.
    fn below(self, other: Self) -> Self;
    fn any_positive(self) -> bool;

    /// `⌊self / run⌋`, for whole numbers with `run` from 1 to `self`, up to the extent limit.
    ///
    /// Neither baseline x86-64 nor `pulp` has a floor, but a sum past [`WHOLE`] is rounded to a whole
    /// number. The two halves make that the one below, and keep the quotient clear of ties.
    #[inline(always)]
    fn full_runs_of(self, run: Self) -> Self {
        (self + run.splat(0.5)) / run + run.splat(WHOLE - 0.5) - run.splat(WHOLE)
    }

    /// `⌈self / run⌉`, for positive whole numbers up to the extent limit.
    #[inline(always)]
    fn runs_of(self, run: Self) -> Self {
        (self - run.splat(0.5) + run) / run + run.splat(WHOLE - 0.5) - run.splat(WHOLE)
    }

    /// `⌊self / 2⌋`, for a whole number that is not negative.
    #[inline(always)]
    fn half(self) -> Self {
        let rounder = self.splat(1.5 * WHOLE);
        self * self.splat(0.5) - self.splat(0.25) + rounder - rounder
    }
}

// No value is NaN, so plain comparisons do, and they compile to one instruction.
impl Lanes for f64 {
    #[inline(always)]
    fn splat(self, value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        if self > other { self } else { other }
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        if self < other { self } else { other }
    }

    #[inline(always)]
    fn below(self, other: Self) -> Self {
        if self < other { 1.0 } else { 0.0 }
    }

    #[inline(always)]
    fn any_positive(self) -> bool {
        self > 0.0
    }
}

/// As many numbers as the instruction set `S` takes at once.
#[derive(Clone, Copy)]
pub(super) struct Vector<S: Simd> {
    pub simd: S,
    pub values: S::f64s,
}

macro_rules! binary {
    ($method:ident, $instruction:ident) => {
        #[inline(always)]
        fn $method(self, other: Self) -> Self {
            Self { values: self.simd.$instruction(self.values, other.values), ..self }
        }
    };
    ($($operator:ident, $method:ident, $instruction:ident;)+) => {$(
        impl<S: Simd> $operator for Vector<S> {
            type Output = Self;
            binary!($method, $instruction);
        }
    )+};
}

binary! {
    Add, add, add_f64s;
    Sub, sub, sub_f64s;
    Mul, mul, mul_f64s;
    Div, div, div_f64s;
}

impl<S: Simd> Lanes for Vector<S> {
    binary!(max, max_f64s);
    binary!(min, min_f64s);

    #[inline(always)]
    fn splat(self, value: f64) -> Self {
        Self { values: self.simd.splat_f64s(value), ..self }
    }

    #[inline(always)]
    fn below(self, other: Self) -> Self {
        let Self { simd, values } = self;
        let is_less = simd.less_than_f64s(values, other.values);
        Self { simd, values: simd.select_f64s(is_less, simd.splat_f64s(1.0), simd.splat_f64s(0.0)) }
    }

    #[inline(always)]
    fn any_positive(self) -> bool {
        let Self { simd, values } = self;
        simd.first_true_m64s(simd.less_than_f64s(simd.splat_f64s(0.0), values)) < S::F64_LANES
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::problem::MAX_EXTENT;

    #[test]
    fn quotients_are_exact_up_to_the_extent_limit() {
        let most = MAX_EXTENT as u32;
        let sizes = || {
            (1..200).chain(8100..8300).chain(most / 2 - 99..most / 2 + 99).chain(most - 199..=most)
        };
        for extent in sizes() {
            assert_eq!(f64::from(extent - 1).half(), f64::from((extent - 1) / 2));
            for run in sizes() {
                let (long, short) = (extent.max(run), extent.min(run));
                assert_eq!(f64::from(long).full_runs_of(short.into()), f64::from(long / short));
                assert_eq!(f64::from(extent).runs_of(run.into()), f64::from(extent.div_ceil(run)));
            }
        }
    }
}
