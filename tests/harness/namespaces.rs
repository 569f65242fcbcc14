//! Runs a test in network, mount and process namespaces of its own. All that it mounts, wires up and starts there ends
//! with it, and the machine sees none of it.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::Command;
use std::{env, thread};

use rustix::fs::{FallocateFlags, fallocate, statvfs};

use super::{Cell, eventually, skip};

const INSIDE: &str = "OMEGA_TEST_IS_IN_NAMESPACES";
/// The store's reserve of 256 MiB, and room to work in.
const DISK_SIZE: &str = "512m";

fn unshared() -> Command {
    let mut command = Command::new("unshare");
    if !rustix::process::geteuid().is_root() {
        command.arg("--map-root-user");
    }
    command.args(["--net", "--mount", "--pid", "--kill-child", "--mount-proc"]);
    command.env("PATH", env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin");
    command
}

fn is_inside() -> bool {
    env::var_os(INSIDE).is_some() && std::process::id() == 1
}

/// Starts the calling test again inside new namespaces, and runs `test` there.
pub fn isolated(test: impl FnOnce()) {
    if is_inside() {
        // `ip` keeps the names of namespaces here, and the test its temporary files.
        run("mount -t tmpfs tmpfs /run");
        run("ip link set lo up");
        return test();
    }
    let probe = unshared().args(["sh", "-c", "ip link add name a type veth && nft add table inet a"]).output();
    if !probe.is_ok_and(|probe| probe.status.success()) {
        return skip("it needs `ip`, `nft` and the right to make namespaces; run the tests as root");
    }
    let mut again = unshared();
    again.arg(env::current_exe().unwrap()).args(["--exact", "--nocapture", thread::current().name().unwrap()]);
    // Progress comes at once on standard error, and the test's own output at its end.
    let output = again.envs([(INSIDE, "1"), ("TMPDIR", "/run")]).stderr(std::io::stderr()).output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    println!("{stdout}");
    assert!(output.status.success() && stdout.contains(" 1 passed"), "it failed inside its namespaces");
}

/// Runs a system tool, which must succeed.
#[track_caller]
pub fn run(line: &str) {
    assert!(is_inside(), "`{line}` would change the machine itself");
    let mut words = line.split_whitespace();
    let output = Command::new(words.next().unwrap()).args(words).output().unwrap();
    assert!(output.status.success(), "`{line}`: {}", String::from_utf8_lossy(&output.stderr));
}

/// A small file system that holds one member's folder.
pub struct Disk(PathBuf);

impl Disk {
    /// Moves what the folder holds onto it.
    pub fn under(cell: &Cell, folder: &str) -> Disk {
        let (path, earlier) = (cell.path(folder), cell.path("earlier"));
        fs::create_dir_all(&path).and_then(|()| fs::rename(&path, &earlier)).unwrap();
        fs::create_dir(&path).unwrap();
        run(&format!("mount -t tmpfs -o size={DISK_SIZE} tmpfs {}", path.display()));
        run(&format!("cp -a {}/. {}", earlier.display(), path.display()));
        fs::remove_dir_all(earlier).unwrap();
        Disk(path)
    }

    /// Grows somebody else's file until the system refuses it one more byte.
    pub fn fill(&self) {
        let mut file = File::options().create(true).append(true).open(self.0.join("somebody-elses")).unwrap();
        loop {
            let (disk, length) = (statvfs(&self.0).unwrap(), file.metadata().unwrap().len());
            // It fails if the member has written meanwhile.
            _ = fallocate(&file, FallocateFlags::empty(), length, disk.f_bavail * disk.f_frsize / 8 * 7);
            if let Err(error) = file.write_all(&[0; 1 << 16]) {
                return assert_eq!(error.kind(), ErrorKind::StorageFull);
            }
        }
    }

    pub fn free(&self) {
        fs::remove_file(self.0.join("somebody-elses")).unwrap();
    }

    #[track_caller]
    pub fn await_ballast(&self, is_held: bool) {
        let what = if is_held { "the member holds its ballast" } else { "the member gives up its ballast" };
        eventually(what, || (self.0.join("ballast").exists() == is_held).then_some(()));
    }
}
