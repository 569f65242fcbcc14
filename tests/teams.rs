//! What one team can see of another, and do to it.
