//! New rows: drawn, mutated, crossed, or moved by one step.

use rand::Rng;
use rand::seq::IndexedRandom;

use super::decode::Decoder;
use super::structure::Tiling;
use super::{MOST_TILE_GENE, MapSpace, Trait};
use crate::mapper::kernel::Lever;

/// How often a drawn gene that shapes a tree, the main tiles aside, is not the usual one.
const UNUSUAL: f64 = 0.02;
/// How often a mutation is of the kernels and holds, and how often it starts a kernel afresh.
const RESTRUCTURING: f64 = 0.25;
const RESTARTING: f64 = 0.04;
/// A mutation changes one of the main tiles about so many times as often as any other gene.
const ACTIVE_ODDS: usize = 3;
/// After each change of a mutation, how often another follows.
const ANOTHER: f64 = 0.45;

impl MapSpace {
    pub(super) fn usual_value(&self, gene: usize) -> i32 {
        match self.genes[gene].says {
            Trait::Tile(..) => MOST_TILE_GENE,
            Trait::Follows => 1,
            _ => 0,
        }
    }

    /// Any fusions and holds, and no loops.
    fn draw_structure(&self, row: &mut [i32], random: &mut impl Rng) {
        let mut at = 0;
        while let Some(gene) = self.genes.get(at) {
            if gene.says == Trait::Follows {
                row[at] = 1;
                let own = &self.places[gene.op];
                row.copy_within(self.places[own.leader].own.clone(), own.own.start);
                at = own.own.end;
                continue;
            }
            let is_drawn = matches!(gene.says, Trait::Fused | Trait::Hold(_));
            row[at] =
                if is_drawn { random.random_range(0..=gene.most) } else { self.usual_value(at) };
            at += 1;
        }
    }

    /// Takes whole kernels from `other`, where both rows end one; or single genes, if there is only one.
    pub fn cross(&self, row: &mut [i32], other: &[i32], random: &mut impl Rng) {
        let is_fused = |row: &[i32], op: usize| {
            self.surroundings.is_some()
                || self.places[op].fused.is_some_and(|at| row[self.start(row, op) + at] == 1)
        };
        let (mut start, mut blocks) = (0, Vec::new());
        for &op in self
            .order
            .iter()
            .filter(|&&op| self.genes.get(self.places[op].own.start).is_some_and(|x| x.op == op))
        {
            if !is_fused(row, op) && !is_fused(other, op) {
                blocks.push(
                    std::mem::replace(&mut start, self.places[op].own.end)..self.places[op].own.end,
                );
            }
        }
        blocks.extend((start < row.len()).then_some(start..row.len()));
        if blocks.len() == 1 {
            blocks = (0..row.len()).map(|gene| gene..gene + 1).collect();
        }
        for block in blocks.into_iter().filter(|_| random.random()) {
            row[block.clone()].copy_from_slice(&other[block]);
        }
    }
}

impl Decoder {
    fn lay_out(&mut self, space: &MapSpace, row: &mut [i32]) {
        self.structure.forced.clear();
        while self.structure.find_kernels(space, &mut self.kernels, row) {}
    }

    /// Those of a kernel's tree.
    fn tiling_levers(&self, space: &MapSpace, row: &[i32], kernel: usize) -> Vec<Lever> {
        let (Tiling { places, genes }, shape) =
            (self.structure.tiling(space, row, kernel), self.shape(kernel));
        let placed = |mut lever: Lever| {
            lever.gene = places[lever.gene];
            lever
        };
        shape.wiring.levers(&shape.space, &genes).map(placed).collect()
    }

    /// Those of the fusions, and of the holds of tensors that a later kernel touches.
    fn structure_levers(&self, space: &MapSpace, row: &[i32]) -> Vec<Lever> {
        let own = &self.structure;
        let fused = (0..own.order.len().saturating_sub(1))
            .filter_map(|position| own.fused_gene(space, position));
        let pairs = space.touches.iter().flat_map(|(_, touches)| touches.windows(2));
        let apart = pairs.filter(|pair| own.homes[pair[0].op] != own.homes[pair[1].op]);
        let holds = apart.filter_map(|pair| Some(own.starts[pair[0].op] + pair[0].hold?));
        fused.chain(holds).map(|gene| Lever::of_setting(gene, row[gene], 1)).collect()
    }

    /// All the genes that a step can change.
    pub fn levers(&mut self, space: &MapSpace, row: &mut [i32]) -> Vec<Lever> {
        self.lay_out(space, row);
        let tiling =
            (0..self.structure.parts.len()).flat_map(|at| self.tiling_levers(space, row, at));
        let mut levers: Vec<Lever> = tiling.chain(self.structure_levers(space, row)).collect();
        // A gene that several kernels have moves as in the first.
        levers.sort_by_key(|lever| lever.gene);
        levers.dedup_by_key(|lever| lever.gene);
        levers
    }

