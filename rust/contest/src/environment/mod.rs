//! Many episodes stepped at once.
