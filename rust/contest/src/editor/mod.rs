//! A finished schedule that is edited in place, for local search.
