//! What the agent adds to runc: time to start a container, and the cost of keeping idle ones.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, ensure};
use clap::Args;
use omega_core::testing::pod;
use omega_core::{Client, Draft, Group, Mirror, Object};
use omega_images::Images;
use omega_images::testing::TestImage;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::cluster::{AGENT, ClusterFlags};
use super::meter::{Percentiles, process_figure, process_ticks, rounded_up};

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Containers {
    /// Pods of one sleeping container, each of which is submitted once the last runs
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=109))]
    pods: u32,
    /// How long to watch them idle
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Give each pod an address; this needs a network namespace with only loopback, as `unshare --net` makes
    #[arg(long)]
    addresses: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Containers {
    pub async fn run(&self) -> Result<Value> {
        if self.addresses {
            take_empty_network()?;
        }
        let (mut cluster, client) = self.cluster.start().await?;
        let scratch = cluster.cell_folder();
        let image = TestImage::busybox().map_err(Error::msg)?.write_layout(&scratch.join("layout"), "1");
        let unpacked = Images::open(&scratch.join("bare"))?.ensure(&image, None, &[]).await;
        let bare = Bare::new(&scratch.join("bundle"), &unpacked.map_err(|error| Error::msg(error.message))?.layers[0])?;
        let network = if self.addresses { "bridge" } else { "host" };
        cluster
            .spawn(AGENT, &["agent", "--data", "agent", "--name", "bench", "--stop-pods", "--pod-network", network])
            .await?;
        if self.addresses {
            cluster.spawn("controllers", &["controllers"]).await?;
        }
        cluster.start_scheduler("batch", "batch", &[]).await?;

        let (mut mirror, mut ours, mut runcs) = (client.mirror().await?, Vec::new(), Vec::new());
        // The first pod fills the image cache, and is not counted.
        for index in 0..=self.pods {
            let taken = start(&client, &mut mirror, sleeper(index, &image)).await?;
            if index > 0 {
                ours.push(taken);
                runcs.push(bare.time()?);
            }
        }
        let first = mirror.cell().list("Pod").first().map(|pod| pod.uid()).context("the first pod has gone")?;
        client.commit_group(Group::new().delete(first)).await?;
        while mirror.cell().object(first).is_some() {
            timeout(TIMEOUT, mirror.changed()).await??;
        }

        let agent = cluster.processes().find(|(name, _)| *name == AGENT).context("there is no agent")?.1;
        let processes = Vec::from_iter(helpers_of(agent)?.into_iter().chain([agent]));
        let sum = |read: &dyn Fn(u32) -> Result<u64>| processes.iter().map(|pid| read(*pid)).sum::<Result<u64>>();
        let (began, before) = (Instant::now(), sum(&process_ticks)?);
        sleep(Duration::from_secs(self.seconds.into())).await;
        let busy = (sum(&process_ticks)? - before) as f64 / rustix::param::clock_ticks_per_second() as f64;
        let is_right = |pod: &&Object| {
            let status = pod.status().to_value();
            pod.is_ready() && (status["podIP"] != status["hostIP"]) == self.addresses
        };
        let running = client.mirror().await?.cell().list("Pod").into_iter().filter(is_right).count();
        let (ours, runcs) = (json!(Percentiles::of(ours)), json!(Percentiles::of(runcs)));
        Ok(json!({
            "peer": "omega",
            "workload": "containers",
            "pods": self.pods,
            "addresses": self.addresses,
            "p50_ms": ours["p50_ms"],
            "p99_ms": ours["p99_ms"],
            "runc_p50_ms": runcs["p50_ms"],
            "runc_p99_ms": runcs["p99_ms"],
            "helpers": processes.len() - 1,
            "idle_cores": rounded_up(busy / began.elapsed().as_secs_f64()),
            "pss_mib": sum(&|pid| process_figure(pid, "smaps_rollup", "Pss:"))? / 1024,
            "rss_mib": sum(&|pid| process_figure(pid, "smaps_rollup", "Rss:"))? / 1024,
            "valid": running == self.pods as usize && processes.len() > running,
        }))
    }
}

