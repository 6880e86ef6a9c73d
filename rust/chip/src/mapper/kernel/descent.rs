//! Local search over genomes: growing one, trading its tiles, and changing its tree.

use smallvec::SmallVec;

use super::genome::{Change, Genome, flag};
use super::trials::{Candidate, Trials};
use crate::mapper::objective::Score;
use crate::masks::{Mask, members};

/// How many rungs up or down a tile is tried.
const STRIDES: [usize; 9] = [1, 2, 3, 4, 6, 9, 14, 22, 36];
/// How many rungs up a tile is tried at the expense of another.
const TRADES: [usize; 5] = [1, 2, 4, 8, usize::MAX];

impl Trials<'_> {
    pub(super) fn variables(&self, genome: &Genome, active: bool) -> SmallVec<[usize; 32]> {
        let space = self.task.space;
        (0..space.variables()).filter(|&x| space.is_active(genome, x) == active).collect()
    }

    /// Takes `genome` for `best` if it fits and is better. Returns its score, or a floor of that,
    /// and its room, if it is legal otherwise.
    fn offer(&mut self, best: &mut Candidate, genome: Genome) -> Option<(Score, u64)> {
        let own = self.priced(genome, best.score)?;
        let seen = (own.score, own.bytes);
        if self.fits(&own) && own.score < best.score {
            *best = own;
        }
        Some(seen)
    }

    /// The same, but says only whether it fits.
    fn offered_fits(&mut self, best: &mut Candidate, genome: Genome) -> bool {
        self.offer(best, genome).is_some_and(|(_, bytes)| bytes <= self.task.room)
    }

    fn would_fit(&mut self, genome: Genome) -> bool {
        self.counted(genome).is_some_and(|own| self.fits(&own))
    }

    /// Doubles whichever tile gains most, so that none takes all the room at once.
    pub(super) fn grown(&mut self, mut best: Candidate) -> Candidate {
        let space = self.task.space;
        while !self.is_spent() {
            let genome = best.genome.clone();
            for variable in self.variables(&genome, true) {
                let (now, size) =
                    (usize::from(genome.rungs[variable]), space.rung(&genome, variable).size);
                for rung in
                    [space.rung_of_size(variable, 2 * size), space.rung_of_size(variable, size / 2)]
                {
                    if rung != now {
                        self.offer(&mut best, genome.with_rung(variable, rung));
                    }
                }
            }
            if best.genome == genome {
                break;
            }
        }
        best
    }

    /// The cheap kinds of move are tried first, and again after any other succeeds.
    pub(super) fn descended(&mut self, mut best: Candidate) -> Candidate {
        while self.resize(&mut best)
            || self.trade(&mut best)
            || self.restructure(&mut best)
            || self.add_loop(&mut best)
        {}
        best
    }

    fn resize(&mut self, best: &mut Candidate) -> bool {
        let before = best.score;
        for variable in self.variables(&best.genome, true) {
            if self.is_spent() {
                return false;
            }
            let (genome, whole) = (best.genome.clone(), self.task.space.whole(variable));
            let now = usize::from(genome.rungs[variable]);
            let down = STRIDES.iter().filter_map(|&stride| now.checked_sub(stride));
            for rung in down.chain((now > 0 && !self.is_timed).then_some(0)) {
                let seen = self.offer(best, genome.with_rung(variable, rung));
                if seen.is_none_or(|(score, _)| score[0] > 2.0 * best.score[0]) {
                    break;
                }
            }
            for rung in STRIDES.iter().map(|stride| now + stride).filter(|&rung| rung < whole) {
                if !self.offered_fits(best, genome.with_rung(variable, rung)) {
                    break;
                }
            }
            if now < whole {
                self.offer(best, genome.with_rung(variable, whole));
            }
        }
        best.score < before
    }

    /// Offers `genome`, shrunk in any one way if it is better but does not fit.
    fn offer_shrunk(&mut self, best: &mut Candidate, genome: Genome, kept: Option<usize>) {
        let Some((score, bytes)) = self.offer(best, genome.clone()) else { return };
        if bytes <= self.task.room || score[..2] >= best.score[..2] {
            return;
        }
        for variable in self.variables(&genome, true).into_iter().filter(|&x| Some(x) != kept) {
            // Room mostly grows with the tile, so halving finds about the largest that fits.
            let (mut low, mut high) = (0, usize::from(genome.rungs[variable]));
            if high == 0 || self.is_spent() || !self.would_fit(genome.with_rung(variable, 0)) {
                continue;
            }
            while high - low > 1 {
                let middle = low.midpoint(high);
                let fits = self.would_fit(genome.with_rung(variable, middle));
                (low, high) = if fits { (middle, high) } else { (low, middle) };
            }
            for rung in (low.saturating_sub(2)..=low).rev() {
                self.offer(best, genome.with_rung(variable, rung));
            }
        }
        if kept.is_some() && bytes / 2 < self.task.room && !self.is_spent() {
            for change in self.single_copies(&genome) {
                self.offer(best, genome.changed(change));
            }
        }
    }

    fn trade(&mut self, best: &mut Candidate) -> bool {
        let before = best.score;
        for variable in self.variables(&best.genome, true) {
            let (genome, whole) = (best.genome.clone(), self.task.space.whole(variable));
            let mut rungs: SmallVec<[usize; 8]> = TRADES
                .iter()
                .map(|&by| by.saturating_add(genome.rungs[variable].into()).min(whole))
                .collect();
            rungs.dedup();
            for rung in rungs.into_iter().filter(|&rung| rung > genome.rungs[variable].into()) {
                if self.is_spent() {
                    return false;
                }
                self.offer_shrunk(best, genome.with_rung(variable, rung), Some(variable));
            }
        }
        best.score < before
    }

    fn restructure(&mut self, best: &mut Candidate) -> bool {
        let (before, mut changes) = (best.score, self.task.space.changes(&best.genome));
        let (bytes, Candidate { genome, sunk, .. }) = (&self.task.space.bytes, &*best);
        let each = |flags: Mask| members(flags).filter(|&x| x < bytes.len());
        if self.is_timed {
            changes.extend(each(genome.single).map(|x| Change::Copies(flag(x))));
            let thinned = each(sunk.below_an_inner_loop & !genome.whole);
            changes.extend(thinned.map(|x| Change::Raise(flag(x))));
        }
        let small = each(sunk.below_a_loop & !(genome.whole & self.task.space.small))
            .filter(|&x| bytes[x] < self.task.room);
        changes.extend(small.map(|x| Change::Whole(flag(x))));
        for change in changes {
            if self.is_spent() {
                return false;
            }
            self.offer_shrunk(best, best.genome.changed(change), None);
        }
        best.score < before
    }

    /// Tries loops where there are none: of the array's size, or as thin as a burst.
    fn add_loop(&mut self, best: &mut Candidate) -> bool {
        let (before, space) = (best.score, self.task.space);
        for variable in self.variables(&best.genome, false) {
            if self.is_spent() {
                return false;
            }
            let (genome, whole) = (best.genome.clone(), space.whole(variable));
            let size = space.classes[variable / 2].thinnest.max(if self.is_timed {
                space.side
            } else {
                1
            });
            let rung = space.rung_of_size(variable, size);
            self.offer(
                best,
                genome.with_rung(variable, if rung < whole { rung } else { whole / 2 }),
            );
        }
        best.score < before
    }
}
