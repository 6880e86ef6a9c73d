//! One schedule in the making, whose actions are the stepper's candidates.

use std::sync::Arc;

use fuseplan_common::meter::{Meter, Metered};

use super::task::Task;
use crate::stepper::{Candidate, Stepper};

/// A step gives a new episode, so one that is stopped changes nothing.
#[derive(Clone, Debug)]
pub struct Episode {
    pub(super) task: Arc<Task>,
    pub(super) stepper: Stepper<Candidate>,
    /// `None` before the start and after the end.
    offered: Option<Arc<[Candidate]>>,
}

/// What a step brought. A start has the default.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Outcome {
    pub reward: f64,
    pub is_forbidden: bool,
}

impl Episode {
    /// An episode that has not started.
    pub fn idle(task: Arc<Task>) -> Self {
        Self { stepper: task.start.clone(), task, offered: None }
    }

    pub fn start(task: Arc<Task>, meter: &mut Meter) -> Metered<Self> {
        Self::idle(task).with_offer(meter)
    }

    /// Takes `offered()[action]`. Any other action ends the episode at the forbidden return.
    pub fn after(&self, action: i64, meter: &mut Meter) -> Metered<(Self, Outcome)> {
        let task = &self.task;
        let mut next =
            Self { task: Arc::clone(task), stepper: self.stepper.clone(), offered: None };
        let Some(candidate) = usize::try_from(action).ok().and_then(|at| self.offered().get(at))
        else {
            let reward = task.forbidden_return() + self.latency() / task.bound();
            return Ok((next, Outcome { reward, is_forbidden: true }));
        };
        next.stepper.take(candidate, candidate.clone());
        let reward = -candidate.best.latency / task.bound();
        Ok((next.with_offer(meter)?, Outcome { reward, is_forbidden: false }))
    }

    fn with_offer(mut self, meter: &mut Meter) -> Metered<Self> {
        if !self.stepper.is_done() {
            self.offered = Some(self.task.rules.offer(&self.stepper, meter)?);
        }
        Ok(self)
    }

    pub fn task(&self) -> &Arc<Task> {
        &self.task
    }

    pub fn is_under_way(&self) -> bool {
        self.offered.is_some()
    }

    /// What each allowed action does.
    pub fn offered(&self) -> &[Candidate] {
        self.offered.as_deref().unwrap_or_default()
    }

    /// The actions so far, the first one first.
    pub fn taken(&self) -> impl Iterator<Item = &Candidate> {
        self.stepper.steps().into_iter().map(|(candidate, _)| candidate)
    }

    pub fn step_count(&self) -> usize {
        self.stepper.step_count()
    }

    pub fn latency(&self) -> f64 {
        self.stepper.total_latency()
    }
}
