//! Which inputs a subgraph could overwrite with its outputs.

use crate::sim::Analysis;
use crate::sim::needs::{Part, Source};

/// For each member, whether only Pointwise tile ops read it, and only as the tile's own slice.
/// A tile op has a sink's shape, so such a member has too.
pub(super) fn read_only_by_tile(analysis: &Analysis) -> Vec<bool> {
    // Before a config covers any axis, only a tile op's own job has two tile parts.
    let mut has_operand_job = vec![false; analysis.ops.len()];
    for one in &analysis.uses {
        if let Source::Job(op) = one.source {
            has_operand_job[op as usize] |= one.parts != [Part::Tile; 2];
        }
    }
    let mut by_tile = vec![true; analysis.members.len()];
    for (op, has_operand_job) in analysis.ops.iter().zip(has_operand_job) {
        for &input in analysis.inputs(op) {
            let is_alike = analysis.members[input as usize].shape == op.shape;
            by_tile[input as usize] &= op.depth == 0 && !has_operand_job && is_alike;
        }
    }
    by_tile
}
