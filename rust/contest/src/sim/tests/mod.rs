//! The paths for many sink shapes against the plain ones: their results, and their counted work.

mod formulas;

use std::collections::HashMap;

use fuseplan_common::meter::{Meter, Metered, unstopped};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::grid::{Bands, TileClass};
use super::mixed::{Charge, Mixed, Term, TileWork, Tour};
use super::regimes::{RegimeRooms, regimes};
use super::tables::PriceTables;
use super::work::Work;
use super::*;
use crate::explain::explain;
use crate::graph::Graph;
use crate::problem::{Hardware, OpType, Problem};
use crate::schedule::{Action, Config, Order, Traversal};

#[derive(Default)]
struct Draft(Problem);

impl Draft {
    fn tensor(&mut self, height: i64, width: i64) -> i64 {
        self.0.heights.push(height);
        self.0.widths.push(width);
        self.0.widths.len() as i64 - 1
    }

    fn op(&mut self, kind: OpType, inputs: &[i64], [height, width]: [i64; 2], cost: f64) -> i64 {
        let output = self.tensor(height, width);
        self.0.inputs.push(inputs.iter().copied());
        self.0.outputs.push([output]);
        self.0.op_types.push(kind);
        self.0.base_costs.push(cost);
        output
    }

    fn graph(self, capacity: i64, native: i64) -> Graph {
        Graph::new(self.0, Hardware::new(capacity, 1.0, &[native; 2]).unwrap()).unwrap()
    }
}

fn whole(graph: &Graph, meter: &mut Meter) -> Metered<Option<Subgraph>> {
    let ops: Vec<_> = (0..graph.op_count() as i64).collect();
    Ok(Subgraph::new(graph, &ops, &[], &[], &mut Scratch::default(), meter)?.ok())
}

/// Ops of a few extents that share many inputs, so that one slice serves sinks of several shapes.
fn tangles(count: usize) -> impl Iterator<Item = (Analysis, Xoshiro256PlusPlus)> {
    let tangle = |seed| {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let extents: Vec<_> =
            (0..rng.random_range(3..7)).map(|_| rng.random_range(1..25)).collect();
        let mut draft = Draft::default();
        let link = draft.tensor(1, 1);
        for _ in 0..rng.random_range(3..25) {
            let [h, w, k, other] = [(); 4].map(|()| *extents.choose(&mut rng).unwrap());
            let mut input = |h, w| {
                let fits = |&t: &usize| (draft.0.heights[t], draft.0.widths[t]) == (h, w);
                let found = (0..draft.0.widths.len()).filter(fits).find(|_| rng.random_bool(0.7));
                found.map_or_else(|| draft.tensor(h, w), |tensor| tensor as i64)
            };
            let mut inputs = vec![input(h, k), input(k, w), input(other, k), input(h, w)];
            let cost = *[0.0, 3.0, 20.0, 150.0].choose(&mut rng).unwrap();
            if rng.random_bool(0.5) {
                inputs = vec![draft.op(OpType::MatMul, &inputs[..2], [h, w], cost)];
            }
            inputs.retain(|_| rng.random_bool(0.7));
            inputs.push(link);
            draft.op(OpType::Pointwise, &inputs, [h, w], cost);
        }
        let graph = draft.graph(1 << 40, 24);
        Some((unstopped(|meter| whole(&graph, meter))?.analysis().clone(), rng))
    };
    (0..).filter_map(tangle).take(count)
}

