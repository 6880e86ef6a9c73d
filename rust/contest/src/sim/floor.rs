//! Lower bounds on latency × bandwidth over many configs at once, which let `best` skip them.

use smallvec::SmallVec;

use super::analysis::Analysis;
use super::lanes::Lanes;
use super::mixed::{FEW_SHAPES, Mixed, Term};
use super::tables::PriceTables;
use super::tiling::{ConfigCell, Tiling};
use super::uniform::Uniform;
use super::work::{ByLoop, PerDepth, Work};
use crate::graph::Shape;

#[derive(Clone, Copy, Debug)]
pub(super) struct Floor {
    /// From the sums of compute and of traffic alone. It holds for all smaller tiles of the regime
    /// too.
    pub lasting: f64,
    /// For this cell only. It adds the work in first and last steps that nothing can overlap.
    pub tight: f64,
}

/// The tiles of one sink shape.
#[derive(Clone, Copy)]
struct SinkTiles {
    rows: f64,
    columns: f64,
    height: f64,
    width: f64,
    /// The most that a snake's turn can spare: one tile's lengths.
    h: f64,
    w: f64,
}

impl SinkTiles {
    #[inline]
    fn new(Shape { height, width }: Shape, most: Tiling) -> Self {
        Self {
            rows: height.div_ceil(most.h).into(),
            columns: width.div_ceil(most.w).into(),
            height: height.into(),
            width: width.into(),
            h: most.h.min(height).into(),
            w: most.w.min(width).into(),
        }
    }

    /// The total if every tile pays.
    #[inline]
    fn paid_by_all(&self, work: &ByLoop) -> Work {
        let by_tile = work.neither + work.row + work.column + work.both;
        let moved = work.neither.moved * self.rows * self.columns
            + work.row.moved * self.height * self.columns
            + work.column.moved * self.width * self.rows
            + work.both.moved * self.height * self.width;
        Work { compute: by_tile.compute * self.rows * self.columns, moved }
    }

    /// The least total if a tile finds what the one before left, going by rows and by columns.
    #[inline]
    fn paid_with_reuse(&self, work: &ByLoop) -> [Work; 2] {
        let Self { rows, columns, height, width, h, w } = *self;
        let tiles = rows * columns;
        let total = |work: Work, jobs: f64, length: f64| Work {
            compute: work.compute * jobs,
            moved: work.moved * length,
        };
        let always = work.neither + total(work.both, tiles, height * width);
        let by_rows = total(work.row, rows, height)
            + total(work.column, tiles - rows + 1.0, width * rows - (rows - 1.0) * w);
        let by_columns = total(work.column, columns, width)
            + total(work.row, tiles - columns + 1.0, height * columns - (columns - 1.0) * h);
        [always + by_rows, always + by_columns]
    }

    /// One term's share of [`Self::paid_with_reuse`], or else of [`Self::paid_by_all`].
    #[inline(always)]
    fn paid_for(&self, term: &Term, work: Work, is_reused: bool) -> [Work; 2] {
        let Self { rows, columns, height, width, h, w } = *self;
        let tiles = rows * columns;
        let total = |jobs: f64, length: f64| Work {
            compute: work.compute * jobs,
            moved: work.moved * length,
        };
        let snaking = |lines: f64, extent: f64, turn: f64| {
            total(tiles - lines + 1.0, extent * lines - (lines - 1.0) * turn)
        };
        match (term.by_row, term.by_column, is_reused) {
            (true, true, _) => [total(tiles, height * width); 2],
            (true, false, false) => [total(tiles, height * columns); 2],
            (false, true, false) => [total(tiles, width * rows); 2],
            (false, false, false) => [total(tiles, tiles); 2],
            (true, false, true) => [total(rows, height), snaking(columns, height, h)],
            (false, true, true) => [snaking(rows, width, w), total(columns, width)],
            (false, false, true) => [work; 2],
        }
    }

    #[inline]
    fn per_unit(&self, rate: &PerDepth) -> Work {
        let by_length =
            rate.per_row * self.height * self.columns + rate.per_column * self.width * self.rows;
        rate.fixed * (self.rows * self.columns) + Work { compute: 0.0, moved: by_length }
    }
}

impl PriceTables {
    #[inline]
    pub fn floor(&self, analysis: &Analysis, cell: &ConfigCell) -> Floor {
        if analysis.is_uniform() {
            self.uniform.floor(cell)
        } else {
            self.mixed.floor(analysis, cell)
        }
    }

