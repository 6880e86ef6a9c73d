mod cases;
mod graphs;
mod optimum;

use std::ops::Range;

use rand::SeedableRng;
use rand_xoshiro::Xoshiro256PlusPlus;

use super::*;

const AMPLE_WORK: u64 = 1 << 30;

/// One pass, so that no tariff hides behind a stronger one or behind the simple bound.
fn pass(graph: &Graph, tariffs: &[Tariff], work: u64) -> f64 {
    let mut keep_going = || true;
    let meter = &mut Meter::new(&mut keep_going);
    let forest = Forest::new(graph, meter).unwrap();
    let standings = zones::standings(&forest, meter).unwrap();
    pass::bound(&forest, &standings, tariffs, work, meter).unwrap()
}

fn check_against_brute_force(seeds: Range<u64>, most_ops: usize) {
    let tariffs: Vec<Tariff> = [Sharing::ByCount, Sharing::ByRoom]
        .into_iter()
        .flat_map(|sharing| {
            let inner =
                [(0.3, 0.3), (0.2, 0.6)].map(|(early, last)| Tariff { early, last, sharing });
            Tariff::corners(sharing).into_iter().chain(inner)
        })
        .collect();
    let (mut met, mut refuted) = (0, 0);
    for seed in seeds.clone() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let graph = graphs::tiny(&mut rng, most_ops);
        let best = optimum::optimum(&graph, &mut rng);
        let holds = |bound: f64| bound <= best * (1.0 + 1e-12);
        for tariffs in tariffs.chunks(1).chain(tariffs.chunks(5)) {
            for work in [0, 200, AMPLE_WORK] {
                let bound = pass(&graph, tariffs, work);
                assert!(holds(bound), "seed {seed}: {bound} > {best}, {tariffs:?}, {graph:?}");
            }
        }
        let bound = lower_bound(&graph, Effort::Full, &mut || true);
        assert!(holds(bound), "seed {seed}: {bound} > {best}, {graph:?}");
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
