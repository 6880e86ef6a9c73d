//! How far each rank's tile moves when a loop's tile moves by one.
//!
//! Whatever shares one range must move at one speed. Then a loop's tiles are translations of each
//! other, except at a tensor's edge, and one of them can be priced for all.

use smallvec::{SmallVec, smallvec};

use super::{Plan, Reader};
use crate::fault::{Fault, require};
use crate::masks::{has, members};
use crate::workload::Workload;

pub(super) struct Speeds {
    ranks: usize,
    /// For each body, for each rank of each compute.
    table: SmallVec<[i64; 128]>,
}

impl Speeds {
    pub(super) fn checked(plan: &Plan, workload: &Workload) -> Result<Self, Fault> {
        let ranks = plan.extents.len();
        let mut speeds = Self { ranks, table: smallvec![0; ranks * plan.bodies.len()] };
        for body in 1..plan.bodies.len() {
            speeds.spread(plan, workload, body)?;
        }
        Ok(speeds)
    }

    /// That of an index under the loop of `body`, if its ranks are numbered from `first_rank`. Only
    /// one that is nearly all padding can saturate, and that leaves its tensor after one tile.
    pub(super) fn of(&self, body: usize, first_rank: usize, terms: &[(usize, i64)]) -> i64 {
        let own = &self.table[body * self.ranks + first_rank..];
        let speeds = terms.iter().map(|&(rank, factor)| own[rank].saturating_mul(factor));
        speeds.fold(0, i64::saturating_add)
    }

    fn spread(&mut self, plan: &Plan, workload: &Workload, body: usize) -> Result<(), Fault> {
        let row = body * self.ranks;
        let slot = |compute: usize, rank: usize| row + plan.computes[compute].first_rank + rank;
        for &(compute, rank) in &plan.bodies[body].drivers {
            self.table[slot(compute, rank)] = 1;
        }
        for (at, compute) in plan.computes.iter().enumerate().rev() {
            if has(plan.bodies[body].computes, at) && !plan.is_driver(body, at) {
                for axis in members(compute.followed) {
                    let rank = plan.op_of(workload, at).output.indices[axis].terms[0].0;
                    self.table[slot(at, rank)] =
                        self.agreed(plan, workload, body, &compute.readers, axis)?;
                }
            }
        }
        let shared = plan.buffers.iter().filter(|buffer| buffer.loads && buffer.readers.len() > 1);
        for buffer in shared.filter(|buffer| plan.is_within(buffer.body, body)) {
            for axis in 0..workload.tensors[buffer.tensor].shape.len() {
                self.agreed(plan, workload, body, &buffer.readers, axis)?;
            }
        }
        for (inner, own) in plan.bodies.iter().enumerate().skip(body) {
            for pair in own.drivers.windows(2).filter(|_| plan.is_within(inner, body)) {
                let [a, b] =
                    [pair[0], pair[1]].map(|(compute, rank)| self.table[slot(compute, rank)]);
                require!(
                    a == b,
                    ReadersApart,
                    "one loop cuts both {} and {}, but a loop above it moves their ranks apart",
                    plan.op_of(workload, pair[0].0).name,
                    plan.op_of(workload, pair[1].0).name
                );
            }
        }
        Ok(())
    }

    fn agreed(
        &self,
        plan: &Plan,
        workload: &Workload,
        body: usize,
        readers: &[Reader],
        axis: usize,
    ) -> Result<i64, Fault> {
        let access = |reader| &plan.read_of(workload, reader).access;
        let speed = |reader: Reader| {
            self.of(body, plan.computes[reader.0].first_rank, &access(reader).indices[axis].terms)
        };
        let first = speed(readers[0]);
        for &other in &readers[1..] {
            let (driver, rank) = plan.bodies[body].drivers[0];
            require!(
                speed(other) == first,
                ReadersApart,
                "the loop over {} moves two readers of {} by {first} and {} on axis {axis}; \
                 put its buffer above the loop, or give each reader its own",
                plan.op_of(workload, driver).rank_names[rank],
                workload.tensors[access(other).tensor].name,
                speed(other)
            );
        }
        Ok(first)
    }
}
