//! What it takes to undo the latest edits.

use std::collections::VecDeque;

use super::SubgraphId;
use super::tables::{Change, Tables};

#[derive(Clone, Copy, Debug)]
struct Record {
    changes: usize,
    next_id: SubgraphId,
}

#[derive(Clone, Debug)]
pub(super) struct History {
    /// Those of all the edits, oldest first.
    inverses: VecDeque<Change>,
    edits: VecDeque<Record>,
    most_edits: usize,
    /// Whether it reaches back to the last commit.
    is_whole: bool,
}

impl History {
    pub fn new(most_edits: usize) -> Self {
        Self { inverses: VecDeque::new(), edits: VecDeque::new(), most_edits, is_whole: true }
    }

    pub fn depth(&self) -> usize {
        self.edits.len()
    }

    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// `next_id` is the editor's from before the edit.
    pub fn record(&mut self, inverses: &mut Vec<Change>, next_id: SubgraphId) {
        self.edits.push_back(Record { changes: inverses.len(), next_id });
        self.inverses.extend(inverses.drain(..));
        if self.edits.len() > self.most_edits
            && let Some(oldest) = self.edits.pop_front()
        {
            self.inverses.drain(..oldest.changes);
            self.is_whole = false;
        }
    }

    /// Takes back the last edit, and returns the `next_id` that was recorded with it.
    pub fn undo(&mut self, tables: &mut Tables) -> Option<SubgraphId> {
        let Record { changes, next_id } = self.edits.pop_back()?;
        for inverse in self.inverses.drain(self.inverses.len() - changes..).rev() {
            tables.apply(inverse);
        }
        Some(next_id)
    }

    pub fn commit(&mut self) {
        self.inverses.clear();
        self.edits.clear();
        self.is_whole = true;
    }
}
