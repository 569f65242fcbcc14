//! A throwaway cell whose parts are processes of this program.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};
use omega_client::{Client, Config};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};

/// `statfs` gives these for tmpfs and ramfs.
const MEMORY_FILE_SYSTEMS: [u32; 2] = [0x0102_1994, 0x8584_58f6];

pub struct Rig {
    processes: Vec<(String, Child)>,
    folder: TempDir,
}

impl Rig {
    /// Starts a store in a new folder below `parent`, and connects to it.
    pub async fn start(parent: &Path) -> Result<(Rig, Client)> {
        let folder = TempDir::with_prefix_in("omega-bench-", parent);
        let folder = folder
            .with_context(|| format!("cannot make a folder in {}; choose another with --data", parent.display()))?;
        if MEMORY_FILE_SYSTEMS.contains(&(rustix::fs::statfs(folder.path())?.f_type as u32)) {
            bail!(
                "{} is in memory, where a sync costs nothing; choose a folder on a disk with --data",
                parent.display()
            );
        }
        let mut rig = Rig { processes: Vec::new(), folder };
        rig.spawn("store", &["store", "--data", ".", "--listen", "127.0.0.1:0"]).await?;
        let client = Client::connect(&Config::load(Some(&rig.config()))?).await?;
        Ok((rig, client))
    }

    fn config(&self) -> PathBuf {
        self.folder.path().join("admin.conf")
    }

    /// Returns when the process says that it is ready.
    pub async fn spawn(&mut self, name: &str, arguments: &[&str]) -> Result<()> {
        let errors = self.folder.path().join(format!("{name}.log"));
        let mut command = Command::new(std::env::current_exe()?);
        command.args(arguments).current_dir(self.folder.path()).env("OMEGA_CONFIG", "admin.conf");
        let mut child = command.stdout(Stdio::piped()).stderr(std::fs::File::create(&errors)?).spawn()?;
        let stdout = child.stdout.take();
        self.processes.push((name.into(), child));
        let stdout = tokio::process::ChildStdout::from_std(stdout.context("the process has no output")?)?;
        if BufReader::new(stdout).lines().next_line().await?.is_none() {
            bail!("the {name} did not start: {}", std::fs::read_to_string(errors)?.trim());
        }
        Ok(())
    }

    /// Names and process ids.
    pub fn processes(&self) -> impl Iterator<Item = (&str, u32)> {
        self.processes.iter().map(|(name, child)| (name.as_str(), child.id()))
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        for (_, child) in self.processes.iter_mut().rev() {
            drop(child.kill().and_then(|()| child.wait()));
        }
    }
}
