//! Explanations against figures worked out on paper, and against the evaluator on random graphs.

use fuseplan_common::ids::OpId;
use fuseplan_common::meter::unstopped;
use fuseplan_common::progress::Unwatched;
use fuseplan_common::stop::Budget;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::*;
use crate::schedule::{Code, Config, OwnedAction, Traversal};
use crate::search::{Baseline, Options, baseline, solve};
use crate::sim::is_close;
use crate::testing::graphs::{self, GraphDraft};

fn action(ops: &[i64], [w, h, k]: [i64; 3]) -> Action<'_> {
    Action { ops, config: Config { w, h, k }, retain: &[], order: Order::Named(Traversal::Raster) }
}

/// The worked example of `docs/contest/rules.md`, with its schedule.
fn dense_layer() -> (Graph, [Action<'static>; 1]) {
    let mut draft = GraphDraft::default();
    let [input, weight, bias] = [(100, 96), (96, 128), (1, 128)].map(|(h, w)| draft.tensor(h, w));
    let product = draft.matmul(input, weight, 640.0);
    draft.pointwise(&[product, bias], 50.0);
    (draft.on(17_000, 16.0, &[64, 64, 96]), [action(&[0, 1], [64, 64, 48])])
}

#[test]
fn the_worked_example_has_its_time_traffic_and_room() {
    let (graph, actions) = dense_layer();
    let mut figures = unstopped(|meter| explain(&graph, &actions, meter)).unwrap().remove(0);
    let time = figures.time;
    assert_eq!((time.compute, time.memory), (2760.0, 3552.0));
    assert_eq!((time.compute_bound, time.compute_bound_steps), (640.0, 2));
    assert_eq!((time.memory_bound, time.memory_bound_steps), (2952.0, 6));
    // The lower tiles fill 36 of their 64 rows.
    assert_eq!((figures.padding(), figures.recomputed()), (2.0 * 690.0 * 28.0 / 64.0, 0.0));

    figures.tensors.sort_by_key(|tensor| tensor.member.id);
    let traffic: Vec<_> = figures.tensors.iter().map(|t| (t.transfers, t.moved)).collect();
    assert_eq!(traffic, [(8, 19_200), (8, 24_576), (4, 256), (0, 0), (4, 12_800)]);
    let room: Vec<_> = figures.tensors.iter().map(|tensor| tensor.working_set).collect();
    assert_eq!((&room[..3], room[3] + room[4]), (&[3072, 3072, 64][..], 4096));
}

#[test]
fn the_worked_examples_timeline_is_coarser_with_fewer_spans() {
    let (graph, actions) = dense_layer();
    let durations = |most| -> Vec<_> {
        unstopped(|meter| timeline(&graph, &actions, most, meter)).unwrap()[0]
            .iter()
            .map(|s| s.time.duration())
            .collect()
    };
    assert_eq!(durations(8), [384.0, 644.0, 384.0, 644.0, 320.0, 448.0, 320.0, 448.0]);
    assert_eq!(durations(4), [1028.0, 1028.0, 768.0, 768.0]);
    assert_eq!(durations(2), [2056.0, 1536.0]);
}

/// Three Pointwise ops in a row, the last of which also reads the first one's output.
fn skip_connection() -> Graph {
    let mut draft = GraphDraft::default();
    let input = draft.tensor(32, 32);
    let first = draft.pointwise(&[input], 1.0);
    let second = draft.pointwise(&[first], 1.0);
    draft.pointwise(&[second, first], 1.0);
    draft.on(800, 1.0, &[16, 16])
}

#[test]
fn an_op_that_runs_again_is_all_recomputation() {
    let actions = [action(&[0, 1], [16, 16, 1]), action(&[0, 2], [16, 16, 1])];
    let figures = unstopped(|meter| explain(&skip_connection(), &actions, meter)).unwrap();
    assert_eq!([figures[0].recomputed(), figures[1].recomputed()], [0.0, 4.0]);
}

#[test]
fn each_way_to_fuse_gives_its_latency_or_the_rule_that_stops_it() {
    let actions = [&[0], &[1], &[2]].map(|ops| action(ops, [16, 16, 1]));
    let outcomes = |pair: [u32; 2]| -> Vec<_> {
        let verdict =
            unstopped(|meter| why_not_fused(&skip_connection(), &actions, pair.map(OpId), meter));
        let outcome = |Attempt { how, outcome, .. }| {
            (how, outcome.map(|found| found.latency / 1024.0).map_err(|error| error.code))
        };
        verdict.unwrap().attempts.into_iter().map(outcome).collect()
    };
    // Latencies are in transfers of one tensor. Op 2 needs op 0's output, which is too large to keep.
    assert_eq!(outcomes([0, 1]), [("merge", Err(Code::OutOfMemory)), ("recompute", Ok(7.0))]);
    assert_eq!(outcomes([1, 2]), [("merge", Ok(4.0))]);
    let around_op_1 = [("merge", Err(Code::InputUnavailable)), ("merge_between", Ok(2.0))];
    assert_eq!(outcomes([0, 2])[..2], around_op_1);
}

/// The module's own assertions compare every part and every regrouping with the evaluator.
#[test]
fn random_schedules_are_explained_in_full_and_regrouped_legally() {
    let (mut regrouped, mut refused) = (0, 0);
    for seed in 0..1000 {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let graph = graphs::tiny(&mut rng, 7);
        let schedule = if seed % 2 == 0 {
            unstopped(|meter| baseline(&graph, Baseline::Unfused, meter))
        } else {
            // Without operand fusion, the solver retains more often.
            let budget = Budget { time: None, iterations: Some(300) };
            let options =
                Options { budget, seed, threads: Some(1), operand_fusion: false, initial: None };
            solve(&graph, &options, &mut Unwatched).unwrap().map(|solution| solution.schedule)
        };
        let Ok(schedule) = schedule else { continue };
        let owned: Vec<_> = schedule.iter().map(OwnedAction::from).collect();
        let actions: Vec<_> = owned.iter().map(OwnedAction::as_action).collect();

        let figures = unstopped(|meter| explain(&graph, &actions, meter)).unwrap();
        let spans =
            unstopped(|meter| timeline(&graph, &actions, rng.random_range(1..40), meter)).unwrap();
        for ((planned, figures), spans) in schedule.iter().zip(figures).zip(spans) {
            assert!(is_close(figures.ops.iter().map(|op| op.latency).sum(), planned.latency));
            assert!(is_close(spans.iter().map(|s| s.time.duration()).sum(), planned.latency));
        }
        let pair = [(); 2].map(|()| OpId(rng.random_range(0..graph.op_count() as u32)));
        for attempt in
            unstopped(|meter| why_not_fused(&graph, &actions, pair, meter)).unwrap().attempts
        {
            assert!(pair.iter().all(|op| attempt.ops.contains(op)), "seed {seed}: {attempt:?}");
            *(if attempt.outcome.is_ok() { &mut regrouped } else { &mut refused }) += 1;
        }
    }
    assert!(regrouped > 100 && refused > 50, "{regrouped} regrouped and {refused} refused");
}
