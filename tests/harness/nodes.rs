//! A cell whose agents give pods addresses, each in a network namespace of the test's own.
//!
//! A bridge in the test's namespace joins them. The store is there too, and the test, which reaches the nodes'
//! addresses and has no route to pods.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use omega_images::testing::TestImage;
use rustix::process::Signal;

use super::namespaces::{isolated, run};
use super::{Cell, Outcome, Process, eventually, skip};

/// The test's own, which the nodes also take for their name server.
pub const OUTSIDE_ADDRESS: &str = "10.77.0.254";
const PLUGIN_FOLDERS: [&str; 3] = ["/usr/lib/cni", "/opt/cni/bin", "/usr/libexec/cni"];

/// Of node `nNUMBER`.
pub fn address(number: u64) -> String {
    format!("10.77.0.{number}")
}

pub struct Nodes {
    agents: BTreeMap<u64, Process>,
    store: Option<Process>,
    pub cell: Cell,
    /// An image that has a shell.
    pub image: String,
}

/// Runs `test` once the nodes `n1` to `nCOUNT` are ready to give pods addresses.
pub fn on_a_network(count: u64, test: impl FnOnce(&mut Nodes)) {
    before_agents(count, |nodes| {
        (1..=count).for_each(|number| nodes.start_agent(number, ""));
        (1..=count).for_each(|number| nodes.await_network(number));
        test(nodes);
    });
}

/// Likewise, but the test starts the agents.
pub fn before_agents(count: u64, test: impl FnOnce(&mut Nodes)) {
    if !rustix::process::geteuid().is_root() {
        return skip("the pods' network needs root");
    } else if !PLUGIN_FOLDERS.iter().any(|folder| Path::new(folder).join("bridge").exists()) {
        return skip("the CNI plugins are missing; `make` installs them");
    }
    let Ok(image) = TestImage::busybox().inspect_err(|why| skip(why)) else { return };
    isolated(|| {
        run("ip link add name bridge0 up type bridge");
        run(&format!("ip address add {OUTSIDE_ADDRESS}/24 dev bridge0"));
        let cell = Cell::unstarted();
        let resolver = cell.write("resolv.conf", &format!("nameserver {OUTSIDE_ADDRESS}\n"));
        // A link into the machine's `/run` leads nowhere here, so the agents find no server.
        if Path::new("/etc/resolv.conf").exists() {
            run(&format!("mount --bind {resolver} /etc/resolv.conf"));
        }
        let image = image.write_layout(&cell.path("layout"), "1");
        let mut nodes = Nodes { agents: BTreeMap::new(), store: None, cell, image };
        for number in 1..=count {
            run(&format!("ip netns add n{number}"));
            run(&format!("ip link add name to-n{number} master bridge0 up type veth peer name eth0 netns n{number}"));
            let own = address(number);
            nodes.inside(number, &format!("ip address add {own}/24 dev eth0; ip link set eth0 up; ip link set lo up"));
        }
        nodes.start_store();
        test(&mut nodes);
    });
}

impl Nodes {
    fn command(&self, number: u64) -> Command {
        let (mut command, model) = (Command::new("nsenter"), self.cell.command(""));
        command.arg(format!("--net=/run/netns/n{number}")).current_dir(self.cell.path(""));
        command.envs(model.get_envs().filter_map(|(name, value)| Some((name, value?))));
        // Here an agent may do as it does by default.
        command.env_remove("OMEGA_POD_NETWORK");
        command
    }

    /// Starts `omega` with these words in a node's namespace.
    pub fn spawn(&self, number: u64, line: &str) -> Process {
        let mut command = self.command(number);
        command.arg(env!("CARGO_BIN_EXE_omega")).args(line.split_whitespace());
        Process::start(command, "")
    }

    /// Runs a shell script in a node's namespace.
    pub fn try_inside(&self, number: u64, script: &str) -> Outcome {
        let mut command = self.command(number);
        command.args(["sh", "-ec", script]);
        Process::start(command, "").finish()
    }

    #[track_caller]
    pub fn inside(&self, number: u64, script: &str) -> String {
        self.try_inside(number, script).success()
    }

    /// Its data folder is `nNUMBER`. Unless it has `--keep-pods`, it stops its pods when the test ends.
    pub fn start_agent(&mut self, number: u64, flags: &str) {
        let exit = if flags.contains("--keep-pods") { "" } else { "--stop-pods" };
        let line = format!("agent --data n{number} --name n{number} --address {} {exit} {flags}", address(number));
        // A child that was being started holds a dead agent's lock for a moment.
        let agent = eventually("an agent starts", || {
            let mut agent = self.spawn(number, &line);
            let is_ready = agent.prints_line("ready");
            assert!(is_ready || agent.stderr().contains("in use by another agent"), "{}", agent.stderr());
            is_ready.then_some(agent)
        });
        self.agents.insert(number, agent);
    }

    #[track_caller]
    pub fn await_network(&self, number: u64) {
        self.cell.ok(&format!("wait node/n{number} --for=condition=PodNetworkReady"));
    }

    pub fn kill_agent(&mut self, number: u64) {
        self.agents.remove(&number).unwrap().kill();
    }

    pub fn stop_agent(&mut self, number: u64) {
        let mut agent = self.agents.remove(&number).unwrap();
        agent.signal(Signal::TERM);
        agent.finish().success();
    }

    /// With the schedulers and the controllers.
    pub fn start_store(&mut self) {
        let line = format!("up --data data --listen {OUTSIDE_ADDRESS}:7411 --without agent,console");
        self.store = Some(self.cell.serve(&line));
    }

    pub fn stop_store(&mut self) {
        self.store = None;
    }

    /// Once it is ready.
    #[track_caller]
    pub fn pod_address(&self, pod: &str) -> String {
        self.cell.ok(&format!("wait pod/{pod} --for=condition=Ready"));
        self.cell.json(&format!("get pod {pod}"))["status"]["podIP"].as_str().unwrap().into()
    }
}
