//! Many rows at once: configs of one subgraph, or whole schedules.
//!
//! Threads take runs of rows and write each result to its own place, and no result depends on
//! another row, so the bits are the same at any thread count.

mod configs;
mod packed;
mod schedules;

pub use configs::{ConfigBatch, SharedConfig, load_config};
pub use packed::{Arrays, Packed, Ragged};
pub use schedules::ScheduleBatch;

pub use crate::sim::Results;

use fuseplan_common::meter::{Meter, Metered};
use fuseplan_common::parallel::useful_threads;

/// About how many nanoseconds one task takes.
const TASK_NANOS: usize = 100_000;

pub trait Batch: Sync {
    fn rows(&self) -> usize;

    /// A rough estimate of the time that one thread would take.
    fn nanos(&self) -> usize;

    /// Fills `results`, which must have [`Self::rows`] rows.
    fn run(&self, results: Results<'_>, threads: Option<usize>, meter: &mut Meter) -> Metered<()>;
}

/// One thread's memory, on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Worker<T>(T);

fn workers<T: Default>(nanos: usize, requested: Option<usize>) -> Vec<Worker<T>> {
    std::iter::repeat_with(Worker::default).take(useful_threads(nanos, requested)).collect()
}
