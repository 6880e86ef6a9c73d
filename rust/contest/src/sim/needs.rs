//! Which jobs and slices a sink group can call for, and in which steps.

use crate::graph::Shape;

/// The part of one axis that a slice covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    /// The tile's row or column.
    Tile,
    /// The step's run of `k`.
    K,
    All,
}

/// A row part and a column part.
pub(crate) type Parts = [Part; 2];

const PARTS: [Part; 3] = [Part::Tile, Part::K, Part::All];

/// The steps of a tile in which something is needed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Steps {
    /// From the first step until a MatMul of this depth has finished; 0 for none.
    pub depth: u32,
    pub last: bool,
}

impl Steps {
    pub const LAST: Self = Self { depth: 0, last: true };

    #[inline]
    pub fn union(self, other: Self) -> Self {
        Self { depth: self.depth.max(other.depth), last: self.last | other.last }
    }
}

/// The sinks of one shape. They are live on the same tiles.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SinkGroup {
    pub shape: Shape,
    /// The depth of its deepest MatMul tile op; 0 for none.
    pub depth: u32,
    /// Its sinks, and its MatMul tile ops' outputs, that are not retained.
    pub stores: u32,
    pub accumulators: u32,
}

/// Indices into the analysis's ops or members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    Job(u32),
    Load(u32),
}

/// One sink group's need for a job or a slice, before any config is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Use {
    pub source: Source,
    pub parts: Parts,
    /// A MatMul tile op's job, which covers one run of its depth in each step.
    pub stepped: bool,
    pub group: u32,
    pub steps: Steps,
}

/// What has been asked of a boundary input, or of the op whose first output the member is.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Demand {
    pub is_tile_op: bool,
    /// A bit for each entry of `steps` in use.
    asked: u16,
    steps: [Steps; 9],
}

impl Demand {
    #[inline]
    pub fn ask(&mut self, parts: Parts, steps: Steps) {
        let at = parts[0] as usize * 3 + parts[1] as usize;
        let before = if self.asked >> at & 1 == 1 { self.steps[at] } else { Steps::default() };
        self.steps[at] = before.union(steps);
        self.asked |= 1 << at;
    }

    #[inline]
    pub fn take(&mut self) -> Option<(Parts, Steps)> {
        let at = self.asked.trailing_zeros() as usize;
        let steps = *self.steps.get(at)?;
        self.asked &= self.asked - 1;
        Some(([PARTS[at / 3], PARTS[at % 3]], steps))
    }
}
