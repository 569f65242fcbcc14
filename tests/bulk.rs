//! Commands on more objects than one transaction holds.
