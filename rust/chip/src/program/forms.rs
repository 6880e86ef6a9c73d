//! The lists of waits that a program's instructions have. A site's differ only in a few ages, so
//! each list is kept once, and an instruction is just a few numbers.

use fuseplan_common::lists::Lists;

use super::sites::{SiteId, Sites, Wait, Waits};

/// Numbers a site together with a list of waits. Those of program order have their site's number.
pub type Form = u32;

#[derive(Clone, Debug)]
pub struct Forms {
    waits: Lists<Wait>,
    /// For each, the next of its site, or else 0.
    next: Vec<Form>,
}

impl Forms {
    pub(super) fn new(sites: &Sites) -> Self {
        let count = sites.all.len();
        let (mut waits, mut next) =
            (Lists::with_capacity(3 * count, 8 * count), Vec::with_capacity(3 * count));
        sites.all.iter().for_each(|site| waits.push(site.waits.iter().copied()));
        next.resize(count, 0);
        Self { waits, next }
    }

    pub(super) fn count(&self) -> usize {
        self.next.len()
    }

    #[inline]
    pub fn waits(&self, form: Form) -> &[Wait] {
        &self.waits[form as usize]
    }

    pub(super) fn of(&mut self, site: SiteId, waits: &[Wait]) -> Form {
        let mut form = Form::from(site);
        while self.waits(form) != waits {
            if self.next[form as usize] == 0 {
                self.next[form as usize] = self.count() as Form;
                self.next.push(0);
                self.waits.push(waits.iter().copied());
            }
            form = self.next[form as usize];
        }
        form
    }

    /// One of `site`, with its waits for `awaited` older `by` so much. `None` if an age overflows.
    #[inline]
    pub(super) fn aged(
        &mut self,
        (site, form): (SiteId, Form),
        awaited: SiteId,
        by: i8,
    ) -> Option<Form> {
        if self.waits(form).iter().all(|wait| wait.site != awaited) {
            return Some(form);
        }
        let mut waits = Waits::from_slice(self.waits(form));
        for wait in waits.iter_mut().filter(|wait| wait.site == awaited) {
            wait.age = wait.age.checked_add_signed(by)?;
        }
        Some(self.of(site, &waits))
    }
}
