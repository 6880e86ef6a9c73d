//! Finishing a schedule without the caller.
