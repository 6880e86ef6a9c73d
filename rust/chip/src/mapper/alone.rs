//! Searches one kernel whose ops and surroundings are given, to say what a fusion would cost.

use super::kernel::{self, Role, Space, Task};
use super::objective::Objective;
use super::segment::Segment;
use crate::bound::Floor;
use crate::chip::Chip;
use crate::tree::Node;
use crate::workload::Workload;

/// The tilings priced from the usual starts, and then by shaking the best of them.
const TRIALS: [u64; 2] = [4000, 8000];

pub struct Surroundings {
    /// In the workload's order. Every one but the last is read by a later one.
    pub ops: Vec<usize>,
    /// The tensors held before the kernel and after it, and those that are wanted in DRAM.
    pub resident: Vec<usize>,
    pub hold: Vec<usize>,
    pub needed: Vec<usize>,
    /// What is left beside the held tensors that only pass through.
    pub room: u64,
}

/// The best body found. If none fits, the room that the smallest tiles take with nothing held, if
/// they can be priced.
pub fn search_kernel(
    workload: &Workload,
    chip: &Chip,
    objective: Objective,
    around: &Surroundings,
    has_time: &dyn Fn() -> bool,
) -> Result<Vec<Node>, Option<u64>> {
    let segment = Segment::new(workload, &around.ops);
    let shape = segment.extracted();
    let role = |tensor: &usize| {
        let is_resident = around.resident.contains(tensor);
        let is_kept = !is_resident && around.hold.contains(tensor);
        Role { is_resident, is_kept, is_needed: around.needed.contains(tensor) }
    };
    let roles: Vec<Role> = segment.tensors.iter().map(role).collect();
    let weights = objective.weights(Floor::of_workload(workload, chip).into());
    let space = Space::new(&shape, chip, weights.counts_time());
    let task = |trials| Task {
        workload: &shape,
        chip,
        space: &space,
        roles: &roles,
        room: around.room,
        weights,
        floor: 0.0,
        trials,
        has_time,
    };
    let first = kernel::search(&task(TRIALS[0]), &[], None)
        .ok_or_else(|| kernel::least_room(&shape, chip))?;
    let best = kernel::search(&task(TRIALS[1]), &[&first.genome], Some(0)).unwrap_or(first);
    Ok(segment.adopted(&shape, &best.tree))
}
