//! *Items*: the distinct jobs and slices of a subgraph under one config.
//!
//! Where a tile or step covers a whole axis, its part becomes `all`, and uses that differed become
//! one. Configs that cover the same axes, a *regime*, have the same items.

use super::analysis::Analysis;
use super::needs::{Part, Parts, Source, Steps, Use};
use super::tiling::Tiling;
use super::work::Work;
use crate::graph::Shape;

pub(crate) const WHOLE: Parts = [Part::All; 2];

/// A job or a slice. A whole input is a load whose parts are [`WHOLE`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Item<'a> {
    pub source: Source,
    pub parts: Parts,
    /// Whether it is another job or slice in each step.
    pub by_step: bool,
    /// Its cost, for parts of length one where they are not `all`.
    pub work: Work,
    /// The sink groups that need it, and when; one may repeat.
    pub uses: &'a [Use],
}

impl Item<'_> {
    pub fn by_row(&self) -> bool {
        self.parts[0] == Part::Tile
    }

    pub fn by_column(&self) -> bool {
        self.parts[1] == Part::Tile
    }

    pub fn is_whole_input(&self) -> bool {
        matches!(self.source, Source::Load(_)) && self.parts == WHOLE
    }

    /// When it is needed on a tile where every sink is live.
    pub fn steps(&self) -> Steps {
        self.uses.iter().fold(Steps::default(), |all, one| all.union(one.steps))
    }
}

impl Tiling {
    /// `parts` of a tensor of this shape, as the cost model names them.
    #[inline]
    pub(crate) fn covered(self, parts: Parts, shape: Shape) -> Parts {
        let cover = |part, extent, tile| match part {
            Part::Tile if extent > tile => part,
            Part::K if extent > self.k => part,
            _ => Part::All,
        };
        [cover(parts[0], shape.height, self.h), cover(parts[1], shape.width, self.w)]
    }

    /// The size of tile 0's first slice with these parts.
    pub(crate) fn slice_shape(self, parts: Parts, shape: Shape) -> Shape {
        let length = |part, extent: u32, tile| match part {
            Part::Tile => extent.min(tile),
            Part::K => extent.min(self.k),
            Part::All => extent,
        };
        Shape {
            height: length(parts[0], shape.height, self.h),
            width: length(parts[1], shape.width, self.w),
        }
    }
}

impl Analysis {
    pub(super) fn regime_count(&self) -> usize {
        (self.heights.len() + 1) * (self.widths.len() + 1) * 2
    }

    #[inline]
    pub(super) fn regime(&self, tiling: Tiling) -> usize {
        let covered = |extents: &[u32], run| match extents {
            &[only] => usize::from(only <= run),
            _ => extents.partition_point(|&extent| extent <= run),
        };
        let tiles = covered(&self.heights, tiling.h) * (self.widths.len() + 1)
            + covered(&self.widths, tiling.w);
        tiles * 2 + usize::from(self.depths.first() == Some(&tiling.k))
    }

    #[inline]
    pub(crate) fn for_each_item(
        &self,
        tiling: Tiling,
        buffer: &mut Vec<Use>,
        mut visit: impl FnMut(Item<'_>),
    ) {
        for uses in self.uses.chunk_by(|one, next| one.source == next.source) {
            let (shape, depth) = match uses[0].source {
                Source::Job(op) => (self.ops[op as usize].shape, self.ops[op as usize].depth),
                Source::Load(member) => (self.members[member as usize].shape, 0),
            };
            let covered = |one: &Use| Use {
                parts: tiling.covered(one.parts, shape),
                stepped: one.stepped && depth > tiling.k,
                ..*one
            };
            if let [only] = uses {
                visit(self.item(&[covered(only)], shape));
                continue;
            }
            buffer.clear();
            buffer.extend(uses.iter().map(covered));
            buffer.sort_unstable();
            // `all` sorts last, so a whole input comes first and stands for its other slices.
            for same in buffer.chunk_by(|a, b| (a.parts, a.stepped) == (b.parts, b.stepped)).rev() {
                let item = self.item(same, shape);
                visit(item);
                if item.is_whole_input() {
                    break;
                }
            }
        }
    }

    #[inline(always)]
    fn item<'a>(&self, uses: &'a [Use], shape: Shape) -> Item<'a> {
        let Use { source, parts, stepped, .. } = uses[0];
        let work = match source {
            Source::Load(_) => {
                let unit = Tiling { w: 1, h: 1, k: 1 }.slice_shape(parts, shape);
                Work { compute: 0.0, moved: unit.size() as i64 as f64 }
            }
            Source::Job(op) => {
                let passes = |part, extent: u32, native| match part {
                    Part::Tile => 1.0,
                    Part::K => f64::from(extent.div_ceil(native)) / f64::from(extent),
                    Part::All => f64::from(extent.div_ceil(native)),
                };
                let op = &self.ops[op as usize];
                let compute = op.base_cost
                    * self.hardware.bandwidth
                    * passes(parts[0], shape.height, self.hardware.native_h)
                    * passes(parts[1], shape.width, self.hardware.native_w);
                let compute = if stepped { compute / f64::from(op.depth) } else { compute };
                Work { compute, moved: 0.0 }
            }
        };
        Item { source, parts, by_step: stepped || parts.contains(&Part::K), work, uses }
    }
}
