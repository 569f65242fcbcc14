//! The highest priority that an author may ask for.
