//! Legal configs: one, and a range of them.

use crate::schedule::Config;

/// A config that passed the granularity rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    pub w: u32,
    pub h: u32,
    pub k: u32,
}

impl Tiling {
    /// Whether no size of `other` is larger.
    pub(super) fn contains(self, other: Self) -> bool {
        self.w >= other.w && self.h >= other.h && self.k >= other.k
    }

    /// `[w, h, k]`. Each fits an `i32`, which more vector instructions convert than a `u32`.
    #[inline(always)]
    pub(super) fn sizes(self) -> [f64; 3] {
        [f64::from(self.w as i32), f64::from(self.h as i32), f64::from(self.k as i32)]
    }
}

impl From<Tiling> for Config {
    fn from(Tiling { w, h, k }: Tiling) -> Self {
        Self { w: w.into(), h: h.into(), k: k.into() }
    }
}

/// The configs of one regime from `least` to `most`, all with the same number of tiles for each sink.
#[derive(Clone, Copy, Debug)]
pub(super) struct ConfigCell {
    pub least: Tiling,
    pub most: Tiling,
}
