//! The memory for pricing and searching one analysis after another.

use fuseplan_common::meter::{Meter, Metered};

use super::analysis::Analysis;
use super::block::{BLOCK, Block};
use super::fault::Fault;
use super::mixed::MixedScratch;
use super::needs::Use;
use super::tables::{Cost, PriceTables};
use super::tiling::Tiling;
use crate::schedule::{Config, Order};

/// A config that waits for its price in each order.
#[derive(Clone, Copy, Debug)]
pub(super) struct Trial {
    pub tiling: Tiling,
    /// Cells are numbered as the search comes to them.
    pub cell: u64,
    /// Where its walk ends. Only `w` or `h` differs.
    pub end: Tiling,
    /// The totals one size back.
    pub before: [f64; 3],
}

/// Trials of the current regime, and memory for pricing them.
#[derive(Clone, Debug, Default)]
pub(super) struct Trials {
    pub waiting: Vec<Trial>,
    pub block: Option<Box<Block>>,
    pub totals: Vec<[f64; BLOCK]>,
}

/// Prices analyses that are used once, reusing its memory from one to the next.
#[derive(Clone, Debug, Default)]
pub struct Pricer {
    pub(super) tables: PriceTables,
    pub(super) buffer: Vec<Use>,
    pub(super) scratch: MixedScratch,
    pub(super) trials: Trials,
}

impl Pricer {
    /// Checks the rules from `bad_granularity` to `out_of_memory`.
    pub fn price(
        &mut self,
        analysis: &Analysis,
        config: Config,
        order: Order<'_>,
        meter: &mut Meter,
    ) -> Metered<Result<Cost, Fault>> {
        let tiling = match analysis.tiling(config) {
            Ok(tiling) => tiling,
            Err(fault) => return Ok(Err(fault)),
        };
        self.tables.sum_items(analysis, tiling, &mut self.buffer);
        let order = match analysis.checked_order(tiling, order) {
            Ok(order) => order,
            Err(fault) => return Ok(Err(fault)),
        };
        if let Order::Named(traversal) = order {
            self.tables.prepare(analysis, tiling, traversal);
        }
        self.tables.price_checked(analysis, tiling, order, &mut self.scratch, meter)
    }
}
