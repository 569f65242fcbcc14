//! The small process that owns one run of one container: its processes, cgroup, output and exit record.
//!
//! It needs no agent, so pods outlive theirs. It has one thread, and sleeps in `poll` while the container is idle.
//!
//! Invariant: the exit record is written only after every process of the run is gone.

pub mod host;

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsFd;
use std::process::{ExitCode, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, kill_process_group, set_child_subreaper, wait,
};

use crate::cgroup::{Cgroup, MemoryWatch};
use crate::container::discard_writes;
use crate::logs::LogWriter;
use crate::oom_score;
use crate::process::{ProcessId, children_of, exit_code};
use crate::run_folder::{Exit, ExitReason, KILLED_CODE, RunFolder, RunSpec, Start, parse_stop_request};
use crate::signals::{self, Signals, close_inherited_descriptors};
use crate::time::Time;

const OUTPUT_BUFFER_BYTES: usize = 32 * 1024;
/// Enough reads to empty the largest pipe that a container can ask for without privilege.
const MAX_FINAL_READS: usize = 64;
/// The agent sends a request only to shorten the grace period, so there are never many.
const CONTROL_BUFFER_BYTES: usize = 1024;
const MIN_KILL_PAUSE: Duration = Duration::from_millis(1);
const MAX_KILL_PAUSE: Duration = Duration::from_secs(1);

