//! A wider list of candidates.
