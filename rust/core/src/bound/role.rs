//! The ways in which a subgraph can ask for a tensor, with the tile and step numbers left out.

use crate::graph::{Graph, Shape};
use crate::ids::OpId;
use crate::problem::Hardware;

/// How one axis is cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// By the tile's row or column, even where one tile covers the axis.
    Tile,
    /// By the steps of a MatMul that takes more than one.
    Depth,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Role {
    pub rows: Part,
    pub columns: Part,
}

impl Role {
    pub const COUNT: usize = 9;
    pub const TILE: Self = Self { rows: Part::Tile, columns: Part::Tile };
    pub const WHOLE: Self = Self { rows: Part::All, columns: Part::All };

    /// In the order of [`Self::index`].
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (0..Self::COUNT).map(Self::at)
    }

    fn at(index: usize) -> Self {
        const PARTS: [Part; 3] = [Part::Tile, Part::Depth, Part::All];
        Self { rows: PARTS[index / 3], columns: PARTS[index % 3] }
    }

    pub fn index(self) -> usize {
        3 * self.rows as usize + self.columns as usize
    }

    pub fn is_stepped(self) -> bool {
        self.rows == Part::Depth || self.columns == Part::Depth
    }

    /// The size of the first slice under a tile of this shape and a `k` of 1.
    pub fn slice(self, tensor: Shape, tile: Shape) -> u64 {
        let length = |part, extent: u32, run: u32| match part {
            Part::Tile => u64::from(extent.min(run)),
            Part::Depth => 1,
            Part::All => u64::from(extent),
        };
        length(self.rows, tensor.height, tile.height)
            * length(self.columns, tensor.width, tile.width)
    }

    /// The roles that name the same slices of the tensor as this one under some legal tile.
    pub fn aliases(self, tensor: Shape, hardware: &Hardware) -> Roles {
        let parts = |part, covered| match part {
            Part::Tile | Part::All if covered => [Part::Tile, Part::All],
            _ => [part, part],
        };
        let columns = parts(self.columns, tensor.width <= hardware.native_w);
        let rows = parts(self.rows, tensor.height <= hardware.native_h);
        rows.into_iter().flat_map(|rows| columns.map(|columns| Self { rows, columns })).collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Roles(u16);

impl Roles {
    pub fn insert(&mut self, role: Role) {
        self.0 |= 1 << role.index();
    }

    pub fn contains(self, role: Role) -> bool {
        self.0 & (1 << role.index()) != 0
    }

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn iter(self) -> impl Iterator<Item = Role> + Clone {
        let rests = std::iter::successors(Some(self.0), |bits| Some(bits & bits.wrapping_sub(1)));
        rests.take_while(|&bits| bits != 0).map(|bits| Role::at(bits.trailing_zeros() as usize))
    }
}

impl FromIterator<Role> for Roles {
    fn from_iter<I: IntoIterator<Item = Role>>(roles: I) -> Self {
        let mut set = Self::default();
        roles.into_iter().for_each(|role| set.insert(role));
        set
    }
}

/// An op at work in a role. `depth` is [`Part::Depth`] only for a split MatMul tile op.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub op: OpId,
    pub role: Role,
    pub depth: Part,
}

impl Job {
    /// The one or two jobs with which `op` can fill `role`.
    pub fn variants(graph: &Graph, op: OpId, role: Role) -> impl Iterator<Item = Self> + use<> {
        let depth = graph.depth(op).filter(|_| role == Role::TILE);
        let split = depth.is_some_and(|depth| depth > 1);
        let unsplit = depth.is_none_or(|depth| depth <= graph.hardware().native_k);
        [(split, Part::Depth), (unsplit, Part::All)]
            .into_iter()
            .filter_map(move |(possible, depth)| possible.then_some(Self { op, role, depth }))
    }

    pub fn is_split(self) -> bool {
        self.depth == Part::Depth
    }

    /// The role in which the job needs the input at `slot`.
    pub fn needs(self, graph: &Graph, slot: usize) -> Role {
        let Role { rows, columns } = self.role;
        if graph.depth(self.op).is_some() {
            return match slot {
                0 => Role { rows, columns: self.depth },
                _ => Role { rows: self.depth, columns },
            };
        }
        let (input, output) =
            (graph.shape(graph.inputs(self.op)[slot]), graph.output_shape(self.op));
        Role {
            rows: if input.height == output.height { rows } else { Part::All },
            columns: if input.width == output.width { columns } else { Part::All },
        }
    }
}
