//! The contest's model: graph derivation, simulation and search, with no Python and no I/O.
//!
//! A module uses only those in the groups above it.

pub mod graph;
pub mod problem;

pub mod schedule;
pub mod sim;

pub mod batch;
pub mod bound;
pub mod editor;
pub mod explain;
pub mod partition;
pub mod stepper;

pub mod environment;
pub mod search;

#[cfg(test)]
mod testing;
