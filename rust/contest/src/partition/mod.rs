//! Genomes, turned into legal schedules and priced.
//!
//! A *genome* gives each op a label and each tensor a retain bit. Ops with one label that are linked
//! form a group. A *repair* only ever cuts a group or clears a bit, so repairing ends, at worst, in
//! the unfused schedule. Every choice depends on the groups and bits as they stand, and not on their
//! labels or on earlier repairs, so a repaired genome decodes to the same schedule again.
//!
//! Here an op is known by its rank, and a group by its first op.

mod cycles;
mod groups;
mod handovers;
mod labels;
mod losses;
mod order;
mod prices;
mod repair;
mod wiring;

use std::sync::Mutex;

use fuseplan_common::meter::{Meter, Metered};
use fuseplan_common::parallel::{for_each_long_task, useful_threads};

use crate::graph::Graph;
use crate::schedule::{Planned, ScheduleError};
use prices::KnownPrices;
use repair::Repairer;
use wiring::Wiring;

/// In a list of ops or groups, the end or the lack of one.
const NONE: u32 = u32::MAX;
/// About what one op of one genome takes.
const OP_NANOS: usize = 50;
const TASK_NANOS: usize = 50_000;

/// Genomes of one graph, row after row.
#[derive(Debug)]
pub struct Population<'a> {
    /// A label for each op, by id.
    pub labels: &'a mut [i64],
    /// A bit for each tensor, or none at all.
    pub retain: &'a mut [bool],
    /// One for each genome; infinite where no legal schedule was reached.
    pub latencies: &'a mut [f64],
}

/// Decodes the genomes of one graph, from any number of threads. What it keeps changes no result.
#[derive(Debug)]
pub struct Decoder {
    wiring: Wiring,
    prices: KnownPrices,
    idle: Mutex<Vec<Repairer>>,
}

impl Decoder {
    pub fn new(graph: Graph) -> Self {
        let prices = KnownPrices::new(&graph);
        Self { wiring: Wiring::new(graph), prices, idle: Mutex::default() }
    }

    pub fn graph(&self) -> &Graph {
        &self.wiring.graph
    }

    /// A rough estimate of the time that one thread would take, once prices are known.
    pub fn nanos(&self, genomes: usize) -> usize {
        genomes.saturating_mul(OP_NANOS * (1 + self.graph().op_count()))
    }

    /// Repairs each genome in place, and writes its latency.
    pub fn evaluate(
        &self,
        Population { mut labels, mut retain, latencies }: Population<'_>,
        threads: Option<usize>,
        meter: &mut Meter,
    ) -> Metered<()> {
        fn front<'a, T>(items: &mut &'a mut [T], len: usize) -> &'a mut [T] {
            items.split_off_mut(..len).expect("a row for every genome")
        }
        let ops = self.graph().op_count();
        let bits = if retain.is_empty() { 0 } else { self.graph().tensor_count() };
        let count = useful_threads(self.nanos(latencies.len()), threads);
        let tasks = latencies.chunks_mut(TASK_NANOS.div_ceil(self.nanos(1))).map(|latencies| {
            let labels = front(&mut labels, latencies.len() * ops);
            Population { labels, retain: front(&mut retain, latencies.len() * bits), latencies }
        });
        let work = |repairer: &mut Repairer, mut task: Population<'_>, meter: &mut Meter| {
            for latency in task.latencies {
                let (labels, retain) =
                    (front(&mut task.labels, ops), front(&mut task.retain, bits));
                let outcome = repairer.repair(self, labels, retain, meter)?;
                *latency = outcome.unwrap_or(f64::INFINITY);
                repairer.write(&self.wiring, labels, retain);
            }
            Ok(())
        };
        self.with_repairers(count, |repairers| for_each_long_task(repairers, tasks, work, meter))
    }

    /// One genome's schedule.
    pub fn schedule(
        &self,
        labels: &[i64],
        retain: &[bool],
        meter: &mut Meter,
    ) -> Metered<Result<Vec<Planned>, ScheduleError>> {
        self.with_repairers(1, |repairers| {
            let repairer = &mut repairers[0];
            Ok(match repairer.repair(self, labels, retain, meter)? {
                Ok(_) => Ok(repairer.planned(self, meter)?),
                Err(misfit) => Err(repairer.error(self, misfit, meter)?),
            })
        })
    }

    /// It never waits for the lock, which a fork may have left held.
    fn with_repairers<T>(&self, count: usize, work: impl FnOnce(&mut [Repairer]) -> T) -> T {
        let mut taken = Vec::with_capacity(count);
        if let Ok(mut idle) = self.idle.try_lock() {
            let kept = idle.len().saturating_sub(count);
            taken.extend(idle.drain(kept..));
        }
        taken.resize_with(count, || Repairer::new(&self.wiring));
        let result = work(&mut taken);
        if let Ok(mut idle) = self.idle.try_lock() {
            idle.append(&mut taken);
        }
        result
    }
}
