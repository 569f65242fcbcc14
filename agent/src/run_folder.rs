//! One run of one container, on disk. The agent and the run's supervisor share nothing else.
//!
//! | file | written by | says |
//! |---|---|---|
//! | `run.json` | agent | what to run |
//! | `control` | agent | a FIFO that carries stop requests, and has a reader exactly while the supervisor lives |
//! | `claim.json` | supervisor | the command may have run, so it must never be started again |
//! | `start.json` | supervisor | the command runs |
//! | `health.json` | agent | what its probes last found |
//! | `exit.json` | supervisor | how it ended; every process is gone |
//! | `log.N` | supervisor | its output |
//! | `config.json`, `root`, `upper`, `runc` | supervisor | for an image: what runc is given, and what it keeps |
//!
//! A newer agent adopts the supervisors of an older one, so these records only gain fields, with defaults.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use omega_api::model::RestartPolicy;
use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::cgroup::{Cgroup, Limits};
use crate::container::Plan;
use crate::files::{Survive, at, read_record, reserve_record, write_record};
use crate::message::short;
use crate::oom_score::HIGHEST_SCORE;
use crate::process::{Process, ProcessId};
use crate::time::Time;

/// Kubernetes' exit codes for a command that could not start, and for one ended by SIGKILL.
const START_ERROR_CODE: i32 = 128;
pub const KILLED_CODE: i32 = 137;
const MAX_ERROR_LOG_BYTES: u64 = 512;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunSpec {
    pub process: Process,
    /// How to run the image, or `None` for a host process.
    pub container: Option<Plan>,
    pub stop_signal: i32,
    pub cgroup: Option<Cgroup>,
    /// Where the supervisor itself moves first, so that it does not end with the agent's unit.
    #[serde(default)]
    pub supervisor_cgroup: Option<Cgroup>,
    pub limits: Limits,
    /// Whether the kernel is to kill this run first when the machine is out of memory.
    #[serde(default)]
    pub is_expendable: bool,
    /// The run's `oom_score_adj`, unless it is expendable.
    #[serde(default)]
    pub oom_score: i32,
    /// The grace period for when the supervisor itself gets SIGTERM.
    pub grace: Duration,
    /// How many runs in a row ended early before this one. It is here so that back-off outlasts the agent.
    pub streak: u32,
}

impl RunSpec {
    /// Returns the `oom_score_adj` of its processes.
    pub fn effective_oom_score(&self) -> i32 {
        if self.is_expendable { HIGHEST_SCORE } else { self.oom_score }
    }
}

/// What a run's hooks and probes have found. It is kept so that a restart of the agent makes no pod unready.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Health {
    /// Whether the `postStart` hook is done.
    pub hooked: bool,
    pub started: bool,
    pub ready: bool,
    /// Whether the run has to be stopped, for the reason in `trouble`.
    pub condemned: bool,
    pub trouble: Option<String>,
    /// Whether the `preStop` hook is done.
    pub unhooked: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub at: Time,
    pub process: Option<ProcessId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub code: i32,
    pub reason: ExitReason,
    pub message: Option<String>,
    /// Whether the run was asked to stop, in which case even exit code 0 does not mean that its work is done.
    pub interrupted: bool,
    pub started_at: Time,
    pub finished_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExitReason {
    Completed,
    Error,
    #[serde(rename = "OOMKilled")]
    OutOfMemory,
    StartError,
    #[serde(rename = "ContainerStatusUnknown")]
    Unknown,
}

impl Exit {
    pub fn start_error(message: String, now: Time) -> Exit {
        Exit { code: START_ERROR_CODE, reason: ExitReason::StartError, ..Exit::unknown(message, now, now) }
    }

    pub fn unknown(message: String, started_at: Time, finished_at: Time) -> Exit {
        let (code, reason) = (KILLED_CODE, ExitReason::Unknown);
        Exit { code, reason, message: Some(short(&message)), interrupted: false, started_at, finished_at }
    }

