//! The long-running commands: a whole cell in one process, or one part of it.

mod parts;

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand, ValueEnum};
use omega_agent::{AgentOptions, PodNetwork};
use omega_core::{Client, ServiceFlags, default_data_folder, parse_quantity, stop_signal};
use omega_schedulers::Policy;
use omega_store::StoreOptions;

pub use self::parts::{Parts, agent_options};
use crate::console::ConsoleFlags;
use crate::usage::duration;
use crate::{connect, output};

#[derive(Subcommand)]
pub enum Serve {
    /// Run a whole cell in one process: the store, both schedulers, the controllers, an agent and the console
    Up {
        #[command(flatten)]
        store: StoreFlags,
        /// Parts to leave out
        #[arg(long, value_name = "PARTS", value_delimiter = ',')]
        without: Vec<Part>,
        #[command(flatten)]
        exit: ExitFlags,
        #[command(flatten)]
        network: NetworkFlags,
        #[command(flatten)]
        containers: ContainerFlags,
    },
    /// Run the store alone
    Store(StoreFlags),
    /// Run the controllers for workloads, nodes and garbage collection
    Controllers(ServiceFlags),
    /// Make this machine a node, and run its pods
    Agent(AgentFlags),
    /// Serve the web console, which only reads
    Console(ConsoleFlags),
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Part {
    Agent,
    Console,
    Controllers,
    Batch,
    Service,
}

#[derive(Args)]
pub struct StoreFlags {
    /// The cell's folder; a new cell is made if it holds none [default: ~/.local/share/omega]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Where to serve clients; port 0 takes any free one [default: the member's own address, or 127.0.0.1:7411]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<SocketAddr>,
    /// Where others reach a store that is still alone, if not where it listens
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// Create nothing that would take all objects together past this size [default: a tenth of the memory, up to 8Gi]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    size_limit: Option<u64>,
    /// Drop transactions from the journal when they are older than this [default: 7d]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    journal_age: Option<Duration>,
    /// Drop the oldest transactions while the journal, uncompressed, is larger than this [default: 4Gi]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    journal_size: Option<u64>,
    /// For tests, which need snapshots and purges to come often
    #[arg(long, hide = true)]
    entries_between_flushes: Option<NonZeroU64>,
    #[command(flatten)]
    service: ServiceFlags,
}

#[derive(Args)]
pub struct AgentFlags {
    /// The folder for pods' records and logs [default: ~/.local/share/omega/agent]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The node's name [default: the host name]
    #[arg(long)]
    name: Option<String>,
    /// Labels for the node
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = pair)]
    labels: Vec<(String, String)>,
    /// What to offer instead of all that the machine has, such as cpu=2,memory=4Gi
    #[arg(long, value_name = "RESOURCE=AMOUNT", value_delimiter = ',', value_parser = amount)]
    allocatable: Vec<(String, u64)>,
    /// What to keep for the system; pods are evicted when less is left [default: memory=256Mi,ephemeral-storage=1Gi]
    #[arg(long, value_name = "RESOURCE=AMOUNT", value_delimiter = ',', value_parser = amount)]
    reserve: Vec<(String, u64)>,
    /// The program that runs containers
    #[arg(long, value_name = "PROGRAM", default_value = "runc")]
    runc: PathBuf,
    #[command(flatten)]
    exit: ExitFlags,
    #[command(flatten)]
    network: NetworkFlags,
    #[command(flatten)]
    containers: ContainerFlags,
    /// Do not run; remove the bridge, routes and table that a stopped agent with this --data has left
    #[arg(long)]
    remove_network: bool,
    #[command(flatten)]
    service: ServiceFlags,
}

#[derive(Args)]
pub struct ExitFlags {
    /// Leave the pods running on exit, for the next start to adopt; the default of `omega agent`
    #[arg(long, conflicts_with = "stop_pods")]
    keep_pods: bool,
    /// Stop the pods on exit, and remove their network; the default of `omega up`
    #[arg(long)]
    stop_pods: bool,
}

