//! Latency where all sinks have one shape.
//!
//! A tile is full or ragged on each axis, and shares its row, its column or neither with the tile
//! before. That changes its first step alone, for slices with a `k` part are never held over.

mod steps;

use self::steps::TileSteps;
use super::analysis::Analysis;
use super::grid::listed_tiles;
use super::items::Item;
use super::lanes::Lanes;
use super::tiling::Tiling;
use super::work::{ByLoop, PerDepth, Work};
use crate::graph::Shape;
use crate::schedule::Traversal;

/// The MatMul tile ops of one depth.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Depth {
    pub extent: f64,
    pub own: PerDepth,
    /// Its own and that of all deeper ones.
    pub onward: PerDepth,
    /// What they hold from the first step until they finish, and the last step does not need.
    pub dropped: ByLoop,
    /// What they hold, and the last step needs too. It is paid again after a gap.
    pub resumed: ByLoop,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Uniform {
    pub shape: Shape,
    /// The size of the whole inputs.
    pub whole: f64,
    /// Ascending. Empty if a tile takes one step; else only the first can finish in one.
    pub depths: Vec<Depth>,
    /// What the first step and the last both need, so that the next tile may find it.
    pub kept: ByLoop,
    /// What only the last of several steps needs, stores included.
    pub closing: ByLoop,
}

const SAME_ROW: usize = 0;
const SAME_COLUMN: usize = 1;
const APART: usize = 2;

/// Tiles after the first, by `[ragged row][ragged column][what they share with the one before]`.
type Counts<L, const WAYS: usize> = [[[L; WAYS]; 2]; 2];

/// One axis of the grid: `[full, ragged]`.
#[derive(Clone, Copy)]
struct GridAxis<L> {
    count: [L; 2],
    length: [L; 2],
}

impl<L: Lanes> GridAxis<L> {
    #[inline(always)]
    fn new(extent: u32, run: L) -> Self {
        let extent = run.splat(extent.into());
        let run = run.min(extent);
        let full = extent.full_runs_of(run);
        let rest = extent - full * run;
        Self { count: [full, run.splat(0.0).below(rest)], length: [run, rest] }
    }
}

impl Uniform {
    pub fn reset(&mut self, analysis: &Analysis, tiling: Tiling) {
        let group = analysis.groups[0];
        (self.shape, self.whole, self.kept, self.closing) = Default::default();
        self.shape = group.shape;
        self.depths.clear();
        if group.depth > tiling.k {
            let depth = |&extent: &u32| Depth { extent: extent.into(), ..Depth::default() };
            self.depths.extend(analysis.depths.iter().map(depth));
        }
        let last_step = if self.depths.is_empty() { &mut self.kept } else { &mut self.closing };
        last_step.both.moved = group.stores.into();
    }

    #[inline]
    pub fn add(&mut self, analysis: &Analysis, item: &Item<'_>) {
        let (by_row, by_column) = (item.by_row(), item.by_column());
        let steps = item.steps();
        if item.is_whole_input() {
            self.whole += item.work.moved;
        } else if self.depths.is_empty() {
            *self.kept.part_mut(by_row, by_column) += item.work;
        } else if steps.depth == 0 {
            *self.closing.part_mut(by_row, by_column) += item.work;
        } else {
            let at = analysis.depths.partition_point(|&depth| depth < steps.depth);
            let is_deepest = at + 1 == self.depths.len();
            let depth = &mut self.depths[at];
            if item.by_step {
                depth.own.fixed.compute += item.work.compute;
                *match (by_row, by_column) {
                    (true, _) => &mut depth.own.per_row,
                    (_, true) => &mut depth.own.per_column,
                    _ => &mut depth.own.fixed.moved,
                } += item.work.moved;
            } else if is_deepest {
                *self.kept.part_mut(by_row, by_column) += item.work;
            } else if steps.last {
                *self.kept.part_mut(by_row, by_column) += item.work;
                *depth.resumed.part_mut(by_row, by_column) += item.work;
            } else {
                *depth.dropped.part_mut(by_row, by_column) += item.work;
            }
        }
    }

    pub fn finish(&mut self) {
        let mut onward = PerDepth::default();
        for depth in self.depths.iter_mut().rev() {
            onward.add(&depth.own);
            depth.onward = onward;
        }
    }

    /// Latency × bandwidth in a named order.
    ///
    /// `RELAXED`, for one depth only, pretends that the last step is a full `k` long. No `k` up to
    /// this one does better, because longer first and last steps only overlap more work.
    #[inline(always)]
    pub fn named<L: Lanes, const RELAXED: bool>(
        &self,
        [w, h, k]: [L; 3],
        traversal: Traversal,
    ) -> L {
        let grid = NamedGrid::new(self.shape, h, w, traversal);
        // Written out, so that the usual cases are compiled without the loops over depths.
        match &self.depths[..] {
            [] => grid.total(&TileSteps::<L, true>::new::<RELAXED>(self, &[], k)),
            [only] => {
                let only = std::slice::from_ref(only);
                grid.total(&TileSteps::<L, true>::new::<RELAXED>(self, only, k))
            }
            all => grid.total(&TileSteps::<L, true>::new::<RELAXED>(self, all, k)),
        }
    }

