//! Why an edit was not made. Searches meet millions, so the message is written only on request.

use std::sync::Arc;

use fuseplan_common::ids::{OpId, TensorId};
use fuseplan_common::meter::Stopped;
use fuseplan_common::text::{grouped, listed};

use super::SubgraphId;
use super::group::Body;
use crate::graph::Graph;
use crate::schedule::Code;

/// This is what keeps an edit's time from growing with the schedule.
pub(super) const MOST_REPAIRS: usize = 32;

/// A subgraph that the edit would have made has no id, so it is named by its ops.
#[derive(Clone, Debug)]
pub(super) enum Refusal {
    NoChange(&'static str),
    Disconnected(OpId, OpId),
    NotStored { tensor: TensorId, reader: Arc<Body> },
    StoredLate { tensor: TensorId, reader: Arc<Body> },
    Cycle { storer: Arc<Body>, reader: Arc<Body> },
    NotMadeHere(SubgraphId, TensorId),
    Unread(SubgraphId, TensorId),
    NoConfig(Arc<Body>),
    OutOfMemory { body: Arc<Body>, needed: u64 },
    TooFar,
}

/// The ways in which an edit ends early.
pub(super) enum Halt {
    Refused(Refusal),
    Stopped,
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Stopped> for Halt {
    fn from(_: Stopped) -> Self {
        Self::Stopped
    }
}

impl Refusal {
    /// The name of the rule that the edit would break, or one of the editor's own.
    pub fn code(&self) -> &'static str {
        match self {
            Self::NoChange(_) => "no_change",
            Self::Unread(..) => "unread",
            Self::TooFar => "too_far",
            Self::Disconnected(..) => Code::Disconnected.name(),
            Self::NotStored { .. } | Self::StoredLate { .. } | Self::Cycle { .. } => {
                Code::InputUnavailable.name()
            }
            Self::NotMadeHere(..) => Code::BadRetain.name(),
            Self::NoConfig(_) => Code::Prologue.name(),
            Self::OutOfMemory { .. } => Code::OutOfMemory.name(),
        }
    }

    pub fn detail(&self, graph: &Graph) -> String {
        let ops = |body: &Body| format!("ops [{}]", listed(body.ops.iter().map(|op| op.0), ", "));
        match self {
            Self::NoChange(why) => (*why).into(),
            Self::Disconnected(one, other) => {
                format!("no chain of shared tensors would link {one} and {other}")
            }
            Self::NotStored { tensor, reader } => {
                format!("{} would load {tensor}, which no subgraph would store", ops(reader))
            }
            Self::StoredLate { tensor, reader } => {
                format!("{} would load {tensor} before it is stored", ops(reader))
            }
            Self::Cycle { storer, reader } => {
                format!("{} and {} would each have to run first", ops(storer), ops(reader))
            }
            Self::NotMadeHere(id, tensor) => format!("no op of subgraph {id} produces {tensor}"),
            Self::Unread(id, tensor) => {
                format!("{tensor} is not an input of a subgraph directly after subgraph {id}")
            }
            Self::NoConfig(body) => {
                format!("no config of {} would meet the prologue rule", ops(body))
            }
            Self::OutOfMemory { body, needed } => format!(
                "{} would need at least {} of {}, with what is resident and retained",
                ops(body),
                grouped(*needed),
                grouped(graph.hardware().capacity)
            ),
            Self::TooFar => format!(
                "it would take over {MOST_REPAIRS} repairs, of which each moves a subgraph, \
                 recomputes an op or retains a tensor"
            ),
        }
    }
}
