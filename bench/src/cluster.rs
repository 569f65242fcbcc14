//! A throwaway cell whose parts are processes of this program.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::Args;
use omega_core::members;
use omega_core::{Client, Config};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::sleep;

/// `statfs` gives these for tmpfs and ramfs.
const MEMORY_FILE_SYSTEMS: [u32; 2] = [0x0102_1994, 0x8584_58f6];
pub const AGENT: &str = "agent";
const CELL_FOLDER: &str = "cell";
const CONFIG: &str = "cell/admin.conf";
const POLL_INTERVAL: Duration = Duration::from_millis(1);
const SETTLING_TIME: Duration = Duration::from_secs(30);

/// The flags that say what store a benchmark gets.
#[derive(Args, Clone)]
pub struct ClusterFlags {
    /// Processes of the store
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=9))]
    pub members: u64,
    #[command(flatten)]
    data: DataFlag,
}

impl ClusterFlags {
    pub async fn start(&self) -> Result<(Cluster, Client)> {
        Cluster::start(&self.data.data, self.members).await
    }
}

#[derive(Args, Clone)]
pub struct DataFlag {
    /// Where to make the store's temporary folder; it must be on a disk
    #[arg(long, value_name = "DIR", default_value = "/var/tmp")]
    data: PathBuf,
}

impl DataFlag {
    /// Starts `omega up` for fake nodes, and connects to it.
    pub async fn start_whole_cell(&self) -> Result<(Cluster, Client)> {
        let mut cluster = Cluster::empty(&self.data)?;
        let arguments = ["up", "--data", CELL_FOLDER, "--listen", "127.0.0.1:0", "--without", "agent,console"];
        cluster.spawn("cell", &arguments).await?;
        let client = Client::connect(&cluster.config()?).await?;
        Ok((cluster, client))
    }
}

fn member_name(member: u64) -> String {
    format!("store-{member}")
}

/// Returns free addresses on a loopback host of their own, so that no connection takes a port while its member is down.
fn free_addresses(count: u64) -> Result<Vec<String>> {
    let host = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
    let listeners = (0..count).map(|_| TcpListener::bind((host, 0))).collect::<Result<Vec<_>, _>>()?;
    listeners.iter().map(|listener| Ok(listener.local_addr()?.to_string())).collect()
}

/// Returns the leader's id, once all members answer and are at the same revision. Nothing may be writing meanwhile.
pub async fn settled_leader(client: &Client) -> Result<u64> {
    let deadline = Instant::now() + SETTLING_TIME;
    while Instant::now() < deadline {
        let members = members::list(client).await?;
        if let Some(leader) = members.iter().find(|member| member.is_leader)
            && members.iter().all(|member| member.revision == leader.revision)
        {
            return Ok(leader.id);
        }
        sleep(20 * POLL_INTERVAL).await;
    }
    bail!("the store's members did not settle on a leader within {} seconds", SETTLING_TIME.as_secs())
}

pub struct Cluster {
    processes: Vec<(String, Child)>,
    folder: TempDir,
}

impl Cluster {
    /// Makes a new folder below `parent`.
    fn empty(parent: &Path) -> Result<Cluster> {
        let folder = TempDir::with_prefix_in("omega-bench-", parent);
        let folder = folder
            .with_context(|| format!("cannot make a folder in {}; choose another with --data", parent.display()))?;
        if MEMORY_FILE_SYSTEMS.contains(&(rustix::fs::statfs(folder.path())?.f_type as u32)) {
            bail!(
                "{} is in memory, where a sync costs nothing; choose a folder on a disk with --data",
                parent.display()
            );
        }
        Ok(Cluster { processes: Vec::new(), folder })
    }

    /// Starts a store of so many members in a new folder below `parent`, and connects to it.
    pub async fn start(parent: &Path, members: u64) -> Result<(Cluster, Client)> {
        let mut cluster = Cluster::empty(parent)?;
        if members == 1 {
            cluster.start_lone_store().await?;
        } else {
            omega_store::init(&free_addresses(members)?, &cluster.folder.path().join(CELL_FOLDER))?;
            for member in 1..=members {
                cluster.start_member(member).await?;
            }
        }
        let client = Client::connect(&cluster.config()?).await?;
        settled_leader(&client).await?;
        Ok((cluster, client))
    }

    pub fn config(&self) -> Result<Config> {
        Ok(Config::load(Some(&self.config_path()))?)
    }

    /// Returns this program as a client of the cell.
    pub fn command(&self) -> Result<tokio::process::Command> {
        let mut command = tokio::process::Command::new(std::env::current_exe()?);
        command.env("OMEGA_CONFIG", self.config_path()).kill_on_drop(true);
        Ok(command)
    }

    fn config_path(&self) -> PathBuf {
        self.folder.path().join(CONFIG)
    }

