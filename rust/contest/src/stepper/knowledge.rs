//! Results that are kept only to save time: none of them changes an answer.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use fuseplan_common::ids::{OpId, TensorId};
use fuseplan_common::memo::Memo;
use fuseplan_common::meter::{Meter, Metered};
use fuseplan_common::reuse::with_reused;

use super::WORKSPACE;
use super::candidates::Candidate;
use crate::graph::Graph;
use crate::sim::cache::{Price, SharedPrices};
use crate::sim::{Best, Thoroughness};

thread_local! {
    static KEY: RefCell<Vec<u32>> = RefCell::default();
}

/// What steppers remember, for any number of graphs and threads, in about 50 MB at most.
#[derive(Debug)]
pub struct StepCache {
    by_structure: SharedPrices,
    /// This spares analysing a group to learn its structure.
    by_ids: Memo<Box<[u32]>, Option<Best>>,
    lists: Memo<Box<[u32]>, Arc<[Candidate]>>,
    graph_count: AtomicU64,
}

impl Default for StepCache {
    fn default() -> Self {
        Self {
            by_structure: SharedPrices::new(14 << 20),
            by_ids: Memo::new(14 << 20),
            lists: Memo::new(22 << 20),
            graph_count: AtomicU64::new(0),
        }
    }
}

/// One graph's part of a cache.
#[derive(Debug)]
pub(super) struct Knowledge {
    cache: Arc<StepCache>,
    /// Every key of ids holds it, so that graphs never get each other's answers.
    tag: [u32; 2],
}

impl Knowledge {
    pub fn new(cache: Arc<StepCache>) -> Self {
        let number = cache.graph_count.fetch_add(1, Ordering::Relaxed);
        Self { cache, tag: [number as u32, (number >> 32) as u32] }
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
        with_reused(&KEY, |key| {
            key.clear();
            key.extend([self.tag[0], self.tag[1], ops.len() as u32, resident.len() as u32]);
            key.extend(ops.iter().map(|op| op.0));
            key.extend(resident.iter().chain(retain).map(|tensor| tensor.0));
            meter.spend(key.len())?;
            if let Some(best) = self.cache.by_ids.get(&key[..]) {
                return Ok(best);
            }
            let best = with_reused(&WORKSPACE, |space| {
                if space.analyse_lists(graph, ops, resident, retain, meter)?.is_err() {
                    return Ok(None);
                }
                let price = self.cache.by_structure.price(space, Thoroughness::Exact, meter)?;
                Ok(if let Price::Fits(best) = price { Some(best) } else { None })
            })?;
            self.cache.by_ids.insert(key[..].into(), best, key_bytes(key));
            Ok(best)
        })
    }

    /// The list under `key`. If there is none, `search` gives one, and whether to keep it.
    pub fn list(
        &self,
        mut key: Vec<u32>,
        search: impl FnOnce() -> Metered<(Arc<[Candidate]>, bool)>,
    ) -> Metered<Arc<[Candidate]>> {
        key.extend(self.tag);
        if let Some(list) = self.cache.lists.get(&key[..]) {
            return Ok(list);
        }
        let (list, is_kept) = search()?;
        if is_kept {
            let bytes = key_bytes(&key) + list.iter().map(Candidate::bytes).sum::<usize>();
            self.cache.lists.insert(key.into(), Arc::clone(&list), bytes);
        }
        Ok(list)
    }
}

fn key_bytes(key: &[u32]) -> usize {
    const ALLOCATOR_OVERHEAD: usize = 16;
    size_of_val(key) + ALLOCATOR_OVERHEAD
}
