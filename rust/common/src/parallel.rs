//! Work shared among scoped threads. There is no pool, so a forked child inherits nothing stale.

use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use crate::meter::{Meter, Metered, Stopped};

/// How many threads `requested` means: all cores when it is `None`.
pub fn thread_count(requested: Option<usize>) -> usize {
    const MOST: usize = 1024;
    requested
        .unwrap_or_else(|| thread::available_parallelism().map_or(1, NonZeroUsize::get))
        .clamp(1, MOST)
}

/// How many of the `requested` threads would repay their start, on work of about `nanos` in all.
pub fn useful_threads(nanos: usize, requested: Option<usize>) -> usize {
    const THREAD_NANOS: usize = 300_000;
    // Asking the system for its cores takes longer than a small batch.
    match nanos / THREAD_NANOS {
        0 | 1 => 1,
        useful => thread_count(requested).min(useful),
    }
}

/// Runs `work` on every task, with one thread for each of `states`.
///
/// The caller's thread asks `keep_going` every so often, which is where Python can check for
/// signals. Returns false if that stopped the work.
pub fn for_each_task<S: Send, T>(
    states: &mut [S],
    tasks: impl Iterator<Item = T> + Send,
    work: impl Fn(&mut S, T) + Sync,
    keep_going: &mut dyn FnMut() -> bool,
) -> bool {
    let work = |state: &mut S, task, _: &mut Meter| {
        work(state, task);
        Ok(())
    };
    for_each_long_task(states, tasks, work, &mut Meter::new(keep_going)).is_ok()
}

/// Like [`for_each_task`], but a stop also ends the tasks that are under way, through their meters.
pub fn for_each_long_task<S: Send, T>(
    states: &mut [S],
    tasks: impl Iterator<Item = T> + Send,
    work: impl Fn(&mut S, T, &mut Meter) -> Metered<()> + Sync,
    meter: &mut Meter,
) -> Metered<()> {
    // The caller only watches. Its buffers would come from the heap that holds the shared tables,
    // and writing beside those slows every thread that reads them.
    share(states, 0, tasks, work, meter)
}

/// Like [`for_each_long_task`], but the caller is one of the threads. That suits work of about a
/// millisecond in all, on which starting a thread and waking the caller count.
pub fn for_each_brief_task<S: Send, T>(
    states: &mut [S],
    tasks: impl Iterator<Item = T> + Send,
    work: impl Fn(&mut S, T, &mut Meter) -> Metered<()> + Sync,
    meter: &mut Meter,
) -> Metered<()> {
    share(states, 1, tasks, work, meter)
}

/// Starts a thread for each state from `first_spawned` on. If that is 1, the caller takes the first.
fn share<S: Send, T>(
    states: &mut [S],
    first_spawned: usize,
    tasks: impl Iterator<Item = T> + Send,
    work: impl Fn(&mut S, T, &mut Meter) -> Metered<()> + Sync,
    meter: &mut Meter,
) -> Metered<()> {
    const POLL: Duration = Duration::from_millis(5);
    let tasks = Mutex::new(tasks);
    let stopped = AtomicBool::new(false);
    let next = || if stopped.load(Ordering::Relaxed) { None } else { tasks.lock().ok()?.next() };
    let work_here = |state: &mut S, meter: &mut Meter| {
        std::iter::from_fn(next)
            .try_for_each(|task| work(state, task, meter).and_then(|()| meter.poll()))
    };

    if states.len() > 1 {
        let (own, spawned) = states.split_at_mut(first_spawned);
        let (working, finished) = mpsc::channel::<()>();
        thread::scope(|scope| {
            for state in spawned {
                let (next, work, stopped, working) = (&next, &work, &stopped, working.clone());
                let _ = thread::Builder::new().spawn_scoped(scope, move || {
                    let mut keep_going = || !stopped.load(Ordering::Relaxed);
                    let meter = &mut Meter::new(&mut keep_going);
                    while next().is_some_and(|task| work(state, task, meter).is_ok()) {}
                    drop(working);
                });
            }
            drop(working);
            if let [state] = own {
                stopped.fetch_or(work_here(state, meter).is_err(), Ordering::Relaxed);
            }
            while finished.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                stopped.fetch_or(meter.poll().is_err(), Ordering::Relaxed);
            }
        });
    }
    // All of it for one thread, and otherwise what is left if the system refused every thread.
    work_here(&mut states[0], meter)?;
    if stopped.into_inner() { Err(Stopped) } else { Ok(()) }
}
