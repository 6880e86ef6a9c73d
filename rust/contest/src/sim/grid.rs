//! Tiles: how many there are, and which of them cost the same in a given order.

use std::ops::Range;

use fuseplan_common::meter::{Meter, Metered};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::analysis::Analysis;
use super::fault::Fault;
use super::tiling::Tiling;
use crate::schedule::{Order, Traversal};

/// A row and a column.
pub(crate) type Tile = [u32; 2];

/// `count` tiles that cost what `tile` costs after `previous`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TileClass {
    pub count: u64,
    pub tile: Tile,
    pub previous: Option<Tile>,
}

/// Where the tile before lies, for a tile of a line of bands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arrival {
    /// In the same row or column, and there in the same band, the one before or the one after.
    Within,
    Forward,
    Backward,
    /// Anywhere from where nothing is held over.
    Apart,
}

impl Arrival {
    pub const COUNT: usize = 4;
}

impl Traversal {
    /// 0 if it finishes one row after another, and 1 for columns.
    #[inline]
    pub(super) fn line_axis(self) -> usize {
        usize::from(self == Self::ColumnSnake)
    }
}

impl Analysis {
    /// The number of tile rows and columns.
    #[inline]
    pub fn grid(&self, tiling: Tiling) -> [u32; 2] {
        let runs = |extents: &[u32], run| extents.last().map_or(1, |all| all.div_ceil(run));
        [runs(&self.heights, tiling.h), runs(&self.widths, tiling.w)]
    }

    /// The steps of all tiles, empty ones included.
    pub fn step_count(&self, tiling: Tiling) -> u128 {
        let [rows, columns] = self.grid(tiling).map(u128::from);
        let steps = |depth: u32| u128::from(depth.div_ceil(tiling.k).max(1));
        if let [group] = self.groups[..] {
            return rows * columns * steps(group.depth);
        }
        // Walks up from the last row. A row is a stair: ever wider runs of ever fewer steps.
        let mut stairs = SmallVec::<[_; 12]>::from_slice(&[(columns, 1)]);
        let (mut row_steps, mut total) = (columns, 0);
        for (at, group) in self.groups.iter().enumerate().rev() {
            let (end, own) = (group.shape.width.div_ceil(tiling.w).into(), steps(group.depth));
            let beside = stairs.partition_point(|&(columns, _)| columns < end);
            if own > stairs[beside].1 {
                let buried = stairs[..beside].partition_point(|&(_, steps)| steps > own);
                let mut left = buried.checked_sub(1).map_or(0, |at| stairs[at].0);
                for &(right, steps) in &stairs[buried..=beside] {
                    row_steps += (right.min(end) - left) * (own - steps);
                    left = right;
                }
                stairs.drain(buried..beside);
                stairs.insert(buried, (end, own));
            }
            let above = at.checked_sub(1).map_or(0, |at| self.groups[at].shape.height);
            let band = group.shape.height.div_ceil(tiling.h) - above.div_ceil(tiling.h);
            total += u128::from(band) * row_steps;
        }
        total
    }

    /// Checks the rule `bad_traversal`. A list that spells out a named order becomes that order,
    /// so both give the same bits.
    #[inline]
    pub(crate) fn checked_order<'a>(
        &self,
        tiling: Tiling,
        order: Order<'a>,
    ) -> Result<Order<'a>, Fault> {
        match order {
            Order::Named(_) => Ok(order),
            Order::Explicit([]) => Ok(Order::Named(Traversal::Raster)),
            Order::Explicit(tiles) => checked_list(tiles, self.grid(tiling)),
        }
    }
}

fn checked_list(tiles: &[i64], [rows, columns]: [u32; 2]) -> Result<Order<'_>, Fault> {
    let count = tiles.len();
    if count as u64 != u64::from(rows) * u64::from(columns) {
        return Err(Fault::OrderLength { listed: count, rows, columns });
    }
    let spells = |traversal: &Traversal| {
        (0..).zip(tiles).all(|(position, &tile)| {
            let (row, column) = traversal.tile_at(position, rows.into(), columns.into());
            tile as u64 == row * u64::from(columns) + column
        })
    };
    if let Some(traversal) = Traversal::ALL.into_iter().find(spells) {
        return Ok(Order::Named(traversal));
    }
    let mut seen = vec![false; count];
    for &tile in tiles {
        let seen = usize::try_from(tile).ok().and_then(|tile| seen.get_mut(tile));
        if std::mem::replace(seen.ok_or(Fault::UnknownTile { tile, count })?, true) {
            return Err(Fault::RepeatedTile(tile));
        }
    }
    Ok(Order::Explicit(tiles))
}

