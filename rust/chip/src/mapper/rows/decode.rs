//! From a row to legal kernels.
//!
//! A kernel that does not fit gets smaller tiles. If none do, the largest tensor that is held beside
//! it is given up, or else it is cut in two. Those repairs only ever clear genes, and the row is
//! decoded again after them. So they end, and a repaired row decodes to what the row did.

use fuseplan_common::progress::Unwatched;
use fuseplan_common::stop::Budget;

use super::kernels::{ChipId, Kernels, Setting, Shape};
use super::structure::Structure;
use super::{MapSpace, Surroundings};
use crate::chip::Chip;
use crate::fault::Code;
use crate::mapper::catalog::Roles;
use crate::mapper::constraints::Constraints;
use crate::mapper::kernel::{Genome, tree_of};
use crate::mapper::segment::Segment;
use crate::mapper::{Objective, Options, solve};
use crate::plan::check_dram;
use crate::tree::Kernel;

#[derive(Default)]
pub(super) struct Decoder {
    pub kernels: Kernels,
    pub structure: Structure,
    /// For each kernel, its place in the prices, and its passing bytes.
    pub prices: Vec<(usize, u64)>,
    /// Whether the last row needed any repair.
    pub has_repaired: bool,
    /// For each gene, whether a kernel has had the tiling genes from there on.
    is_used: Vec<bool>,
    /// The genes that this pass has changed, and what they were.
    undo: Vec<(usize, i32)>,
}

impl Decoder {
    pub fn forget_if_full(&mut self) -> bool {
        let is_full = self.kernels.is_full();
        if is_full {
            self.kernels = Kernels::default();
        }
        is_full
    }

    /// Repairs `row`, and leaves its kernels in the structure and the prices.
    pub fn decode(
        &mut self,
        space: &MapSpace,
        chip: (&Chip, ChipId),
        row: &mut [i32],
    ) -> Result<(), Code> {
        self.has_repaired = false;
        self.repair(space, chip, row).or_else(|code| {
            row.copy_from_slice(space.last_resort().ok_or(code)?);
            self.has_repaired = true;
            self.repair(space, chip, row)
        })
    }

    fn repair(
        &mut self,
        space: &MapSpace,
        chip: (&Chip, ChipId),
        row: &mut [i32],
    ) -> Result<(), Code> {
        self.structure.forced.clear();
        loop {
            let Self { structure, kernels, .. } = self;
            let mut has_changed = structure.find_kernels(space, kernels, row)
                || structure.find_stays(space, chip.0, row);
            let forced = structure.forced.len();
            if !has_changed {
                let failed = self.price_kernels(space, chip, row);
                if failed.is_empty() {
                    return self.check_dram(space, chip.0);
                }
                self.undo.drain(..).rev().for_each(|(gene, value)| row[gene] = value);
                for kernel in failed {
                    has_changed |= self.relieve(space, kernel, row);
                }
            }
            self.has_repaired = true;
            if has_changed {
                self.structure.forced.clear();
            } else if self.structure.forced.len() == forced {
                return Err(Code::OutOfMemory);
            }
        }
    }

    /// Returns those that fit with no tiles. Genes that several have are repaired for the first.
    fn price_kernels(
        &mut self,
        space: &MapSpace,
        chip: (&Chip, ChipId),
        row: &mut [i32],
    ) -> Vec<usize> {
        let Self { kernels, structure, prices, is_used, undo, .. } = self;
        let mut failed = Vec::new();
        prices.clear();
        undo.clear();
        is_used.clear();
        is_used.resize(row.len() + 1, false);
        for (at, part) in structure.parts.iter().enumerate() {
            let ((roles, passing), genes) =
                (structure.roles(space, kernels, at), structure.tiling_genes(space, at));
            let (shape, room) = (kernels.runs[part.run].shape, chip.0.room_beside(passing));
            let setting = Setting { shape, roles: &roles, room, is_bare: part.is_bare() };
            let price = kernels.price(chip, setting, genes.clone().map(|own| &row[own]));
            let price = price.filter(|_| passing <= chip.0.holding_bytes());
            let firsts = genes.clone().filter(|own| !own.is_empty());
            let is_first =
                firsts.filter(|own| std::mem::replace(&mut is_used[own.start], true)).count() == 0;
            let Some(price) = price else {
                failed.push(at);
                continue;
            };
            prices.push((price, passing));
            if let Some(repaired) = &kernels.prices[price].genes {
                self.has_repaired = true;
                for (gene, &value) in genes.flatten().zip(repaired).filter(|_| is_first) {
                    undo.push((gene, std::mem::replace(&mut row[gene], value)));
                }
            }
        }
        failed
    }

