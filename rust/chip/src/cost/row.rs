//! What a tiling does, as one flat row of counts.

use crate::plan::Plan;

pub(super) const BODY_COUNTS: usize = 2;
pub(super) const ROOM_COUNTS: usize = 4;
pub(super) const WORK_COUNTS: usize = 9;

/// Over the whole kernel.
#[derive(Clone, Copy)]
pub(super) struct RoomCounts {
    pub entries: f64,
    pub elements: f64,
    /// The entries that begin their sums.
    pub fresh: f64,
    /// The most elements in one entry.
    pub largest: f64,
}

/// Over the whole kernel. Those from `cycles` to `drained` are only for the matrix unit.
#[derive(Clone, Copy)]
pub(super) struct WorkCounts {
    pub runs: f64,
    pub points: f64,
    pub outputs: f64,
    pub cycles: f64,
    /// Elements that flow in from the side, stay in the array, and flow through it from the top.
    pub fed: f64,
    pub kept: f64,
    pub drained: f64,
    /// The most sums in flight, and the most rows of a streamed softmax among them.
    pub in_flight: f64,
    pub rows: f64,
}

/// Where the counts of bodies, rooms and works start in a row.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub rooms: usize,
    pub works: usize,
    pub len: usize,
}

impl Layout {
    pub fn of(plan: &Plan) -> Self {
        let rooms = BODY_COUNTS * plan.bodies.len();
        let works = rooms + ROOM_COUNTS * plan.rooms.len();
        Self { rooms, works, len: works + WORK_COUNTS * plan.works.len() }
    }
}
