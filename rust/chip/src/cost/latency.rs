//! The closed-form latency, from the innermost body outwards. The manual's page of rules derives it.

use super::Pricer;
use super::times::{NOTHING, Times, max, min};
use crate::plan::{Plan, Step, Unit};

/// Keeps an exact tie between two units from turning on rounding.
const MARGIN: f64 = 1.0 + 1e-9;

impl Pricer {
    #[inline]
    pub(super) fn kernel_times(&mut self, plan: &Plan) -> Times {
        for body in (0..plan.bodies.len()).rev() {
            self.times[body] = self.of_body(plan, body);
        }
        let top = self.times[0];
        debug_assert!(max(top.dma, max(top.matrix, top.vector)) <= top.steady * (1.0 + 1e-12));
        top
    }

    /// After [`Self::figures`]: the cycles for which a work keeps the arrays and the vector unit busy.
    pub fn busy_cycles(&self, plan: &Plan, work: usize) -> (f64, f64) {
        let times = self.of_step(plan, Step::Work(work));
        (times.matrix, times.vector)
    }

    #[inline]
    fn of_step(&self, plan: &Plan, step: Step) -> Times {
        let at = match step {
            Step::Body(body) => return self.times[body],
            Step::Work(work) => work,
        };
        let (work, counts) = (&plan.works[at], self.work(at));
        let on_lanes = |operations: f64| counts.runs + operations * self.cycles_per_operation;
        let mut times = NOTHING;
        match work.unit {
            Unit::Dma => {
                times.dma =
                    self.transfer_cycles(plan, counts.points * work.rates.table.1, counts.runs)
            }
            Unit::Matrix => times.matrix = counts.cycles * self.cycles_per_array_cycle,
            Unit::Vector => times.vector = on_lanes(counts.points * work.rates.operations),
        }
        if work.streamed_by.is_some() {
            times.vector += on_lanes(counts.outputs);
        }
        let steady = times.dma + times.matrix + times.vector;
        Times { steady, claims: [times.dma, times.matrix, times.vector], ..times }
    }

    #[inline]
    fn of_body(&self, plan: &Plan, at: usize) -> Times {
        let (body, runs) = (&plan.bodies[at], self.visits(at));
        let share = 1.0 / runs;
        let (mut total, mut has_lookup, mut starts_waiting) = (NOTHING, false, false);
        // In the first run: the loads so far, the time that hides them, and the most left unhidden.
        let (mut first_loads, mut hiding, mut lead) = (0.0, 0.0, 0.0);
        for (place, &step) in body.steps.iter().enumerate() {
            for &id in &body.rooms {
                let room = &plan.rooms[id];
                if room.loads && room.two_copies && room.life.0 == place {
                    first_loads += self.largest_transfer(plan, id);
                }
                starts_waiting |= room.loads && !room.two_copies && room.life.0 == 0;
            }
            let own = self.of_step(plan, step);
            lead = max(lead, first_loads - hiding);
            hiding += min((own.steady - own.dma) * share, 2.0 * own.slack);
            has_lookup |= matches!(step, Step::Work(_)) && own.dma > 0.0;
            total = total.and(own);
        }

        let (mut is_serial, mut feeds_arrays) = (total.is_serial || at == 0, has_lookup);
        let (mut exposed, mut overlapped, mut stalls, mut last_stores, mut cycle) =
            (0.0, 0.0, 0.0, 0.0, 0.0);
        for &id in &body.rooms {
            let (room, (count, moving)) = (&plan.rooms[id], self.transfers[id]);
            if !room.two_copies {
                (is_serial, exposed) = (true, exposed + moving);
                continue;
            }
            let life = match &body.steps[room.life.0..=room.life.1] {
                all if all.len() == body.steps.len() => total,
                some => some.iter().fold(NOTHING, |sum, &step| sum.and(self.of_step(plan, step))),
            };
            if count > 0.0 {
                let slack = match () {
                    // A load starts while the loops inside are a whole tile ahead.
                    () if room.loads => 2.0 * total.slack,
                    // A store goes before the load that the next run is waiting for.
                    () if starts_waiting => 0.0,
                    () => total.slack,
                };
                stalls += max(moving - count * slack, 0.0);
                last_stores += if room.loads { 0.0 } else { self.largest_transfer(plan, id) };
                (overlapped, feeds_arrays) =
                    (overlapped + moving, feeds_arrays || life.matrix > 0.0);
            }
            let turns = if self.comes_straight_back(plan, id) { 1.0 } else { 0.5 };
            cycle = max(cycle, (moving + life.steady + runs * life.drain) * turns);
        }

        let (busy, drain) = if is_serial {
            (total.steady + runs * total.drain + exposed, 0.0)
        } else {
            let busy = total.claims.into_iter().fold(0.0, max);
            (busy, (total.steady - busy) * share + total.drain)
        };
        let (busy, dma) = (busy + stalls * (1.0 - share), total.dma + exposed + overlapped);
        let near = overlapped * share + total.near;
        let uneven = self.unevenness(plan, at, busy, near * runs);
        let steady = max(max(busy, dma) + uneven, cycle);

        let by_computes = busy + drain + lead + last_stores;
        let by_dma = dma + (total.steady - total.dma) * share + lead - first_loads + total.drain;
        let ramp = max(max(by_computes, by_dma) + uneven + total.fill - steady, 0.0);
        let drain = min(drain, ramp);

        let mut slack = total.slack;
        if has_lookup || exposed + overlapped > 0.0 {
            // The arrays run a tile further ahead of transfers that only the vector unit waits for.
            let is_decoupled = !is_serial && !feeds_arrays && total.matrix > total.vector * MARGIN;
            slack = min(slack, (steady - dma + if is_decoupled { steady } else { 0.0 }) * share);
        }
        let claims =
            [dma, total.matrix, total.vector].map(|used| if used > 0.0 { steady } else { 0.0 });
        Times { steady, dma, claims, drain, fill: ramp - drain, slack, near, is_serial, ..total }
    }

    #[inline]
    fn largest_transfer(&self, plan: &Plan, room: usize) -> f64 {
        let counts = self.room(plan, room);
        self.transfer_cycles(plan, counts.largest * plan.rooms[room].bits, min(counts.entries, 1.0))
    }

    /// What ragged tiles lose: a short tile's work cannot hide a full one's transfers, nor its
    /// transfers a full one's work.
    #[inline]
    fn unevenness(&self, plan: &Plan, at: usize, busy: f64, moving: f64) -> f64 {
        let (runs, full) = (self.visits(at), self.full_visits(at));
        if moving <= 0.0 || full >= runs {
            return 0.0;
        }
        let rounds = self.visits(plan.bodies[at].parent);
        let short = 1.0 - (runs - full) / rounds;
        max(min(busy, moving) - short * max(busy, moving), 0.0) * (rounds - 1.0) / full
    }

    /// Whether a spilled box is loaded again right after it is stored, so its copies cannot overlap.
    #[inline]
    fn comes_straight_back(&self, plan: &Plan, id: usize) -> bool {
        let room = &plan.rooms[id];
        let Some(writer) = room.writer.filter(|_| room.may_spill()) else { return false };
        let counts = self.room(plan, id);
        let repeats =
            |&body: &usize| body > 0 && self.visits(body) > self.visits(plan.bodies[body].parent);
        counts.entries > counts.fresh
            && plan.path(room.body).find(repeats).is_some_and(|innermost| {
                plan.works[writer].summing_loops.iter().any(|&(body, _)| body == innermost)
            })
    }
}
