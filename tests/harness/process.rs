//! A child process that cannot outlive its test.

use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::{POLL_INTERVAL, eventually};

/// How long a part gets to stop its pods and clean up before it is killed.
const SHUTDOWN_TIME: Duration = Duration::from_secs(40);

/// Its output goes to files, so that it never blocks on a pipe that the test is not reading.
pub struct Process {
    line: String,
    child: Child,
    stdout: File,
    stderr: File,
}

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// The standard error of a command that must have exited with this code and no result.
    #[track_caller]
    pub fn failure(self, code: i32) -> String {
        assert_eq!((self.code, self.stdout.as_str()), (Some(code), ""), "{}", self.stderr);
        self.stderr
    }
}

fn contents(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().unwrap().len().try_into().unwrap()];
    file.read_exact_at(&mut bytes, 0).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

impl Process {
    pub fn start(mut command: Command, input: &str) -> Process {
        let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().unwrap());
        stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).unwrap();
        command.stdin(stdin).stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
        let line = command.get_args().map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        Process { line, child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits for a line that starts like this, and says whether it came before the process ended.
    pub fn prints_line(&mut self, start: &str) -> bool {
        eventually(&format!("`omega {}` prints {start:?}", self.line), || {
            let has_ended = self.has_ended();
            let has_printed = contents(&self.stdout).lines().any(|line| line.starts_with(start));
            (has_printed || has_ended).then_some(has_printed)
        })
    }

    #[track_caller]
    pub fn await_line(&mut self, start: &str) {
        assert!(self.prints_line(start), "`omega {}` ended without printing {start:?}", self.line);
    }

    pub fn stdout(&self) -> String {
        contents(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        contents(&self.stderr)
    }

    pub fn finish(mut self) -> Outcome {
        let status = eventually(&format!("`omega {}` ends", self.line), || self.child.try_wait().unwrap());
        Outcome { code: status.code(), stdout: contents(&self.stdout), stderr: contents(&self.stderr) }
    }

    pub fn signal(&mut self, signal: Signal) {
        // Until it has been waited for, the id cannot belong to another process.
        if !self.has_ended() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    /// `kill -9`.
    pub fn kill(mut self) {
        self.signal(Signal::KILL);
        self.finish();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let fate = self.child.try_wait().unwrap().map_or("still ran".into(), |status| format!("had ended, {status}"));
        self.signal(Signal::TERM);
        self.signal(Signal::CONT);
        let start = Instant::now();
        while !self.has_ended() {
            if start.elapsed() > SHUTDOWN_TIME {
                self.signal(Signal::KILL);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        if std::thread::panicking() {
            eprintln!("--- standard error of `omega {}`, which {fate}\n{}", self.line, contents(&self.stderr));
        }
    }
}
