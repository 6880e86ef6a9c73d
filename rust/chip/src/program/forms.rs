//! The lists of waits that a program's instructions have. A site's differ only in a few ages, so
//! each list is kept once, and an instruction is just a few numbers.

use fuseplan_common::lists::Lists;

use super::instructions::{Form, Instruction};
use super::sites::{BARRIER, SHARED_BARRIER, SiteId, Sites, Wait, Waits, is_barrier};

/// A bit for each site. Where there are more sites, some share one.
type Flags = u128;

#[derive(Clone, Debug)]
pub struct Forms {
    waits: Lists<Wait>,
    notes: Vec<Note>,
}

#[derive(Clone, Copy, Debug)]
struct Note {
    /// By flag: the sites that it waits for, and those whose latest instruction it cannot pass.
    awaited: Flags,
    blocking: Flags,
    reach: Reach,
    /// The next form of its site, or else 0.
    next: Form,
}

/// The sites of some instructions, and those that they may have to heed at any age. It only rules
/// out, so one word does for the flags.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reach {
    own: u64,
    heeded: u64,
}

impl Reach {
    fn new(site: SiteId, heeded: Flags) -> Self {
        let folded = |flags: Flags| flags as u64 | (flags >> 64) as u64;
        Self { own: folded(flag(site)), heeded: folded(heeded) }
    }

    /// If not, any of the one can pass any of the other, and no age changes.
    #[inline]
    pub fn meets(self, other: Self) -> bool {
        self.own & other.heeded | self.heeded & other.own != 0
    }

    #[inline]
    pub fn with(self, other: Self) -> Self {
        Self { own: self.own | other.own, heeded: self.heeded | other.heeded }
    }
}

#[inline]
fn flag(site: SiteId) -> Flags {
    1 << (u32::from(site) % Flags::BITS)
}

impl Forms {
    pub(super) fn new(sites: &Sites) -> Self {
        let count = sites.all.len();
        let mut forms = Self {
            waits: Lists::with_capacity(3 * count, 8 * count),
            notes: Vec::with_capacity(3 * count),
        };
        sites.all.iter().zip(0..).for_each(|(own, site)| forms.add(site, &own.waits));
        for barrier in [BARRIER, SHARED_BARRIER] {
            let note = &mut forms.notes[usize::from(barrier)];
            sites.barrier_waits(barrier).for_each(|wait| note.blocking |= flag(wait.site));
            note.reach = Reach::new(barrier, note.awaited | note.blocking);
        }
        forms
    }

    fn add(&mut self, site: SiteId, waits: &[Wait]) {
        let (mut awaited, mut blocking) = (0, flag(site));
        for wait in waits {
            awaited |= flag(wait.site);
            blocking |= if wait.age == 0 { flag(wait.site) } else { 0 };
        }
        let reach = Reach::new(site, awaited | blocking);
        self.notes.push(Note { awaited, blocking, reach, next: 0 });
        self.waits.push(waits.iter().copied());
    }

    pub(super) fn count(&self) -> usize {
        self.notes.len()
    }

    #[inline]
    pub fn waits(&self, form: Form) -> &[Wait] {
        &self.waits[form as usize]
    }

    pub(super) fn of(&mut self, site: SiteId, waits: &[Wait]) -> Form {
        let mut form = Form::from(site);
        while self.waits(form) != waits {
            if self.notes[form as usize].next == 0 {
                self.notes[form as usize].next = self.count() as Form;
                self.add(site, waits);
            }
            form = self.notes[form as usize].next;
        }
        form
    }

    #[inline]
    pub(super) fn reach(&self, own: Instruction) -> Reach {
        self.notes[own.form as usize].reach
    }

    /// Whether `own` must stay behind `earlier`, which stands just before it.
    #[inline]
    pub(super) fn must_follow(&self, own: Instruction, earlier: SiteId, sites: &Sites) -> bool {
        let is_sure = || {
            own.site == earlier
                || (is_barrier(own.site) && sites.get(earlier).is_before[usize::from(own.site)])
                || self.waits(own.form).iter().any(|wait| (wait.site, wait.age) == (earlier, 0))
        };
        self.notes[own.form as usize].blocking & flag(earlier) != 0
            && (sites.all.len() <= Flags::BITS as usize || is_sure())
    }

    /// Makes both read as they must once `own` is issued before `earlier`. `None` if an age overflows.
    #[inline]
    pub(super) fn pass(&mut self, own: &mut Instruction, earlier: &mut Instruction) -> Option<()> {
        if self.notes[own.form as usize].awaited & flag(earlier.site) != 0 {
            self.age(own, earlier.site, -1)?;
        }
        if self.notes[earlier.form as usize].awaited & flag(own.site) != 0 {
            self.age(earlier, own.site, 1)?;
        }
        Some(())
    }

    fn age(&mut self, own: &mut Instruction, awaited: SiteId, by: i8) -> Option<()> {
        let mut waits = Waits::from_slice(self.waits(own.form));
        for wait in waits.iter_mut().filter(|wait| wait.site == awaited) {
            wait.age = wait.age.checked_add_signed(by)?;
        }
        own.form = self.of(own.site, &waits);
        Some(())
    }
}