/// Each tile of a checked list, with the one before it.
pub(crate) fn listed_tiles(
    tiles: &[i64],
    columns: u32,
) -> impl Iterator<Item = (Tile, Option<Tile>)> {
    let columns = i64::from(columns);
    let mut previous = None;
    tiles.iter().map(move |number| {
        let tile = [(number / columns) as u32, (number % columns) as u32];
        (tile, previous.replace(tile))
    })
}

/// The grid cut into bands of rows, and of columns, within which every sink's slices are alike.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bands {
    /// For each axis, where the bands start, and then the grid's end.
    pub edges: [Vec<u32>; 2],
}

impl Bands {
    pub fn fill(&mut self, analysis: &Analysis, tiling: Tiling) {
        let axes = [(&analysis.heights, tiling.h), (&analysis.widths, tiling.w)];
        for (edges, (extents, run)) in self.edges.iter_mut().zip(axes) {
            edges.clear();
            edges.push(0);
            for edge in extents.iter().flat_map(|extent| [extent / run, extent.div_ceil(run)]) {
                if edges.last() < Some(&edge) {
                    edges.push(edge);
                }
            }
        }
    }

    /// The band of rows, and of columns, that a tile lies in.
    #[inline]
    pub fn around(&self, tile: Tile) -> [u32; 2] {
        [0, 1].map(|axis| self.edges[axis].partition_point(|&edge| edge <= tile[axis]) as u32 - 1)
    }

    /// `order` must have been checked. A visit takes about `weight` from the meter.
    #[inline]
    pub fn for_each_class(
        &self,
        order: Order<'_>,
        weight: usize,
        meter: &mut Meter,
        mut visit: impl FnMut(TileClass),
    ) -> Metered<()> {
        match order {
            Order::Named(traversal) => {
                let axis = traversal.line_axis();
                for lines in self.edges[axis].windows(2) {
                    meter.spend(weight * self.edges[1 - axis].len())?;
                    self.named_classes(traversal, lines[0]..lines[1], |class, _| visit(class));
                }
            }
            Order::Explicit(tiles) => {
                for class in self.listed_classes(tiles, meter)? {
                    meter.spend(weight)?;
                    visit(class);
                }
            }
        }
        Ok(())
    }

    /// The classes of one band of lines. Those that start no line come with their band along it.
    #[inline]
    pub fn named_classes(
        &self,
        traversal: Traversal,
        lines: Range<u32>,
        mut visit: impl FnMut(TileClass, Option<(u32, Arrival)>),
    ) {
        let axis = traversal.line_axis();
        let along = &self.edges[1 - axis];
        let end = along[along.len() - 1] - 1;
        let snakes = traversal != Traversal::Raster;
        let tile = |line, at| if axis == 0 { [line, at] } else { [at, line] };
        let mut class = |count: u64, tile, previous, place| {
            if count > 0 {
                visit(TileClass { count, tile, previous }, place);
            }
        };
        let (first, length) = (lines.start, u64::from(lines.end - lines.start));
        // A line's first tile follows the line before: one of another band, then its own by parity.
        for (line, count) in [(first, 1), (first + 1, length / 2), (first + 2, (length - 1) / 2)] {
            let start = if snakes && line % 2 == 1 { end } else { 0 };
            let previous = line.checked_sub(1).map(|l| tile(l, if snakes { start } else { end }));
            class(count, tile(line, start), previous, None);
        }
        let backward = if snakes { u64::from(lines.end / 2 - first / 2) } else { 0 };
        let forward = length - backward;
        for (band, run) in (0..).zip(along.windows(2)) {
            let (low, high) = (run[0], run[1] - 1);
            let mut after = |count, previous, arrival| {
                class(count, tile(first, low), Some(tile(first, previous)), Some((band, arrival)));
            };
            after(length * u64::from(high - low), high, Arrival::Within);
            if low > 0 {
                after(forward, low - 1, Arrival::Forward);
            }
            if high < end {
                after(backward, high + 1, Arrival::Backward);
            }
        }
    }

    /// `tiles` must have been checked.
    pub fn listed_classes(&self, tiles: &[i64], meter: &mut Meter) -> Metered<Vec<TileClass>> {
        let mut places = FxHashMap::default();
        let mut classes = Vec::new();
        let mut band_before = [0; 2];
        for (tile, previous) in listed_tiles(tiles, self.edges[1][self.edges[1].len() - 1]) {
            meter.spend(8)?;
            let band = self.around(tile);
            let after = previous.map(|at| (band_before, at[0] == tile[0], at[1] == tile[1]));
            let place = *places.entry((band, after)).or_insert_with(|| {
                classes.push(TileClass { count: 0, tile, previous });
                classes.len() - 1
            });
            classes[place].count += 1;
            band_before = band;
        }
        Ok(classes)
    }
}
