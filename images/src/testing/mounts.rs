//! Keeps what a test's containers mount out of the machine's own table of mounts.

use std::cell::Cell;

use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::thread::{UnshareFlags, unshare_unsafe};

thread_local! {
    static IS_DONE: Cell<bool> = const { Cell::new(false) };
}

/// Moves the calling thread into a mount namespace of its own, which the threads and processes that it starts share.
/// It does nothing the second time, or for a process that may not mount at all.
#[allow(unsafe_code)]
pub fn keep_mounts_private() {
    // SAFETY: only unsharing the table of descriptors could break anything, and this does not.
    if !IS_DONE.replace(true) && unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.is_ok() {
        mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC).unwrap();
    }
}
