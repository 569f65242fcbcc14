//! Lost files and wrong clocks under a real store.
