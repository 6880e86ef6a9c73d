//! The regimes of a subgraph, and the working set in each without summing up its items again.
//!
//! With `n` sink shapes there are up to `n²` regimes. But a tensor's share of the working set
//! depends only on whether the tile covers that tensor's own height and width, so the regimes of
//! one height follow from running sums over the widths.

use std::ops::RangeInclusive;

use fuseplan_common::meter::{Meter, Metered};
use rustc_hash::FxHashMap;

use super::analysis::Analysis;
use super::footprint::Footprint;
use super::needs::Source;
use super::tiling::ConfigCell;
use super::tiling::Tiling;
use crate::graph::Shape;

/// The legal sizes of each regime, larger first.
pub(super) fn regimes(analysis: &Analysis) -> impl Iterator<Item = ConfigCell> {
    let limit = analysis.limits.most_k;
    let ks = match analysis.limits.shallowest {
        _ if analysis.depths.is_empty() => [Some((limit, limit)), None],
        Some(least) if least.depth == limit => {
            [Some((limit, limit)), (limit > 1).then(|| (1, limit - 1))]
        }
        _ => [Some((1, limit)), None],
    };
    ks.into_iter().flatten().flat_map(move |(least_k, most_k)| {
        let [least_w, least_h] = analysis.limits.least_tile(most_k);
        spans(&analysis.heights, least_h, analysis.hardware.native_h).flat_map(move |h| {
            spans(&analysis.widths, least_w, analysis.hardware.native_w).map(move |w| ConfigCell {
                least: Tiling { w: *w.start(), h: *h.start(), k: least_k },
                most: Tiling { w: *w.end(), h: *h.end(), k: most_k },
            })
        })
    })
}

/// The sizes from `least` to `most`, cut where they come to cover one more of `extents`.
fn spans(extents: &[u32], least: u32, most: u32) -> impl Iterator<Item = RangeInclusive<u32>> {
    let span = move |covered: usize| {
        let start = covered.checked_sub(1).map_or(1, |at| extents[at]).max(least);
        // Once every sink is covered, larger tiles change nothing.
        start..=extents.get(covered).map_or(start, |next| next - 1).min(most)
    };
    (0..=extents.len()).rev().map(span).filter(|span| !span.is_empty())
}

/// The share of all the tensors of one shape.
struct Share {
    height: u32,
    /// How many sink widths are less than its own.
    place: usize,
    /// By whether the tile covers its height, and its width.
    footprints: [[Footprint; 2]; 2],
}

/// It is quick when asked about all the widths of one `h` and `k` in a row.
#[derive(Default)]
pub(super) struct RegimeRooms {
    /// What the two lists are for; 0 before the first question.
    k: u32,
    h: u32,
    shares: Vec<Share>,
    /// By how many sink widths the tile covers.
    footprints: Vec<Footprint>,
}

impl RegimeRooms {
    pub fn at(&mut self, analysis: &Analysis, tiling: Tiling, meter: &mut Meter) -> Metered<u64> {
        if self.k != tiling.k {
            (self.k, self.h, self.shares) = (tiling.k, 0, shares(analysis, tiling.k));
        }
        if self.h != tiling.h {
            meter.spend(4 * (self.shares.len() + analysis.widths.len()))?;
            self.fill_row(analysis, tiling.h);
        }
        let covered = analysis.widths.partition_point(|&width| width <= tiling.w);
        Ok(self.footprints[covered].at(tiling))
    }

    /// The shares are ascending by place.
    fn fill_row(&mut self, analysis: &Analysis, h: u32) {
        self.h = h;
        self.footprints.clear();
        let share_of = |share: &'_ Share, covers_width: bool| -> Footprint {
            share.footprints[usize::from(share.height <= h)][usize::from(covers_width)]
        };
        let (mut sum, mut rest) = (Footprint::pinned(analysis), self.shares.iter().peekable());
        for covered in 0..=analysis.widths.len() {
            while let Some(share) = rest.next_if(|share| share.place < covered) {
                sum.merge(&share_of(share, true));
            }
            self.footprints.push(sum);
        }
        let (mut sum, mut rest) = (Footprint::default(), self.shares.iter().rev().peekable());
        for (covered, footprint) in self.footprints.iter_mut().enumerate().rev() {
            while let Some(share) = rest.next_if(|share| share.place >= covered) {
                sum.merge(&share_of(share, false));
            }
            footprint.merge(&sum);
        }
    }
}

/// A slice has a tile part only on an axis where its tensor is as long as a sink. On any other
/// axis, both cases are the same.
fn shares(analysis: &Analysis, k: u32) -> Vec<Share> {
    let mut by_shape = FxHashMap::<Shape, [[Footprint; 2]; 2]>::default();
    let mut buffer = Vec::new();
    for (row, h) in [0, u32::MAX].into_iter().enumerate() {
        for (column, w) in [0, u32::MAX].into_iter().enumerate() {
            let tiling = Tiling { w, h, k };
            for group in &analysis.groups {
                by_shape.entry(group.shape).or_default()[row][column]
                    .store(analysis, tiling, group);
            }
            analysis.for_each_item(tiling, &mut buffer, |item| {
                if let Source::Load(member) = item.source {
                    let shape = analysis.members[member as usize].shape;
                    by_shape.entry(shape).or_default()[row][column].hold(&item);
                }
            });
        }
    }
    let share = |(shape, footprints): (Shape, _)| {
        let place = analysis.widths.partition_point(|&width| width < shape.width);
        Share { height: shape.height, place, footprints }
    };
    let mut shares: Vec<_> = by_shape.into_iter().map(share).collect();
    shares.sort_unstable_by_key(|share| share.place);
    shares
}
