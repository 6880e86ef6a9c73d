//! Cuts the groups that wait for each other, and no others.
//!
//! A *knot* is a strongly connected set of groups. Within one, an op's level rises wherever it reads
//! from a later group than its own. By level and then by group, the pieces are in order.

use super::NONE;
use super::groups::Groups;
use super::order::Flow;
use super::wiring::Wiring;

#[derive(Debug)]
pub(super) struct CycleBreaker {
    /// For each group, its place in `open` when it was reached.
    places: Vec<u32>,
    /// For each group, one group of its knot.
    knots: Vec<u32>,
    /// The groups that were reached and whose knot is not yet known.
    open: Vec<u32>,
    /// The places in `open` where a knot may start.
    starts: Vec<u32>,
    /// The groups on the way here, each with its next edge.
    path: Vec<(u32, u32)>,
    levels: Vec<u32>,
}

impl CycleBreaker {
    pub fn new(ops: usize) -> Self {
        let (places, knots, levels) = (vec![0; ops], vec![0; ops], vec![0; ops]);
        Self { places, knots, open: Vec::new(), starts: Vec::new(), path: Vec::new(), levels }
    }

    pub fn cut(&mut self, wiring: &Wiring, flow: &Flow, groups: &mut Groups) {
        self.find_knots(flow, groups);
        self.levels.fill(0);
        for &(from, to) in &wiring.edges {
            let (source, target) = (groups.of[from as usize], groups.of[to as usize]);
            if self.knots[source as usize] == self.knots[target as usize] {
                let level = self.levels[from as usize] + u32::from(source > target);
                self.levels[to as usize] = self.levels[to as usize].max(level);
            }
        }
        groups.part(wiring, &self.levels);
    }

    /// The path-based search for strongly connected components.
    fn find_knots(&mut self, flow: &Flow, groups: &Groups) {
        let Self { places, knots, open, starts, path, .. } = self;
        places.fill(NONE);
        knots.fill(NONE);
        for &root in &groups.all {
            let mut reached = Some(root);
            loop {
                match reached.map(|group| group as usize) {
                    Some(group) if places[group] == NONE => {
                        places[group] = open.len() as u32;
                        starts.push(places[group]);
                        open.push(group as u32);
                        path.push((group as u32, flow.first[group]));
                    }
                    Some(group) if knots[group] == NONE => {
                        starts.truncate(starts.partition_point(|&start| start <= places[group]));
                    }
                    _ => {}
                }
                let Some((group, edge)) = path.last_mut() else { break };
                reached = flow.edges.get(*edge as usize).map(|&(to, next)| {
                    *edge = next;
                    to
                });
                if reached.is_none() {
                    let (group, place) = (*group, places[*group as usize]);
                    path.pop();
                    if starts.pop_if(|start| *start == place).is_some() {
                        open.drain(place as usize..)
                            .for_each(|other| knots[other as usize] = group);
                    }
                }
            }
        }
    }
}
