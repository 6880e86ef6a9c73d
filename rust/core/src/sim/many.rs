//! Many configs of one subgraph: sorted by regime, then priced four at a time where the processor can.

use super::grid::Tiling;
use super::mixed::MixedScratch;
use super::subgraph::Subgraph;
use super::tariff::Tariff;
use super::uniform::Uniform;
use crate::schedule::{Code, Config, Order, Traversal};

/// The regimes of a subgraph whose sinks have one shape.
const REGIMES: usize = 8;
const QUEUE: usize = 64;

/// Legal configs of one regime that wait to be priced.
#[derive(Clone, Copy)]
struct Queue {
    len: usize,
    rows: [usize; QUEUE],
    /// `w`, `h` and `k`.
    sizes: [[f64; QUEUE]; 3],
}

impl Subgraph {
    /// Prices each `[w, h, k]`; all slices must have one length.
    ///
    /// An illegal row gets an infinite latency and its [`Code`] as status. Its working set is 0,
    /// unless it is out of memory.
    pub fn price_many(
        &self,
        configs: &[[i64; 3]],
        traversal: Traversal,
        latencies: &mut [f64],
        working_sets: &mut [u64],
        statuses: &mut [u8],
    ) {
        let analysis = self.analysis();
        let (capacity, bandwidth) = (analysis.hardware.capacity, analysis.hardware.bandwidth);
        let mut queues = [Queue { len: 0, rows: [0; QUEUE], sizes: [[1.0; QUEUE]; 3] }; REGIMES];
        let mut tariffs: [Option<_>; REGIMES] = Default::default();
        let mut scratch = MixedScratch::default();
        let results = working_sets.iter_mut().zip(statuses);
        for (row, (&[w, h, k], (working_set, status))) in configs.iter().zip(results).enumerate() {
            let tiling = match analysis.tiling(Config { w, h, k }) {
                Ok(tiling) => tiling,
                Err(fault) => {
                    (latencies[row], *working_set, *status) =
                        (f64::INFINITY, 0, fault.code() as u8);
                    continue;
                }
            };
            let regime = analysis.regime(tiling);
            let uncached;
            let tariff: &Tariff = match tariffs.get_mut(regime) {
                Some(cached) => cached.get_or_insert_with(|| self.tariff(tiling)),
                None => {
                    uncached = self.tariff(tiling);
                    &uncached
                }
            };
            (*working_set, *status) = (tariff.footprint.at(tiling), 0);
            if *working_set > capacity {
                (latencies[row], *status) = (f64::INFINITY, Code::OutOfMemory as u8);
            } else if !analysis.is_uniform() {
                let order = Order::Named(traversal);
                latencies[row] =
                    tariff.total::<false>(analysis, tiling, order, &mut scratch) / bandwidth;
            } else if queues[regime].push(row, tiling) == QUEUE {
                queues[regime].drain(&tariff.uniform, traversal, bandwidth, latencies);
            }
        }
        for (queue, tariff) in queues.iter_mut().zip(&tariffs) {
            if let Some(tariff) = tariff {
                queue.drain(&tariff.uniform, traversal, bandwidth, latencies);
            }
        }
    }
}

impl Queue {
    /// Returns the new length.
    #[inline(always)]
    fn push(&mut self, row: usize, Tiling { w, h, k }: Tiling) -> usize {
        let at = self.len % QUEUE;
        self.rows[at] = row;
        (self.sizes[0][at], self.sizes[1][at], self.sizes[2][at]) = (w.into(), h.into(), k.into());
        self.len += 1;
        self.len
    }

    fn drain(
        &mut self,
        uniform: &Uniform,
        traversal: Traversal,
        bandwidth: f64,
        latencies: &mut [f64],
    ) {
        #[cfg(target_arch = "x86_64")]
        if std::arch::is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has just been found to have AVX2.
            unsafe { self.drain_by_fours(uniform, traversal, bandwidth, latencies) };
        }
        for at in 0..std::mem::take(&mut self.len) {
            let sizes = [0, 1, 2].map(|axis| self.sizes[axis][at]);
            latencies[self.rows[at]] = uniform.named::<f64, false>(sizes, traversal) / bandwidth;
        }
    }

    /// Lanes past the queue's end hold older configs, whose prices are thrown away.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn drain_by_fours(
        &mut self,
        uniform: &Uniform,
        traversal: Traversal,
        bandwidth: f64,
        latencies: &mut [f64],
    ) {
        use super::lanes::Lanes;
        use super::lanes::avx::Four;
        let [w, h, k] = self.sizes.each_ref().map(|sizes| sizes.as_chunks::<4>().0);
        for (at, rows) in self.rows[..self.len].chunks(4).enumerate() {
            let sizes = [Four::new(w[at]), Four::new(h[at]), Four::new(k[at])];
            let priced = uniform.named::<Four, false>(sizes, traversal) / Four::splat(bandwidth);
            for (&row, latency) in rows.iter().zip(priced.values()) {
                latencies[row] = latency;
            }
        }
        self.len = 0;
    }
}
