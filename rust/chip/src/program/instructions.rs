//! A program's instructions, in blocks that repeat each other.

use fuseplan_common::lists::Lists;

use super::forms::Forms;
use super::sites::{SiteId, Sites};

/// Numbers a site together with a list of waits. Those of program order have their site's number.
pub type Form = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub site: SiteId,
    pub form: Form,
    /// The number of its amount, if it takes time.
    pub amount: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trips {
    Fixed(u32),
    /// Those of a run of tiles, less some that stand outside the repeat.
    Of {
        run: u32,
        less: u32,
    },
}

impl Trips {
    /// `None` if the sum has no such form.
    pub(super) fn plus(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Fixed(one), Self::Fixed(other)) => one.checked_add(other).map(Self::Fixed),
            (Self::Fixed(count), Self::Of { run, less })
            | (Self::Of { run, less }, Self::Fixed(count)) => {
                Some(Self::Of { run, less: less.checked_sub(count)? })
            }
            (Self::Of { .. }, Self::Of { .. }) => None,
        }
    }

    #[inline]
    pub fn value(self, trips: &[u64]) -> u64 {
        match self {
            Self::Fixed(count) => count.into(),
            Self::Of { run, less } => trips[run as usize] - u64::from(less),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item {
    Instruction(Instruction),
    /// Some tiles of the loop of `body`.
    Repeat {
        body: u32,
        trips: Trips,
        block: u32,
    },
}

#[derive(Clone, Debug)]
pub struct Program {
    pub sites: Sites,
    pub forms: Forms,
    /// Each comes after those that it repeats, and the last is the kernel's top.
    pub blocks: Lists<Item>,
    /// Whether it serves every tiling of its pattern, and not only the one that it was made for.
    pub is_general: bool,
}

impl Program {
    pub fn top(&self) -> usize {
        self.blocks.len() - 1
    }
}
