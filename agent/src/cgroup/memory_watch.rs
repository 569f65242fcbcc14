//! Makes a memory kill of one process end its whole cgroup.
//!
//! On v2 the kernel does that. On v1 it kills one process and the rest would carry on, looking healthy.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};

use super::{Cgroup, Controller, Version, write};

/// The kernel signals the alarm before it chooses a victim, so the count of kills is polled often for this long
/// afterwards.
const ALERT_FOR: Duration = Duration::from_secs(1);
const ALERT_INTERVAL: Duration = Duration::from_millis(10);
/// How often the count is polled otherwise. A kill because the whole machine is short of memory signals no alarm.
const QUIET_INTERVAL: Duration = Duration::from_secs(5);
const INTERVAL_WITHOUT_ALARM: Duration = Duration::from_millis(500);

pub struct MemoryWatch {
    cgroup: Cgroup,
    alarm: Option<OwnedFd>,
    alert_until: Instant,
    next_check: Instant,
}

impl MemoryWatch {
    /// Starts to watch `cgroup`. Returns `None` on v2 and without a memory controller, where the caller has nothing to
    /// do.
    pub fn arm(cgroup: &Cgroup) -> io::Result<Option<MemoryWatch>> {
        let Some(folder) = cgroup.folder(Controller::Memory) else { return Ok(None) };
        if cgroup.version == Version::V2 {
            return write(folder, "memory.oom.group", 1).map(|()| None);
        }
        let alarm = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let control = File::open(folder.join("memory.oom_control"))?;
        // Real-time kernels refuse this.
        let armed = write(folder, "cgroup.event_control", format!("{} {}", alarm.as_raw_fd(), control.as_raw_fd()));
        let now = Instant::now();
        let alarm = armed.ok().map(|()| alarm);
        Ok(Some(MemoryWatch { cgroup: cgroup.clone(), alarm, alert_until: now, next_check: now }))
    }

    /// Call [`MemoryWatch::saw_kill`] when this is readable, and at [`MemoryWatch::next_check`].
    pub fn alarm(&self) -> Option<BorrowedFd<'_>> {
        self.alarm.as_ref().map(AsFd::as_fd)
    }

    pub fn next_check(&self) -> Instant {
        self.next_check
    }

    pub fn saw_kill(&mut self, now: Instant) -> bool {
        if self.alarm.as_ref().is_some_and(|alarm| rustix::io::read(alarm, &mut [0; 8]).is_ok()) {
            self.alert_until = now + ALERT_FOR;
        } else if now < self.next_check {
            return false;
        }
        self.next_check = now
            + match self.alarm {
                None => INTERVAL_WITHOUT_ALARM,
                Some(_) if now < self.alert_until => ALERT_INTERVAL,
                Some(_) => QUIET_INTERVAL,
            };
        self.cgroup.had_memory_kill()
    }
}
