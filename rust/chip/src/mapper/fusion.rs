//! What fusing two ops of a mapping would give: to tell a user, and for the mapper to take.

use fuseplan_common::stop::{Budget, StopRule};
use rustc_hash::FxHashMap;

use super::catalog::Catalog;
use super::checks::{Refusal, checked, priced};
use super::constraints::Constraints;
use super::graph::{Set, awaited_within, closed, first_join, linked, may_be_kernel};
use super::objective::Objective;
use super::order::worth_sharing;
use super::searcher::Searcher;
use super::segment::Segment;
use super::splice::{Failure, MOST_OPS, Spliced};
use crate::bound::{Floor, MOST_KERNEL_OPS};
use crate::chip::{Bytes, Chip};
use crate::fault::Fault;
use crate::tree::Kernel;
use crate::workload::Workload;

/// How often a fusion is searched again with less room, if it cannot be given addresses.
const RETRIES: usize = 3;
/// The mapper tries no fusion of kernels further apart.
const FARTHEST: usize = 6;

/// On two ops in different kernels.
pub enum Verdict {
    /// The rules forbid it: nothing links them, an op between them awaits a tensor that another
    /// makes, or there are too many.
    Unlinked,
    Awaits {
        op: usize,
        tensor: usize,
    },
    TooMany {
        ops: usize,
    },
    /// It is not searched: they share no tensor and no op depends on both, the kernel would be too
    /// large, or they first meet in `op` by way of something that it awaits.
    Unrelated,
    TooLong {
        ops: usize,
        limit: usize,
    },
    MeetsLate {
        op: usize,
    },
    OutOfTime,
    NoRoom {
        ops: Vec<usize>,
        enough: Option<Bytes>,
    },
    /// The best mapping that was found, in which `ops` are one kernel.
    Fused {
        ops: Vec<usize>,
        kernels: Vec<Kernel>,
    },
}

/// A short and repeatable search. The error says why `kernels` are no legal mapping.
pub fn why_not_fused(
    workload: &Workload,
    chip: &Chip,
    objective: Objective,
    kernels: &[Kernel],
    pair: [usize; 2],
    budget: Budget,
) -> Result<Verdict, Fault> {
    let (stop, constraints) = (StopRule::start(budget), Constraints::default());
    let mapping = Spliced::new(workload, chip, kernels, &priced(workload, chip, kernels)?);
    let groups = match groups(workload, &mapping, pair) {
        Ok(groups) => groups,
        Err(verdict) => return Ok(verdict),
    };
    let weights = objective.weights(chip, Floor::of_workload(workload, chip).into());
    let mut searcher = Searcher::new(Catalog::new(workload, chip, &constraints), weights, &stop);
    let is_placed = checked(workload, chip, &constraints, kernels).is_ok();
    let (mut found, mut rooms) = (Vec::new(), Vec::new());
    for group in &groups {
        let ops = Vec::from_iter(group.iter().copied());
        for parts in mapping.layouts(group) {
            for _ in 0..=RETRIES {
                let new = match mapping.built(&mut searcher, parts.clone(), group, f64::INFINITY) {
                    Ok(new) => new,
                    Err(Failure::OutOfBudget) => return Ok(Verdict::OutOfTime),
                    Err(Failure::NoRoom(Some(enough))) => {
                        rooms.push((enough, ops.clone()));
                        break;
                    }
                    Err(_) => break,
                };
                let kernels = new.kernels();
                match checked(workload, chip, &constraints, &kernels) {
                    Err(Refusal::Illegal) => break,
                    Err(Refusal::Unplaced(own)) if is_placed => match new.query(own.kernel) {
                        Some(query) => searcher.catalog.tighten(query, &weights, own),
                        None => break,
                    },
                    _ => {
                        found.push((objective.rank(chip, new.totals()), ops.clone(), kernels));
                        break;
                    }
                }
            }
        }
    }
    let best = found.into_iter().reduce(|a, b| if b.0 < a.0 { b } else { a });
    Ok(match (best, rooms.into_iter().min()) {
        (Some((_, ops, kernels)), _) => Verdict::Fused { ops, kernels },
        (None, Some((enough, ops))) => Verdict::NoRoom { ops, enough: Some(enough) },
        (None, None) => Verdict::NoRoom { ops: groups[0].iter().copied().collect(), enough: None },
    })
}

