//! What no legal mapping can beat. The manual's page on the mapper has the argument.
//!
//! `sure` says what every mapping must compute and read, `least` what one op then takes, and
//! `reloads` what a memory that is too small adds. `links` has what must cross each of the chip's.

mod least;
mod links;
mod reloads;
mod sure;

pub use least::{ON_ARRAY, ON_LANES, SWAPPED, least, options};

use smallvec::SmallVec;

use crate::chip::{Chip, Memory};
use crate::workload::{Access, Kind, Op, Workload};
use links::{Crossing, Link};
use sure::Sure;

/// As Python's `Kernel` allows.
pub const MOST_KERNEL_OPS: usize = 64;

/// In cycles, bytes and picojoules.
#[derive(Clone, Copy, Debug)]
pub struct Floor {
    pub latency: f64,
    pub dram_bytes: f64,
    pub shared_bytes: f64,
    pub energy: f64,
}

/// The cycles that only one unit can take, and the work that either can, by its cycles on each.
#[derive(Default)]
struct Busy {
    matrix: f64,
    vector: f64,
    either: Vec<(f64, f64)>,
}

/// What a workload's ops need, whatever is resident.
struct Needs {
    sure: Vec<Sure>,
    busy: Busy,
    energy: f64,
    /// For each tensor, in bits.
    loaded: Vec<f64>,
    kernels: usize,
}

/// Those of one workload on one chip, with one or another tensor resident or stored.
#[derive(Default)]
pub struct Floors(Vec<Needs>);

impl Floors {
    /// A resident tensor is on the chip from the start. Of the tensors that are made, only the
    /// stored ones must reach DRAM.
    pub fn of(
        &mut self,
        workload: &Workload,
        chip: &Chip,
        is_resident: &dyn Fn(usize) -> bool,
        is_stored: &dyn Fn(usize) -> bool,
    ) -> Floor {
        let sure = sure::of_each_op(workload, is_stored);
        let at = self.0.iter().position(|needs| needs.sure == sure).unwrap_or_else(|| {
            self.0.push(Needs::new(workload, chip, sure));
            self.0.len() - 1
        });
        self.0[at].floor(workload, chip, is_resident, is_stored, 0)
    }
}

impl Floor {
    pub fn of_workload(workload: &Workload, chip: &Chip) -> Self {
        Self::with_any_resident(workload, chip, 0)
    }

    /// For mappings in which any further weights may be resident, up to so many bytes.
    pub fn with_any_resident(workload: &Workload, chip: &Chip, bytes: u64) -> Self {
        let is_stored = |tensor: usize| workload.tensors[tensor].is_result;
        let needs = Needs::new(workload, chip, sure::of_each_op(workload, &is_stored));
        needs.floor(workload, chip, &|x| workload.is_resident(x), &is_stored, bytes)
    }
}

impl Needs {
    fn new(workload: &Workload, chip: &Chip, sure: Vec<Sure>) -> Self {
        let (mut busy, mut energy) = (Busy::default(), 0.0);
        for (op, sure) in workload.ops.iter().zip(&sure) {
            energy += busy.add(workload, chip, op, *sure);
        }
        let (loaded, kernels) = (least_loaded(workload, chip, &sure), fewest_kernels(workload));
        Self { sure, busy, energy, loaded, kernels }
    }

    fn floor(
        &self,
        workload: &Workload,
        chip: &Chip,
        is_resident: &dyn Fn(usize) -> bool,
        is_stored: &dyn Fn(usize) -> bool,
        spared_bytes: u64,
    ) -> Floor {
        let made = workload.ops.iter().map(|op| op.output.tensor).filter(|&x| is_stored(x));
        let stored: SmallVec<[f64; 8]> =
            made.map(|tensor| whole_bits(workload, chip, tensor)).collect();
        let crossing = |link: Link| {
            // What is resident in the shared buffer must still reach the cores.
            let is_spared = link.is_to_dram || !chip.has(Memory::Shared);
            let mut loaded = SmallVec::<[f64; 32]>::from_slice(&self.loaded);
            (0..loaded.len())
                .filter(|&x| is_spared && is_resident(x))
                .for_each(|x| loaded[x] = 0.0);
            let spared = if is_spared { 8.0 * spared_bytes as f64 } else { 0.0 };
            link.crossing(workload, chip, &self.sure, (&loaded, spared), &stored)
        };
        let crossings: SmallVec<[Crossing; 3]> = Link::all_of(chip).map(crossing).collect();
        // To make an operand again spares every link, so it counts for only one.
        let avoidable = crossings.iter().map(|x| x.avoidable_energy).fold(0.0, f64::max);
        let energy = self.energy + (crossings.iter().map(|x| x.energy).sum::<f64>() + avoidable);
        let dram_bytes = (crossings[0].bits / 8.0).ceil();
        let shared_bytes =
            if chip.has(Memory::Shared) { dram_bytes + crossings[1].bits / 8.0 } else { 0.0 };

        let Busy { matrix, vector, ref either } = self.busy;
        let beside_units = |Crossing { cycles, loaded_or_remade, .. }: Crossing| {
            if chip.units_overlap {
                return balanced(cycles, matrix, loaded_or_remade);
            }
            let shared = either.iter().chain(&loaded_or_remade).map(|&(a, b)| a.min(b));
            cycles + matrix + vector + shared.sum::<f64>()
        };
        let moving = crossings.into_iter().map(beside_units).fold(0.0, f64::max);
        let latency = moving.max(balanced(matrix, vector, either.clone()));
        let filled = if matrix > 0.0 { matrix + chip.fill_cycles() as f64 } else { 0.0 };
        let starts = self.kernels as f64 * chip.kernel_overhead_cycles;
        let latency = latency.max(filled) + starts;
        Floor { latency, dram_bytes, shared_bytes, energy: energy + chip.leaked(latency) }
    }
}

