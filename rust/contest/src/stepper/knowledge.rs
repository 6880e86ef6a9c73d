//! Results that are kept only to save time: none of them changes an answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use fuseplan_common::ids::{OpId, TensorId};
use fuseplan_common::memo::Memo;
use fuseplan_common::meter::{Meter, Metered};
use fuseplan_common::reuse::with_reused;

use super::WORKSPACE;
use super::candidates::Candidate;
use super::digest::{Digest, Role};
use super::trial::Trial;
use crate::graph::Graph;
use crate::sim::cache::{Price, SharedPrices};
use crate::sim::{Best, Thoroughness};

/// What steppers remember, for any number of graphs and threads.
#[derive(Debug)]
pub struct StepCache {
    by_structure: SharedPrices,
    /// This spares analysing a group to learn its structure.
    by_ids: Memo<Digest, Option<Best>>,
    trials: Memo<Digest, Arc<[Trial]>>,
    lists: Memo<Box<[u32]>, Arc<[Candidate]>>,
    graph_count: AtomicU64,
}

impl StepCache {
    /// A cache that takes up to about `bytes`.
    pub fn new(bytes: usize) -> Self {
        let part = bytes / 10;
        Self {
            by_structure: SharedPrices::new(2 * part),
            by_ids: Memo::new(part),
            trials: Memo::new(5 * part),
            lists: Memo::new(2 * part),
            graph_count: AtomicU64::new(0),
        }
    }
}

impl Default for StepCache {
    fn default() -> Self {
        Self::new(50 << 20)
    }
}

/// One graph's part of a cache.
#[derive(Debug)]
pub(super) struct Knowledge {
    cache: Arc<StepCache>,
    /// Every key of ids holds it, so that graphs never get each other's answers.
    number: u64,
}

impl Knowledge {
    pub fn new(cache: Arc<StepCache>) -> Self {
        let number = cache.graph_count.fetch_add(1, Ordering::Relaxed);
        Self { cache, number }
    }

    /// Another part of the same cache.
    pub fn apart(&self) -> Self {
        Self::new(Arc::clone(&self.cache))
    }

    pub fn graph_digest(&self) -> Digest {
        Digest::default().with(Role::Graph, self.number)
    }

    pub fn trials(&self, key: Digest) -> Option<Arc<[Trial]>> {
        self.cache.trials.get(&key)
    }

    pub fn keep_trials(&self, key: Digest, trials: Arc<[Trial]>) {
        let bytes = trials.iter().map(Trial::bytes).sum();
        self.cache.trials.insert(key, trials, bytes);
    }

    /// The group's best config, or `None` if nothing is legal.
    pub fn best(
        &self,
        graph: &Graph,
        ops: &[OpId],
        resident: &[TensorId],
        retain: &[TensorId],
        meter: &mut Meter,
    ) -> Metered<Option<Best>> {
        let key = self.graph_digest().with_ops(ops);
        let key = key.with_tensors(Role::Resident, resident).with_tensors(Role::Retained, retain);
        meter.spend(ops.len() + resident.len() + retain.len())?;
        if let Some(best) = self.cache.by_ids.get(&key) {
            return Ok(best);
        }
        let best = with_reused(&WORKSPACE, |space| {
            if space.analyse_lists(graph, ops, resident, retain, meter)?.is_err() {
                return Ok(None);
            }
            let price = self.cache.by_structure.price(space, Thoroughness::Exact, meter)?;
            Ok(if let Price::Fits(best) = price { Some(best) } else { None })
        })?;
        self.cache.by_ids.insert(key, best, 0);
        Ok(best)
    }

    /// The list under `key`. If there is none, `search` gives one, and whether to keep it.
    pub fn list(
        &self,
        mut key: Vec<u32>,
        search: impl FnOnce() -> Metered<(Arc<[Candidate]>, bool)>,
    ) -> Metered<Arc<[Candidate]>> {
        key.extend([self.number as u32, (self.number >> 32) as u32]);
        if let Some(list) = self.cache.lists.get(&key[..]) {
            return Ok(list);
        }
        let (list, is_kept) = search()?;
        if is_kept {
            const ALLOCATOR_OVERHEAD: usize = 48;
            let candidates: usize = list.iter().map(Candidate::bytes).sum();
            let bytes = size_of_val(&key[..]) + candidates + ALLOCATOR_OVERHEAD;
            self.cache.lists.insert(key.into(), Arc::clone(&list), bytes);
        }
        Ok(list)
    }
}
