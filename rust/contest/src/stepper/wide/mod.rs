//! A wider list of candidates.

use std::sync::Arc;

use fuseplan_common::meter::{Meter, Metered};

use super::finish::Lookahead;
use super::{Breadth, Candidate, Stepper};

impl<Note> Stepper<Note> {
    /// Like [`Self::candidates`], from more families of actions.
    pub fn wide_candidates(
        &self,
        breadth: Breadth,
        meter: &mut Meter,
    ) -> Metered<Arc<[Candidate]>> {
        self.candidates(Breadth { max_ops: breadth.max_ops.saturating_mul(4), ..breadth }, meter)
    }
}

impl Lookahead<'_, '_> {
    pub fn wide_advances(&mut self, breadth: Breadth) -> Option<Vec<Candidate>> {
        self.advances(Breadth { max_ops: breadth.max_ops.saturating_mul(4), ..breadth })
    }
}