/// The named orders, a shuffled one, and raster order and a column snake with a few tiles swapped.
fn for_each_tour(count: usize, mut check: impl FnMut(&Mixed, Tour<'_>)) {
    for (analysis, mut rng) in tangles(count) {
        // The prologue rule is left out: it would refuse most of the hard cases.
        let [w, h] = [(); 2].map(|()| rng.random_range(1..9));
        let tiling = Tiling { w, h, k: rng.random_range(1..=analysis.limits.most_k) };
        let (mut mixed, mut bands) = (Mixed::default(), Bands::default());
        mixed.reset(&analysis);
        analysis.for_each_item(tiling, &mut Vec::new(), |item| mixed.add(&analysis, &item));
        bands.fill(&analysis, tiling);
        let [rows, columns] = analysis.grid(tiling).map(u64::from);
        let lists = Traversal::ALL.map(|traversal| {
            let tiles = (0..rows * columns).map(|at| traversal.tile_at(at, rows, columns));
            let mut tiles: Vec<_> = tiles.map(|(i, j)| (i * columns + j) as i64).collect();
            let swaps = if traversal == Traversal::RowSnake { tiles.len() } else { 2 };
            tiles.partial_shuffle(&mut rng, swaps);
            tiles
        });
        let listed = lists.iter().map(|tiles| Order::Explicit(tiles));
        for order in Traversal::ALL.map(Order::Named).into_iter().chain(listed) {
            check(&mixed, Tour { analysis: &analysis, tiling, bands: &bands, order });
        }
    }
}

fn for_each_class(tour: Tour<'_>, visit: impl FnMut(TileClass)) {
    unstopped(|meter| tour.bands.for_each_class(tour.order, 1, meter, visit));
}

#[test]
fn a_sweep_gives_each_class_the_steps_that_it_has_alone() {
    for_each_tour(1500, |mixed, tour| {
        let runs = |tile: &TileWork| {
            let mut runs = Vec::new();
            tile.for_each_run(tour.analysis, tour.tiling, |count, work| {
                runs.extend([count.into(), work.compute, work.moved]);
            });
            runs
        };
        let (mut tiles, mut alone) = (0, TileWork::default());
        let check = |class: TileClass, swept: &TileWork| {
            alone.fill(mixed, tour.analysis, tour.tiling, (class.tile, class.previous));
            let (swept, alone) = (runs(swept), runs(&alone));
            assert_eq!(swept.len(), alone.len());
            assert!(swept.iter().zip(&alone).all(|(&a, &b)| is_close(a, b)), "{swept:?} {alone:?}");
            tiles += class.count;
        };
        unstopped(|meter| mixed.sweep(tour, &mut TileWork::default(), meter, check));
        assert_eq!(tiles, tour.analysis.grid(tour.tiling).map(u64::from).iter().product());
    });
}

#[test]
fn totals_by_line_are_the_totals_by_class() {
    type Totals = HashMap<(usize, bool, u64), u64>;
    fn add(totals: &mut Totals, term: &Term, charge: Charge, work: Work, tiles: u64) {
        if tiles > 0 {
            let key = (term.needs.start, charge == Charge::Last, work.moved as u64);
            *totals.entry(key).or_default() += tiles;
        }
    }
    for_each_tour(500, |mixed, tour| {
        let (mut by_line, mut by_class) = (Totals::new(), Totals::new());
        unstopped(|meter| {
            mixed.total_by_lines(tour, meter, |t, c, w, tiles| add(&mut by_line, t, c, w, tiles))
        });
        for_each_class(tour, |TileClass { count, tile, previous }| {
            let pay = |t: &Term, c, w| add(&mut by_class, t, c, w, count);
            mixed.for_each_charge(tour.analysis, tour.tiling, (tile, previous), pay);
        });
        assert_eq!(by_line, by_class);
    });
}

#[test]
fn steps_are_counted_as_they_are_played() {
    for_each_tour(500, |mixed, tour| {
        let (mut steps, mut tile) = (0, TileWork::default());
        for_each_class(tour, |class| {
            tile.fill(mixed, tour.analysis, tour.tiling, (class.tile, class.previous));
            tile.for_each_run(tour.analysis, tour.tiling, |n, _| {
                steps += u64::from(n) * class.count
            });
        });
        assert_eq!(tour.analysis.step_count(tour.tiling), steps.into());
    });
}

#[test]
fn running_sums_give_the_working_set_of_every_regime() {
    for (analysis, _) in tangles(500) {
        let (mut rooms, mut tables) = (RegimeRooms::default(), PriceTables::default());
        for tiling in regimes(&analysis).flat_map(|regime| [regime.least, regime.most]) {
            tables.fill(&analysis, tiling, &mut Vec::new());
            let room = unstopped(|meter| rooms.at(&analysis, tiling, meter));
            assert_eq!(room, tables.footprint.at(tiling));
        }
    }
}

/// Ragged MatMuls of three depths, ever taller and narrower, each with a bias for rows and columns.
fn staircase(sinks: i64, capacity: i64, native: i64) -> Graph {
    let mut draft = Draft::default();
    let link = draft.tensor(1, 1);
    for at in 0..sinks {
        let (h, w, k) = (5 * at + 6, 5 * (sinks - at) + 2, 2 + 3 * (at % 3));
        let [lhs, rhs, row, column] =
            [(h, k), (k, w), (h, 1), (1, w)].map(|(h, w)| draft.tensor(h, w));
        let product = draft.op(OpType::MatMul, &[lhs, rhs], [h, w], 9.0);
        draft.op(OpType::Pointwise, &[product, row, column, link], [h, w], 2.0);
    }
    draft.graph(capacity, native)
}

/// Twice the sink shapes may take four times the work, and cubic time would take eight.
fn assert_quadratic(work: impl Fn(i64, &mut Meter) -> Metered<()>) {
    let [half, full] = [60, 120].map(|n| unstopped(|meter| work(n, meter).map(|()| meter.used())));
    assert!((3 * half..5 * half).contains(&full), "from {half} to {full}");
}

#[test]
fn pricing_and_explaining_take_quadratic_work() {
    let config = Config { w: 2, h: 2, k: 2 };
    for traversal in Traversal::ALL.map(Some).into_iter().chain([None]) {
        assert_quadratic(|sinks, meter| {
            let graph = staircase(sinks, 1 << 40, 2);
            let subgraph = whole(&graph, meter)?.unwrap();
            let [rows, columns] = subgraph.analysis().grid(Tiling { w: 2, h: 2, k: 2 });
            let backwards: Vec<_> = (0..i64::from(rows * columns)).rev().collect();
            let order = traversal.map_or(Order::Explicit(&backwards), Order::Named);
            let ops: Vec<_> = (0..2 * sinks).collect();
            explain(&graph, &[Action { ops: &ops, config, retain: &[], order }], meter)?.unwrap();
            Ok(())
        });
    }
}

#[test]
fn finding_that_nothing_fits_takes_quadratic_work() {
    assert_quadratic(|sinks, meter| {
        let subgraph = whole(&staircase(sinks, sinks, 1 << 20), meter)?.unwrap();
        assert_eq!(subgraph.best(meter)?, None);
        Ok(())
    });
}

#[test]
fn the_only_config_that_fits_is_found_after_all_other_regimes() {
    let analyse = |capacity| unstopped(|meter| whole(&staircase(200, capacity, 1 << 20), meter));
    let least = |meter: &mut Meter| {
        Pricer::default().least_working_set(analyse(1).unwrap().analysis(), meter)
    };
    let least = unstopped(least).unwrap() as i64;
    let best = |capacity| unstopped(|meter| analyse(capacity).unwrap().best(meter));
    assert_eq!(best(least).unwrap().config, Config { w: 1, h: 1, k: 1 });
    assert_eq!(best(least - 1), None);
}

#[test]
fn an_evaluator_that_was_stopped_anywhere_gives_the_same_price_again() {
    let (graph, ops) = (staircase(40, 1 << 40, 2), Vec::from_iter(0..80));
    let (config, order) = (Config { w: 2, h: 2, k: 2 }, Order::Named(Traversal::RowSnake));
    let actions = [Action { ops: &ops, config, retain: &[], order }];
    let mut evaluator = Evaluator::default();
    let expected = unstopped(|meter| evaluator.evaluate(&graph, actions, meter));
    for polls in 0.. {
        let mut answers = 0..polls;
        let mut keep_going = || answers.next().is_some();
        if evaluator.evaluate(&graph, actions, &mut Meter::new(&mut keep_going)).is_ok() {
            return assert!(polls > 20, "it asked only {polls} times");
        }
        assert_eq!(unstopped(|meter| evaluator.evaluate(&graph, actions, meter)), expected);
    }
}
