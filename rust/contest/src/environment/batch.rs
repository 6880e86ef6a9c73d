//! Many episodes stepped at once, on as many threads as pay.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fuseplan_common::meter::{Meter, Metered};
use fuseplan_common::parallel::{for_each_long_task, thread_count};

use super::episode::{Episode, Outcome};
use super::observation::{Layout, Observations};
use super::task::Task;

/// About what starting and joining one more thread adds to a step.
const THREAD_COST: Duration = Duration::from_micros(80);

/// What one episode does in a step.
#[derive(Clone, Copy, Debug)]
pub enum Move<'a> {
    Start(&'a Arc<Task>),
    Take(&'a Episode, i64),
}

/// Episodes share nothing but a cache, so the number of threads never changes a result.
#[derive(Debug)]
pub struct Batch {
    most_threads: usize,
    /// The work that a move has taken lately. Until one is timed, threads are taken to pay.
    move_time: Duration,
}

impl Batch {
    /// `None` is all cores.
    pub fn new(threads: Option<usize>) -> Self {
        Self { most_threads: thread_count(threads), move_time: 8 * THREAD_COST }
    }

    pub fn expected_work(&self, moves: usize) -> Duration {
        self.move_time.mul_f64(moves as f64)
    }

    /// The episode that each move leads to, which is also written to its row of `observations`.
    pub fn step(
        &mut self,
        moves: &[Move<'_>],
        layout: &Layout,
        mut observations: Observations<'_>,
        meter: &mut Meter,
    ) -> Metered<Vec<(Episode, Outcome)>> {
        // This many make `work / threads + threads * THREAD_COST` least.
        let paying = self.expected_work(moves.len()).div_duration_f64(THREAD_COST).sqrt() as usize;
        let mut busy = vec![Duration::ZERO; paying.min(moves.len()).clamp(1, self.most_threads)];
        let mut results = vec![None; moves.len()];
        let rows = std::iter::repeat_with(|| observations.next_row(layout));
        let tasks = moves.iter().zip(&mut results).zip(rows);
        for_each_long_task(
            &mut busy,
            tasks,
            |busy, ((&chosen, result), row), meter| {
                let began = Instant::now();
                let (episode, outcome) = match chosen {
                    Move::Start(task) => {
                        (Episode::start(Arc::clone(task), meter)?, Outcome::default())
                    }
                    Move::Take(episode, action) => episode.after(action, meter)?,
                };
                row.write(&episode);
                *result = Some((episode, outcome));
                *busy += began.elapsed();
                Ok(())
            },
            meter,
        )?;
        let latest = busy.iter().sum::<Duration>().div_f64(moves.len().max(1) as f64);
        self.move_time = (self.move_time + latest) / 2;
        Ok(results.into_iter().map(|result| result.expect("no move was stopped")).collect())
    }
}
