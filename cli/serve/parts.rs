//! The parts of a cell that run in this process. They are clients of the store like any other, over gRPC and TLS.

use std::future::pending;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Error, Result, anyhow};
use futures_util::future::{FutureExt, join_all, select_all};
use omega_agent::{AgentError, AgentOptions};
use omega_console::Console;
use omega_core::{CancellationToken, Client, Config, Running};
use omega_schedulers::Policy;
use omega_schedulers::{Batch, Service};
use omega_store::{Store, StoreOptions};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

/// Returns an agent's default options. Its supervisor is `omega-supervisor` if that is beside this program, and
/// otherwise this program.
pub fn agent_options(folder: &Path) -> Result<AgentOptions> {
    let program = std::env::current_exe().context("cannot find this program's own file")?;
    let supervisor = match program.with_file_name("omega-supervisor") {
        small if small.is_file() => vec![small.into()],
        _ => vec![program.clone().into(), crate::SUPERVISE.into()],
    };
    let mut options = AgentOptions::new(folder, supervisor);
    options.name_server = vec![program.into(), crate::SERVE_NAMES.into()];
    Ok(options)
}

#[derive(Default)]
pub struct Parts {
    store: Option<Store>,
    engines: Vec<(String, Running)>,
    agent: Option<JoinHandle<Result<(), AgentError>>>,
    stop_agent: CancellationToken,
    console: Option<Console>,
}

impl Parts {
    pub fn store(&self) -> Option<&Store> {
        self.store.as_ref()
    }

    /// Starts the store, and returns an admin's connection to it.
    pub async fn start_store(&mut self, options: StoreOptions) -> Result<Client> {
        let store = self.start_store_unconnected(options).await?;
        Ok(Client::connect(&Config::load(Some(store.admin_config()))?).await?)
    }

    /// Starts the store without connecting, since the address that it advertises may not be reachable from its own
    /// machine.
    pub async fn start_store_unconnected(&mut self, options: StoreOptions) -> Result<&Store> {
        Ok(self.store.insert(Store::start(options).await?))
    }

    pub async fn start_scheduler(&mut self, client: &Client, policy: Policy) -> Result<()> {
        let name = policy.name();
        let running = match policy {
            Policy::Batch => client.start_scheduler(name, Batch::default()).await?,
            Policy::Service => client.start_scheduler(name, Service::default()).await?,
        };
        self.engines.push((format!("the scheduler {name}"), running));
        Ok(())
    }

    pub async fn start_controllers(&mut self, client: &Client) -> Result<()> {
        self.engines.push(("the controllers".into(), client.start_controllers(omega_controllers::all()).await?));
        Ok(())
    }

    pub async fn start_agent(&mut self, client: &Client, options: AgentOptions) -> Result<()> {
        let (on_ready, ready) = oneshot::channel();
        self.agent = Some(tokio::spawn(omega_agent::run(client.clone(), options, on_ready, self.stop_agent.clone())));
        match ready.await {
            Ok(()) => Ok(()),
            Err(_) => Err(agent_failure(&mut self.agent).await),
        }
    }

    /// Starts the console, and returns the message that says where it is.
    pub async fn start_console(&mut self, client: &Client, address: Option<SocketAddr>) -> Result<String> {
        let console = Console::start(client.clone(), crate::console::listen(address).await?);
        Ok(format!("the console is at {}", self.console.insert(console.context("cannot start the console")?).url()))
    }

    /// Completes when any part cannot go on.
    pub async fn failed(&mut self) -> Error {
        let engines = self
            .engines
            .iter_mut()
            .map(|(name, running)| async move { anyhow!("{name} stopped: {}", running.failed().await) }.boxed_local());
        let others = [store_failure(&mut self.store).boxed_local(), agent_failure(&mut self.agent).boxed_local()];
        select_all(engines.chain(others)).await.0
    }

    /// Stops all parts. The store goes last, so that the agent can report the pods that it stops.
    pub async fn stop(mut self) -> Result<()> {
        self.console = None;
        join_all(self.engines.drain(..).map(|(_, running)| running.stop())).await;
        self.stop_agent.cancel();
        let agent = match self.agent {
            Some(agent) => agent.await.context("the agent panicked").and_then(|ended| Ok(ended?)),
            None => Ok(()),
        };
        if let Some(store) = self.store {
            store.stop().await?;
        }
        agent
    }
}

async fn store_failure(slot: &mut Option<Store>) -> Error {
    let Some(store) = slot else { return pending().await };
    let error = store.failed().await;
    *slot = None;
    error.into()
}

async fn agent_failure(slot: &mut Option<JoinHandle<Result<(), AgentError>>>) -> Error {
    let Some(agent) = slot else { return pending().await };
    let ended = agent.await;
    *slot = None;
    ended.ok().and_then(Result::err).map_or_else(|| anyhow!("the agent stopped unexpectedly"), Error::from)
}
