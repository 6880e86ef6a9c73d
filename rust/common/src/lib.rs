//! What fuseplan's models share. It knows nothing of any of them, of Python or of files.

pub mod ids;
pub mod lists;
pub mod memo;
pub mod meter;
pub mod order;
pub mod parallel;
pub mod progress;
pub mod reuse;
pub mod stop;
pub mod text;
