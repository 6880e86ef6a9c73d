//! Simulated annealing in one window.

use rand::distr::Open01;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::group::Score;
use super::moves::Editor;
use super::recombine::recombine;
use super::state::{Settler, State};

/// How many accepted moves pass between looks for regions that beat the best.
const HARVEST_EVERY: u32 = 16;

#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    pub seed: u64,
    pub moves: u64,
}

pub(super) fn tune(name: &str, default: f64) -> f64 {
    std::env::var(name).ok().and_then(|v| v.parse().ok()).unwrap_or(default)
}

/// The best state found, which may be the window's own.
pub(super) fn anneal(
    settler: &mut Settler<'_, '_>,
    run: Run,
    keep_going: &dyn Fn() -> bool,
) -> Option<State> {
    let window = settler.window;
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(run.seed);
    let mut current = settler.start()?;
    let (mut best, mut trial, mut spare) = (current.clone(), State::default(), Vec::new());

    // Until everything fits, nothing else counts.
    let must_fit = !current.score.fits();
    let energy = |score: Score| if must_fit { score.misfit } else { score.latency };
    let scale =
        if must_fit { 1.0 } else { current.score.latency / f64::from(window.leading.count_ones()) };
    let mut temperature = scale * 10f64.powf(rng.random_range(tune("TLO", -1.7)..tune("THI", 0.0)));
    let cooling = tune("COOL", 0.03).powf(1.0 / run.moves as f64);

    let p = [
        ("P0", 35.0),
        ("P1", 40.0),
        ("P2", 0.0),
        ("P3", 0.0),
        ("P4", 0.0),
        ("P5", 0.0),
        ("P6", 0.0),
        ("P7", 0.0),
    ]
    .map(|(n, d)| tune(n, d) as u32);
    let (mut accepted, mut misses) = (0, 0);
    for count in 0..run.moves {
        if (count % 64 == 0 || settler.misses != misses) && !keep_going() {
            break;
        }
        misses = settler.misses;
        temperature *= cooling;
        trial.clone_from(&current);
        let mut editor = Editor { window, state: &mut trial, rng: &mut rng, spare: &mut spare, p };
        if editor.edit().is_none() {
            continue;
        }
        let most = energy(current.score) - temperature * rng.sample::<f64, _>(Open01).ln();
        let ceiling = if must_fit { f64::INFINITY } else { most };
        if settler.settle(&mut trial, ceiling).is_none() || energy(trial.score) > most {
            continue;
        }
        if trial.score == current.score {
            if p[2] > 0 {
                std::mem::swap(&mut current, &mut trial);
            }
            continue;
        }
        std::mem::swap(&mut current, &mut trial);
        accepted += 1;
        if accepted % HARVEST_EVERY == 0 || current.score.beats(best.score) {
            recombine(settler, &mut best, &current);
            if must_fit && best.score.fits() {
                break;
            }
        }
    }
    recombine(settler, &mut best, &current);
    Some(best)
}
