//! Sorts the classes of tiles into lines, whose classes can be priced together.
//!
//! A *line* is a band of rows, or of columns. With `n` sink shapes there are about `n` lines of `n`
//! classes and about `n` terms, so pricing each class alone takes cubic time, and each line at once
//! quadratic time.

use fuseplan_common::meter::{Meter, Metered};

use super::Mixed;
use crate::schedule::{Order, Traversal};
use crate::sim::analysis::Analysis;
use crate::sim::grid::{Arrival, Bands, TileClass};
use crate::sim::tiling::Tiling;

/// With no more sink shapes and needs than this, lines do not repay their set-up.
pub(crate) const FEW_SHAPES: usize = 8;
const FEW_NEEDS: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub(super) struct Line {
    /// 0 for a row, 1 for a column.
    pub axis: usize,
    /// The first row or column of its band.
    pub first: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct LineClass {
    pub class: TileClass,
    /// Its place along the line.
    pub band: u32,
    pub arrival: Arrival,
}

pub(super) enum Classes<'a> {
    Alone(TileClass),
    /// Ascending by band.
    Along(Line, &'a [LineClass]),
}

/// The tiles of one subgraph under one config, in a checked order.
#[derive(Clone, Copy)]
pub(crate) struct Tour<'a> {
    pub analysis: &'a Analysis,
    pub tiling: Tiling,
    pub bands: &'a Bands,
    pub order: Order<'a>,
}

impl Analysis {
    #[inline]
    pub(crate) fn has_few_shapes(&self) -> bool {
        self.groups.len() <= FEW_SHAPES
    }
}

impl Mixed {
    /// What one class, or the set-up of one line, takes from a meter.
    #[inline]
    pub fn weight(&self, analysis: &Analysis) -> usize {
        self.needs.len() + analysis.groups.len() + analysis.depths.len()
    }

    #[inline]
    pub(super) fn is_small(&self, analysis: &Analysis) -> bool {
        analysis.has_few_shapes() && self.needs.len() <= FEW_NEEDS
    }

    /// Gives every class to `visit` once, in a line where that is possible.
    pub(super) fn for_each_line(
        &self,
        tour: Tour<'_>,
        meter: &mut Meter,
        mut visit: impl FnMut(Classes<'_>, &mut Meter) -> Metered<()>,
    ) -> Metered<()> {
        let weight = self.weight(tour.analysis);
        let visit = |classes: Classes<'_>, meter: &mut Meter| {
            meter.spend(weight)?;
            visit(classes, meter)
        };
        match tour.order {
            Order::Named(traversal) => named_lines(tour.bands, traversal, meter, visit),
            Order::Explicit(tiles) => self.listed_lines(tour, tiles, meter, visit),
        }
    }

    fn listed_lines(
        &self,
        Tour { tiling, bands, .. }: Tour<'_>,
        tiles: &[i64],
        meter: &mut Meter,
        mut visit: impl FnMut(Classes<'_>, &mut Meter) -> Metered<()>,
    ) -> Metered<()> {
        let holds_over = self.holds_over(tiling);
        let mut lines = bands.edges.each_ref().map(|edges| vec![Vec::new(); edges.len()]);
        for class in bands.listed_classes(tiles, meter)? {
            meter.spend(16)?;
            let here = bands.around(class.tile);
            let placed = class.previous.and_then(|previous| {
                let shared = (0..2).find(|&axis| previous[axis] == class.tile[axis]);
                if !holds_over[shared.unwrap_or(2)] {
                    return Some((0, Arrival::Apart));
                }
                let axis = shared?;
                match i64::from(here[1 - axis]) - i64::from(bands.around(previous)[1 - axis]) {
                    0 => Some((axis, Arrival::Within)),
                    1 => Some((axis, Arrival::Forward)),
                    -1 => Some((axis, Arrival::Backward)),
                    _ => None,
                }
            });
            match placed {
                Some((axis, arrival)) => {
                    let band = here[1 - axis];
                    lines[axis][here[axis] as usize].push(LineClass { class, band, arrival });
                }
                None => visit(Classes::Alone(class), meter)?,
            }
        }
        for (axis, lines) in lines.into_iter().enumerate() {
            for (mut classes, &first) in lines.into_iter().zip(&bands.edges[axis]) {
                if !classes.is_empty() {
                    classes.sort_by_key(|class| class.band);
                    visit(Classes::Along(Line { axis, first }, &classes), meter)?;
                }
            }
        }
        Ok(())
    }

    /// Whether a tile can leave anything for one of its row, of its column, and of neither.
    fn holds_over(&self, tiling: Tiling) -> [bool; 3] {
        let mut holds_over = [false; 3];
        for term in self.terms.iter().filter(|term| term.depth.is_none()) {
            for need in &self.needs[term.needs.clone()] {
                let spans_columns = !term.by_column && need.shape.width > tiling.w;
                let spans_rows = !term.by_row && need.shape.height > tiling.h;
                holds_over[0] |= spans_columns;
                holds_over[1] |= spans_rows;
                holds_over[2] |= !term.by_row && !term.by_column && (spans_columns || spans_rows);
            }
        }
        holds_over
    }
}

fn named_lines(
    bands: &Bands,
    traversal: Traversal,
    meter: &mut Meter,
    mut visit: impl FnMut(Classes<'_>, &mut Meter) -> Metered<()>,
) -> Metered<()> {
    let axis = traversal.line_axis();
    let (mut starts, mut classes) = (Vec::new(), Vec::new());
    for lines in bands.edges[axis].windows(2) {
        classes.clear();
        bands.named_classes(traversal, lines[0]..lines[1], |class, place| match place {
            Some((band, arrival)) => classes.push(LineClass { class, band, arrival }),
            None => starts.push(class),
        });
        starts.drain(..).try_for_each(|class| visit(Classes::Alone(class), meter))?;
        visit(Classes::Along(Line { axis, first: lines[0] }, &classes), meter)?;
    }
    Ok(())
}
