//! The simulator's fast paths against its plain ones. The Python tests compare it with the reference.

mod random_graphs;

use fuseplan_common::ids::TensorId;
use fuseplan_common::meter::unstopped;
use fuseplan_contest::schedule::{Config, Order, Traversal};
use fuseplan_contest::sim::{Analysis, Pricer, Results, Scratch, Subgraph};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use random_graphs::random_graph;

/// Also checks that memory reused from other graphs leaves no trace in an analysis or a price.
fn subgraphs(
    count: usize,
    longest: i64,
    native: i64,
) -> impl Iterator<Item = (Subgraph, Vec<[i64; 3]>)> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(longest as u64);
    let (mut scratch, mut reused, mut pricer) =
        (Scratch::default(), Analysis::default(), Pricer::default());
    let attempts = std::iter::repeat_with(move || {
        let size = rng.random_range(1..=5);
        let graph = random_graph(&mut rng, size, longest, native);
        let ops: Vec<i64> = (0..size as i64).collect();
        let resident: Vec<TensorId> = graph.tensors().filter(|_| rng.random_bool(0.05)).collect();
        let produced = graph.tensors().filter(|&tensor| graph.producer(tensor).is_some());
        let retain: Vec<i64> =
            produced.filter(|_| rng.random_bool(0.07)).map(|t| t.0.into()).collect();
        let subgraph = unstopped(|meter| {
            Subgraph::new(&graph, &ops, &resident, &retain, &mut Scratch::default(), meter)
        });
        let filled = unstopped(|meter| {
            reused.fill(&graph, ops, resident, retain, |_| true, &mut scratch, meter)
        });
        assert_eq!(filled.is_ok(), subgraph.is_ok());
        let subgraph = subgraph.ok()?;
        let sizes = || 1..=native;
        let configs: Vec<_> = sizes()
            .flat_map(|w| sizes().flat_map(move |h| sizes().map(move |k| [w, h, k])))
            .collect();
        let [w, h, k] = configs[rng.random_range(0..configs.len())];
        let (config, order) = (Config { w, h, k }, Order::Named(Traversal::RowSnake));
        assert_eq!(
            unstopped(|meter| pricer.price(&reused, config, order, meter)).ok(),
            unstopped(|meter| subgraph.price(config, order, meter)).ok()
        );
        Some((subgraph, configs))
    });
    attempts.flatten().take(count)
}

fn price_all(
    subgraph: &Subgraph,
    configs: &[[i64; 3]],
    traversal: Traversal,
) -> (Vec<f64>, Vec<i64>, Vec<u8>) {
    let count = configs.len();
    let (mut latencies, mut working_sets, mut statuses) =
        (vec![0.0; count], vec![0; count], vec![0; count]);
    let results = Results {
        latencies: &mut latencies,
        working_sets: &mut working_sets,
        statuses: &mut statuses,
    };
    unstopped(|meter| subgraph.price_many(configs, |&config| config, traversal, results, meter));
    (latencies, working_sets, statuses)
}

#[test]
fn a_batch_gives_the_bits_of_single_prices() {
    for (subgraph, configs) in subgraphs(300, 14, 6) {
        for traversal in Traversal::ALL {
            let (latencies, working_sets, statuses) = price_all(&subgraph, &configs, traversal);
            for (row, &[w, h, k]) in configs.iter().enumerate() {
                match unstopped(|meter| {
                    subgraph.price(Config { w, h, k }, Order::Named(traversal), meter)
                }) {
                    Ok(cost) => assert_eq!(
                        (cost.latency.to_bits(), cost.working_set as i64, 0),
                        (latencies[row].to_bits(), working_sets[row], statuses[row])
                    ),
                    Err(error) => assert_eq!(
                        (error.code as u8, f64::INFINITY),
                        (statuses[row], latencies[row])
                    ),
                }
            }
        }
    }
}

#[test]
fn occupants_add_up_to_the_working_set() {
    for (subgraph, _) in subgraphs(2000, 14, 6) {
        let Some(best) = unstopped(|meter| subgraph.best(meter)) else { continue };
        let occupants =
            subgraph.analysis().occupants_at(subgraph.analysis().tiling(best.config).unwrap());
        assert_eq!(occupants.iter().map(|occupant| occupant.size).sum::<u64>(), best.working_set);
    }
}

#[test]
fn best_is_the_best_of_all_configs() {
    let mut solved = 0;
    for (subgraph, configs) in
        subgraphs(3000, 12, 6).chain(subgraphs(600, 40, 12)).chain(subgraphs(40, 90, 28))
    {
        let analysis = subgraph.analysis();
        let priced: Vec<_> = Traversal::ALL
            .into_iter()
            .flat_map(|traversal| {
                price_all(&subgraph, &configs, traversal).0.into_iter().zip(&configs)
            })
            .filter(|(latency, _)| latency.is_finite())
            .collect();
        let least = priced.iter().map(|row| row.0).reduce(f64::min);
        let best = unstopped(|meter| subgraph.best(meter));
        assert_eq!(best.is_some(), least.is_some());
        let (Some(best), Some(least)) = (best, least) else { continue };
        assert!(
            best.exact && best.latency <= least * (1.0 + 1e-11),
            "{best:?} against {least}: {analysis:?}"
        );
        assert_eq!(
            unstopped(|meter| subgraph.price(best.config, Order::Named(best.traversal), meter))
                .unwrap()
                .latency,
            best.latency
        );
        let tied = priced.iter().filter(|row| row.0 <= least * (1.0 + 1e-13));
        let steps = tied.map(|&(_, &[w, h, k])| {
            analysis.step_count(analysis.tiling(Config { w, h, k }).unwrap())
        });
        assert_eq!(Some(best.steps), steps.min(), "{best:?}: {analysis:?}");
        solved += 1;
    }
    assert!(solved > 2000, "only {solved} subgraphs had a legal config");
}
