//! From a mapping to its row.

use rustc_hash::FxHashMap;

use super::MapSpace;
use super::kernels::Kernels;
use super::structure::Structure;
use crate::mapper::catalog::Roles;
use crate::mapper::kernel::{Genome, genome_of};
use crate::mapper::segment::Segment;
use crate::tree::{Kernel, Node};

/// By shape, roles and tree.
type Genomes = FxHashMap<(usize, Roles, Vec<Node>), Option<Genome>>;

/// Why a legal mapping has no row, with the kernel that shows it.
#[derive(Debug)]
pub enum Foreign {
    /// It holds a tensor other than from one kernel that touches it to the next.
    Holds(usize),
    Tree(usize),
    /// Ops that are tied differ.
    Tied,
}

impl MapSpace {
    /// `kernels` are a legal mapping.
    pub fn encode(&self, kernels: &[Kernel]) -> Result<Vec<i32>, Foreign> {
        // The mapper lists a kernel's ops in the usual order, or else by their numbers.
        let (mut by_number, mut found) = (vec![false; kernels.len()], Genomes::default());
        self.with_decoders(1, |decoders| {
            decoders[0].forget_if_full();
            loop {
                match self.encode_as(kernels, &by_number, &mut decoders[0].kernels, &mut found) {
                    Err(Foreign::Tree(at)) if !by_number[at] => by_number[at] = true,
                    outcome => return outcome,
                }
            }
        })
    }

    fn encode_as(
        &self,
        kernels: &[Kernel],
        by_number: &[bool],
        known: &mut Kernels,
        found: &mut Genomes,
    ) -> Result<Vec<i32>, Foreign> {
        let mut row = Draft { genes: vec![None; self.genes.len()], is_torn: false };
        let (mut homes, mut before) = (vec![0; self.order.len()], (0, 0));
        for (at, kernel) in kernels.iter().enumerate() {
            let mut ops = kernel.ops();
            ops.sort_by_key(|&op| if by_number[at] { op } else { self.positions[op] });
            for (place, &op) in ops.iter().enumerate() {
                let (own, position) = (&self.places[op], self.positions[op]);
                before = (position.max(before.0 + usize::from(position < before.1)), position);
                homes[op] = at;
                own.delay.into_iter().for_each(|x| {
                    row.set(own.own.start + x, self.gene_of_delay(before.0 - position))
                });
                own.fused
                    .into_iter()
                    .for_each(|x| row.set(own.own.start + x, (place + 1 < ops.len()).into()));
            }
        }
        for (tensor, touch) in
            self.touches.iter().flat_map(|(x, own)| own.iter().map(move |y| (x, y)))
        {
            let is_held = kernels[homes[touch.op]].hold.contains(tensor);
            touch
                .hold
                .into_iter()
                .for_each(|x| row.set(self.places[touch.op].own.start + x, is_held.into()));
        }

        let (mut structure, mut genes) = (Structure::default(), row.finished()?);
        structure.find_kernels(self, known, &mut genes);
        structure.find_stays(self, &self.chip, &mut genes);
        for (at, kernel) in kernels.iter().enumerate() {
            let held = structure.stays.iter().filter(|stay| (stay.from..stay.to).contains(&at));
            if held.clone().count() + self.workload.resident.len() != kernel.hold.len()
                || !held.clone().all(|x| kernel.hold.contains(&x.tensor))
            {
                return Err(Foreign::Holds(at));
            }
            let part = structure.parts.get(at).ok_or(Foreign::Tree(at))?;
            let (ops, id) = (&structure.order[part.ops.clone()], known.runs[part.run].shape);
            let (shape, (roles, _)) = (&known.shapes[id], structure.roles(self, known, at));
            let nodes = Segment::new(&self.workload, ops).localised(&shape.workload, &kernel.body);
            let key = (id, roles, nodes.ok_or(Foreign::Tree(at))?);
            let genome = found.entry(key).or_insert_with_key(|(_, roles, nodes)| {
                genome_of(&shape.task(&self.chip, roles, [0; 3]), nodes)
            });
            let places: Vec<usize> = structure.tiling_genes(self, at).flatten().collect();
            let mut tiling: Vec<i32> = places.iter().map(|&gene| self.usual_value(gene)).collect();
            shape.wiring.write(
                &shape.space,
                genome.as_ref().ok_or(Foreign::Tree(at))?,
                &mut tiling,
            );
            places.into_iter().zip(tiling).for_each(|(gene, value)| row.set(gene, value));
        }
        let mut genes = row.finished()?;
        self.refollow(&mut genes);
        Ok(genes)
    }
}

struct Draft {
    genes: Vec<Option<i32>>,
    /// Whether a gene has been given two values.
    is_torn: bool,
}

impl Draft {
    fn set(&mut self, gene: usize, value: i32) {
        self.is_torn |= self.genes[gene].replace(value).is_some_and(|old| old != value);
    }

    fn finished(&self) -> Result<Vec<i32>, Foreign> {
        if self.is_torn {
            Err(Foreign::Tied)
        } else {
            Ok(self.genes.iter().map(|x| x.unwrap_or(0)).collect())
        }
    }
}
