//! Latency for sinks of a few shapes in a named order, as a formula for several configs at once.
//!
//! The sinks' heights cut the rows of tiles into *spans*, and their widths the columns. A *zone* is
//! a span of each: on all of its tiles the same sinks are live, so they pay the same terms of
//! [`Mixed`]. Only a span's last tile can be ragged, which gives a zone four sizes of tile.
//!
//! What a tile pays in its first step also depends on its *entry*: the zone of the tile before, and
//! the way from there. `tables` sums the terms up for each zone and entry, once for a regime.
//! `price` counts the tiles of each size and entry, and adds up their steps.

mod price;
mod spans;
mod tables;

use std::ops::Range;

use super::analysis::Analysis;
use super::mixed::{FEW_SHAPES, Mixed};
use super::work::Work;

/// A set of the terms of a [`Mixed`].
type Terms = u64;

/// A span of rows and one of columns.
type Place = [usize; 2];

#[derive(Clone, Debug, Default)]
pub(super) struct Zones {
    /// For each axis, the extent at which each span ends. Extents that one tile covers share a span.
    extents: [Vec<u32>; 2],
    /// Row by row. Empty until the first order is prepared.
    zones: Vec<Zone>,
    rates: Vec<Rate>,
    pieces: Vec<Piece>,
    /// For each order, zone by zone. Empty until it is prepared.
    entries: [Vec<Entry>; 3],
    /// The terms that differ from row to row, and from column to column.
    moving: [Terms; 2],
    /// The longest run that the regime allows on each axis.
    longest: [u32; 2],
}

#[derive(Clone, Debug, Default)]
struct Zone {
    place: Place,
    /// A bit for each live sink group.
    live: u8,
    /// That of its deepest MatMul.
    depth: u32,
    /// What a first step needs, what a last step holds, and what that holds only for some `k`.
    needed: Terms,
    held: Terms,
    maybe_held: Terms,
    /// What the first step pays after a tile of this zone in the same row, and in the same column.
    within: [Sum; 2],
    /// Deepest first. Empty if a tile takes one step.
    rates: Range<usize>,
    /// What the last of several steps pays besides.
    closing: Sum,
}

/// What the MatMuls of one depth pay for each unit of it.
#[derive(Clone, Debug)]
struct Rate {
    depth: f64,
    sum: Sum,
}

/// Some terms: the part of them that no config changes, and the rest.
#[derive(Clone, Debug, Default)]
struct Sum {
    fixed: Work,
    pieces: Range<usize>,
}

#[derive(Clone, Copy, Debug)]
struct Piece {
    work: Work,
    /// The tensor's height and width, each 0 unless the tile cuts it.
    extents: [f64; 2],
    gate: Option<Gate>,
}

/// Open where `shallow` finishes more than `gap` steps before `deep`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Gate {
    shallow: u32,
    deep: u32,
    gap: u32,
}

/// A way into a zone after which the first step pays something other than [`Zone::within`].
#[derive(Clone, Debug)]
struct Entry {
    zone: usize,
    /// The zone of the tile before.
    from: Place,
    way: Way,
    sum: Sum,
}

/// A *line* is a row, or in a column snake a column. A snake's odd lines run backward.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    /// The very first tile.
    Start,
    /// Along a line.
    Forward,
    Backward,
    /// From the line before, at the near end of both or at the far end.
    NearTurn,
    FarTurn,
    /// From the far end of the line before to the near end.
    Wrap,
}

impl Zones {
    #[inline]
    pub fn can_hold(analysis: &Analysis, mixed: &Mixed) -> bool {
        analysis.groups.len() <= FEW_SHAPES && mixed.terms.len() <= Terms::BITS as usize
    }

    /// Forgets the regime.
    pub fn reset(&mut self) {
        self.zones.clear();
        self.rates.clear();
        self.pieces.clear();
        self.entries.iter_mut().for_each(Vec::clear);
    }
}
