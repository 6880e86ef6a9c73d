//! A cache of bounded size that threads share, and that keeps what was used lately.
//!
//! It may forget anything at any time, so it can hold only what can be worked out again.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::sync::{Mutex, MutexGuard};

use rustc_hash::{FxBuildHasher, FxHashMap};

const SHARDS: usize = 32;

#[derive(Debug)]
pub struct Memo<K, V> {
    shards: Box<[Shard<K, V>; SHARDS]>,
    generation_bytes: usize,
}

/// Aligned so that two locks never share a cache line.
#[derive(Debug)]
#[repr(align(128))]
struct Shard<K, V>(Mutex<Generations<K, V>>);

/// Each value is held with the bytes that it and its key take on the heap. When the young
/// generation is full, it replaces the old one.
#[derive(Debug)]
struct Generations<K, V> {
    young: FxHashMap<K, (V, u32)>,
    old: FxHashMap<K, (V, u32)>,
    young_bytes: usize,
}

impl<K: Hash + Eq, V: Clone> Memo<K, V> {
    /// A memo that takes up to about `bytes`.
    pub fn new(bytes: usize) -> Self {
        let empty = |_| {
            let (young, old) = Default::default();
            Shard(Mutex::new(Generations { young, old, young_bytes: 0 }))
        };
        Self { shards: Box::new(std::array::from_fn(empty)), generation_bytes: bytes / SHARDS / 2 }
    }

    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let mut shard = self.shard(key)?;
        if let Some((value, _)) = shard.young.get(key) {
            return Some(value.clone());
        }
        let (key, (value, heap_bytes)) = shard.old.remove_entry(key)?;
        shard.insert(key, value.clone(), heap_bytes, self.generation_bytes);
        Some(value)
    }

    /// `heap_bytes` is what the key and the value take beyond their own size.
    pub fn insert(&self, key: K, value: V, heap_bytes: usize) {
        if let (Some(mut shard), Ok(heap_bytes)) = (self.shard(&key), heap_bytes.try_into()) {
            shard.insert(key, value, heap_bytes, self.generation_bytes);
        }
    }

    /// Waiting could last for ever, because a fork may have left the holder behind. So a shard that
    /// stays locked counts as a miss.
    fn shard<Q: Hash + ?Sized>(&self, key: &Q) -> Option<MutexGuard<'_, Generations<K, V>>> {
        const TRIES: usize = 256;
        // The tables use the lowest bits of a hash and the highest.
        let shard = &self.shards[(FxBuildHasher.hash_one(key) >> 40) as usize % SHARDS].0;
        (0..TRIES).find_map(|_| shard.try_lock().inspect_err(|_| std::hint::spin_loop()).ok())
    }
}

impl<K: Hash + Eq, V> Generations<K, V> {
    fn insert(&mut self, key: K, value: V, heap_bytes: u32, generation_bytes: usize) {
        if self.young_bytes > generation_bytes {
            std::mem::swap(&mut self.old, &mut self.young);
            self.young.clear();
            self.young_bytes = 0;
        }
        self.young_bytes += heap_bytes as usize;
        match self.young.insert(key, (value, heap_bytes)) {
            Some((_, replaced_bytes)) => self.young_bytes -= replaced_bytes as usize,
            // A table may be half empty.
            None => self.young_bytes += 2 * size_of::<(K, (V, u32))>(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn len(memo: &Memo<u32, u32>) -> usize {
        let shards = memo.shards.iter().map(|shard| shard.0.lock().unwrap());
        shards.map(|shard| shard.young.len() + shard.old.len()).sum()
    }

    #[test]
    fn stays_bounded_and_keeps_what_is_in_use() {
        let memo = Memo::new(1 << 20);
        for key in 0..20_000 {
            memo.insert(key, key, 1 << 10);
            assert_eq!(memo.get(&0), Some(0));
            assert!(len(&memo) <= 1100);
        }
        assert_eq!((memo.get(&1), memo.get(&19_999)), (None, Some(19_999)));
    }

    #[test]
    fn a_lock_that_is_never_released_is_a_miss() {
        let memo = Memo::new(1 << 20);
        memo.insert(7, 7, 0);
        std::mem::forget(memo.shard(&7));
        memo.insert(7, 8, 0);
        assert_eq!(memo.get(&7), None);
    }
}
