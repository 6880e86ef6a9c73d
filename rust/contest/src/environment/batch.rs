//! Many episodes stepped at once, on as many threads as pay.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fuseplan_common::meter::{Meter, Metered};
use fuseplan_common::parallel::{for_each_long_task, thread_count, useful_threads};

use super::episode::{Episode, Outcome};
use super::observation::{Layout, Observations};
use super::task::Task;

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
    /// The work that a move has taken lately.
    move_time: Duration,
    /// Those of the last step. Replacing them in the next has the threads share the freeing.
    results: Vec<Option<(Episode, Outcome)>>,
}

impl Batch {
    /// `None` is all cores.
    pub fn new(threads: Option<usize>) -> Self {
        // Nothing is cached yet, so the first moves are slow.
        const FIRST_MOVE: Duration = Duration::from_millis(1);
        Self { most_threads: thread_count(threads), move_time: FIRST_MOVE, results: Vec::new() }
    }

    /// In nanoseconds.
    pub fn expected_work(&self, moves: usize) -> usize {
        (self.move_time.as_nanos() as usize).saturating_mul(moves)
    }

    /// The episode that each move leads to, which is also written to its row of `observations`.
    pub fn step(
        &mut self,
        moves: &[Move<'_>],
        layout: &Layout,
        mut observations: Observations<'_>,
        meter: &mut Meter,
    ) -> Metered<Vec<&mut (Episode, Outcome)>> {
        let threads = useful_threads(self.expected_work(moves.len()), Some(self.most_threads));
        let mut busy = vec![Duration::ZERO; threads.min(moves.len()).max(1)];
        self.results.resize(moves.len(), None);
        let rows = std::iter::repeat_with(|| observations.next_row(layout));
        let tasks = moves.iter().zip(&mut self.results).zip(rows);
        for_each_long_task(
            &mut busy,
            tasks,
            |busy, ((&chosen, result), row), meter| {
                let began = Instant::now();
                *result = None;
                let (episode, _) = result.insert(match chosen {
                    Move::Start(task) => {
                        (Episode::start(Arc::clone(task), meter)?, Outcome::default())
                    }
                    Move::Take(episode, action) => episode.after(action, meter)?,
                });
                row.write(episode);
                *busy += began.elapsed();
                Ok(())
            },
            meter,
        )?;
        let latest = busy.iter().sum::<Duration>().div_f64(moves.len().max(1) as f64);
        self.move_time = (self.move_time + latest) / 2;
        Ok(self.results.iter_mut().flatten().collect())
    }
}