/// The kernels to try, of which there is one at least.
fn groups(
    workload: &Workload,
    mapping: &Spliced<'_>,
    pair: [usize; 2],
) -> Result<Vec<Set>, Verdict> {
    let between = closed(workload, &pair.into());
    if let Some((op, tensor)) = awaited_within(workload, &between) {
        return Err(Verdict::Awaits { op, tensor });
    }
    if between.len() > MOST_KERNEL_OPS {
        return Err(Verdict::TooMany { ops: between.len() });
    }
    let join = first_join(workload, pair);
    let joined = join.map(|join| closed(workload, &[pair[0], pair[1], join].into()));
    let mut groups = Vec::new();
    for group in [&between].into_iter().chain(&joined).flat_map(|fewest| mapping.groups(fewest)) {
        if !groups.contains(&group) {
            groups.push(group);
        }
    }
    match join.zip(joined) {
        _ if !groups.is_empty() => Ok(groups),
        _ if !linked(workload, 0..workload.ops.len(), pair[0]).contains(&pair[1]) => {
            Err(Verdict::Unlinked)
        }
        None => Err(Verdict::Unrelated),
        Some((_, ops)) if ops.len() > MOST_OPS => {
            Err(Verdict::TooLong { ops: ops.len(), limit: MOST_OPS })
        }
        Some((op, _)) => Err(Verdict::MeetsLate { op }),
    }
}

/// Tries a fusion at each kind of boundary, the costliest first, and makes those that gain at all
/// the boundaries of their kind. `keep` is given each better mapping, and says if it does not do.
pub(super) fn take_gains(
    searcher: &mut Searcher<'_>,
    mut mapping: Spliced<'_>,
    keep: &mut dyn FnMut(Vec<Kernel>) -> Result<(), Refusal>,
) {
    for pairs in boundaries(&mut searcher.catalog, &mapping) {
        for _ in 0..=RETRIES {
            if !searcher.has_budget() {
                return;
            }
            let mut better: Option<Spliced<'_>> = None;
            for &pair in &pairs {
                let current = better.as_ref().unwrap_or(&mapping);
                if current.homes[pair[0]] != current.homes[pair[1]] {
                    let Some(new) = gain(searcher, current, pair) else { break };
                    better = Some(new);
                }
            }
            let Some(better) = better else { break };
            match keep(better.kernels()) {
                Ok(()) => {
                    mapping = better;
                    break;
                }
                Err(Refusal::Unplaced(own)) => match better.query(own.kernel) {
                    Some(query) => searcher.catalog.tighten(query, &searcher.weights, own),
                    None => break,
                },
                Err(Refusal::Illegal) => break,
            }
        }
    }
}

/// The best mapping with the two ops fused, if that is better.
fn gain<'a>(
    searcher: &mut Searcher<'_>,
    mapping: &Spliced<'a>,
    pair: [usize; 2],
) -> Option<Spliced<'a>> {
    let Catalog { workload, constraints, .. } = searcher.catalog;
    let score =
        |own: &Spliced<'_>, searcher: &Searcher<'_>| searcher.weights.score(own.totals())[0];
    // Sums in another order differ by rounding.
    let (mut best, mut bar) = (None, score(mapping, searcher) * (1.0 - 1e-9));
    let is_free = |group: &Set| !group.iter().any(|&op| constraints.is_given(op));
    let between = closed(workload, &pair.into());
    (may_be_kernel(workload, &between) && searcher.has_budget()).then_some(())?;
    for group in mapping.groups(&between).into_iter().filter(is_free) {
        for parts in mapping.layouts(&group) {
            if let Ok(new) = mapping.built(searcher, parts, &group, bar)
                && score(&new, searcher) < bar
            {
                (bar, best) = (score(&new, searcher), Some(new));
            }
        }
    }
    best
}

/// Pairs of a tensor's maker and reader, or of two readers of a large one, that are in different
/// kernels. Those in like surroundings stand together, and those with the most bytes first.
fn boundaries(catalog: &mut Catalog<'_>, mapping: &Spliced<'_>) -> Vec<Vec<[usize; 2]>> {
    let Catalog { workload, chip, .. } = *catalog;
    let shapes: Vec<_> = (mapping.parts.iter().enumerate())
        .map(|(at, part)| {
            let ops = Vec::from_iter(part.ops.iter().copied());
            (catalog.shape_id(&Segment::new(workload, &ops)), mapping.held_bytes(at))
        })
        .collect();
    let place = |op: usize| {
        let home = mapping.homes[op];
        (shapes[home], mapping.parts[home].ops.range(..op).count())
    };
    let mut kinds = FxHashMap::<_, (u64, Vec<[usize; 2]>)>::default();
    for (tensor, readers) in workload.readers.iter().enumerate() {
        let bytes = workload.tensors[tensor].bytes_on(chip);
        let made = readers.iter().filter_map(|&reader| Some([workload.producer[tensor]?, reader]));
        let shared = readers.windows(2).filter(|_| bytes > worth_sharing(chip));
        for pair in made.chain(shared.map(|pair| [pair[0], pair[1]])) {
            let apart = mapping.homes[pair[0]].abs_diff(mapping.homes[pair[1]]);
            if (1..=FARTHEST).contains(&apart) {
                let (all, pairs) = kinds.entry((pair.map(place), apart)).or_default();
                *all = all.saturating_add(bytes);
                pairs.push(pair);
            }
        }
    }
    let mut kinds: Vec<_> = kinds.into_values().collect();
    kinds.sort_by_key(|(bytes, pairs)| (std::cmp::Reverse(*bytes), pairs[0]));
    kinds.into_iter().map(|(_, pairs)| pairs).collect()
}