/// Checks that the network namespace is empty and brings loopback up. A benchmark must not change a network that
/// anybody uses.
fn take_empty_network() -> Result<()> {
    let ip = |words: &[&str]| Command::new("ip").args(words).output().context("cannot run ip; install iproute2");
    let in_use = ip(&["-oneline", "link", "show", "up"])?;
    let is_empty = String::from_utf8_lossy(&in_use.stdout).lines().all(|line| line.starts_with("1: lo:"));
    ensure!(in_use.status.success() && is_empty, "--addresses changes the network; run it under `unshare --net`");
    ensure!(ip(&["link", "set", "lo", "up"])?.status.success(), "cannot bring loopback up; run it as root");
    Ok(())
}

fn sleeper(index: u32, image: &str) -> Draft {
    let containers = json!([{"name": "main", "image": image, "command": ["sleep", "86400"]}]);
    let spec = json!({"schedulerName": "batch", "terminationGracePeriodSeconds": 0, "containers": containers});
    let mut draft = pod(&format!("pod-{index}"));
    draft.body = json!({"apiVersion": "v1", "spec": spec}).into();
    draft
}

/// Submits the pod, and returns the time until a watch shows it running.
async fn start(client: &Client, mirror: &mut Mirror, pod: Draft) -> Result<Duration> {
    let (key, began) = (pod.key.clone(), Instant::now());
    client.commit_group(Group::new().create(pod)).await?;
    while !mirror.cell().get(&key).is_some_and(Object::is_ready) {
        let change = timeout(TIMEOUT, mirror.changed()).await;
        change
            .with_context(|| format!("{key} does not start: {:?}", mirror.cell().get(&key).map(Object::status)))??;
    }
    Ok(began.elapsed())
}

/// Returns the agent's supervisors and its name server. Its other children, such as a CNI plugin, soon end.
fn helpers_of(pid: u32) -> Result<Vec<u32>> {
    let is_child = |other: &u32| process_figure(*other, "status", "PPid:").is_ok_and(|parent| parent == u64::from(pid));
    let is_helper = |other: &u32| {
        fs::read(format!("/proc/{other}/cmdline")).is_ok_and(|words| {
            ["supervis", "serve-names"].iter().any(|it| String::from_utf8_lossy(&words).contains(it))
        })
    };
    Ok(fs::read_dir("/proc")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .filter(is_child)
        .filter(is_helper)
        .collect())
}

/// runc with its own default configuration, on an image that is unpacked already.
struct Bare(std::path::PathBuf);

impl Bare {
    fn new(bundle: &Path, root: &Path) -> Result<Bare> {
        fs::create_dir(bundle)?;
        let (bare, path) = (Bare(bundle.into()), bundle.join("config.json"));
        bare.runc(&["spec"])?;
        let mut config: Value = serde_json::from_slice(&fs::read(&path)?)?;
        (config["root"]["path"], config["process"]["terminal"]) = (json!(root), json!(false));
        config["process"]["args"] = json!(["sleep", "60"]);
        config["linux"]["cgroupsPath"] = json!(format!("omega-bench-{}", std::process::id()));
        // The bare container shares the node's network, so the whole cost of a pod's network counts against the agent.
        if let Some(namespaces) = config["linux"]["namespaces"].as_array_mut() {
            namespaces.retain(|it| it["type"] != "network");
        }
        fs::write(path, config.to_string())?;
        Ok(bare)
    }

    fn runc(&self, words: &[&str]) -> Result<()> {
        let mut command = Command::new("runc");
        command.args(["--root", "state"]).args(words).current_dir(&self.0).stdin(Stdio::null());
        let status = command.stdout(Stdio::null()).status().context("cannot run runc; install it")?;
        ensure!(status.success(), "`runc {}` ended with {status}", words.join(" "));
        Ok(())
    }

    fn time(&self) -> Result<Duration> {
        let began = Instant::now();
        self.runc(&["run", "--detach", "bare"])?;
        let taken = began.elapsed();
        self.runc(&["delete", "--force", "bare"]).map(|()| taken)
    }
}
