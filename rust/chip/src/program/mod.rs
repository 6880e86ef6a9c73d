//! A kernel as a program: a fixed order of instructions for each unit, and its exact time.
//!
//! ```text
//! for m by 4:            DMA      load X0, load X1, store Y0, load X2, store Y1, ...
//!     buffer X, 2 copies
//!     buffer Y, 2 copies arrays   Y0, Y1, Y2, ...
//!     Y += X * W
//! ```
//!
//! A *site* is a place in the tree that issues instructions, such as the load of a buffer. An
//! instruction waits for earlier ones, which it names by their site and their *age*: 0 is the one
//! that the site issued last, and 1 the one before that. So a program need not be unrolled. It is
//! nested repeats, and serves every tiling that has the same pattern of tiles.
//!
//! `sites` says what waits for what, `forms` keeps each list of waits once, `lower` writes the tree
//! out in program order, `order` moves computes down and loads up, `steps` keeps only what the time
//! depends on, and `timer` finds when the last instruction ends. `events` plays a program one
//! instruction at a time, for traces and for `check`.

mod cache;
pub mod events;
mod forms;
mod instructions;
mod lower;
mod order;
pub mod sites;
mod steps;
mod timer;

pub use cache::Timers;
pub use instructions::{Instruction, Item, Program, Trips};
pub use steps::Timer;
pub use timer::Clocks;
