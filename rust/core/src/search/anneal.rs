//! Simulated annealing in one window.

use rand::distr::Open01;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::group::Score;
use super::moves::Editor;
use super::recombine::recombine;
use super::state::{Settler, State};
use super::transplant::Donors;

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
    donors: &Donors<'_>,
    run: Run,
    keep_going: &dyn Fn() -> bool,
) -> Option<State> {
    let window = settler.window;
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(run.seed);
    let mut current = settler.start()?;
    for _ in (0..run.moves / tune("TP", 1000.0) as u64 + 2).take_while(|_| keep_going()) {
        if let Some(mut other) = donors.transplant(window, &current, &mut rng)
            && settler.settle(&mut other, f64::INFINITY).is_some()
        {
            recombine(settler, &mut current, &other);
        }
    }
    let (mut best, mut trial, mut spare) = (current.clone(), State::default(), Vec::new());

    // Until everything fits, nothing else counts.
    let must_fit = !current.score.fits();
    let energy = |score: Score| if must_fit { score.misfit } else { score.latency };
    let scale =
        if must_fit { 1.0 } else { current.score.latency / f64::from(window.leading.count_ones()) };
    let mut temperature = scale * 10f64.powf(rng.random_range(tune("TLO", -1.2)..tune("THI", 0.3)));
    let cooling = tune("COOL", 0.03).powf(1.0 / run.moves as f64);

    let p = [
        ("P0", 35.0),
        ("P1", 70.0),
        ("P2", 0.0),
        ("P3", 40.0),
        ("P4", 8.0),
        ("P5", 4.0),
        ("P6", 2.0),
        ("P7", 5.0),
    ]
    .map(|(n, d)| tune(n, d) as u32);
    let mut ts = [[0u64; 5]; 14];
    let mut st = [0u64; 5];
    let (mut accepted, mut misses) = (0, 0);
    for count in 0..run.moves {
        if (count % 64 == 0 || settler.misses != misses) && !keep_going() {
            break;
        }
        misses = settler.misses;
        temperature *= cooling;
        trial.clone_from(&current);
        let mut editor =
            Editor { window, state: &mut trial, rng: &mut rng, spare: &mut spare, p, tags: 0 };
        let Some(at) = editor.focus() else { continue };
        let ok = editor.edit(at);
        let tg = if editor.tags < 16 {
            editor.tags as usize
        } else if editor.tags < 256 {
            12
        } else {
            13
        };
        ts[tg][0] += 1;
        if ok.is_none() {
            continue;
        }
        st[0] += 1;
        ts[tg][1] += 1;
        let slot = &current.slots[at];
        let local = match p[6] {
            _ if must_fit => 1.0,
            0 => 1.0,
            1 => (slot.score.latency / f64::from(slot.made.count_ones()) / scale).sqrt(),
            2 => (slot.score.latency / 3.0 / scale).sqrt(),
            _ => slot.score.latency / 3.0 / scale,
        };
        let most = energy(current.score) - local * temperature * rng.sample::<f64, _>(Open01).ln();
        let ceiling = if must_fit { f64::INFINITY } else { most };
        if settler.settle(&mut trial, ceiling).is_none() || energy(trial.score) > most {
            continue;
        }
        st[1] += 1;
        ts[tg][2] += 1;
        if trial.score == current.score {
            continue;
        }
        std::mem::swap(&mut current, &mut trial);
        accepted += 1;
        ts[tg][3] += 1;
        if current.score.latency < trial.score.latency - 0.05 * scale {
            ts[tg][4] += 1;
        }
        if accepted % HARVEST_EVERY == 0 || current.score.beats(best.score) {
            recombine(settler, &mut best, &current);
            if must_fit && best.score.fits() {
                break;
            }
        }
    }
    let before = settler.start()?.score.latency;
    recombine(settler, &mut best, &current);
    if tune("LOG", 0.0) > 0.0 {
        eprintln!("TS {ts:?}");
        eprintln!(
            "LOG {} {} {:.3} {} {} {} {} {:.4} {:.4}",
            window.leading.count_ones(),
            run.moves,
            (temperature / tune("COOL", 0.03) / scale).log10(),
            st[0],
            st[1],
            accepted,
            settler.misses,
            (before - best.score.latency) / scale,
            (current.score.latency - before) / scale
        );
    }
    Some(best)
}