    /// Whether a container with this policy runs again after this exit.
    pub fn leads_to_restart(&self, policy: RestartPolicy) -> bool {
        match policy {
            RestartPolicy::Always => true,
            RestartPolicy::OnFailure => !self.succeeded(),
            RestartPolicy::Never => false,
        }
    }

    pub fn succeeded(&self) -> bool {
        self.reason == ExitReason::Completed && !self.interrupted
    }
}

#[derive(Clone, Debug)]
pub struct RunFolder(pub PathBuf);

impl RunFolder {
    /// Makes the run's folder, and returns the reading end of the control FIFO. The supervisor inherits that, so there
    /// is no moment at which a supervisor exists and a restarted agent cannot tell.
    pub fn create(&self, spec: &RunSpec) -> io::Result<File> {
        fs::create_dir_all(&self.0).map_err(at(&self.0))?;
        write_record(&self.0.join("run.json"), spec, Survive::ProcessCrash)?;
        let control = self.0.join("control");
        rustix::fs::mknodat(CWD, &control, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
        // Open for writing too, so that the reader sees no end of file while no agent runs.
        Ok(rustix::fs::open(&control, OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?.into())
    }

    /// Opens the writing end of the control FIFO, or returns `None` if no supervisor lives.
    pub fn control(&self) -> io::Result<Option<File>> {
        let path = self.0.join("control");
        match rustix::fs::open(&path, OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()) {
            Ok(control) => Ok(Some(control.into())),
            Err(Errno::NXIO | Errno::NOENT) => Ok(None),
            Err(error) => Err(at(&path)(error.into())),
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn spec(&self) -> io::Result<RunSpec> {
        let path = self.0.join("run.json");
        read_record(&path)?.ok_or_else(|| at(&path)(io::ErrorKind::NotFound.into()))
    }

    /// Records that the command is about to run, so that it is never started again.
    pub fn claim(&self) -> io::Result<()> {
        reserve_record(&self.0.join("exit.json"))?;
        write_record(&self.0.join("claim.json"), &Time::now(), Survive::PowerCut)
    }

    pub fn is_claimed(&self) -> bool {
        self.0.join("claim.json").exists()
    }

    pub fn record_start(&self, start: &Start) -> io::Result<()> {
        write_record(&self.0.join("start.json"), start, Survive::ProcessCrash)
    }

    pub fn start(&self) -> Option<Start> {
        read_record(&self.0.join("start.json")).ok()?
    }

    pub fn record_exit(&self, exit: &Exit) -> io::Result<()> {
        write_record(&self.0.join("exit.json"), exit, Survive::ProcessCrash)
    }

    pub fn exit(&self) -> Option<Exit> {
        let mut exit: Exit = read_record(&self.0.join("exit.json")).ok()??;
        exit.message = exit.message.or_else(|| self.health().filter(|it| it.condemned && exit.interrupted)?.trouble);
        Some(exit)
    }

    pub fn record_health(&self, health: &Health) -> io::Result<()> {
        write_record(&self.0.join("health.json"), health, Survive::ProcessCrash)
    }

    pub fn health(&self) -> Option<Health> {
        read_record(&self.0.join("health.json")).ok()?
    }

    /// Creates the file for the supervisor's own standard error.
    pub fn create_error_log(&self) -> io::Result<File> {
        File::create(self.0.join("supervisor.txt"))
    }

    pub fn error_log(&self) -> String {
        let mut bytes = Vec::new();
        let file = File::open(self.0.join("supervisor.txt"));
        let _ = file.and_then(|file| file.take(MAX_ERROR_LOG_BYTES).read_to_end(&mut bytes));
        String::from_utf8_lossy(&bytes).trim().to_owned()
    }
}

/// Returns the line for the control FIFO that says: send the stop signal now, and kill everything after `grace`.
pub fn stop_request(grace: Duration) -> String {
    format!("stop {}\n", grace.as_millis())
}

pub fn parse_stop_request(line: &str) -> Option<Duration> {
    line.strip_prefix("stop ")?.parse().ok().map(Duration::from_millis)
}
