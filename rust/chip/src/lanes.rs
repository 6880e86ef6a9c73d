//! One time or a vector of them, so that the same code times one program or several at once.
//!
//! Code on vectors must be inlined into [`vectorized`], closures included. The compiler then turns
//! these loops into the widest instructions that the processor has.

use std::fmt::Debug;

/// How many tilings or chips are priced together. That is several instructions' worth, which hides
/// the work of choosing the instructions.
pub const LANES: usize = 32;

#[derive(Clone, Copy, Debug, Default)]
#[repr(align(64))]
pub struct Wide<T>(pub [T; LANES]);

impl<T: Copy + Default> Wide<T> {
    #[inline(always)]
    pub fn from_fn(mut value: impl FnMut(usize) -> T) -> Self {
        let mut all = [T::default(); LANES];
        for (lane, own) in all.iter_mut().enumerate() {
            *own = value(lane);
        }
        Self(all)
    }
}

#[inline(always)]
pub fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(work)
}

/// A whole number in each lane. A *mask* has all its bits set in some lanes, and none in the others.
pub trait Lanes: Copy + Debug + Default {
    const IS_WIDE: bool;

    fn splat(value: i64) -> Self;
    fn zip(self, other: Self, each: impl Fn(i64, i64) -> i64) -> Self;
    fn reduce(self, join: impl Fn(i64, i64) -> i64) -> i64;
    /// Runs code that is inlined into it.
    fn run<T>(work: impl FnOnce() -> T) -> T;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;

    #[inline(always)]
    fn each(self, change: impl Fn(i64) -> i64) -> Self {
        self.zip(self, |own, _| change(own))
    }

    #[inline(always)]
    fn later(self, other: Self) -> Self {
        self.zip(other, |a, b| if a > b { a } else { b })
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        self.zip(other, |a, b| a & b)
    }

    #[inline(always)]
    fn or(self, other: Self) -> Self {
        self.zip(other, |a, b| a | b)
    }

    #[inline(always)]
    fn without(self, mask: Self) -> Self {
        self.zip(mask, |own, mask| own & !mask)
    }

    #[inline(always)]
    fn equals(self, other: Self) -> Self {
        self.zip(other, |a, b| -i64::from(a == b))
    }

    #[inline(always)]
    fn exceeds(self, value: i64) -> Self {
        self.each(|own| -i64::from(own > value))
    }

    /// For a loop over a list of these. Without it the compiler may give each trip a lane, by
    /// gathers, which is several times slower.
    #[inline(always)]
    fn in_turn(self) -> Self {
        if Self::IS_WIDE {
            std::hint::black_box(());
        }
        self
    }

    /// Of a mask.
    #[inline(always)]
    fn choose(self, set: Self, unset: Self) -> Self {
        set.and(self).or(unset.without(self))
    }

    #[inline(always)]
    fn any(self) -> bool {
        self.reduce(|a, b| a | b) != 0
    }
}

macro_rules! arithmetic {
    ($($name:ident: $each:expr;)+) => {$(
        #[inline(always)]
        fn $name(self, other: Self) -> Self {
            self.zip(other, $each)
        }
    )+};
}

impl Lanes for i64 {
    const IS_WIDE: bool = false;

    #[inline(always)]
    fn splat(value: i64) -> Self {
        value
    }

    #[inline(always)]
    fn zip(self, other: Self, each: impl Fn(i64, i64) -> i64) -> Self {
        each(self, other)
    }

    #[inline(always)]
    fn reduce(self, _: impl Fn(i64, i64) -> i64) -> i64 {
        self
    }

    #[inline(always)]
    fn run<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    arithmetic! {
        plus: |a, b| a + b;
        minus: |a, b| a - b;
        times: |a, b| a * b;
    }
}

impl Lanes for Wide<i64> {
    const IS_WIDE: bool = true;

    #[inline(always)]
    fn splat(value: i64) -> Self {
        Self([value; LANES])
    }

    #[inline(always)]
    fn zip(mut self, other: Self, each: impl Fn(i64, i64) -> i64) -> Self {
        for lane in 0..LANES {
            self.0[lane] = each(self.0[lane], other.0[lane]);
        }
        self
    }

    #[inline(always)]
    fn reduce(self, join: impl Fn(i64, i64) -> i64) -> i64 {
        let mut all = self.0[0];
        for lane in 1..LANES {
            all = join(all, self.0[lane]);
        }
        all
    }

    #[inline(always)]
    fn run<T>(work: impl FnOnce() -> T) -> T {
        vectorized(work)
    }

    // Lanes that only keep the others company may overflow. Nothing reads them.
    arithmetic! {
        plus: i64::wrapping_add;
        minus: i64::wrapping_sub;
        times: i64::wrapping_mul;
    }
}
