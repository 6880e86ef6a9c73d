//! The edits, each as the changes that it makes before it is settled.

use std::sync::Arc;

use fuseplan_common::ids::{OpId, TensorId};
use smallvec::SmallVec;

use super::Subgraph;
use super::draft::Draft;
use super::group::{Body, has};
use super::order::Slot;
use super::refusal::Refusal;
use super::settle::Lost;

/// Its ops must be run by the subgraph that they leave, and its tensors must be the graph's.
#[derive(Clone, Copy, Debug)]
pub enum Edit<'a> {
    /// Fuses them in the place of the latest, under the id of the first listed.
    Merge(&'a [Subgraph], Lost),
    /// Parts these ops from the others. Each side becomes as many subgraphs as it has pieces.
    Split(Subgraph, &'a [OpId], Lost),
    Move {
        op: OpId,
        source: Subgraph,
        target: Subgraph,
        lost: Lost,
    },
    /// After `None` is at the start.
    Reorder {
        subgraph: Subgraph,
        after: Option<Subgraph>,
    },
    Retain(Subgraph, TensorId),
    Release(Subgraph, TensorId),
}

impl Edit<'_> {
    /// `None` for an edit that is made just as it was asked for, or not at all.
    pub(super) fn repairs(self) -> Option<Lost> {
        match self {
            Self::Merge(_, lost) | Self::Split(_, _, lost) | Self::Move { lost, .. } => Some(lost),
            Self::Reorder { .. } | Self::Retain(..) | Self::Release(..) => None,
        }
    }
}

impl Draft<'_> {
    pub fn begin(&mut self, edit: Edit<'_>) -> Result<(), Refusal> {
        match edit {
            Edit::Merge(subgraphs, _) => self.merge(subgraphs),
            Edit::Split(subgraph, ops, _) => self.split(subgraph.0, ops),
            Edit::Move { op, source, target, .. } => self.move_op(op, source.0, target.0),
            Edit::Reorder { subgraph, after } => {
                self.reorder(subgraph.0, after.map_or(Slot::END, |after| after.0))
            }
            Edit::Retain(subgraph, tensor) => self.retain(subgraph.0, tensor),
            Edit::Release(subgraph, tensor) => self.stop_retaining(subgraph.0, tensor),
        }
    }

    fn merge(&mut self, subgraphs: &[Subgraph]) -> Result<(), Refusal> {
        let mut slots: SmallVec<[_; 4]> = subgraphs.iter().map(|subgraph| subgraph.0).collect();
        slots.sort_unstable_by_key(|&slot| self.tables.order().label(slot));
        slots.dedup();
        let [_, .., latest] = slots[..] else {
            return Err(Refusal::NoChange("a merge takes two different subgraphs"));
        };
        let ops = slots.iter().flat_map(|&slot| &self.tables.group(slot).body.ops);
        let (body, kept) = (self.linked(ops.copied())?, subgraphs[0].0);
        if kept != latest {
            self.put_after(kept, latest);
        }
        slots.into_iter().filter(|&slot| slot != kept).for_each(|slot| self.remove(slot));
        self.set_body(kept, body);
        Ok(())
    }

    fn split(&mut self, slot: Slot, ops: &[OpId]) -> Result<(), Refusal> {
        let leaving = Body::new(self.graph, ops.iter().copied());
        let staying = self.without(slot, |op| leaving.runs(self.graph, op));
        if leaving.ops.is_empty() || staying.ops.is_empty() {
            return Err(Refusal::NoChange("a split leaves some ops on each side"));
        }
        let pieces = staying.pieces(self.graph).into_iter().chain(leaving.pieces(self.graph));
        self.scatter(slot, pieces.collect());
        Ok(())
    }

    fn move_op(&mut self, op: OpId, source: Slot, target: Slot) -> Result<(), Refusal> {
        if source == target {
            return Err(Refusal::NoChange("the op is in that subgraph already"));
        }
        let body = self.linked(self.tables.group(target).body.ops.iter().copied().chain([op]))?;
        self.set_body(target, body);
        self.scatter(source, self.without(source, |other| other == op).pieces(self.graph));
        Ok(())
    }

    fn reorder(&mut self, slot: Slot, after: Slot) -> Result<(), Refusal> {
        if after == slot || after == self.previous(slot) {
            return Err(Refusal::NoChange("the subgraph is in that place already"));
        }
        self.put_after(slot, after);
        Ok(())
    }

    fn retain(&mut self, slot: Slot, tensor: TensorId) -> Result<(), Refusal> {
        let (group, id) = (self.tables.group(slot), self.tables.id(slot));
        if self.tables.can_hand_over(slot, tensor) {
            self.retain_too(slot, [tensor]);
            Ok(())
        } else if has(&group.retain, tensor) {
            Err(Refusal::NoChange("the subgraph retains that tensor already"))
        } else if has(&group.body.made, tensor) {
            Err(Refusal::Unread(id, tensor))
        } else {
            Err(Refusal::NotMadeHere(id, tensor))
        }
    }

    fn stop_retaining(&mut self, slot: Slot, tensor: TensorId) -> Result<(), Refusal> {
        let mut retain = self.tables.group(slot).retain.clone();
        let not_retained = |_| Refusal::NoChange("the subgraph does not retain that tensor");
        retain.remove(retain.binary_search(&tensor).map_err(not_retained)?);
        self.set_retain(slot, retain);
        Ok(())
    }

    fn linked(&self, ops: impl Iterator<Item = OpId>) -> Result<Arc<Body>, Refusal> {
        let body = Body::new(self.graph, ops);
        match &body.pieces(self.graph)[..] {
            [one, other, ..] => Err(Refusal::Disconnected(one.ops[0], other.ops[0])),
            _ => Ok(body),
        }
    }

    fn without(&self, slot: Slot, leaves: impl Fn(OpId) -> bool) -> Arc<Body> {
        let ops = self.tables.group(slot).body.ops.iter().copied();
        Body::new(self.graph, ops.filter(|&op| !leaves(op)))
    }

    /// Puts `pieces` in the place of `slot`, ordered by their first ops. The first listed takes
    /// over its id.
    fn scatter(&mut self, slot: Slot, mut pieces: SmallVec<[Arc<Body>; 2]>) {
        let Some(heir) = pieces.first().map(|piece| piece.ops[0]) else { return self.remove(slot) };
        pieces.sort_unstable_by_key(|piece| self.graph.rank(piece.ops[0]));
        let mut after = self.previous(slot);
        for piece in pieces {
            if piece.ops[0] == heir {
                self.set_body(slot, piece);
                after = slot;
            } else {
                after = self.add(piece, after);
            }
        }
    }
}
