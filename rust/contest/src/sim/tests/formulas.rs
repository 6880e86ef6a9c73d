//! The formulas for vectors against the plain paths, on every instruction set at hand.

use pulp::Arch;

use super::*;
use crate::testing::graphs;

/// Random configs of tangles whose named orders have a formula. Some break the prologue rule.
fn for_each_formula(count: usize, mut check: impl FnMut(&Analysis, &PriceTables, Tiling)) {
    let mut tables = PriceTables::default();
    for (analysis, mut rng) in tangles(count) {
        for longest in [4, 8, 24] {
            let [w, h] = [(); 2].map(|()| rng.random_range(1..=longest));
            let tiling = Tiling { w, h, k: rng.random_range(1..=analysis.limits.most_k) };
            tables.fill(&analysis, tiling, &mut Vec::new());
            if !analysis.is_uniform() && tables.has_formula(&analysis) {
                check(&analysis, &tables, tiling);
            }
        }
    }
}

#[test]
fn zones_cost_what_their_classes_do() {
    let (mut scratch, mut checked) = (Default::default(), 0);
    for_each_formula(4000, |analysis, tables, tiling| {
        for traversal in Traversal::ALL {
            let by_zone = tables.zones.total(tiling, traversal);
            let by_class = unstopped(|meter| {
                let order = Order::Named(traversal);
                tables.mixed.total::<false>(analysis, tiling, order, &mut scratch, meter)
            });
            assert!((by_zone - by_class).abs() <= TIE * by_class, "{by_zone} {by_class}");
        }
        checked += 1;
    });
    assert!(checked > 4000, "only {checked} had a formula");
}

fn price_all(
    arch: Arch,
    subgraph: &Subgraph,
    configs: &[[i64; 3]],
    traversal: Traversal,
) -> (Vec<f64>, Vec<i64>, Vec<u8>) {
    let rows = configs.len();
    let mut found = (vec![0.0; rows], vec![-1; rows], vec![u8::MAX; rows]);
    let (latencies, working_sets, statuses) = &mut found;
    let results = Results { latencies, working_sets, statuses };
    unstopped(|meter| subgraph.price_many_on(arch, configs, |&row| row, traversal, results, meter));
    found
}

/// Those that this processor has.
fn instruction_sets() -> Vec<Arch> {
    let sets = [
        Some(Arch::Scalar),
        #[cfg(target_arch = "x86_64")]
        pulp::x86::V3::try_new().map(Arch::V3),
        Some(Arch::new()),
    ];
    sets.into_iter().flatten().collect()
}

#[test]
fn every_instruction_set_gives_the_bits_of_single_prices() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
    let graphs = std::iter::repeat_with(move || graphs::tiny(&mut rng, 3)).take(300);
    let tiny = graphs.filter_map(|graph| unstopped(|meter| whole(&graph, meter)));
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut legal = 0;
    for subgraph in tiny.chain(tangles(200).map(|(analysis, _)| analysis.into())) {
        // Long runs of one regime, a scatter of all, and some that are illegal.
        let most = subgraph.analysis().hardware.native_w.into();
        let (least, most) = *[(1, 2), (1, most), (0, most + 1)].choose(&mut rng).unwrap();
        let configs: Vec<_> = (0..rng.random_range(1..300))
            .map(|_| [(); 3].map(|()| rng.random_range(least..=most)))
            .collect();
        let traversal = *Traversal::ALL.choose(&mut rng).unwrap();
        let single = |&[w, h, k]: &[i64; 3]| {
            let order = Order::Named(traversal);
            match unstopped(|meter| subgraph.try_price(Config { w, h, k }, order, meter)) {
                Ok(cost) => (cost.latency, cost.working_set as i64, 0),
                Err(fault) => (f64::INFINITY, fault.working_set() as i64, fault.code() as u8),
            }
        };
        let expected: (Vec<_>, Vec<_>, Vec<_>) = configs.iter().map(single).collect();
        legal += expected.2.iter().filter(|&&status| status == 0).count();
        for arch in instruction_sets() {
            assert_eq!(price_all(arch, &subgraph, &configs, traversal), expected, "{arch:?}");
        }
    }
    assert!(legal > 10_000, "only {legal} configs were legal");
}

#[test]
fn walks_find_the_best_of_all_configs() {
    let (mut pricer, mut solved) = (Pricer::default(), 0);
    let few = tangles(usize::MAX).filter(|(analysis, _)| (2..=4).contains(&analysis.groups.len()));
    for (mut analysis, mut rng) in few.take(150) {
        analysis.hardware.capacity = rng.random_range(200..3000);
        let sizes = |most: u32| 1..=i64::from(most);
        let tiles = sizes(24).flat_map(|w| sizes(24).map(move |h| (w, h)));
        let configs: Vec<_> = tiles
            .flat_map(|(w, h)| sizes(analysis.limits.most_k).map(move |k| [w, h, k]))
            .collect();
        let best = unstopped(|meter| pricer.best(&analysis, Thoroughness::Exact, meter));
        let subgraph = Subgraph::from(analysis);
        let latencies =
            Traversal::ALL.map(|order| price_all(Arch::new(), &subgraph, &configs, order).0);
        let least = latencies.concat().into_iter().fold(f64::INFINITY, f64::min);
        assert_eq!(best.is_some(), least.is_finite());
        if let Some(best) = best {
            assert!(
                best.exact && (best.latency - least).abs() <= 1e-11 * least,
                "{best:?} {least}"
            );
            solved += 1;
        }
    }
    assert!(solved > 100, "only {solved} had a legal config");
}
