//! The cell's time.
