//! Many whole schedules of one graph.

use std::ops::Range;

use fuseplan_common::meter::{Meter, Metered};
use fuseplan_common::parallel::for_each_long_task;

use super::{Batch, Packed, Results, TASK_NANOS, Worker, workers};
use crate::graph::Graph;
use crate::sim::Evaluator;

/// The time for each unit of [`Packed::weight`].
const UNIT_NANOS: usize = 100;

pub struct ScheduleBatch<'a> {
    pub graph: &'a Graph,
    pub packed: &'a Packed,
}

impl ScheduleBatch<'_> {
    /// The schedules from `start` on that make up one task, however uneven their sizes.
    fn task_from(&self, start: usize) -> Range<usize> {
        let mut end = start + 1;
        while end < self.rows() {
            let doubled = self.rows().min(2 * end - start);
            if self.packed.weight(start..doubled) > TASK_NANOS / UNIT_NANOS {
                break;
            }
            end = doubled;
        }
        start..end
    }

    fn price(
        &self,
        evaluator: &mut Evaluator,
        schedules: Range<usize>,
        mut results: Results<'_>,
        meter: &mut Meter,
    ) -> Metered<()> {
        for (row, schedule) in schedules.enumerate() {
            let (mut total, mut peak) = (0.0, 0);
            let verdict = evaluator.run(
                self.graph,
                self.packed.schedule(schedule),
                meter,
                |_, cost, _| {
                    total += cost.latency;
                    peak = cost.working_set.max(peak);
                    Ok(())
                },
            )?;
            let (latency, working_set, status) = match verdict {
                Ok(()) => (total, peak, 0),
                Err((fault, _)) => (f64::INFINITY, fault.working_set(), fault.code() as u8),
            };
            results.set(row, latency, working_set, status);
        }
        Ok(())
    }
}

impl Batch for ScheduleBatch<'_> {
    fn rows(&self) -> usize {
        self.packed.len()
    }

    fn nanos(&self) -> usize {
        self.packed.weight(0..self.rows()).saturating_mul(UNIT_NANOS)
    }

    fn run(
        &self,
        mut results: Results<'_>,
        threads: Option<usize>,
        meter: &mut Meter,
    ) -> Metered<()> {
        let task_from = |start| (start < self.rows()).then(|| self.task_from(start));
        let tasks = std::iter::successors(task_from(0), |task| task_from(task.end));
        for_each_long_task(
            &mut workers(self.nanos(), threads),
            tasks.map(|task| (results.take(task.len()), task)),
            |Worker(evaluator), (results, task), meter| self.price(evaluator, task, results, meter),
            meter,
        )
    }
}
