//! The supervisor's signals and descriptors: the few calls that have no safe wrapper.

use std::io::{self, PipeReader};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

static WAKE_DESCRIPTOR: AtomicI32 = AtomicI32::new(-1);
static GOT_SIGTERM: AtomicBool = AtomicBool::new(false);

/// Signals make a pipe readable, so that one `poll` waits for everything. A `signalfd` would be shorter, but it misses
/// signals as soon as any library in the program starts a thread.
pub struct Signals(PipeReader);

impl Signals {
    #[allow(unsafe_code)]
    pub fn take_over() -> io::Result<Signals> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        WAKE_DESCRIPTOR.store(writer.into_raw_fd(), Ordering::SeqCst);
        // A terminal's signals mean nothing to a pod, so they only wake us.
        for signal in [libc::SIGCHLD, libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
            // SAFETY: the handler is async-signal-safe.
            unsafe { libc::signal(signal, on_signal as extern "C" fn(libc::c_int) as libc::sighandler_t) };
        }
        unblock_all();
        Ok(Signals(reader))
    }

    /// Forgets the signals so far, and says whether SIGTERM was among them.
    pub fn drain(&self) -> bool {
        while rustix::io::read(&self.0, &mut [0; 64]).is_ok_and(|length| length > 0) {}
        GOT_SIGTERM.swap(false, Ordering::SeqCst)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[allow(unsafe_code)]
extern "C" fn on_signal(signal: libc::c_int) {
    GOT_SIGTERM.fetch_or(signal == libc::SIGTERM, Ordering::SeqCst);
    // SAFETY: the descriptor was stored before the handler was installed, and is never closed.
    let wake = unsafe { BorrowedFd::borrow_raw(WAKE_DESCRIPTOR.load(Ordering::SeqCst)) };
    // A full pipe wakes the reader just as well.
    let _ = rustix::io::write(wake, &[0]);
}

/// Sends a signal by its number, so that real-time signals work too.
#[allow(unsafe_code)]
pub fn send(child: rustix::process::Pid, signal: i32) {
    // SAFETY: it touches no memory, and the process is another.
    unsafe { libc::kill(child.as_raw_pid(), signal) };
}

/// Restores the default handling of signals. Ignored signals survive `exec`, so a pod would inherit those of `nohup`.
/// This is safe between `fork` and `exec`.
#[allow(unsafe_code)]
pub fn restore_defaults() {
    for signal in 1..=libc::SIGSYS {
        // SAFETY: no handler is installed.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

#[allow(unsafe_code)]
fn unblock_all() {
    let mut none = MaybeUninit::uninit();
    // SAFETY: the first call initialises the set that the second reads.
    unsafe {
        libc::sigemptyset(none.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, none.as_ptr(), null_mut());
    }
}

/// Closes all descriptors above standard error. Whoever started the agent may have leaked a pipe or a lock into it,
/// which a pod would hold for as long as it runs.
#[allow(unsafe_code)]
pub fn close_inherited_descriptors() {
    // SAFETY: its callers are the first thing that their programs do, so nothing owns a descriptor above standard error
    // yet.
    unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0) };
}
