//! What lives in DRAM while a kernel runs, on a chip that limits it.

use crate::chip::Chip;
use crate::workload::Workload;

pub(super) struct Dram {
    pub capacity: u64,
    /// The inputs, weights and results.
    pub throughout: u64,
    /// For each tensor that is none of those, and otherwise 0.
    bytes: Vec<u64>,
    /// For each boundary, the bytes that are made before it and wanted after it.
    crossing: Vec<u64>,
}

impl Dram {
    pub(super) fn new(
        workload: &Workload,
        chip: &Chip,
        order: &[usize],
        is_always_held: &dyn Fn(usize) -> bool,
    ) -> Option<Self> {
        let capacity = chip.dram_capacity_bytes?;
        let (mut throughout, mut bytes) = (0u64, vec![0; workload.tensors.len()]);
        for (id, tensor) in workload.tensors.iter().enumerate().filter(|x| x.1.rows.is_none()) {
            if tensor.is_result && !tensor.is_only_rows || workload.producer[id].is_none() {
                throughout = throughout.saturating_add(tensor.bytes_on(chip));
            } else {
                bytes[id] = tensor.bytes_on(chip);
            }
        }
        let (mut changes, mut since) = (vec![0i128; order.len() + 1], vec![None; bytes.len()]);
        for (position, &op) in order.iter().enumerate() {
            for tensor in workload.ops[op].touched().filter(|&tensor| !is_always_held(tensor)) {
                let before = since[tensor].replace(position).unwrap_or(position);
                changes[before + 1] += i128::from(bytes[tensor]);
                changes[position + 1] -= i128::from(bytes[tensor]);
            }
        }
        let summed = |sum: &mut i128, change| {
            *sum += change;
            Some(u64::try_from(*sum).unwrap_or(u64::MAX))
        };
        let crossing = changes.into_iter().scan(0, summed).collect();
        Some(Self { capacity, throughout, bytes, crossing })
    }

    /// During a kernel that starts at a boundary where the search holds `held`, and stores `stored`.
    pub(super) fn taken(
        &self,
        start: usize,
        held: impl Iterator<Item = usize>,
        stored: impl Iterator<Item = usize>,
    ) -> u64 {
        let waiting = self.crossing[start] - held.map(|tensor| self.bytes[tensor]).sum::<u64>();
        stored.map(|x| self.bytes[x]).chain([waiting]).fold(self.throughout, u64::saturating_add)
    }

    /// The most that is taken if every op stores its tensor, and the last op of that kernel.
    pub(super) fn peak<'a>(
        &self,
        workload: &Workload,
        kernels: impl Iterator<Item = &'a [usize]>,
    ) -> (u64, usize) {
        let mut start = 0;
        let taken = |ops: &[usize]| {
            let made = ops.iter().map(|&op| workload.ops[op].output.tensor);
            start += ops.len();
            (self.taken(start - ops.len(), std::iter::empty(), made), ops[ops.len() - 1])
        };
        kernels.map(taken).max().unwrap_or_default()
    }
}
