//! Makes a run the kernel's first choice when the machine is out of memory.

use std::fs;

const OWN_SCORE: &str = "/proc/self/oom_score_adj";
const HIGHEST_SCORE: &str = "1000";

/// If `is_expendable`, what `start` starts inherits the highest score, through runc too. The supervisor does not keep
/// it, since it has to record the end.
pub fn starting<T>(is_expendable: bool, start: impl FnOnce() -> T) -> T {
    if !is_expendable {
        return start();
    }
    let before = fs::read_to_string(OWN_SCORE).and_then(|before| fs::write(OWN_SCORE, HIGHEST_SCORE).map(|()| before));
    let started = start();
    if let Err(error) = before.and_then(|before| fs::write(OWN_SCORE, before)) {
        eprintln!("warning: cannot set {OWN_SCORE}: {error}");
    }
    started
}