/// Supervises the run whose folder is the one argument, and returns when it has ended.
///
/// The program that [`AgentOptions::supervisor`](crate::AgentOptions::supervisor) names calls this with the arguments
/// that follow. It must do so before it starts a runtime or opens a file: this takes over the process's signals and
/// closes its other descriptors.
pub fn supervise(args: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
    let args: Vec<OsString> = args.into_iter().map(Into::into).collect();
    let [folder] = &args[..] else {
        eprintln!("error: the agent starts this command itself, with the folder of one container run");
        return ExitCode::from(2);
    };
    match supervise_run(&RunFolder(folder.into())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn supervise_run(folder: &RunFolder) -> io::Result<()> {
    close_inherited_descriptors();
    let spec = folder.spec()?;
    if folder.is_claimed() {
        return Err(io::Error::other("this run has been started before"));
    }
    let mut exit = match Supervisor::start(folder, &spec) {
        Ok(supervisor) => supervisor.run_to_end(),
        Err(error) => {
            kill_everything(&spec, || matches!(wait(WaitOptions::NOHANG), Ok(_) | Err(Errno::INTR)));
            Exit::start_error(error.to_string(), Time::now())
        }
    };
    // The first process may exit 0 after a child was killed, so only the cgroup knows.
    if spec.cgroup.as_ref().is_some_and(Cgroup::had_memory_kill) {
        exit = Exit { code: KILLED_CODE, reason: ExitReason::OutOfMemory, message: None, ..exit };
    }
    if let Some(plan) = &spec.container {
        plan.run_poststop_hooks(folder.path());
    }
    // The writes are removed before the exit is recorded, since they may be what has filled the disk.
    discard_writes(folder.path());
    folder.record_exit(&exit)?;
    spec.cgroup.as_ref().map_or(Ok(()), Cgroup::remove)
}

struct Supervisor<'a> {
    spec: &'a RunSpec,
    main: Pid,
    main_status: Option<WaitStatus>,
    started_at: Time,
    signals: Signals,
    memory: Option<MemoryWatch>,
    /// The pipe of the run's output, or `None` once every process has closed it.
    output: Option<PipeReader>,
    log: LogWriter,
    /// The end of the grace period, once a stop was asked for.
    kill_at: Option<Instant>,
}

impl<'a> Supervisor<'a> {
    fn start(folder: &RunFolder, spec: &'a RunSpec) -> io::Result<Supervisor<'a>> {
        if let Some(cgroup) = &spec.supervisor_cgroup {
            cgroup.enter()?;
        }
        let signals = Signals::take_over()?;
        // Orphans come to us, so a daemon that forks twice is found even without a cgroup.
        set_child_subreaper(Some(getpid()))?;
        let mut memory = None;
        if let Some(cgroup) = &spec.cgroup {
            cgroup.create()?;
            cgroup.limit(&spec.limits)?;
            memory = MemoryWatch::arm(cgroup)?;
        }
        let log = LogWriter::create(folder.path())?;
        let (output, input) = io::pipe()?;
        rustix::io::ioctl_fionbio(&output, true)?;
        folder.claim()?;
        let started_at = Time::now();
        let main = oom_score::starting(spec.effective_oom_score(), || launch(folder, spec, input))?;
        if let Err(error) = folder.record_start(&Start { at: started_at, process: ProcessId::of(main) }) {
            eprintln!("warning: {error}");
        }
        let output = Some(output);
        Ok(Supervisor { spec, main, main_status: None, started_at, signals, memory, output, log, kill_at: None })
    }

    fn run_to_end(mut self) -> Exit {
        loop {
            self.sleep_until_event();
            self.copy_output();
            let told_to_stop = self.signals.drain();
            self.reap();
            if self.main_status.is_some() {
                // At a shutdown systemd signals the container too, so it may be gone before the supervisor acts.
                self.kill_at = self.kill_at.or(told_to_stop.then(Instant::now));
                break;
            }
            for grace in stop_requests().into_iter().chain(told_to_stop.then_some(self.spec.grace)) {
                self.begin_stop(grace);
            }
            let now = Instant::now();
            let out_of_memory = self.memory.as_mut().is_some_and(|memory| memory.saw_kill(now));
            if out_of_memory || self.kill_at.is_some_and(|deadline| deadline <= now) {
                break;
            }
        }
        kill_everything(self.spec, || self.reap());
        for _ in 0..MAX_FINAL_READS {
            self.copy_output();
        }
        let code = self.main_status.map(|status| exit_code(status.exit_status(), status.terminating_signal()));
        Exit {
            code: code.unwrap_or(KILLED_CODE),
            reason: if code == Some(0) { ExitReason::Completed } else { ExitReason::Error },
            message: None,
            interrupted: self.kill_at.is_some(),
            started_at: self.started_at,
            finished_at: Time::now(),
        }
    }

    fn sleep_until_event(&self) {
        let control = io::stdin();
        let sources = [
            Some(control.as_fd()),
            Some(self.signals.as_fd()),
            self.output.as_ref().map(AsFd::as_fd),
            self.memory.as_ref().and_then(MemoryWatch::alarm),
        ];
        let mut sources: Vec<_> = sources.iter().flatten().map(|source| PollFd::new(source, PollFlags::IN)).collect();
        let deadline = self.kill_at.into_iter().chain(self.memory.as_ref().map(MemoryWatch::next_check)).min();
        let timeout = deadline.and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
        // Every source is read without blocking, so waking for nothing is harmless.
        let _ = poll(&mut sources, timeout.as_ref());
    }

    /// Copies output to the log. It reads once for each turn of the loop, so that a flood of output cannot delay a
    /// stop.
    fn copy_output(&mut self) {
        let mut buffer = [0; OUTPUT_BUFFER_BYTES];
        match self.output.as_mut().map(|output| output.read(&mut buffer)) {
            Some(Ok(0)) => self.output = None,
            // A full disk costs output, not the container.
            Some(Ok(length)) => drop(self.log.append(&buffer[..length])),
            Some(Err(_)) | None => {}
        }
    }

    /// Collects the children that have ended, and says whether any are left.
    fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.main => self.main_status = Some(status),
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Sends the stop signal, and sets the deadline for the kill. A second request can only bring the deadline forward.
    fn begin_stop(&mut self, grace: Duration) {
        let Some(deadline) = Instant::now().checked_add(grace) else { return };
        if self.kill_at.is_none() {
            signals::send(self.main, self.spec.stop_signal);
        }
        self.kill_at = Some(self.kill_at.map_or(deadline, |earlier| earlier.min(deadline)));
    }
}

/// Returns a child of this process, which leads a session of its own and writes to `output`.
fn launch(folder: &RunFolder, spec: &RunSpec, output: PipeWriter) -> io::Result<Pid> {
    if let Some(plan) = &spec.container {
        let cgroup = spec.cgroup.as_ref().ok_or_else(|| io::Error::other("a container needs a cgroup"))?;
        return plan.start(folder.path(), &spec.process, cgroup, output);
    }
    let mut command = host::command(spec, &spec.process.argv, false)?;
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
    Ok(Pid::from_child(&command.spawn().map_err(|error| host::explain(&command, &error))?))
}

/// Kills every process of the run. `reap` returns whether any child is left. There is no deadline, because the
/// resources of a stuck process are not free.
fn kill_everything(spec: &RunSpec, mut reap: impl FnMut() -> bool) {
    let mut pause = MIN_KILL_PAUSE;
    while reap() || spec.cgroup.as_ref().is_some_and(|cgroup| !cgroup.processes().is_empty()) {
        if let Some(cgroup) = &spec.cgroup {
            cgroup.kill();
        }
        // An unreaped child keeps its pid, so none of these can be a stranger's.
        for child in children_of(getpid()) {
            let _ = kill_process_group(child, Signal::KILL);
            let _ = kill_process(child, Signal::KILL);
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(MAX_KILL_PAUSE);
    }
}

fn stop_requests() -> Vec<Duration> {
    let mut buffer = [0; CONTROL_BUFFER_BYTES];
    let length = rustix::io::read(io::stdin(), &mut buffer).unwrap_or(0);
    String::from_utf8_lossy(&buffer[..length]).lines().filter_map(parse_stop_request).collect()
}
