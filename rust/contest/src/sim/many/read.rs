//! Checks a block of a caller's configs, and finds the regime of each.

use pulp::{Arch, Simd, WithSimd};

use crate::schedule::Config;
use crate::sim::analysis::Analysis;
use crate::sim::block::{BLOCK, Block, RowSet, first_rows, rows_where};

/// Rows that are not admitted count as regimes from this one on. Few shapes never have as many.
pub(super) const REFUSED: u32 = 1 << 16;

/// A block as the caller gave it.
pub(super) struct ReadBlock {
    configs: [[i64; BLOCK]; 3],
    pub block: Block,
    pub regimes: [u32; BLOCK],
}

impl Default for ReadBlock {
    fn default() -> Self {
        Self { configs: [[1; BLOCK]; 3], block: Block::default(), regimes: [0; BLOCK] }
    }
}

impl ReadBlock {
    #[inline(always)]
    pub fn fill(&mut self, configs: impl Iterator<Item = [i64; 3]>) {
        for (row, [w, h, k]) in (0..BLOCK).zip(configs) {
            (self.configs[0][row], self.configs[1][row], self.configs[2][row]) = (w, h, k);
        }
    }

    #[inline(always)]
    pub fn config(&self, row: usize) -> Config {
        Config { w: self.configs[0][row], h: self.configs[1][row], k: self.configs[2][row] }
    }

    /// Fills `block` and `regimes`, and returns the rows of the regime that prevails, if one does.
    pub fn sort(&mut self, arch: Arch, analysis: &Analysis, count: usize) -> RowSet {
        arch.dispatch(Sorting { read: self, analysis, count })
    }

    #[inline(always)]
    fn find_regimes(&mut self, analysis: &Analysis) {
        let (limits, shallowest) = (analysis.limits, analysis.depths.first().map_or(0, |&d| d));
        for row in 0..BLOCK {
            let (is_admitted, tiling) = limits.admit_or_one(self.config(row));
            self.block.set(row, tiling);
            self.regimes[row] = if is_admitted { (tiling.k == shallowest).into() } else { REFUSED };
        }
        // The numbers of `Analysis::regime`, an extent at a time.
        let natives = [analysis.hardware.native_w, analysis.hardware.native_h];
        let strides = [2, 2 * (analysis.widths.len() as u32 + 1)];
        for (size, extents) in [&analysis.widths, &analysis.heights].into_iter().enumerate() {
            for &extent in extents.iter().take_while(|&&extent| extent <= natives[size]) {
                for (regime, &run) in self.regimes.iter_mut().zip(&self.block.0[size]) {
                    *regime += if run >= f64::from(extent) { strides[size] } else { 0 };
                }
            }
        }
    }

    #[inline(always)]
    fn prevailing_rows(&self, count: usize) -> RowSet {
        for sample in [0, count / 2, count - 1] {
            let regime = self.regimes[sample];
            let rows = rows_where(|row| self.regimes[row] == regime) & first_rows(count);
            if regime < REFUSED && 3 * rows.count_ones() as usize >= 2 * count {
                return rows;
            }
        }
        0
    }
}

struct Sorting<'a> {
    read: &'a mut ReadBlock,
    analysis: &'a Analysis,
    count: usize,
}

impl WithSimd for Sorting<'_> {
    type Output = RowSet;

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> RowSet {
        self.read.find_regimes(self.analysis);
        self.read.prevailing_rows(self.count)
    }
}