    /// Makes a kernel's lot easier, if it can. Says whether that has changed the row.
    fn relieve(&mut self, space: &MapSpace, kernel: usize, row: &mut [i32]) -> bool {
        let structure = &mut self.structure;
        let beside = structure.stays.iter().filter(|stay| (stay.from..=stay.to).contains(&kernel));
        let hold = beside.max_by_key(|stay| space.bytes[stay.tensor]).map(|stay| stay.gene);
        let ops = structure.parts[kernel].ops.clone();
        let joints =
            (ops.start..ops.end - 1).filter_map(|x| Some((x, structure.fused_gene(space, x)?)));
        let middle = joints
            .filter(|x| row[x.1] == 1)
            .min_by_key(|x| (2 * x.0 + 2).abs_diff(ops.start + ops.end));
        if let Some(gene) = hold.or(middle.map(|x| x.1)) {
            row[gene] = 0;
            return true;
        }
        // A softmax may fit only if it is streamed.
        let op = structure.order[ops.start];
        if space.workload.ops[op].softmax_axes() != 0 && !structure.forced.contains(&op) {
            structure.forced.push(op);
        }
        false
    }

    pub fn check_dram(&self, space: &MapSpace, chip: &Chip) -> Result<(), Code> {
        if space.surroundings.is_some() || !space.may_fill_dram(chip) {
            return Ok(());
        }
        let moved = self.structure.parts.iter().zip(&self.prices).map(|(part, &(price, _))| {
            self.kernels.prices[price]
                .moved
                .iter()
                .map(|&own| self.kernels.runs[part.run].tensors[own])
        });
        check_dram(&space.workload, chip, moved).map_err(|fault| fault.code)
    }

    pub fn shape(&self, kernel: usize) -> &Shape {
        &self.kernels.shapes[self.kernels.runs[self.structure.parts[kernel].run].shape]
    }

    /// A kernel of the row that was decoded last: its shape, genome, roles and passing bytes.
    pub fn kernel(&self, space: &MapSpace, row: &[i32], at: usize) -> (&Shape, Genome, Roles, u64) {
        let shape = self.shape(at);
        let (roles, passing) = self.structure.roles(space, &self.kernels, at);
        (shape, shape.wiring.genome(&shape.space, &self.tiling(space, row, at)), roles, passing)
    }

    /// Its genes, once repaired.
    fn tiling(&self, space: &MapSpace, row: &[i32], at: usize) -> Vec<i32> {
        let own = || self.structure.tiling(space, row, at).genes;
        self.kernels.prices[self.prices[at].0].genes.as_deref().map_or_else(own, Vec::from)
    }
}

impl MapSpace {
    pub(super) fn may_fill_dram(&self, chip: &Chip) -> bool {
        chip.dram_capacity_bytes.is_some_and(|capacity| self.all_bytes > capacity)
    }

    /// The row of the mapper's first mapping.
    fn last_resort(&self) -> Option<&[i32]> {
        let first = || {
            let options = Options {
                objective: Objective::Latency,
                budget: Budget { time: None, iterations: Some(1) },
                seed: 0,
                threads: Some(1),
                constraints: self.constraints.clone(),
                initial: Vec::new(),
            };
            self.encode(&solve(&self.workload, &self.chip, &options, &mut Unwatched).ok()?.kernels)
                .ok()
        };
        self.last_resort.get_or_init(first).as_deref()
    }

