//! A group's trials in one run of words, since waiting for memory is most of the time that a known
//! trial takes.
//!
//! A trial is a header, its facts and its offers. An offer is a quote, the number of tensors that it
//! retains, and those.

use fuseplan_common::ids::{OpId, TensorId};

use super::candidate::Candidate;
use super::quote::Quote;
use super::state::{Fact, RuleState};

/// How many trials of one group are kept, for different facts.
const MOST_KEPT: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Verdict {
    pub tries: usize,
    /// Whether larger groups are worth trying.
    pub may_grow: bool,
}

/// The newest trial comes last.
#[derive(Clone, Debug, Default)]
pub(super) struct TrialLog(Box<[u32]>);

struct Trial<'a> {
    verdict: Verdict,
    facts: &'a [Fact],
    offers: &'a [u32],
    /// Where it ends in the log.
    end: usize,
}

impl TrialLog {
    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    #[inline]
    pub fn touch(&self) {
        const WORDS_A_LINE: usize = 16;
        let words = self.0.iter().step_by(WORDS_A_LINE).take(3);
        std::hint::black_box(words.fold(0, |all, word| all | word));
    }

    /// The log with one more trial. If it is full, that replaces the newest.
    pub fn with(&self, verdict: Verdict, facts: &[Fact], offered: &[Candidate]) -> Self {
        let kept = self.trials().take(MOST_KEPT - 1).last().map_or(0, |trial| trial.end);
        let mut offers = Vec::new();
        for Candidate { retain, best, .. } in offered {
            offers.extend(best.to_words());
            offers.push(retain.len() as u32);
            offers.extend(retain.iter().map(|tensor| tensor.0));
        }
        let header = [verdict.tries, verdict.may_grow.into(), facts.len(), offers.len()];
        let header = header.map(|number| number as u32);
        Self([&self.0[..kept], &header, facts.as_flattened(), &offers].concat().into())
    }

    /// If a trial's facts hold in `state`, adds its offers to `found`.
    #[inline]
    pub fn replay(
        &self,
        state: &RuleState,
        ops: &[OpId],
        found: &mut Vec<Candidate>,
    ) -> Option<Verdict> {
        let Trial { verdict, mut offers, .. } =
            self.trials().find(|trial| state.agrees_with(trial.facts))?;
        while let Some((&quote, [count, rest @ ..])) = offers.split_first_chunk() {
            let retain;
            (retain, offers) = rest.split_at(*count as usize);
            found.push(Candidate {
                ops: ops.into(),
                retain: retain.iter().copied().map(TensorId).collect(),
                best: Quote::from_words(quote),
            });
        }
        Some(verdict)
    }

    #[inline]
    fn trials(&self) -> impl Iterator<Item = Trial<'_>> {
        let mut rest = &*self.0;
        std::iter::from_fn(move || {
            let (header, body) = rest.split_first_chunk::<4>()?;
            let [tries, may_grow, fact_count, offer_words] = header.map(|word| word as usize);
            let facts = &body.as_chunks().0[..fact_count];
            let offers;
            (offers, rest) = body[facts.as_flattened().len()..].split_at(offer_words);
            let verdict = Verdict { tries, may_grow: may_grow == 1 };
            Some(Trial { verdict, facts, offers, end: self.0.len() - rest.len() })
        })
    }
}
