//! Many configs of one subgraph.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use fuseplan_common::meter::{Meter, Metered};
use fuseplan_common::parallel::for_each_long_task;

use super::{Batch, Results, TASK_NANOS, workers};
use crate::schedule::Traversal;
use crate::sim::Subgraph;

/// `[w, h, k]` in memory that another thread may write to.
pub type SharedConfig = [AtomicI64; 3];

#[inline]
pub fn load_config(config: &SharedConfig) -> [i64; 3] {
    config.each_ref().map(|size| size.load(Relaxed))
}

/// Each number is loaded once, so the config that is priced is the one that was checked.
pub struct ConfigBatch<'a> {
    pub subgraph: &'a Subgraph,
    pub configs: &'a [SharedConfig],
    pub traversal: Traversal,
}

impl ConfigBatch<'_> {
    fn row_nanos(&self) -> usize {
        let analysis = self.subgraph.analysis();
        if analysis.has_few_shapes() {
            8 * analysis.heights.len() * analysis.widths.len() * analysis.depths.len().max(1)
        } else {
            analysis.uses.len().saturating_mul(100 * analysis.groups.len())
        }
    }
}

impl Batch for ConfigBatch<'_> {
    fn rows(&self) -> usize {
        self.configs.len()
    }

    fn nanos(&self) -> usize {
        self.row_nanos().saturating_mul(self.rows())
    }

    fn run(
        &self,
        mut results: Results<'_>,
        threads: Option<usize>,
        meter: &mut Meter,
    ) -> Metered<()> {
        let runs = self.configs.chunks(TASK_NANOS.div_ceil(self.row_nanos()));
        for_each_long_task(
            &mut workers::<()>(self.nanos(), threads),
            runs.map(|configs| (configs, results.take(configs.len()))),
            |_, (configs, results), meter| {
                self.subgraph.price_many(configs, load_config, self.traversal, results, meter)
            },
            meter,
        )
    }
}
