//! Where a batch writes.

use std::ops::Range;

use super::fault::Fault;

/// Three slices of one length. An illegal row has an infinite latency, its `Code` as status, and a
/// working set of 0 unless it is out of memory.
#[derive(Debug)]
pub struct Results<'a> {
    pub latencies: &'a mut [f64],
    pub working_sets: &'a mut [i64],
    pub statuses: &'a mut [u8],
}

impl Results<'_> {
    /// Removes the first `rows` rows and returns them.
    pub(crate) fn take(&mut self, rows: usize) -> Self {
        fn front<'a, T>(items: &mut &'a mut [T], rows: usize) -> &'a mut [T] {
            items.split_off_mut(..rows).expect("a result for every row")
        }
        Self {
            latencies: front(&mut self.latencies, rows),
            working_sets: front(&mut self.working_sets, rows),
            statuses: front(&mut self.statuses, rows),
        }
    }

    #[inline]
    pub(super) fn rows(&mut self, rows: Range<usize>) -> Results<'_> {
        Results {
            latencies: &mut self.latencies[rows.clone()],
            working_sets: &mut self.working_sets[rows.clone()],
            statuses: &mut self.statuses[rows],
        }
    }

    #[inline]
    pub(crate) fn set(&mut self, row: usize, latency: f64, working_set: u64, status: u8) {
        (self.latencies[row], self.working_sets[row], self.statuses[row]) =
            (latency, Self::signed(working_set), status);
    }

    #[inline]
    pub(super) fn refuse(&mut self, row: usize, fault: Fault) {
        self.set(row, f64::INFINITY, fault.working_set(), fault.code() as u8);
    }

    /// Only a working set far over any capacity is cut.
    #[inline]
    pub(super) fn signed(working_set: u64) -> i64 {
        working_set.min(i64::MAX as u64) as i64
    }
}
