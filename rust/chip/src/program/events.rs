//! Plays a program one instruction at a time.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use super::instructions::{Instruction, Item, Program};
use super::sites::{Action, Wait, is_barrier};
use crate::chip::Chip;
use crate::plan::Unit;

/// In cycles from the kernel's first instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Event {
    pub action: Action,
    pub unit: Unit,
    pub start: f64,
    pub end: f64,
    /// When what it makes is there.
    pub result: f64,
}

/// What a program's times depend on.
pub struct Rates<'a> {
    pub trips: &'a [u64],
    /// The cycles of an amount, by its number.
    pub cycles: &'a dyn Fn(Unit, usize) -> f64,
    pub chip: &'a Chip,
}

impl Program {
    /// Those of the instructions that take time, in their order. `None` if there are over `most`.
    pub fn events(&self, rates: &Rates<'_>, most: usize) -> Option<Vec<Event>> {
        let mut player = Player {
            program: self,
            rates,
            most,
            events: Vec::new(),
            free: [0.0; 4],
            ends: vec![VecDeque::new(); self.sites.all.len()],
        };
        player.block(self.top()).is_continue().then_some(player.events)
    }
}

struct Player<'a> {
    program: &'a Program,
    rates: &'a Rates<'a>,
    most: usize,
    events: Vec<Event>,
    free: [f64; 4],
    /// For each site, by age.
    ends: Vec<VecDeque<f64>>,
}

impl Player<'_> {
    fn block(&mut self, block: usize) -> ControlFlow<()> {
        self.program.blocks[block].iter().try_for_each(|item| match item {
            Item::Instruction(own) => self.instruction(own),
            Item::Repeat { trips, block, .. } => match trips.value(self.rates.trips) {
                count if count > self.most as u64 => ControlFlow::Break(()),
                count => (0..count).try_for_each(|_| self.block(*block as usize)),
            },
        })
    }

    fn instruction(&mut self, own: &Instruction) -> ControlFlow<()> {
        let (sites, fill) = (&self.program.sites, self.rates.chip.fill_cycles() as f64);
        let time = |wait: Wait| {
            let end = self.ends[usize::from(wait.site)].get(wait.age.into());
            end.map_or(0.0, |end| if wait.is_for_result { end + fill } else { *end })
        };
        let mut end = match own.site {
            barrier if is_barrier(barrier) => {
                sites.barrier_waits(barrier).map(time).fold(0.0, f64::max)
            }
            _ => self.program.forms.waits(own.form).iter().copied().map(time).fold(0.0, f64::max),
        };
        let site = sites.get(own.site);
        if let Some((unit, amount)) = site.unit.zip(own.amount) {
            let engines = unit.engines(self.rates.chip).iter();
            let start = engines.clone().map(|&engine| self.free[engine]).fold(end, f64::max);
            end = start + (self.rates.cycles)(unit, amount as usize);
            engines.for_each(|&engine| self.free[engine] = end);
            let result = if unit == Unit::Matrix { end + fill } else { end };
            self.events.push(Event { action: site.action, unit, start, end, result });
        }
        let ends = &mut self.ends[usize::from(own.site)];
        ends.truncate(u8::MAX.into());
        ends.push_front(end);
        if self.events.len() > self.most {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }
}