    pub fn cell_folder(&self) -> PathBuf {
        self.folder.path().join(CELL_FOLDER)
    }

    pub async fn start_lone_store(&mut self) -> Result<()> {
        self.spawn("store", &["store", "--data", CELL_FOLDER, "--listen", "127.0.0.1:0"]).await
    }

    pub async fn start_scheduler(&mut self, policy: &str, name: &str, flags: &[&str]) -> Result<()> {
        self.spawn(name, &[&["scheduler", policy, "--name", name], flags].concat()).await
    }

    /// Kills every process, and keeps the folder.
    pub fn kill_all(&mut self) {
        while let Some((_, mut child)) = self.processes.pop() {
            drop(child.kill().and_then(|()| child.wait()));
        }
    }

    pub async fn start_member(&mut self, member: u64) -> Result<()> {
        let name = member_name(member);
        self.spawn(&name, &["store", "--data", &format!("{CELL_FOLDER}/{name}")]).await
    }

    /// Sends the signal at once. The future completes when the member has ended.
    pub fn end_member(&mut self, member: u64, signal: Signal) -> Result<impl Future<Output = Result<()>>> {
        let index = self.processes.iter().position(|(name, _)| *name == member_name(member));
        let index = index.with_context(|| format!("member {member} is not running"))?;
        kill_process(Pid::from_child(&self.processes[index].1), signal)?;
        Ok(async move {
            while self.processes[index].1.try_wait()?.is_none() {
                sleep(POLL_INTERVAL).await;
            }
            drop(self.processes.remove(index));
            Ok(())
        })
    }

    /// Returns the latest term in which a member has logged a leader. Each election raises it; a store of one member
    /// logs none.
    pub fn term(&self) -> Result<u64> {
        let mut latest = 0;
        for (name, _) in &self.processes {
            let log = std::fs::read_to_string(self.log(name))?;
            let terms = log.lines().filter_map(|line| line.rsplit_once(" leads in term ")?.1.parse().ok());
            latest = terms.fold(latest, u64::max);
        }
        Ok(latest)
    }

    fn log(&self, name: &str) -> PathBuf {
        self.folder.path().join(format!("{name}.log"))
    }

    /// Starts a process, and returns when it says that it is ready.
    pub async fn spawn(&mut self, name: &str, arguments: &[&str]) -> Result<()> {
        self.announcement_of(name, arguments).await.map(drop)
    }

    /// Like [`Cluster::spawn`], and returns the line in which the process said that it is ready.
    pub async fn announcement_of(&mut self, name: &str, arguments: &[&str]) -> Result<String> {
        self.launch(name, Command::new(std::env::current_exe()?).args(arguments)).await
    }

    /// Starts another program as the scheduler `name`. `words` are its path and its first arguments.
    pub async fn start_program(&mut self, words: &[String], name: &str) -> Result<()> {
        let (program, arguments) = words.split_first().context("no program is given")?;
        let mut command = Command::new(program);
        let started = self.launch(name, command.args(arguments).args(["--name", name]).current_dir(".")).await;
        started.map(drop).with_context(|| format!("cannot run {program}"))
    }

    /// The process runs in the cluster's folder, unless `command` names another.
    async fn launch(&mut self, name: &str, command: &mut Command) -> Result<String> {
        let errors = self.log(name);
        if command.get_current_dir().is_none() {
            command.current_dir(self.folder.path());
        }
        command.env("OMEGA_CONFIG", self.config_path()).env_remove("OMEGA_LOG");
        command.env("OMEGA_POD_NETWORK", "host");
        let mut child = command.stdout(Stdio::piped()).stderr(std::fs::File::create(&errors)?).spawn()?;
        let stdout = child.stdout.take();
        self.processes.push((name.into(), child));
        let stdout = tokio::process::ChildStdout::from_std(stdout.context("the process has no output")?)?;
        match BufReader::new(stdout).lines().next_line().await? {
            Some(line) => Ok(line),
            None => bail!("the {name} did not start: {}", std::fs::read_to_string(errors)?.trim()),
        }
    }

    /// Returns the name and the id of each process.
    pub fn processes(&self) -> impl Iterator<Item = (&str, u32)> {
        self.processes.iter().map(|(name, child)| (name.as_str(), child.id()))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // An agent has pods and cgroups to remove, for which it needs the store.
        if let Some((_, agent)) = self.processes.iter_mut().find(|(name, _)| name == AGENT) {
            let deadline = Instant::now() + SETTLING_TIME;
            _ = kill_process(Pid::from_child(agent), Signal::TERM);
            while matches!(agent.try_wait(), Ok(None)) && Instant::now() < deadline {
                std::thread::sleep(POLL_INTERVAL);
            }
        }
        self.kill_all();
    }
}