impl Busy {
    /// Returns the op's least energy.
    fn add(&mut self, workload: &Workload, chip: &Chip, op: &Op, sure: Sure) -> f64 {
        if op.table().is_some() {
            return 0.0;
        }
        let (mut cycles, mut energy) = ([f64::INFINITY; 2], f64::INFINITY);
        for &choices in options(op, chip) {
            let own = least::within(workload, chip, op, choices, sure);
            let unit = usize::from(choices.on_vector_unit || op.kind != Kind::Contraction);
            (cycles[unit], energy) = (cycles[unit].min(own.cycles), energy.min(own.energy));
        }
        match cycles {
            [f64::INFINITY, on_lanes] => self.vector += on_lanes,
            [on_array, f64::INFINITY] => self.matrix += on_array,
            [on_array, on_lanes] => self.either.push((on_array, on_lanes)),
        }
        energy
    }
}

/// The time of the busier of two units, if the work in `either` is split between them at best.
fn balanced(mut first: f64, mut second: f64, mut either: Vec<(f64, f64)>) -> f64 {
    either.retain(|&(on_first, _)| on_first > 0.0);
    first += either.iter().map(|x| x.0).sum::<f64>();
    // What relieves the first most for each cycle of the second moves first.
    either.sort_by(|a, b| (a.1 / a.0).total_cmp(&(b.1 / b.0)));
    for (on_first, on_second) in either {
        let share = ((first - second) / (on_first + on_second)).clamp(0.0, 1.0);
        (first, second) = (first - share * on_first, second + share * on_second);
    }
    first.max(second)
}

/// A kernel has only so many ops, and none that awaits another of them.
fn fewest_kernels(workload: &Workload) -> usize {
    let mut kernels: Vec<usize> = Vec::with_capacity(workload.ops.len());
    for op in &workload.ops {
        let earliest = |tensor: usize| workload.producer[tensor].map(|maker| kernels[maker]);
        let beside = op.reads.iter().filter_map(|read| earliest(read.access.tensor));
        let after = workload.awaited(op).filter_map(earliest).map(|kernel| kernel + 1);
        kernels.push(beside.chain(after).max().unwrap_or(1));
    }
    kernels.into_iter().fold(workload.ops.len().div_ceil(MOST_KERNEL_OPS), usize::max)
}

/// For each tensor, the bits of it that must be loaded.
fn least_loaded(workload: &Workload, chip: &Chip, sure: &[Sure]) -> Vec<f64> {
    let is_input = |tensor: usize| workload.producer[tensor].is_none();
    let (mut loaded, mut picked) = (vec![0.0; workload.tensors.len()], Vec::new());
    let mut reads = Vec::new();
    for (op, sure) in workload.ops.iter().zip(sure) {
        for read in &op.reads {
            let tensor = read.access.tensor;
            if is_input(tensor) {
                let own = sure.touched(workload, op, read) * bits(workload, chip, tensor);
                loaded[tensor] = own.max(loaded[tensor]);
                reads.extend((own < whole_bits(workload, chip, tensor)).then_some((
                    op,
                    &read.access,
                    own,
                )));
            }
        }
        if let (Some(table), Sure::All) = (op.table(), sure) {
            // No row is longer than the ranks that the indices do not have.
            let scattered = op.reads.iter().fold(0, |ranks, read| ranks | read.access.ranks());
            let row = op.size_of(op.long_ranks() & !scattered) as f64 * bits(workload, chip, table);
            picked.push((table, op.size_of(scattered) as f64 * in_bursts(chip, row)));
        }
    }
    reads.sort_by_key(|(_, access, _)| access.tensor);
    for own in reads.chunk_by(|a, b| a.1.tensor == b.1.tensor).filter(|own| own.len() > 1) {
        let Access { tensor, indices } = own[0].1;
        for axis in 0..indices.len() {
            let slices =
                own.iter().map(|&(op, access, bits)| (op.whole_reach(&access.indices[axis]), bits));
            loaded[*tensor] = loaded[*tensor].max(most_apart(slices.collect()));
        }
    }
    picked.sort_by_key(|&(table, _)| table);
    for own in picked.chunk_by(|a, b| a.0 == b.0) {
        let (table, rows) = (own[0].0, own.iter().map(|x| x.1).sum::<f64>());
        let whole = whole_bits(workload, chip, table);
        let on_chip = match whole <= 8.0 * chip.capacity(Memory::Scratchpad) as f64 {
            true if is_input(table) => whole,
            true => 0.0,
            false => f64::INFINITY,
        };
        loaded[table] = loaded[table].max(rows.min(on_chip));
    }
    loaded
}

/// The most bits in slices of an axis, each from a start to an end, of which no two overlap.
fn most_apart(mut slices: Vec<((i64, i64), f64)>) -> f64 {
    slices.sort_by_key(|&((_, end), _)| end);
    let mut most = vec![0.0];
    for (at, &((start, _), bits)) in slices.iter().enumerate() {
        let before = slices[..at].partition_point(|&((_, end), _)| end <= start);
        most.push(f64::max(most[at], most[before] + bits));
    }
    most[slices.len()]
}

fn bits(workload: &Workload, chip: &Chip, tensor: usize) -> f64 {
    workload.tensors[tensor].bits_on(chip).into()
}

fn whole_bits(workload: &Workload, chip: &Chip, tensor: usize) -> f64 {
    workload.tensors[tensor].elements() as f64 * bits(workload, chip, tensor)
}

fn in_bursts(chip: &Chip, bits: f64) -> f64 {
    let burst = 8.0 * chip.burst_bytes as f64;
    (bits / burst).ceil() * burst
}
