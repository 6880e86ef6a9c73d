//! A fault in words.

use fuseplan_common::text::{grouped, listed};

use super::analysis::Analysis;
use super::fault::Fault;
use crate::schedule::ScheduleError;

impl Fault {
    /// `analysis` is the one whose filling or pricing gave this fault.
    pub fn into_error(self, analysis: &Analysis, subgraph: Option<usize>) -> ScheduleError {
        ScheduleError { code: self.code(), subgraph, detail: self.detail(analysis) }
    }

    fn detail(self, analysis: &Analysis) -> String {
        match self {
            Self::NoOps => "it has no ops".into(),
            Self::UnknownOp { id, count } => {
                format!("op {id} does not exist; there are {count} ops, numbered from 0")
            }
            Self::RepeatedOp(op) => format!("{op} is listed twice"),
            Self::Disconnected(one, other) => {
                format!("no chain of shared tensors links {one} and {other}")
            }
            Self::InputUnavailable(tensor) => format!(
                "{tensor} is read here, but no earlier subgraph stored it and the previous one \
                 did not retain it"
            ),
            Self::NotProducedHere(id) => format!("T{id} is retained, but no op here produces it"),
            Self::NotPositive { axis, size } => format!("{axis} is {size}; it must be at least 1"),
            Self::OverNative { axis, size, native } => {
                format!("{axis} is {size}, over the native {axis} of {native}")
            }
            Self::OverDepth { k, op, depth } => {
                format!("k is {k}, over the depth of {op}, which is {depth}")
            }
            Self::Prologue { axis, size, k, op, depth } => format!(
                "k = {k} splits a MatMul, and a Pointwise here produces the {} of {op}, so {axis} \
                 must cover that op's depth of {depth}, but it is {size}",
                if axis == 'w' { "LHS" } else { "RHS" }
            ),
            Self::OrderLength { listed, rows, columns } => format!(
                "the order lists {listed} tiles, but the grid has {} ({rows} rows of {columns})",
                u64::from(rows) * u64::from(columns)
            ),
            Self::UnknownTile { tile, count } => {
                format!("tile {tile} does not exist; there are {count} tiles, numbered from 0")
            }
            Self::RepeatedTile(tile) => format!("the order lists tile {tile} twice"),
            Self::OutOfMemory { needed, tiling } => {
                let occupants = analysis.occupants_at(tiling);
                let parts = occupants.iter().map(|o| format!("{} {}", o.tensor, grouped(o.size)));
                let capacity = grouped(analysis.hardware.capacity);
                format!("needs {} of {capacity}: {}", grouped(needed), listed(parts, " + "))
            }
            Self::OpsMissing { first, count: 1 } => format!("{first} never runs"),
            Self::OpsMissing { first, count } => {
                format!("{} ops never run; the first is {first}", grouped(count as u64))
            }
            Self::OutputNotStored(tensor) => {
                format!("{tensor} is a graph output, but it is only retained and never stored")
            }
        }
    }
}
