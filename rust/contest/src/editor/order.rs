//! A linked list that tells at once which of two entries comes first.
//!
//! Each entry has a *label*, and labels rise along the list. A new entry takes the middle of its gap.
//! Where there is no gap, the smallest sparse enough range of labels around it is spread out evenly,
//! as in Bender et al.'s order maintenance. That is rare, and at worst it costs a logarithm of the
//! length for each insertion, on average.

const LABEL_BITS: u32 = 62;
/// A range of labels twice as wide is sparse enough with this many times the entries.
const GROWTH: f64 = 1.45;
/// The most that a new label is above the one before, so that appending leaves room for more.
const STRIDE: u64 = 1 << 32;

/// Where a subgraph is in the editor's tables. A freed slot is used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Slot(pub u32);

impl Slot {
    /// Comes before the first entry and after the last.
    pub const END: Self = Self(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug)]
struct Link {
    label: u64,
    previous: Slot,
    next: Slot,
}

const ALONE: Link = Link { label: 0, previous: Slot::END, next: Slot::END };

#[derive(Clone, Debug)]
pub(super) struct Order(Vec<Link>);

impl Order {
    pub fn new() -> Self {
        Self(vec![ALONE])
    }

    /// An insertion may change labels, but never how they compare.
    pub fn label(&self, slot: Slot) -> u64 {
        self.0[slot.index()].label
    }

    pub fn is_before(&self, one: Slot, other: Slot) -> bool {
        self.label(one) < self.label(other)
    }

    pub fn previous(&self, slot: Slot) -> Slot {
        self.0[slot.index()].previous
    }

    pub fn next(&self, slot: Slot) -> Slot {
        self.0[slot.index()].next
    }

    pub fn iter(&self) -> impl Iterator<Item = Slot> {
        std::iter::successors(Some(self.next(Slot::END)), |&slot| Some(self.next(slot)))
            .take_while(|&slot| slot != Slot::END)
    }

    /// Returns the entry that it followed.
    pub fn remove(&mut self, slot: Slot) -> Slot {
        let Link { previous, next, .. } = self.0[slot.index()];
        self.0[previous.index()].next = next;
        self.0[next.index()].previous = previous;
        previous
    }

    pub fn insert(&mut self, slot: Slot, previous: Slot) {
        if slot.index() >= self.0.len() {
            self.0.resize(slot.index() + 1, ALONE);
        }
        let (low, next) = (self.label(previous), self.next(previous));
        let high = if next == Slot::END { 1 << LABEL_BITS } else { self.label(next) };
        let label = low + STRIDE.min((high - low) / 2);
        self.0[slot.index()] = Link { label, previous, next };
        self.0[previous.index()].next = slot;
        self.0[next.index()].previous = slot;
        if label == low {
            self.spread_around(slot);
        }
    }

    #[cold]
    fn spread_around(&mut self, slot: Slot) {
        let (mut first, mut last, mut count, mut most) = (slot, slot, 1u64, 1.0);
        for bits in 1..=LABEL_BITS {
            let range = self.label(slot) >> bits;
            let is_inside = |other| other != Slot::END && self.label(other) >> bits == range;
            while is_inside(self.previous(first)) {
                (first, count) = (self.previous(first), count + 1);
            }
            while is_inside(self.next(last)) {
                (last, count) = (self.next(last), count + 1);
            }
            most *= GROWTH;
            if count as f64 <= most {
                let step = (1 << bits) / (count + 1);
                for place in 1..=count {
                    self.0[first.index()].label = (range << bits) + place * step;
                    first = self.next(first);
                }
                return;
            }
        }
        unreachable!("the widest range holds more entries than there can be slots");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_rise_wherever_entries_crowd() {
        let places: [fn(u32) -> u32; 4] = [|_| 0, |n| n.min(1), |n| n, |n| n & !1];
        for place in places {
            let (mut order, mut expected) = (Order::new(), vec![Slot::END]);
            for count in 0..2000 {
                let (slot, previous) = (Slot(count + 1), Slot(place(count)));
                order.insert(slot, previous);
                let at = expected.iter().position(|&other| other == previous).unwrap();
                expected.insert(at + 1, slot);
                assert!(expected.windows(2).all(|pair| order.is_before(pair[0], pair[1])));
            }
            assert_eq!(order.iter().collect::<Vec<_>>(), expected[1..]);
        }
    }
}
