mod cases;
mod graphs;
mod optimum;

use std::ops::Range;

use rand::SeedableRng;
use rand_xoshiro::Xoshiro256PlusPlus;

use super::forest::{Forest, Payers};
use super::reach::Reach;
use super::tariff::{Sharing, Tariff};
use super::*;

const AMPLE_WORK: u64 = 1 << 30;

/// One pass, so that no tariff hides behind a stronger one or behind the simple bound.
fn pass(graph: &Graph, payers: Payers, tariffs: &[Tariff], work: u64) -> f64 {
    let mut keep_going = || true;
    let meter = &mut Meter::new(&mut keep_going);
    let reach = Reach::new(graph, meter).unwrap();
    let forest = Forest::new(graph, &reach, payers, meter).unwrap();
    pass::bound(&forest, tariffs, work, meter).unwrap()
}

/// Checks every kind of pass against a latency that some schedule has, and returns the full bound.
fn assert_all_below(graph: &Graph, latency: f64, seed: u64) -> f64 {
    let tariffs = [Sharing::ByCount, Sharing::ByRoom].map(|sharing| {
        let inner = [(0.3, 0.3), (0.2, 0.6)].map(|(early, last)| Tariff { early, last, sharing });
        [&Tariff::corners(sharing)[..], &inner].concat()
    });
    let holds = |bound: f64| bound <= latency * (1.0 + 1e-12);
    for tariffs in tariffs.iter().flat_map(|all| all.chunks(1).chain([&all[..]])) {
        for payers in [Payers::One, Payers::OnePerOutput] {
            for work in [0, 200, AMPLE_WORK] {
                let bound = pass(graph, payers, tariffs, work);
                assert!(holds(bound), "seed {seed}: {bound} > {latency}, {payers:?}, {tariffs:?}");
            }
        }
    }
    let bound = lower_bound(graph, Effort::Full, &mut || true);
    assert!(holds(bound), "seed {seed}: {bound} > {latency}");
    bound
}

fn check_against_brute_force(seeds: Range<u64>, most_ops: usize) {
    let (mut met, mut refuted) = (0, 0);
    for seed in seeds.clone() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let graph = graphs::tiny(&mut rng, most_ops);
        let best = optimum::optimum(&graph, &mut rng);
        let bound = assert_all_below(&graph, best, seed);
        let is_new = graph.simple_bound() < bound * (1.0 - 1e-9);
        met += usize::from(is_new && best.is_finite() && best <= bound * (1.0 + 1e-12));
        refuted += usize::from(bound.is_infinite());
    }
    // An overcharge shows only where the bound is otherwise tight.
    let count = seeds.count();
    assert!(met > count / 10 && refuted > count / 20, "{met} met, {refuted} refuted of {count}");
}

#[test]
fn no_pass_exceeds_the_optimum() {
    check_against_brute_force(0..600, 3);
    check_against_brute_force(600..750, 5);
}

#[test]
#[ignore = "takes minutes, even with --release"]
fn no_pass_exceeds_the_optimum_of_many_more_graphs() {
    check_against_brute_force(1_000..61_000, 4);
    check_against_brute_force(61_000..71_000, 6);
}
