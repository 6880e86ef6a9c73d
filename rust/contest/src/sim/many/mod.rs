//! Many configs of one subgraph, with the widest vector instructions that the processor has.
//!
//! The configs of a vector must be of one regime, and most of a batch usually are. A block in which
//! one regime prevails is priced as it stands. Each other row waits until its regime fills a block.

mod read;

use fuseplan_common::meter::{Meter, Metered};
use pulp::Arch;

use self::read::{REFUSED, ReadBlock};
use super::bits::members;
use super::block::{BLOCK, Block, BlockPricer, RowSet, first_rows};
use super::results::Results;
use super::subgraph::Subgraph;
use super::tiling::Tiling;
use crate::schedule::{Config, Order, Traversal};

impl Subgraph {
    /// Prices each `[w, h, k]`, which it loads once. `results` must have a row for every one.
    pub fn price_many<C>(
        &self,
        configs: &[C],
        load: impl Fn(&C) -> [i64; 3],
        traversal: Traversal,
        results: Results<'_>,
        meter: &mut Meter,
    ) -> Metered<()> {
        self.price_many_on(Arch::new(), configs, load, traversal, results, meter)
    }

    pub(super) fn price_many_on<C>(
        &self,
        arch: Arch,
        configs: &[C],
        load: impl Fn(&C) -> [i64; 3],
        traversal: Traversal,
        results: Results<'_>,
        meter: &mut Meter,
    ) -> Metered<()> {
        let mut batch = Batch { subgraph: self, arch, traversal, results, meter };
        if !self.analysis().has_few_shapes() {
            return configs
                .iter()
                .map(load)
                .enumerate()
                .try_for_each(|(row, config)| batch.price_one(row, config));
        }
        let (mut read, mut queues) = (ReadBlock::default(), Vec::new());
        for (start, configs) in (0..).step_by(BLOCK).zip(configs.chunks(BLOCK)) {
            let count = configs.len();
            read.fill(configs.iter().map(&load));
            let prevailing = read.sort(arch, self.analysis(), count);
            let done = batch.price_in_place(&read.block, prevailing, start, count);
            for row in members(first_rows(count) & !done) {
                batch.put_off(&mut queues, &read, row, start)?;
            }
        }
        queues.iter_mut().flatten().try_for_each(|queue| batch.drain(queue))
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
