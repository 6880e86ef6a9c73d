//! A broken rule as plain data. Searches meet millions, so the message is written only on request.

use fuseplan_common::ids::{OpId, TensorId};

use super::tiling::Tiling;
use crate::schedule::Code;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    NoOps,
    UnknownOp { id: i64, count: usize },
    RepeatedOp(OpId),
    Disconnected(OpId, OpId),
    InputUnavailable(TensorId),
    NotProducedHere(i64),
    NotPositive { axis: char, size: i64 },
    OverNative { axis: char, size: i64, native: u32 },
    OverDepth { k: i64, op: OpId, depth: u32 },
    Prologue { axis: char, size: u32, k: u32, op: OpId, depth: u32 },
    OrderLength { listed: usize, rows: u32, columns: u32 },
    UnknownTile { tile: i64, count: usize },
    RepeatedTile(i64),
    OutOfMemory { needed: u64, tiling: Tiling },
    OpsMissing { first: OpId, count: usize },
    OutputNotStored(TensorId),
}

impl Fault {
    pub fn code(self) -> Code {
        match self {
            Self::NoOps | Self::UnknownOp { .. } | Self::RepeatedOp(_) => Code::BadOps,
            Self::Disconnected(..) => Code::Disconnected,
            Self::InputUnavailable(_) => Code::InputUnavailable,
            Self::NotProducedHere(_) => Code::BadRetain,
            Self::NotPositive { .. } | Self::OverNative { .. } | Self::OverDepth { .. } => {
                Code::BadGranularity
            }
            Self::Prologue { .. } => Code::Prologue,
            Self::OrderLength { .. } | Self::UnknownTile { .. } | Self::RepeatedTile(_) => {
                Code::BadTraversal
            }
            Self::OutOfMemory { .. } => Code::OutOfMemory,
            Self::OpsMissing { .. } => Code::OpsMissing,
            Self::OutputNotStored(_) => Code::OutputNotStored,
        }
    }

    /// The working set that a batch reports for a refused row: 0 unless it is out of memory.
    pub fn working_set(self) -> u64 {
        if let Self::OutOfMemory { needed, .. } = self { needed } else { 0 }
    }
}
