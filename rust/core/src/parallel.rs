//! Work shared among scoped threads. There is no pool, so a forked child inherits nothing stale.

use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

/// How many threads `requested` means: all cores when it is `None`.
pub fn thread_count(requested: Option<usize>) -> usize {
    const MOST: usize = 1024;
    requested
        .unwrap_or_else(|| thread::available_parallelism().map_or(1, NonZeroUsize::get))
        .clamp(1, MOST)
}

/// Runs `work` on every task, with one thread for each of `states`; the first is the caller's.
///
/// The caller's thread asks `keep_going` after each of its tasks, which is where Python can check
/// for signals. Returns false if that stopped the work.
pub fn for_each_task<S: Send, T>(
    states: &mut [S],
    tasks: impl Iterator<Item = T> + Send,
    work: impl Fn(&mut S, T) + Sync,
    keep_going: &mut dyn FnMut() -> bool,
) -> bool {
    let tasks = Mutex::new(tasks);
    let stopped = AtomicBool::new(false);
    let next = || if stopped.load(Ordering::Relaxed) { None } else { tasks.lock().ok()?.next() };
    let (own, others) = states.split_first_mut().expect("at least one thread");
    thread::scope(|scope| {
        for state in others {
            let (next, work) = (&next, &work);
            // If the system refuses a thread, the others take its share.
            let _ = thread::Builder::new().spawn_scoped(scope, move || {
                while let Some(task) = next() {
                    work(state, task);
                }
            });
        }
        while let Some(task) = next() {
            work(own, task);
            if !keep_going() {
                stopped.store(true, Ordering::Relaxed);
            }
        }
    });
    !stopped.into_inner()
}
