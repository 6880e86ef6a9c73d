//! Candidates for a state without a plain finish, which only the caller's own actions lead to.
//!
//! Each repair retains nothing, and either stores a tensor that is still needed or clears what is
//! resident. Recipes can finish from wherever that leaves the schedule.

use fuseplan_common::ids::OpId;

use super::candidate::{Breadth, Candidate};
use super::finish::Lookahead;

impl Lookahead<'_, '_> {
    pub fn repairs(&mut self, breadth: Breadth) -> Vec<Candidate> {
        let needed = self.needed_ops();
        let (lost, due) = needed.into_iter().partition(|&op| !self.is_due(op));
        let is_blocked = !self.state.resident().is_empty() && !self.state.is_done();
        let any = if is_blocked { self.graph.topological_order().to_vec() } else { Vec::new() };
        let mut lists = [lost, due, any].into_iter().map(|ops| self.runnable(&ops, breadth));
        lists.find(|found| !found.is_empty()).unwrap_or_default()
    }

    /// The ops whose recipes a finish runs if it fuses nothing more, in topological order.
    fn needed_ops(&self) -> Vec<OpId> {
        let graph = self.graph;
        let mut is_needed: Vec<_> = graph.ops().map(|op| self.is_due(op)).collect();
        let mut needed = Vec::new();
        for &op in graph.topological_order().iter().rev() {
            if is_needed[op.index()] {
                needed.push(op);
                let recipe: Vec<_> = self.recipes.ops_for(op).collect();
                let inputs = recipe.iter().flat_map(|&member| graph.inputs(member));
                let missing = inputs.filter(|&&tensor| !self.state.is_stored(tensor));
                for producer in missing.filter_map(|&tensor| graph.producer(tensor)) {
                    is_needed[producer.index()] |= !recipe.contains(&producer);
                }
            }
        }
        needed.reverse();
        needed
    }

    /// Those of the ops' recipes that can run now.
    fn runnable(&mut self, ops: &[OpId], breadth: Breadth) -> Vec<Candidate> {
        let candidates = ops.iter().filter_map(|&op| {
            let ops = self.metered_extension(&[], op)?;
            let is_recipe = ops.len() == self.recipes.ops_for(op).count();
            let best = is_recipe.then(|| self.best(&ops, &[]))??;
            Some(Candidate::new(&ops, &[], best))
        });
        candidates.take(breadth.limit as usize).collect()
    }
}
