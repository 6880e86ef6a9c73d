//! The core of fuseplan: graph derivation, simulation and search, with no Python and no I/O.
//!
//! A module uses only those in the groups above it.

pub mod ids;
pub mod lists;
pub mod order;
pub mod parallel;
pub mod text;

pub mod graph;
pub mod problem;

pub mod schedule;
pub mod sim;

pub mod batch;
pub mod bound;
pub mod builder;
pub mod explain;
pub mod pipeline;

pub mod search;