    /// Whether it has MatMuls of one depth, split into steps, and no tile leaves the next anything.
    pub fn is_plain(&self) -> bool {
        let ByLoop { neither, row, column, both } = self.kept;
        self.depths.len() == 1 && neither + row + column + both == Work::default()
    }

    /// [`Self::named`] where it [is plain](Self::is_plain). Leaving out the zeros halves the work,
    /// and changes no bit.
    #[inline(always)]
    pub fn plain<L: Lanes>(&self, [w, h, k]: [L; 3], traversal: Traversal) -> L {
        let steps = TileSteps::<L, false>::new::<false>(self, &self.depths[..1], k);
        NamedGrid::new(self.shape, h, w, traversal).total(&steps)
    }

    /// Latency × bandwidth in a checked explicit order.
    pub fn listed(&self, tiling: Tiling, tiles: &[i64]) -> f64 {
        let Shape { height, width } = self.shape;
        let full = [height / tiling.h.min(height), width / tiling.w.min(width)];
        let ragged = |tile: [u32; 2]| [0, 1].map(|axis| usize::from(tile[axis] == full[axis]));
        let rows = GridAxis::new(height, f64::from(tiling.h));
        let columns = GridAxis::new(width, f64::from(tiling.w));
        let mut counts = Counts::<f64, 3>::default();
        let mut first = [0, 0];
        for (tile, previous) in listed_tiles(tiles, width.div_ceil(tiling.w)) {
            let [row, column] = ragged(tile);
            match previous {
                None => first = [row, column],
                Some([same, _]) if same == tile[0] => counts[row][column][SAME_ROW] += 1.0,
                Some([_, same]) if same == tile[1] => counts[row][column][SAME_COLUMN] += 1.0,
                Some(_) => counts[row][column][APART] += 1.0,
            }
        }
        // `total` starts on class [0][0], so the first tile's classes take that place.
        let led_by = |mut axis: GridAxis<f64>, class| {
            axis.length.swap(0, class);
            axis
        };
        counts.swap(0, first[0]);
        counts.iter_mut().for_each(|row| row.swap(0, first[1]));
        let (rows, columns) = (led_by(rows, first[0]), led_by(columns, first[1]));
        let steps = TileSteps::<_, true>::new::<false>(self, &self.depths, f64::from(tiling.k));
        steps.total(&rows, &columns, [SAME_ROW, SAME_COLUMN, APART], &counts)
    }
}

/// The tiles of a named order.
struct NamedGrid<L> {
    rows: GridAxis<L>,
    columns: GridAxis<L>,
    shared: [usize; 2],
    counts: Counts<L, 2>,
}

impl<L: Lanes> NamedGrid<L> {
    #[inline(always)]
    fn new(shape: Shape, h: L, w: L, traversal: Traversal) -> Self {
        let (rows, columns) = (GridAxis::new(shape.height, h), GridAxis::new(shape.width, w));
        let counts = match traversal {
            Traversal::Raster => line_by_line(&rows, &columns, false),
            Traversal::RowSnake => line_by_line(&rows, &columns, true),
            Traversal::ColumnSnake => {
                let [[full, low], [high, corner]] = line_by_line(&columns, &rows, true);
                [[full, high], [low, corner]]
            }
        };
        let shared = match traversal {
            Traversal::Raster => [SAME_ROW, APART],
            Traversal::RowSnake => [SAME_ROW, SAME_COLUMN],
            Traversal::ColumnSnake => [SAME_COLUMN, SAME_ROW],
        };
        Self { rows, columns, shared, counts }
    }

    #[inline(always)]
    fn total<const KEEPS: bool>(&self, steps: &TileSteps<'_, L, KEEPS>) -> L {
        steps.total(&self.rows, &self.columns, self.shared, &self.counts)
    }
}

/// The tiles that follow one of their line, and those that start a line, in an order that finishes
/// each of `lines` in turn. It counts as if the lines were rows.
#[inline(always)]
fn line_by_line<L: Lanes>(lines: &GridAxis<L>, along: &GridAxis<L>, snakes: bool) -> Counts<L, 2> {
    let [full, ragged] = lines.count;
    let (zero, one) = (full.splat(0.0), full.splat(1.0));
    // The lines that start at the far end, which matters where that end is ragged.
    let mut from_far_end = [zero; 2];
    if snakes {
        let odd = full.half();
        from_far_end = [odd * along.count[1], (full - odd - odd) * ragged * along.count[1]];
    }
    let turns = [full - one, ragged];
    let mut counts = [[[zero; 2]; 2]; 2];
    for class in 0..2 {
        let (count, far) = (lines.count[class], from_far_end[class]);
        counts[class] = [
            [count * along.count[0] - count + far, turns[class] - far],
            [count * along.count[1] - far, far],
        ];
    }
    counts
}
