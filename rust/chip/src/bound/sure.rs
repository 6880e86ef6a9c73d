//! What every mapping must compute and read. Under a mask that is less than all of an op, and less
//! than all of the ops that only it needs.

use crate::masks::{Mask, bit, has, members};
use crate::workload::{Index, Op, Read, Workload};

/// The points of an op that no mapping skips.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sure {
    All,
    Diagonal(Diagonal),
    /// The mask has no form that is counted here.
    Nothing,
}

/// The points where `low ≤ a − b ≤ high`, of which there are some. Without `b`, read it as 0.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Diagonal {
    a: usize,
    b: Option<usize>,
    low: i64,
    high: i64,
}

/// What one read needs of its tensor, beside what it would with no mask.
enum Need {
    Same,
    /// Only at these points, which are in ranks that it has.
    Part(Diagonal),
    Nothing,
}

pub(super) fn of_each_op(workload: &Workload, is_stored: &dyn Fn(usize) -> bool) -> Vec<Sure> {
    if workload.ops.iter().all(|op| op.bands.is_empty()) {
        return vec![Sure::All; workload.ops.len()];
    }
    let unread = |op: &Op| {
        let made = op.output.tensor;
        if is_stored(made) || workload.readers[made].is_empty() { Sure::All } else { Sure::Nothing }
    };
    let mut sure: Vec<Sure> = workload.ops.iter().map(unread).collect();
    for (at, op) in workload.ops.iter().enumerate().rev() {
        if !op.bands.is_empty() {
            sure[at] = if sure[at] == Sure::All { within_bands(op) } else { Sure::Nothing };
        }
        for read in &op.reads {
            let Some(maker) = workload.producer[read.access.tensor] else { continue };
            match sure[at].need(op, read) {
                Need::Same => sure[maker] = Sure::All,
                Need::Part(own) if sure[maker] == Sure::Nothing => {
                    let passed = own.passed_on(workload, op, read, &workload.ops[maker]);
                    sure[maker] = passed.map_or(Sure::Nothing, Sure::Diagonal);
                }
                _ => {}
            }
        }
    }
    sure
}

fn within_bands(op: &Op) -> Sure {
    let ranks = op.bands.iter().fold(0, |ranks, band| ranks | band.ranks()) & op.long_ranks();
    let mut each = members(ranks);
    let (Some(a), b, None) = (each.next(), each.next(), each.next()) else {
        let is_open = ranks == 0 && op.bands.iter().all(|band| band.offset >= 0);
        return if is_open { Sure::All } else { Sure::Nothing };
    };
    let mut own = Diagonal { a, b, low: 0, high: 0 };
    let [rows, columns] = own.extents(op);
    (own.low, own.high) = (1 - columns, rows - 1);
    for band in &op.bands {
        let factor = |rank| band.terms.iter().find(|term| term.0 == rank).map_or(0, |term| term.1);
        match (factor(a), b.map(factor)) {
            (1, None | Some(-1)) => own.low = own.low.max(-band.offset),
            (-1, None | Some(1)) => own.high = own.high.min(band.offset),
            _ => return Sure::Nothing,
        }
    }
    if own.low <= own.high { Sure::Diagonal(own) } else { Sure::Nothing }
}

impl Diagonal {
    fn extents(self, op: &Op) -> [i64; 2] {
        [Some(self.a), self.b].map(|rank| rank.map_or(1, |rank| op.extents[rank] as i64))
    }

    /// The same points of `maker`'s output, if `read` takes that as it is.
    fn passed_on(self, workload: &Workload, op: &Op, read: &Read, maker: &Op) -> Option<Self> {
        let (indices, shape) = (&read.access.indices, &workload.tensors[read.access.tensor].shape);
        let theirs = |rank: usize| {
            let axis = indices.iter().position(|index| has(index.ranks(), rank))?;
            let made = &maker.output.indices[axis];
            (op.is_plain(&indices[axis], shape[axis]) && maker.is_plain(made, shape[axis]))
                .then(|| made.terms[0].0)
        };
        (read.covered.count_ones() as usize == shape.len()).then_some(())?;
        let b = if let Some(b) = self.b { Some(theirs(b)?) } else { None };
        Some(Self { a: theirs(self.a)?, b, ..self })
    }
}

