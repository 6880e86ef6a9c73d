//! A subgraph that is analysed once and priced many times, from any number of threads.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::OnceLock;

use fuseplan_common::ids::TensorId;
use fuseplan_common::meter::{Meter, Metered};
use fuseplan_common::reuse::with_reused;

use super::analysis::{Analysis, Scratch};
use super::best::{Best, Thoroughness};
use super::fault::Fault;
use super::pricer::Pricer;
use super::regimes::{RegimeRooms, regimes};
use super::tables::{Cost, PriceTables};
use super::tiling::Tiling;
use crate::graph::Graph;
use crate::schedule::{Config, Order, ScheduleError};

/// Regimes past this many, which only scores of sink shapes give, are summed up at each call.
const KEPT_REGIMES: usize = 512;

thread_local! {
    static PRICER: RefCell<Pricer> = RefCell::default();
}

#[derive(Clone, Debug)]
pub struct Subgraph {
    analysis: Analysis,
    kept_tables: Box<[OnceLock<Box<PriceTables>>]>,
}

impl Subgraph {
    /// Takes every boundary input to be available. `resident` must be tensors of the graph.
    pub fn new(
        graph: &Graph,
        ops: &[i64],
        resident: &[TensorId],
        retain: &[i64],
        scratch: &mut Scratch,
        meter: &mut Meter,
    ) -> Metered<Result<Self, ScheduleError>> {
        let mut analysis = Analysis::default();
        let (ops, resident) = (ops.iter().copied(), resident.iter().copied());
        let retain = retain.iter().copied();
        Ok(match analysis.fill(graph, ops, resident, retain, |_| true, scratch, meter)? {
            Ok(()) => Ok(analysis.into()),
            Err(fault) => Err(fault.into_error(&analysis, None)),
        })
    }

    pub fn analysis(&self) -> &Analysis {
        &self.analysis
    }

    pub fn price(
        &self,
        config: Config,
        order: Order<'_>,
        meter: &mut Meter,
    ) -> Metered<Result<Cost, ScheduleError>> {
        let cost = self.try_price(config, order, meter)?;
        Ok(cost.map_err(|fault| fault.into_error(&self.analysis, None)))
    }

    #[inline]
    pub(super) fn try_price(
        &self,
        config: Config,
        order: Order<'_>,
        meter: &mut Meter,
    ) -> Metered<Result<Cost, Fault>> {
        let tiling = match self.analysis.tiling(config) {
            Ok(tiling) => tiling,
            Err(fault) => return Ok(Err(fault)),
        };
        let tables = self.tables(tiling);
        with_reused(&PRICER, |own| {
            tables.price(&self.analysis, tiling, order, &mut own.scratch, meter)
        })
    }

    /// The cheapest legal config and named order.
    pub fn best(&self, meter: &mut Meter) -> Metered<Option<Best>> {
        with_reused(&PRICER, |pricer| pricer.best(&self.analysis, Thoroughness::Exact, meter))
    }

    /// The least capacity at which some config is legal; `None` if there is none.
    pub fn least_capacity(&self, meter: &mut Meter) -> Metered<Option<u64>> {
        with_reused(&PRICER, |pricer| pricer.least_working_set(&self.analysis, meter))
    }

    #[inline]
    pub(super) fn tables(&self, tiling: Tiling) -> Cow<'_, PriceTables> {
        let build = || {
            let mut tables = PriceTables::default();
            tables.fill(&self.analysis, tiling, &mut Vec::new());
            tables
        };
        match self.kept_tables.get(self.analysis.regime(tiling)) {
            Some(kept) => Cow::Borrowed(kept.get_or_init(|| Box::new(build()))),
            None => Cow::Owned(build()),
        }
    }
}

impl From<Analysis> for Subgraph {
    fn from(analysis: Analysis) -> Self {
        let kept = analysis.regime_count().min(KEPT_REGIMES);
        Self { analysis, kept_tables: (0..kept).map(|_| OnceLock::new()).collect() }
    }
}

impl Analysis {
    /// The error of a subgraph that has no legal config, told by the config that comes nearest.
    pub(crate) fn misfit(&self, index: usize, meter: &mut Meter) -> Metered<ScheduleError> {
        let (mut rooms, mut smallest) = (RegimeRooms::default(), None);
        for regime in regimes(self) {
            let room = rooms.at(self, regime.least, meter)?;
            if smallest.is_none_or(|(least, _)| room < least) {
                smallest = Some((room, regime.least));
            }
        }
        let (fault, lead, Config { w, h, k }) = match smallest {
            Some((needed, tiling)) => {
                debug_assert!(needed > self.hardware.capacity);
                (
                    Fault::OutOfMemory { needed, tiling },
                    "no config fits; the tightest",
                    tiling.into(),
                )
            }
            None => {
                let (w, h) = (self.hardware.native_w, self.hardware.native_h);
                let largest = Tiling { w, h, k: self.limits.most_k }.into();
                (self.limits.fault(largest), "no config is legal; at the largest", largest)
            }
        };
        let error = fault.into_error(self, Some(index));
        Ok(ScheduleError { detail: format!("{lead}, [{w}, {h}, {k}], {}", error.detail), ..error })
    }
}