#[derive(Args)]
pub struct ContainerFlags {
    /// Run pods that have a limit on CPU or memory even if this machine cannot enforce it
    #[arg(long)]
    allow_unenforced_limits: bool,
    /// The most processes and threads that one container may have [default: 4096]
    #[arg(long, value_name = "N")]
    max_processes: Option<NonZeroU64>,
    /// Where the CDI files that list the GPUs are; a later folder wins [default: /etc/cdi,/var/run/cdi]
    #[arg(long, value_name = "DIRS", value_delimiter = ',')]
    cdi_folders: Vec<PathBuf>,
}

impl ContainerFlags {
    fn apply(&self, options: &mut AgentOptions) {
        options.allow_unenforced_limits = self.allow_unenforced_limits;
        options.max_processes = self.max_processes.map_or(options.max_processes, u64::from);
        if !self.cdi_folders.is_empty() {
            options.cdi_folders.clone_from(&self.cdi_folders);
        }
    }
}

#[derive(Args)]
pub struct NetworkFlags {
    /// Which network containers are on
    #[arg(long, value_name = "MODE", env = "OMEGA_POD_NETWORK", default_value = "bridge")]
    pod_network: NetworkMode,
    /// Where other nodes reach this one [default: the address that the default route leaves from]
    #[arg(long, value_name = "IP")]
    address: Option<Ipv4Addr>,
}

#[derive(Clone, Copy, ValueEnum)]
enum NetworkMode {
    /// Each pod has an address, and reaches Services; without root or the tools, pods of containers wait
    Bridge,
    /// Pods share this machine's network, which is left as it is
    Host,
}

impl NetworkFlags {
    fn apply(&self, options: &mut AgentOptions) {
        options.address = self.address;
        options.pod_network = match self.pod_network {
            NetworkMode::Bridge => PodNetwork::Bridge,
            NetworkMode::Host => PodNetwork::Host,
        };
    }
}

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let resolved = std::net::ToSocketAddrs::to_socket_addrs(text).ok().and_then(|mut all| all.next());
    resolved.ok_or("write a host and a port, like 127.0.0.1:7411")
}

fn pair(text: &str) -> Result<(String, String), String> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or_else(|| "it lacks an '='".into())
}

fn size(text: &str) -> Result<u64, String> {
    parse_quantity("memory", text).map_err(|invalid| invalid.to_string())
}

fn amount(text: &str) -> Result<(String, u64), String> {
    let (resource, quantity) = pair(text)?;
    let amount = parse_quantity(&resource, &quantity).map_err(|invalid| invalid.to_string())?;
    Ok((resource, amount))
}

impl StoreFlags {
    fn options(&self) -> StoreOptions {
        let mut options = StoreOptions::new(self.data.clone().unwrap_or_else(default_data_folder), self.listen);
        options.advertise.clone_from(&self.advertise);
        options.size_limit = self.size_limit.unwrap_or(options.size_limit);
        options.retention.age = self.journal_age.unwrap_or(options.retention.age);
        options.retention.bytes = self.journal_size.unwrap_or(options.retention.bytes);
        options.entries_between_flushes =
            self.entries_between_flushes.map_or(options.entries_between_flushes, u64::from);
        options
    }

    /// Says where the store is, and how clients find it if they would not by themselves.
    fn announcement(&self, parts: &Parts) -> Result<String> {
        let Some(store) = parts.store() else { return Ok(String::new()) };
        let config = std::path::absolute(store.admin_config())?;
        if !config.starts_with(default_data_folder()) {
            tracing::info!("to use this cell, set OMEGA_CONFIG to {}", config.display());
        }
        Ok(format!("the store listens on {}", store.address()))
    }
}

