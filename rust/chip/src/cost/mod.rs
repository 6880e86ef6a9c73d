//! The cost function. `walk` counts what a tiling does, and the rest turns counts into figures.

mod counts;
mod latency;
mod room;
mod row;
mod times;
mod walk;

use fuseplan_common::text::grouped;

pub use counts::Pricer;

use crate::chip::Dataflow;
use crate::fault::{Fault, require};
use crate::masks::has;
use crate::plan::{MappingPlan, Plan, Unit, Work};
use row::WorkCounts;

/// Counts are exact below this.
const EXACT_END: f64 = (1u64 << 53) as f64;

/// One kernel's. Times are in cycles, and the energy in picojoules.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures {
    pub latency: f64,
    pub dma: f64,
    pub matrix: f64,
    pub vector: f64,
    pub energy: f64,
    pub dram_bytes: u64,
    pub peak_bytes: u64,
    pub transfers: f64,
}

/// The bits that one tensor loads and stores.
pub type Moved = [f64; 2];

#[inline]
pub fn whole_bytes(bits: f64) -> u64 {
    (bits as i64 as u64).div_ceil(8)
}

impl Pricer {
    /// `None` if the counts pass what can be held exactly. The room is not checked.
    #[inline]
    pub fn figures(&mut self, plan: &Plan, tiles: &[u64]) -> Option<Figures> {
        self.count(plan, tiles)?;
        let peak_bytes = self.peak_bytes(plan);
        self.counted_figures(plan, peak_bytes)
    }

    /// The same, after [`Self::count`].
    #[inline]
    pub fn counted_figures(&mut self, plan: &Plan, peak_bytes: u64) -> Option<Figures> {
        let (bits, transfers) = self.find_traffic(plan);
        let points = (0..plan.works.len()).map(|work| self.work(work).points).fold(0.0, f64::max);
        if bits >= EXACT_END || points >= EXACT_END {
            return None;
        }
        let dram_bytes = self.moved.iter().flatten().map(|&bits| whole_bytes(bits)).sum();
        let times = self.kernel_times(plan);
        Some(Figures {
            latency: times.steady + times.drain + times.fill + plan.chip.kernel_overhead_cycles,
            dma: times.dma,
            matrix: times.matrix,
            vector: times.vector,
            energy: self.energy(plan, dram_bytes as f64),
            dram_bytes,
            peak_bytes,
            transfers,
        })
    }

    /// After [`Self::figures`]: for each of the plan's `moved` tensors.
    pub fn moved(&self) -> &[Moved] {
        &self.moved
    }

    /// After [`Self::figures`]: the multiply-accumulates, counted once and then those repeated.
    pub fn macs(&self, plan: &Plan) -> (u64, u64) {
        let products = plan.works.iter().enumerate().filter(|(_, work)| work.rates.macs > 0);
        products.fold((0, 0), |(once, again), (at, work)| {
            (once + work.rates.macs, again + self.work(at).points as u64 - work.rates.macs)
        })
    }

    /// Fills in what each room moves, and returns all the bits and transfers.
    #[inline]
    fn find_traffic(&mut self, plan: &Plan) -> (f64, f64) {
        self.moved.fill([0.0; 2]);
        let (mut all_bits, mut all_transfers) = (0.0, 0.0);
        for (at, room) in plan.rooms.iter().enumerate() {
            if !room.loads && !room.stores {
                continue;
            }
            let counts = self.room(plan, at);
            let (mut moved, mut transfers) = ([0.0; 2], counts.entries);
            match room.writer {
                Some(writer) if room.may_spill() => {
                    // Each element's first visit loads nothing, and only its last stores it narrow.
                    let spilled =
                        (counts.elements - room.elements) * self.partial_bits(plan, writer);
                    moved = [spilled, spilled + room.elements * room.bits];
                    transfers += counts.entries - counts.fresh;
                }
                _ => moved[usize::from(room.stores)] = counts.elements * room.bits,
            }
            let (own, bits) = (&mut self.moved[room.moved], moved[0] + moved[1]);
            *own = [own[0] + moved[0], own[1] + moved[1]];
            self.transfers[at] = (transfers, self.transfer_cycles(plan, bits, transfers));
            (all_bits, all_transfers) = (all_bits + bits, all_transfers + transfers);
        }
        for (at, work) in plan.works.iter().enumerate().filter(|(_, work)| work.unit == Unit::Dma) {
            let (WorkCounts { points, runs, .. }, (table, width)) =
                (self.work(at), work.rates.table);
            self.moved[table][0] += points * width;
            (all_bits, all_transfers) = (all_bits + points * width, all_transfers + runs);
        }
        (all_bits, all_transfers)
    }