    /// Whether a tile can spare the next one anything, so that the order matters.
    pub fn order_matters(&self, analysis: &Analysis, tiling: Tiling) -> bool {
        if analysis.is_uniform() {
            let Uniform { shape, kept, depths, .. } = &self.uniform;
            let is_shared = |work: &ByLoop| work.row + work.column != Work::default();
            let is_line = shape.height <= tiling.h || shape.width <= tiling.w;
            !is_line && (is_shared(kept) || depths.iter().any(|depth| is_shared(&depth.dropped)))
        } else {
            self.mixed.terms.iter().any(self.mixed.may_be_held_over(analysis, tiling))
        }
    }
}

impl Uniform {
    /// A step takes at least its compute, and at least its transfer. So the latency is at least
    /// one side's total, plus whatever the other side exceeds it by in the first and last steps.
    fn floor(&self, cell: &ConfigCell) -> Floor {
        let tiles = SinkTiles::new(self.shape, cell.most);
        let (least_k, most_k) = (f64::from(cell.least.k), f64::from(cell.most.k));
        let whole = Work { compute: 0.0, moved: self.whole };
        let closing = tiles.paid_by_all(&self.closing);
        let mut kept = self.kept;
        let mut stepped = Work::default();
        // Compute less transfer for a unit of depth: over all depths, and over those where each leads.
        let (mut lead, mut compute_leads, mut transfer_leads) = (0.0, 0.0, 0.0);
        for (at, depth) in self.depths.iter().enumerate() {
            if at + 1 < self.depths.len() {
                kept.add_scaled(&depth.dropped, 1.0);
            }
            let rate = tiles.per_unit(&depth.own);
            stepped += rate * depth.extent;
            lead += rate.compute - rate.moved;
            compute_leads += Lanes::max(rate.compute - rate.moved, 0.0);
            transfer_leads += Lanes::max(rate.moved - rate.compute, 0.0);
        }
        let at_least = |slope: f64| Lanes::min(slope * least_k, slope * most_k);

        let h = Lanes::min(cell.least.h.into(), tiles.height);
        let w = Lanes::min(cell.least.w.into(), tiles.width);
        let start = kept.on_tile(h, w) + whole;
        let rate = self.depths.first().map_or(Work::default(), |depth| depth.onward.on_tile(h, w));
        let start_excess = start.moved - start.compute + at_least(rate.moved - rate.compute);

        let mut floor = Floor { lasting: f64::INFINITY, tight: f64::INFINITY };
        for opening in tiles.paid_with_reuse(&kept) {
            let opening = opening + whole;
            let total = opening + stepped + closing;
            let (first, last) = (opening.compute - opening.moved, closing.compute - closing.moved);
            let by_transfer = total.moved
                + Lanes::max(first + at_least(lead), 0.0)
                + Lanes::max(last - most_k * transfer_leads, 0.0);
            let by_compute = total.compute
                + Lanes::max(Lanes::max(at_least(-lead) - first, start_excess), 0.0)
                + Lanes::max(-last - most_k * compute_leads, 0.0);
            floor.lasting = Lanes::min(floor.lasting, total.duration());
            floor.tight = Lanes::min(floor.tight, Lanes::max(by_transfer, by_compute));
        }
        floor
    }
}

impl Mixed {
    /// A test of a term.
    #[inline]
    fn may_be_held_over(&self, analysis: &Analysis, tiling: Tiling) -> impl Fn(&Term) -> bool {
        let has_one_step_tiles = analysis.groups.iter().any(|group| group.depth <= tiling.k);
        move |term| {
            let opens_a_tile = || {
                has_one_step_tiles
                    || self.needs[term.needs.clone()].iter().any(|need| need.steps.depth > 0)
            };
            term.depth.is_none() && !(term.by_row && term.by_column) && opens_a_tile()
        }
    }

    /// Each term is paid at least as often as any one sink group that needs it would pay it.
    fn floor(&self, analysis: &Analysis, cell: &ConfigCell) -> Floor {
        let mut totals = [Work { compute: 0.0, moved: self.whole }; 2];
        let may_be_held_over = self.may_be_held_over(analysis, cell.most);
        let mut groups = SmallVec::<[_; FEW_SHAPES]>::new();
        for group in &analysis.groups {
            groups.push(SinkTiles::new(group.shape, cell.most));
        }
        for term in &self.terms {
            let work = term.work * f64::from(term.depth.map_or(1, |depth| analysis.depths[depth]));
            let is_reused = may_be_held_over(term);
            let mut most = [Work::<f64>::default(); 2];
            for need in &self.needs[term.needs.clone()] {
                let paid = groups[need.group as usize].paid_for(term, work, is_reused);
                for (most, paid) in most.iter_mut().zip(paid) {
                    most.compute = Lanes::max(most.compute, paid.compute);
                    most.moved = Lanes::max(most.moved, paid.moved);
                }
            }
            totals = [totals[0] + most[0], totals[1] + most[1]];
        }
        let least = Lanes::min(totals[0].duration(), totals[1].duration());
        Floor { lasting: least, tight: least }
    }
}
