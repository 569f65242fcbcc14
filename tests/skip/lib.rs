//! Lets a test say that it cannot run on this machine.
//!
//! Rust's test harness can ignore a test only at compile time. So a skipped test prints a notice and returns, and
//! `scripts/test` reports it as skipped where the harness says that it passed.

use std::io::Write;
use std::path::{Path, PathBuf};

/// Says that the current test is skipped, or fails it if `OMEGA_NO_SKIP` is set.
pub fn skip(why: &str) {
    assert!(std::env::var_os("OMEGA_NO_SKIP").is_none(), "OMEGA_NO_SKIP is set, and {why}");
    let notice = format!("skipped {}: {why}\n", std::thread::current().name().unwrap_or("a test"));
    // The harness hides what `eprintln!` prints in a test that passes.
    std::io::stderr().write_all(notice.as_bytes()).expect("standard error is open");
}

/// Returns the path of outside data in `../shared`, or skips the current test if that is not there.
pub fn shared(path: &str) -> Option<PathBuf> {
    let found = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared").join(path);
    if !found.exists() {
        skip(&format!("../shared/{path} is not there"));
        return None;
    }
    Some(found)
}
