//! Many configs of one subgraph, with the widest vector instructions that the processor has.
//!
//! The configs of a vector must be of one regime, and most of a batch usually are. A block in which
//! one regime prevails is priced as it stands. Each other row waits until its regime fills a block.

mod block;
mod results;

use fuseplan_common::meter::{Meter, Metered};
use pulp::Arch;

pub(super) use self::block::{BLOCK, Block, BlockPricer, first_rows};
use self::block::{RowSet, rows_where};
pub use self::results::Results;
use super::analysis::Analysis;
use super::bits::members;
use super::grid::Tiling;
use super::subgraph::Subgraph;
use crate::schedule::{Config, Order, Traversal};

/// Rows that are not admitted count as regimes from this one on. Few shapes never have as many.
const REFUSED: u32 = 1 << 16;

impl Subgraph {
    /// Prices each `[w, h, k]`; `results` must have a row for every one.
    pub fn price_many(
        &self,
        configs: impl Iterator<Item = [i64; 3]>,
        traversal: Traversal,
        results: Results<'_>,
        meter: &mut Meter,
    ) -> Metered<()> {
        self.price_many_on(Arch::new(), configs, traversal, results, meter)
    }

    pub(super) fn price_many_on(
        &self,
        arch: Arch,
        mut configs: impl Iterator<Item = [i64; 3]>,
        traversal: Traversal,
        results: Results<'_>,
        meter: &mut Meter,
    ) -> Metered<()> {
        let rows = results.latencies.len();
        let mut batch = Batch { subgraph: self, arch, traversal, results, meter };
        if !self.analysis().has_few_shapes() {
            return configs.enumerate().try_for_each(|(row, config)| batch.price_one(row, config));
        }
        let (mut read, mut queues) = (ReadBlock::default(), Vec::new());
        for start in (0..rows).step_by(BLOCK) {
            let count = BLOCK.min(rows - start);
            for (row, [w, h, k]) in (0..count).zip(&mut configs) {
                (read.configs[0][row], read.configs[1][row], read.configs[2][row]) = (w, h, k);
            }
            let prevailing = arch.dispatch(
                #[inline(always)]
                || read.sort(self.analysis(), count),
            );
            let done = batch.price_in_place(&read.block, prevailing, start, count);
            for row in members(first_rows(count) & !done) {
                batch.put_off(&mut queues, &read, row, start)?;
            }
        }
        queues.iter_mut().flatten().try_for_each(|queue| batch.drain(queue))
    }
}

/// A block as the caller gave it.
struct ReadBlock {
    configs: [[i64; BLOCK]; 3],
    block: Block,
    regimes: [u32; BLOCK],
}

impl Default for ReadBlock {
    fn default() -> Self {
        Self { configs: [[1; BLOCK]; 3], block: Block::default(), regimes: [0; BLOCK] }
    }
}

impl ReadBlock {
    #[inline(always)]
    fn config(&self, row: usize) -> Config {
        Config { w: self.configs[0][row], h: self.configs[1][row], k: self.configs[2][row] }
    }

    /// Fills `block` and `regimes`, and returns the rows of the regime that prevails, if one does.
    #[inline(always)]
    fn sort(&mut self, analysis: &Analysis, count: usize) -> RowSet {
        let (limits, shallowest) = (analysis.limits, analysis.depths.first().map_or(0, |&d| d));
        for row in 0..BLOCK {
            let (is_admitted, tiling) = limits.admit_or_one(self.config(row));
            self.block.set(row, tiling);
            self.regimes[row] = if is_admitted { (tiling.k == shallowest).into() } else { REFUSED };
        }
        // The numbers of `Analysis::regime`, an extent at a time.
        let strides = [2, 2 * (analysis.widths.len() as u32 + 1)];
        for (size, extents) in [&analysis.widths, &analysis.heights].into_iter().enumerate() {
            for &extent in extents {
                for (regime, &run) in self.regimes.iter_mut().zip(&self.block.0[size]) {
                    *regime += if run >= f64::from(extent) { strides[size] } else { 0 };
                }
            }
        }
        for sample in [0, count / 2, count - 1] {
            let regime = self.regimes[sample];
            let rows = rows_where(|row| self.regimes[row] == regime) & first_rows(count);
            if regime < REFUSED && 3 * rows.count_ones() as usize >= 2 * count {
                return rows;
            }
        }
        0
    }
}