impl Sure {
    pub(super) fn masked_ranks(self) -> Mask {
        match self {
            Self::Diagonal(own) => bit(own.a) | own.b.map_or(0, bit),
            _ => 0,
        }
    }

    /// Of the op's points.
    pub(super) fn share(self, op: &Op) -> f64 {
        let Self::Diagonal(own) = self else { return if self == Self::All { 1.0 } else { 0.0 } };
        let [rows, columns] = own.extents(op).map(i128::from);
        // A triangle from the corner, less what sticks out of the rectangle.
        let up_to = |difference: i64| {
            let triangle = |side: i128| side.max(0) * (side + 1) / 2;
            let side = i128::from(difference) + columns;
            triangle(side) - triangle(side - rows) - triangle(side - columns)
        };
        (up_to(own.high) - up_to(own.low - 1)) as f64 / (rows * columns) as f64
    }

    fn need(self, op: &Op, read: &Read) -> Need {
        let Self::Diagonal(own) = self else {
            return if self == Self::All { Need::Same } else { Need::Nothing };
        };
        let ([rows, columns], ranks) = (own.extents(op), read.access.ranks());
        let (rank, start, end) = match (has(ranks, own.a), own.b.filter(|&b| has(ranks, b))) {
            (false, None) => return Need::Same,
            (true, Some(_)) => return Need::Part(own),
            (true, None) => (own.a, own.low.max(0), (own.high + columns).min(rows)),
            (false, Some(b)) => (b, (-own.high).max(0), (rows - own.low).min(columns)),
        };
        if end - start == op.extents[rank] as i64 {
            Need::Same
        } else {
            Need::Part(Diagonal { a: rank, b: None, low: start, high: end - 1 })
        }
    }

    /// How many elements of its tensor a read is sure to touch.
    pub(super) fn touched(self, workload: &Workload, op: &Op, read: &Read) -> f64 {
        match self.need(op, read) {
            Need::Same => touched(workload, op, read),
            Need::Nothing => 0.0,
            Need::Part(Diagonal { a: rank, b: None, low, high }) => {
                let (mut op, mut read) = (op.clone(), read.clone());
                op.extents[rank] = (high - low + 1) as u64;
                for index in &mut read.access.indices {
                    let own = index.terms.iter().filter(|term| term.0 == rank);
                    index.offset += own.map(|term| term.1 * low).sum::<i64>();
                }
                touched(workload, &op, &read)
            }
            Need::Part(_) => {
                let all = touched(workload, op, read);
                let is_one_to_one = all == op.size_of(read.access.ranks()) as f64;
                if is_one_to_one { (all * self.share(op)).floor() } else { 0.0 }
            }
        }
    }
}

/// Whether no rank is on two of the read's axes.
pub(super) fn has_separate_axes(read: &Read) -> bool {
    let uses: u32 = read.access.indices.iter().map(|index| index.ranks().count_ones()).sum();
    uses == read.access.ranks().count_ones()
}

/// With no mask.
pub(super) fn touched(workload: &Workload, op: &Op, read: &Read) -> f64 {
    let axes = read.access.indices.iter().zip(&workload.tensors[read.access.tensor].shape);
    let values = axes.map(|(index, &size)| least_values(op, index, size as i64) as f64);
    if has_separate_axes(read) { values.product() } else { 0.0 }
}

/// How many different values in `0..size` an index is sure to take.
fn least_values(op: &Op, index: &Index, size: i64) -> i64 {
    let mut terms = index.terms.clone();
    terms.sort_by_key(|&(_, factor)| factor.abs());
    // The finest ranks fill a run at one step. The others repeat it, perhaps with gaps.
    let (step, mut length, mut repeats, mut span) =
        (terms.first().map_or(1, |x| x.1.abs()), 1, 1, 1);
    for &(rank, factor) in &terms {
        let (factor, extent) = (factor.abs(), op.extents[rank] as i64);
        if repeats == 1 && factor % step == 0 && factor / step <= length {
            length += factor / step * (extent - 1);
        } else if factor >= span {
            repeats *= extent;
        }
        span += factor * (extent - 1);
    }
    let (start, end) = op.whole_reach(index);
    let outside = |padding: i64| {
        if span == (length - 1) * step + 1 { (padding + step - 1) / step } else { padding }
    };
    (length * repeats - outside((-start).max(0)) - outside((end - size).max(0))).max(0)
}