    /// Runs `work` on `row`, once that is repaired and decoded.
    fn decoded<T>(
        &self,
        chip: &Chip,
        row: &mut [i32],
        work: impl FnOnce(&Decoder, &mut [i32]) -> T,
    ) -> Result<T, Code> {
        self.with_decoders(1, |decoders| {
            let decoder = &mut decoders[0];
            decoder.forget_if_full();
            let id = decoder.kernels.chip_id(chip);
            decoder.decode(self, (chip, id), row).map(|()| work(decoder, row))
        })
    }

    /// `chip` has the memories of the space's. The error says why nothing fits.
    pub fn decode(&self, chip: &Chip, row: &mut [i32]) -> Result<Vec<Kernel>, Code> {
        self.decoded(chip, row, |decoder, row| {
            let Structure { parts, order, stays, .. } = &decoder.structure;
            let mut holds = vec![self.workload.resident.clone(); parts.len()];
            stays.iter().for_each(|stay| {
                holds[stay.from..stay.to].iter_mut().for_each(|x| x.push(stay.tensor))
            });
            let kernel = |(at, hold)| {
                let (shape, genome, roles, _) = decoder.kernel(self, row, at);
                let nodes = tree_of(&shape.task(&self.chip, &roles, [0; 3]), &genome)
                    .expect("it has been priced");
                let segment = Segment::new(&self.workload, &order[parts[at].ops.clone()]);
                Kernel { body: segment.adopted(&shape.workload, &nodes), hold }
            };
            holds.into_iter().enumerate().map(kernel).collect()
        })
    }

    /// A space for each of a row's distinct kernels, and its row there, with the ops of each kernel
    /// that is like it.
    pub fn tasks(&self, row: &mut [i32]) -> Result<Vec<KernelTask>, Code> {
        self.decoded(&self.chip, row, |decoder, row| {
            let (mut keys, mut tasks) = (Vec::new(), Vec::<KernelTask>::new());
            for (at, part) in decoder.structure.parts.iter().enumerate() {
                let ((shape, _, roles, passing), ops) =
                    (decoder.kernel(self, row, at), &decoder.structure.order[part.ops.clone()]);
                let key = (decoder.kernels.runs[part.run].shape, roles.clone(), passing);
                if let Some(known) = keys.iter().position(|other| *other == key) {
                    tasks[known].kernels.push((at, ops.to_vec()));
                    continue;
                }
                let rules = ops.iter().map(|&op| self.constraints.rule(op).clone()).enumerate();
                let (constraints, around) = (
                    Constraints::new(rules.collect(), Vec::new()),
                    Surroundings { roles, passing },
                );
                let order = (0..ops.len()).collect();
                let mut space = Self::without_genes(
                    shape.workload.clone(),
                    &self.chip,
                    constraints,
                    order,
                    Some(around),
                );
                space.add_genes(false);
                let own = decoder.tiling(self, row, at);
                space.last_resort = Some(own.clone()).into();
                keys.push(key);
                tasks.push(KernelTask { space, row: own, kernels: vec![(at, ops.to_vec())] });
            }
            tasks
        })
    }

    /// Gives some kernels of `row`, each a list of ops, the row of their task.
    pub fn retile(&self, row: &mut [i32], kernels: &[Vec<usize>], tiling: &[i32]) {
        // A leader may be among them, and some of its followers not.
        let is_tiled = |op: usize| kernels.iter().flatten().any(|&own| own == op);
        for op in
            (0..self.places.len()).filter(|&op| is_tiled(op) || is_tiled(self.places[op].leader))
        {
            self.unfollow(row, op);
        }
        for ops in kernels {
            let genes = ops
                .iter()
                .map(|&op| &self.places[op])
                .flat_map(|x| x.own.start + x.tiling..x.own.end);
            genes.zip(tiling).for_each(|(gene, &value)| row[gene] = value);
        }
        self.refollow(row);
    }

    /// Lets each op follow that has its leader's genes.
    pub(super) fn refollow(&self, row: &mut [i32]) {
        for own in &self.places {
            if let Some(at) = own
                .follows
                .filter(|_| row[own.own.clone()] == row[self.places[own.leader].own.clone()])
            {
                row[at] = 1;
            }
        }
    }
}

pub struct KernelTask {
    pub space: MapSpace,
    pub row: Vec<i32>,
    /// Each one's number and ops.
    pub kernels: Vec<(usize, Vec<usize>)>,
}