/// Rows of one regime that wait to be priced.
#[derive(Default)]
struct Queue {
    block: Block,
    rows: Vec<usize>,
}

struct Batch<'a, 'm> {
    subgraph: &'a Subgraph,
    arch: Arch,
    traversal: Traversal,
    results: Results<'a>,
    meter: &'a mut Meter<'m>,
}

impl Batch<'_, '_> {
    fn price_one(&mut self, row: usize, [w, h, k]: [i64; 3]) -> Metered<()> {
        let order = Order::Named(self.traversal);
        match self.subgraph.try_price(Config { w, h, k }, order, self.meter)? {
            Ok(cost) => self.results.set(row, cost.latency, cost.working_set, 0),
            Err(fault) => self.results.refuse(row, fault),
        }
        Ok(())
    }

    /// Returns the rows that it has priced: `rows`, or none.
    fn price_in_place(
        &mut self,
        block: &Block,
        rows: RowSet,
        start: usize,
        count: usize,
    ) -> RowSet {
        let results = self.results.rows(start..start + count);
        let is_priced =
            rows != 0 && self.subgraph.price_block(self.arch, self.traversal, block, rows, results);
        if is_priced { rows } else { 0 }
    }

    #[inline]
    fn put_off(
        &mut self,
        queues: &mut Vec<Option<Box<Queue>>>,
        read: &ReadBlock,
        row: usize,
        start: usize,
    ) -> Metered<()> {
        let analysis = self.subgraph.analysis();
        if read.regimes[row] >= REFUSED {
            self.results.refuse(start + row, analysis.limits.fault(read.config(row)));
            return Ok(());
        }
        if queues.is_empty() {
            queues.resize_with(analysis.regime_count(), || None);
        }
        let queue = queues[read.regimes[row] as usize].get_or_insert_default();
        for (to, from) in queue.block.0.iter_mut().zip(&read.block.0) {
            to[queue.rows.len()] = from[row];
        }
        queue.rows.push(start + row);
        if queue.rows.len() == BLOCK { self.drain(queue) } else { Ok(()) }
    }

    fn drain(&mut self, Queue { block, rows }: &mut Queue) -> Metered<()> {
        let (mut latencies, mut working_sets, mut statuses) =
            ([0.0; BLOCK], [0; BLOCK], [0; BLOCK]);
        let own = Results {
            latencies: &mut latencies,
            working_sets: &mut working_sets,
            statuses: &mut statuses,
        };
        let is_priced = rows.is_empty()
            || self.subgraph.price_block(
                self.arch,
                self.traversal,
                block,
                first_rows(rows.len()),
                own,
            );
        for (at, row) in rows.drain(..).enumerate() {
            if is_priced {
                self.results.set(row, latencies[at], working_sets[at] as u64, statuses[at]);
            } else {
                let Tiling { w, h, k } = block.tiling(at);
                self.price_one(row, [w, h, k].map(i64::from))?;
            }
        }
        Ok(())
    }
}

impl Subgraph {
    /// Does nothing, and says so, if the regime of these rows has no formula.
    fn price_block(
        &self,
        arch: Arch,
        traversal: Traversal,
        block: &Block,
        rows: RowSet,
        results: Results<'_>,
    ) -> bool {
        let analysis = self.analysis();
        let tables = &self.tables(block.tiling(rows.trailing_zeros() as usize));
        let has_formula = tables.has_formula(analysis);
        if has_formula {
            BlockPricer { arch, analysis, tables, traversal }.price(block, rows, results);
        }
        has_formula
    }
}
