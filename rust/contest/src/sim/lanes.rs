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

    /// Of a value from 0 to 2⁵². Neither baseline x86-64 nor `pulp` has an instruction for it.
    #[inline(always)]
    fn floor(self) -> Self {
        let nearest = (self + self.splat(WHOLE)) - self.splat(WHOLE);
        nearest - self.below(nearest)
    }

    /// `⌈self / run⌉`, exact for whole numbers up to the extent limit.
    #[inline(always)]
    fn runs_of(self, run: Self) -> Self {
        ((self + run - run.splat(1.0)) / run).floor()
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