impl AgentFlags {
    fn folder(&self) -> PathBuf {
        self.data.clone().unwrap_or_else(|| default_data_folder().join("agent"))
    }

    fn remove_network(&self) -> Result<()> {
        let had_any = omega_agent::remove_network(&self.folder())?;
        output::print(if had_any { "removed the agent's network\n" } else { "the agent has left no network\n" })
    }

    fn options(self) -> Result<AgentOptions> {
        let mut options = agent_options(&self.folder())?;
        self.network.apply(&mut options);
        self.containers.apply(&mut options);
        options.node_name = self.name.unwrap_or(options.node_name);
        options.labels = self.labels.into_iter().collect();
        options.allocatable = self.allocatable.iter().map(|(resource, amount)| (resource.as_str(), *amount)).collect();
        options.reserve = self.reserve.iter().map(|(resource, amount)| (resource.as_str(), *amount)).collect();
        (options.runc, options.keep_pods) = (self.runc, !self.exit.stop_pods);
        Ok(options)
    }
}

impl Serve {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        if let Serve::Agent(flags @ AgentFlags { remove_network: true, .. }) = &self {
            return flags.remove_network();
        }
        let monitor = self.service().start().await?;
        let (stop, mut parts) = (stop_signal()?, Parts::default());
        let serve = async {
            let announcement = self.start(&mut parts, config).await?;
            match &monitor {
                Some(monitor) if parts.store().is_some() => monitor.set_ready_while(omega_store::has_leader),
                Some(monitor) => monitor.set_ready(),
                None => {}
            }
            output::print(format!("ready: {announcement}\n"))?;
            Err(parts.failed().await)
        };
        let served = tokio::select! {
            () = stop => Ok(()),
            failed = serve => failed,
        };
        served.and(parts.stop().await)
    }

    fn service(&self) -> ServiceFlags {
        match self {
            Serve::Up { store, .. } | Serve::Store(store) => store.service,
            Serve::Controllers(service) => *service,
            Serve::Agent(flags) => flags.service,
            Serve::Console(flags) => flags.service,
        }
    }

    /// Starts the parts, and returns what to print after `ready`.
    async fn start(self, parts: &mut Parts, config: Option<&Path>) -> Result<String> {
        match self {
            Serve::Up { store, without, exit, network, containers } => {
                let client = parts.start_store(store.options()).await?;
                start_clients(parts, &client, &without).await?;
                if !without.contains(&Part::Agent) {
                    let mut options = agent_options(&store.options().folder.join("agent"))?;
                    options.keep_pods = exit.keep_pods;
                    network.apply(&mut options);
                    containers.apply(&mut options);
                    parts.start_agent(&client, options).await?;
                }
                let mut announcement = store.announcement(parts)?;
                if !without.contains(&Part::Console) {
                    announcement += &format!("\n{}", parts.start_console(&client, None).await?);
                }
                Ok(announcement)
            }
            Serve::Console(flags) => {
                let address = flags.address()?;
                parts.start_console(&connect(config).await?, address).await
            }
            Serve::Store(store) => {
                parts.start_store_unconnected(store.options()).await?;
                store.announcement(parts)
            }
            Serve::Controllers(_) => {
                parts.start_controllers(&connect(config).await?).await?;
                Ok("the controllers are at work".into())
            }
            Serve::Agent(flags) => {
                let options = flags.options()?;
                let announcement = format!("this machine is the node {}", options.node_name);
                parts.start_agent(&connect(config).await?, options).await.map(|()| announcement)
            }
        }
    }
}

async fn start_clients(parts: &mut Parts, client: &Client, without: &[Part]) -> Result<()> {
    for (part, policy) in [(Part::Batch, Policy::Batch), (Part::Service, Policy::Service)] {
        if !without.contains(&part) {
            parts.start_scheduler(client, policy).await?;
        }
    }
    if !without.contains(&Part::Controllers) {
        parts.start_controllers(client).await?;
    }
    Ok(())
}