    #[inline]
    fn transfer_cycles(&self, plan: &Plan, bits: f64, transfers: f64) -> f64 {
        bits * self.cycles_per_bit + transfers * plan.chip.transfer_overhead_cycles
    }

    #[inline]
    fn energy(&self, plan: &Plan, dram_bytes: f64) -> f64 {
        let Some(rates) = plan.chip.energies else { return 0.0 };
        let (mut macs, mut operations, mut bits) = (0.0, 0.0, 0.0);
        for (at, work) in plan.works.iter().enumerate() {
            let (counts, Work { rates: own, .. }) = (self.work(at), work);
            // A partial sum is read as well as written.
            let written =
                self.partial_bits(plan, at) * if has(self.partial, at) { 2.0 } else { 1.0 };
            match work.unit {
                Unit::Dma => {}
                Unit::Vector => {
                    operations += counts.points * own.operations;
                    bits += counts.points * (own.operand_bits[0] + own.operand_bits[1])
                        + counts.outputs * written;
                }
                Unit::Matrix => {
                    macs += counts.points;
                    let [moving, stationary] = own.operand_bits;
                    let [kept, drained] = match plan.chip.dataflow {
                        Dataflow::WeightStationary => [stationary, written],
                        Dataflow::OutputStationary => [written, stationary],
                    };
                    bits += counts.fed * moving + counts.kept * kept + counts.drained * drained;
                }
            }
            if work.streamed_by.is_some() {
                operations += counts.outputs;
                bits += 2.0 * counts.outputs * self.partial_bits(plan, at);
            }
        }
        rates.mac * macs
            + rates.vector_op * operations
            + rates.scratchpad_byte * (dram_bytes + bits / 8.0)
            + rates.dram_byte * dram_bytes
    }
}

impl MappingPlan {
    /// Each kernel's figures and counts, up to the first fault. `tiles` are all the loops'.
    pub fn priced<'a>(
        &'a self,
        mut tiles: &'a [u64],
    ) -> impl Iterator<Item = Result<(&'a Plan, Pricer, Figures), Fault>> {
        let kernels = self.plans.iter().enumerate().map(move |(at, plan)| {
            let (own, rest) = tiles.split_at(plan.loop_count());
            tiles = rest;
            let mut pricer = Pricer::new(plan, 1);
            let figures = checked(pricer.figures(plan, own), plan.chip.scratchpad_bytes);
            Ok((plan, pricer, figures.map_err(|fault| fault.in_kernel(at))?))
        });
        kernels.chain(self.fault.iter().cloned().map(Err))
    }
}

fn checked(figures: Option<Figures>, capacity: u64) -> Result<Figures, Fault> {
    require!(
        figures.is_some(),
        TooLarge,
        "it cannot be priced exactly; the limits are 2^53 bits moved, 2^53 points of one op, and \
         about a million kinds of tile"
    );
    let figures = figures.unwrap_or_default();
    require!(
        figures.peak_bytes <= capacity,
        OutOfMemory,
        "it needs {} bytes, and the scratchpad has {}",
        grouped(figures.peak_bytes),
        grouped(capacity)
    );
    Ok(figures)
}
