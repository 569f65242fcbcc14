//! Tells whether the process that holds a lease has ended, where that can be known.
//!
//! Invariant: in case of doubt, the process counts as alive. A lease that nobody renews ends by itself a few seconds
//! later.

use std::fs;
use std::os::unix::fs::MetadataExt;

/// Returns this process's host and id, for people to read.
pub(super) fn identity() -> String {
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    format!("{}/{}", host.trim(), std::process::id())
}

/// Returns a name for the processes that this one is sure to find in `/proc` under their own ids.
///
/// A host's name is not enough: containers share it, and number their processes apart. So it names the boot of the
/// kernel and the PID namespace, and the user too, since `/proc` can be mounted to hide those of other users.
pub(super) fn scope() -> Option<String> {
    // A `/proc` that was mounted for an outer namespace lists several ids for this process.
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"))?;
    if ids.split_whitespace().count() != 1 {
        return None;
    }
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = fs::metadata("/proc/self/ns/pid").ok()?.ino();
    let user = fs::metadata("/proc/self").ok()?.uid();
    Some(format!("{}/{namespace}/{user}", boot.trim()))
}

/// Returns whether the process with this [`identity`] is gone. It must have the same [`scope`] as this one.
pub(super) fn has_ended(identity: &str) -> bool {
    let id = identity.rsplit_once('/').and_then(|(_, id)| id.parse::<u32>().ok());
    id.is_some_and(|id| fs::exists(format!("/proc/{id}")).is_ok_and(|exists| !exists))
}
