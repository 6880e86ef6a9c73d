//! How many threads a step should take, judged by how long the last ones took.
//!
//! Threads lose on a short step, and also when a learner or another process is using the cores.

use fuseplan_common::parallel::{thread_count, useful_threads};

/// The way that has been slower is tried again, in about this share of the time.
const TRIAL_SHARE: f64 = 0.03;
/// How much one step moves an average.
const WEIGHT: f64 = 0.125;

/// Times are in nanoseconds.
#[derive(Debug)]
pub(super) struct Pace {
    most_threads: usize,
    /// The work of one move, whichever thread does it.
    work: f64,
    /// The time that a step has taken for each move: on one thread, and on several.
    move_times: [f64; 2],
    /// How long it is since each of the two ways was taken.
    idle_times: [f64; 2],
}

impl Pace {
    /// `None` is all cores.
    pub fn new(threads: Option<usize>) -> Self {
        // Nothing is cached yet, so the first moves are slow.
        const FIRST_MOVE: f64 = 100_000.0;
        Self {
            most_threads: thread_count(threads),
            work: FIRST_MOVE,
            move_times: [FIRST_MOVE, 0.0],
            idle_times: [0.0; 2],
        }
    }

    pub fn expected_work(&self, moves: usize) -> usize {
        (self.work * moves as f64) as usize
    }

    pub fn threads(&self, moves: usize) -> usize {
        let slower = usize::from(self.move_times[1] > self.move_times[0]);
        let is_trial =
            self.idle_times[slower] * TRIAL_SHARE > self.move_times[slower] * moves as f64;
        if (slower == 1) != is_trial {
            return 1;
        }
        useful_threads(self.expected_work(moves), Some(self.most_threads)).min(moves).max(1)
    }

    /// A step of `moves` took `time`, in which its `threads` did `work` in all.
    pub fn record(&mut self, moves: usize, threads: usize, time: f64, work: f64) {
        let (way, moves) = (usize::from(threads > 1), moves.max(1) as f64);
        // An average that has lain idle says nothing about the cache as it is now.
        let weight = if self.idle_times[way] > 0.0 { 1.0 } else { WEIGHT };
        self.move_times[way] += weight * (time / moves - self.move_times[way]);
        self.work += WEIGHT * (work / moves - self.work);
        self.idle_times[way] = 0.0;
        self.idle_times[1 - way] += time;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 1,000 steps take threads, if a move is `work` and threads take `factor` as long.
    fn threaded_steps(pace: &mut Pace, work: f64, factor: f64) -> usize {
        let is_threaded = |_: &usize| {
            let threads = pace.threads(64);
            pace.record(
                64,
                threads,
                64.0 * work * if threads > 1 { factor } else { 1.0 },
                64.0 * work,
            );
            threads > 1
        };
        (0..1000).filter(is_threaded).count()
    }

    #[test]
    fn threads_are_taken_while_they_pay() {
        let pace = &mut Pace::new(Some(4));
        assert!(threaded_steps(pace, 50_000.0, 0.4) > 950);
        assert!(threaded_steps(pace, 50_000.0, 1.5) < 50);
        assert!(threaded_steps(pace, 50_000.0, 0.4) > 900);
        assert!(threaded_steps(pace, 2_000.0, 0.4) < 50);
        assert_eq!(threaded_steps(&mut Pace::new(Some(1)), 50_000.0, 0.4), 0);
    }
}