    /// Each kernel is of a usual kind, with tiles far from the usual ones.
    pub fn sample(&mut self, space: &MapSpace, row: &mut [i32], random: &mut impl Rng) {
        space.draw_structure(row, random);
        self.lay_out(space, row);
        for (kernel, part) in self.structure.parts.iter().enumerate() {
            let ops = &self.structure.order[part.ops.clone()];
            if ops.iter().all(|&op| space.places[op].leader != op) {
                continue;
            }
            self.restart(space, row, ops[0], random);
            for lever in self.tiling_levers(space, row, kernel) {
                let (reach, last) = (lever.count.div_ceil(4), lever.count - 1);
                let setting = match () {
                    () if lever.is_active => random.random_range(
                        lever.at.saturating_sub(reach / 2)..=last.min(lever.at + 2 * reach),
                    ),
                    () if random.random_bool(UNUSUAL) => random.random_range(0..=last),
                    () => continue,
                };
                row[lever.gene] = lever.value(setting);
            }
        }
    }

    pub fn mutate(&mut self, space: &MapSpace, row: &mut [i32], random: &mut impl Rng) {
        self.lay_out(space, row);
        let Some(&op) = space.order.choose(random) else { return };
        let levers = if random.random_bool(RESTRUCTURING) {
            self.structure_levers(space, row)
        } else {
            Vec::new()
        };
        if let Some(lever) = levers.choose(random) {
            return self.restructure(space, row, lever.gene, random);
        }
        if random.random_bool(RESTARTING) {
            return self.restart(space, row, op, random);
        }
        let levers = self.tiling_levers(space, row, self.structure.homes[op]);
        let active = levers.iter().filter(|lever| lever.is_active).count().max(1);
        let weight =
            |lever: &Lever| if lever.is_active { ACTIVE_ODDS * levers.len() } else { active };
        while let Ok(lever) = levers.choose_weighted(random, weight) {
            row[lever.gene] = lever.value(other_setting(lever, random));
            if !random.random_bool(ANOTHER) {
                return;
            }
        }
    }

    /// Tiles that suited the old kernels seldom suit the new, so it often starts them afresh.
    fn restructure(
        &mut self,
        space: &MapSpace,
        row: &mut [i32],
        gene: usize,
        random: &mut impl Rng,
    ) {
        row[gene] ^= 1;
        if space.genes[gene].says != Trait::Fused {
            return;
        }
        let op = space.genes[gene].op;
        let position = self.structure.order.iter().position(|&own| own == op).unwrap_or(0);
        // What is no longer fused is best held.
        let holds =
            (gene..space.places[op].own.end).filter(|&x| space.genes[x].says == Trait::Hold(0));
        holds.for_each(|hold| row[hold] |= i32::from(random.random::<bool>()));
        let next = self.structure.fused_gene(space, (position + 1).min(space.order.len() - 1));
        if let Some(next) = next.filter(|_| row[gene] == 1 && random.random_bool(0.3)) {
            row[next] = 1;
        }
        self.lay_out(space, row);
        for &op in self.structure.order[position..].iter().take(2) {
            if random.random() {
                self.restart(space, row, op, random);
            }
        }
    }

    /// Gives an op's kernel one of the kinds of tree that the mapper starts from.
    fn restart(&self, space: &MapSpace, row: &mut [i32], op: usize, random: &mut impl Rng) {
        let kernel = self.structure.homes[op];
        let (mut tiling, shape) = (self.structure.tiling(space, row, kernel), self.shape(kernel));
        if let Some(genome) =
            shape.usual.get_or_init(|| shape.space.usual_genomes(true)).choose(random)
        {
            shape.wiring.write(&shape.space, genome, &mut tiling.genes);
        }
        tiling.write_to(row);
    }
}

/// A tile mostly moves a few rungs, and now and then anywhere or to the whole.
fn other_setting(lever: &Lever, random: &mut impl Rng) -> usize {
    let (last, kind) =
        (lever.count - 1, if lever.is_tile() { random.random_range(0..8) } else { 0 });
    let setting = match kind {
        0 => random.random_range(0..lever.count),
        1 => last,
        _ => {
            let stride = random.random_range(1..=1 << (kind - 2));
            if random.random() {
                (lever.at + stride).min(last)
            } else {
                lever.at.saturating_sub(stride)
            }
        }
    };
    if setting == lever.at {
        (lever.at + random.random_range(1..=last)) % lever.count
    } else {
        setting
    }
}
