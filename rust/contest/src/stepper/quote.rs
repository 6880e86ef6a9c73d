//! What a stepper keeps of a group's best config. Its caches hold these by the hundred thousand.

use crate::schedule::Traversal;
use crate::sim::{Best, Tiling};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quote {
    pub tiling: Tiling,
    pub traversal: Traversal,
    pub latency: f64,
    pub working_set: u64,
}

impl From<Best> for Quote {
    fn from(Best { config, traversal, latency, working_set, .. }: Best) -> Self {
        let tiling = Tiling { w: config.w as u32, h: config.h as u32, k: config.k as u32 };
        Self { tiling, traversal, latency, working_set }
    }
}

impl Quote {
    pub(super) fn to_words(self) -> [u32; 8] {
        let Self { tiling: Tiling { w, h, k }, traversal, latency, working_set } = self;
        let halves = |number: u64| [number as u32, (number >> 32) as u32];
        let ([time_low, time_high], [room_low, room_high]) =
            (halves(latency.to_bits()), halves(working_set));
        [w, h, k, traversal as u32, time_low, time_high, room_low, room_high]
    }

    #[inline]
    pub(super) fn from_words(words: [u32; 8]) -> Self {
        let [w, h, k, traversal, time_low, time_high, room_low, room_high] = words;
        let whole = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        Self {
            tiling: Tiling { w, h, k },
            traversal: Traversal::ALL[traversal as usize],
            latency: f64::from_bits(whole(time_low, time_high)),
            working_set: whole(room_low, room_high),
        }
    }
}
