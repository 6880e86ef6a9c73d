//! One number or four, so that the same code prices one config or several with the same bits.

use std::ops::{Add, Div, Mul, Sub};

pub(crate) trait Lanes:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    fn splat(value: f64) -> Self;
    fn max(self, other: Self) -> Self;
    fn min(self, other: Self) -> Self;
    /// Of a value that is not negative.
    fn floor(self) -> Self;
    /// 1 where `self` is less than `other`, else 0.
    fn below(self, other: Self) -> Self;
    fn any_positive(self) -> bool;

    /// `⌈self / run⌉`, exact for whole numbers up to the extent limit.
    #[inline(always)]
    fn runs_of(self, run: Self) -> Self {
        ((self + run - Self::splat(1.0)) / run).floor()
    }
}

// No value is NaN, so plain comparisons do, and they compile to one instruction.
impl Lanes for f64 {
    #[inline(always)]
    fn splat(value: f64) -> Self {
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
    fn floor(self) -> Self {
        // Baseline x86-64 has no rounding instruction, and `f64::floor` would be a call.
        const WHOLE: f64 = (1u64 << 52) as f64;
        let nearest = (self + WHOLE) - WHOLE;
        nearest - self.below(nearest)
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

#[cfg(target_arch = "x86_64")]
pub(super) mod avx {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::{Add, Div, Lanes, Mul, Sub};

    /// SAFETY: every method is an AVX instruction, so use this only after detecting AVX.
    #[derive(Clone, Copy)]
    pub(in crate::sim) struct Four(__m256d);

    impl Four {
        #[inline(always)]
        pub fn new(values: [f64; 4]) -> Self {
            Self(unsafe { transmute::<[f64; 4], __m256d>(values) })
        }

        #[inline(always)]
        pub fn values(self) -> [f64; 4] {
            unsafe { transmute::<__m256d, [f64; 4]>(self.0) }
        }
    }

    macro_rules! binary {
        ($method:ident, $intrinsic:ident) => {
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(unsafe { $intrinsic(self.0, other.0) })
            }
        };
        ($($operator:ident, $method:ident, $intrinsic:ident;)+) => {$(
            impl $operator for Four {
                type Output = Self;
                binary!($method, $intrinsic);
            }
        )+};
    }

    binary! {
        Add, add, _mm256_add_pd;
        Sub, sub, _mm256_sub_pd;
        Mul, mul, _mm256_mul_pd;
        Div, div, _mm256_div_pd;
    }

    impl Lanes for Four {
        binary!(max, _mm256_max_pd);
        binary!(min, _mm256_min_pd);

        #[inline(always)]
        fn splat(value: f64) -> Self {
            Self(unsafe { _mm256_set1_pd(value) })
        }

        #[inline(always)]
        fn floor(self) -> Self {
            Self(unsafe { _mm256_floor_pd(self.0) })
        }

        #[inline(always)]
        fn below(self, other: Self) -> Self {
            let ones = Self::splat(1.0).0;
            Self(unsafe { _mm256_and_pd(_mm256_cmp_pd::<_CMP_LT_OQ>(self.0, other.0), ones) })
        }

        #[inline(always)]
        fn any_positive(self) -> bool {
            let zero = Self::splat(0.0).0;
            unsafe { _mm256_movemask_pd(_mm256_cmp_pd::<_CMP_GT_OQ>(self.0, zero)) != 0 }
        }
    }
}
