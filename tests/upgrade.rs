//! What the last release stored and ran, under this one.
