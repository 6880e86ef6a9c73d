//! Many episodes stepped at once, on as many threads as pay.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fuseplan_common::meter::{Meter, Metered};
use fuseplan_common::parallel::for_each_brief_task;

use super::episode::{Episode, Outcome};
use super::layout::Layout;
use super::observation::Observations;
use super::pace::Pace;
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
    pace: Pace,
    /// Those of the last step. Replacing them in the next has the threads share the freeing.
    results: Vec<Option<(Episode, Outcome)>>,
}

impl Batch {
    /// `None` is all cores.
    pub fn new(threads: Option<usize>) -> Self {
        Self { pace: Pace::new(threads), results: Vec::new() }
    }

    /// In nanoseconds.
    pub fn expected_work(&self, moves: usize) -> usize {
        self.pace.expected_work(moves)
    }

    /// The episode that each move leads to, which is also written to its row of `observations`.
    pub fn step(
        &mut self,
        moves: &[Move<'_>],
        layout: &Layout,
        mut observations: Observations<'_>,
        meter: &mut Meter,
    ) -> Metered<Vec<&mut (Episode, Outcome)>> {
        let began = Instant::now();
        let mut busy = vec![Duration::ZERO; self.pace.threads(moves.len())];
        self.results.resize(moves.len(), None);
        let rows = std::iter::repeat_with(|| observations.next_row(layout));
        let tasks = moves.iter().zip(&mut self.results).zip(rows);
        for_each_brief_task(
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
        let (time, work) = (began.elapsed(), busy.iter().sum::<Duration>());
        self.pace.record(moves.len(), busy.len(), time.as_nanos() as f64, work.as_nanos() as f64);
        Ok(self.results.iter_mut().flatten().collect())
    }
}
