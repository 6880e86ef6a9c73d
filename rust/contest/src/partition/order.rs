//! An order of the groups in which each follows those that it reads from, and each chain stays whole.
//!
//! Chains run as soon as nothing outside them is awaited, the one with the first op first. If any
//! order keeps every link, this finds one.

use super::NONE;
use super::groups::{Groups, select};
use super::handovers::Handovers;
use super::wiring::Wiring;

/// The edges between groups, as a list for each group.
#[derive(Debug)]
pub(super) struct Flow {
    /// For each group, its first edge.
    pub first: Vec<u32>,
    /// For each edge, the group that it leads to, and the next edge from the same group.
    pub edges: Vec<(u32, u32)>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Node {
    /// The first group of its chain.
    chain: u32,
    /// The edges into it from groups that have not run; `NONE` once it has.
    awaited: u32,
    /// Of a chain: the same for all its groups, without the edges within it.
    chain_awaited: u32,
    /// Of a chain: its first group that has not run.
    head: u32,
}

#[derive(Debug)]
pub(super) struct Orderer {
    /// It lacks the groups that are on a cycle or wait for one.
    pub order: Vec<u32>,
    /// The groups whose links had to be given up.
    pub unlinked: Vec<u32>,
    pub flow: Flow,
    nodes: Vec<Node>,
    ready_chains: Vec<u32>,
    /// Linked groups that could run, if the rest of their chain did not have to.
    ready_heads: Vec<u32>,
}

impl Orderer {
    pub fn new(ops: usize) -> Self {
        Self {
            order: Vec::new(),
            unlinked: Vec::new(),
            flow: Flow { first: vec![NONE; ops], edges: Vec::new() },
            nodes: vec![Node::default(); ops],
            ready_chains: Vec::new(),
            ready_heads: Vec::new(),
        }
    }

    pub fn sort(&mut self, wiring: &Wiring, groups: &Groups, links: &Handovers) {
        self.count(wiring, groups, links);
        for &group in &groups.all {
            let Node { chain, chain_awaited, head, .. } = self.nodes[group as usize];
            if chain == group && chain_awaited == 0 && head != NONE {
                self.run(group, group, links);
            }
        }
        while let Some(group) = self.ready_heads.pop() {
            let Node { chain, awaited, .. } = self.nodes[group as usize];
            if awaited == 0 {
                self.run(chain, NONE, links);
            }
        }
    }

    fn count(&mut self, wiring: &Wiring, groups: &Groups, links: &Handovers) {
        let Self { order, unlinked, flow, nodes, ready_heads, .. } = self;
        [order, unlinked, ready_heads].into_iter().for_each(Vec::clear);
        for &group in &groups.all {
            nodes[group as usize] =
                Node { chain: group, awaited: 0, chain_awaited: 0, head: group };
            flow.first[group as usize] = NONE;
        }
        let is_first = |&&group: &&u32| {
            links.after[group as usize] != NONE && links.before[group as usize] == NONE
        };
        let firsts = groups.all.iter().take_while(|_| !links.tensors.is_empty()).filter(is_first);
        for &first in firsts.clone() {
            let mut group = links.after[first as usize];
            while group != NONE {
                nodes[group as usize].chain = first;
                group = links.after[group as usize];
            }
        }
        let between = |&(from, to): &(u32, u32)| {
            let (from, to) = (groups.of[from as usize], groups.of[to as usize]);
            ((to, from), from != to)
        };
        select(&mut flow.edges, wiring.edges.iter().map(between));
        for (edge, (to, next)) in (0..).zip(&mut flow.edges) {
            let (from, to) = (*next as usize, *to as usize);
            *next = std::mem::replace(&mut flow.first[from], edge);
            nodes[to].awaited += 1;
            let chain = nodes[to].chain;
            nodes[chain as usize].chain_awaited += u32::from(chain != nodes[from].chain);
        }
        self.ready_heads.extend(firsts.filter(|&&first| nodes[first as usize].awaited == 0));
    }

    /// Runs as much of the chain as can run, and then the chains up to `last` that this frees.
    #[inline]
    fn run(&mut self, mut chain: u32, last: u32, links: &Handovers) {
        let Self { order, unlinked, flow, nodes, ready_chains, ready_heads } = self;
        loop {
            let mut group = nodes[chain as usize].head;
            while group != NONE && nodes[group as usize].awaited == 0 {
                order.push(group);
                nodes[group as usize].awaited = NONE;
                let mut edge = flow.first[group as usize];
                while let Some(&(to, next)) = flow.edges.get(edge as usize) {
                    let node = &mut nodes[to as usize];
                    node.awaited -= 1;
                    if node.awaited == 0 && links.after[to as usize] != NONE {
                        ready_heads.push(to);
                    }
                    let other = node.chain;
                    if other != chain {
                        nodes[other as usize].chain_awaited -= 1;
                        if nodes[other as usize].chain_awaited == 0 && other <= last {
                            ready_chains.push(other);
                        }
                    }
                    edge = next;
                }
                group = links.after[group as usize];
            }
            nodes[chain as usize].head = group;
            if group != NONE {
                unlinked.push(links.before[group as usize]);
            }
            let Some(next) = ready_chains.pop() else { return };
            chain = next;
        }
    }
}
