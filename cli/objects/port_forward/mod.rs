//! `omega port-forward`.

mod ports;

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use futures_util::future::select_all;
use omega_api::network::ServiceSpec;
use omega_core::forward;
use omega_core::{Client, Key, Object, Phase, Query, kind, stop_signal};
use omega_inspect::why::cell_with_stand_ins;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use self::ports::Mapping;
use super::logs::{fake_node_of, pod_of, pod_or_workload};
use super::selection::{DEFAULT_NAMESPACE, not_found};
use super::status::pod_status_text;
use crate::connect;
use crate::output::{self, Encoding};

/// Further connections wait to be accepted. A node serves twice as many calls, for all its users.
const MAX_CONNECTIONS: usize = 64;

#[derive(Args)]
pub struct PortForward {
    /// POD, or service/NAME or a workload such as deployment/NAME for one of its pods
    #[arg(value_name = "POD")]
    target: String,
    /// Such as 8080:80; :80 takes any free local port
    #[arg(value_name = "[LOCAL:]REMOTE", required = true)]
    ports: Vec<Mapping>,
    /// The namespace
    #[arg(short, long, default_value = DEFAULT_NAMESPACE)]
    namespace: String,
    /// Where to listen. Whoever reaches it reaches the pod
    #[arg(long, default_value = "127.0.0.1")]
    address: IpAddr,
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

fn runs(pod: &Object) -> bool {
    pod.is_active() && pod.phase() == Phase::Running
}

impl PortForward {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        let (target, stop) = (|| pod_or_workload(&self.target, &self.namespace), stop_signal()?);
        let (named, client) = (target()?, connect(config).await?);
        let (service, pod) = match named.resolve(&client).await? {
            key if key.kind == "Service" => pod_of_service(&client, &key).await.map(|(it, pod)| (Some(it), pod))?,
            _ => (None, pod_of(&client, target()?, Duration::ZERO, runs).await?),
        };
        if let Some(node) = fake_node_of(&client, &pod).await? {
            bail!("{} is on the fake node {node}, so nothing runs", pod.key());
        }
        if pod.phase() != Phase::Running {
            bail!(
                "{} does not run: it {}",
                pod.key(),
                pod_status_text(&pod, &cell_with_stand_ins(&client, None, &[]).await?)
            );
        }
        let (mut listeners, mut lines, mut items) = (Vec::new(), String::new(), Vec::new());
        for mapping in &self.ports {
            let (local, port) = mapping.resolve(service.as_ref(), &pod)?;
            let taken = || format!("cannot listen on port {local} of {}; write :{port} for any free one", self.address);
            let listener = TcpListener::bind((self.address, local)).await.with_context(taken)?;
            let address = listener.local_addr()?;
            lines += &format!("Forwarding from {address} -> {port}\n");
            items.push(json!({"address": address, "pod": pod.name(), "port": port}));
            listeners.push((listener, port));
        }
        output::print(self.output.map_or(lines, |encoding| encoding.encode(&output::list_of(items))))?;
        tokio::select! {
            () = stop => Ok(()),
            outcome = serve(&client, &pod, &listeners) => outcome,
        }
    }
}

/// Returns the Service and the newest of its running pods, preferring ready ones.
async fn pod_of_service(client: &Client, key: &Key) -> Result<(ServiceSpec, Object)> {
    let service = client.get(key).await?.with_context(|| not_found(key))?;
    let service = ServiceSpec::read(&key.name, &service.body().to_value()).with_context(|| key.to_string())?;
    let selector = service.selector.as_ref().with_context(|| format!("{key} has no selector; name a pod"))?;
    let (pods, _) = client.list(Query::kind(kind::POD).namespace(&key.namespace).selector(selector)).await?;
    let pod = pods.into_iter().filter(runs).max_by_key(|pod| (pod.is_ready(), pod.uid()));
    Ok((service, pod.with_context(|| format!("{key} has no running pod"))?))
}

/// Forwards connections. One that fails is only a warning, unless the pod has gone.
async fn serve(client: &Client, pod: &Object, listeners: &[(TcpListener, u16)]) -> Result<()> {
    let mut open = JoinSet::new();
    loop {
        let accept = select_all(listeners.iter().map(|(listener, _)| Box::pin(listener.accept())));
        tokio::select! {
            (accepted, index, _) = accept, if open.len() < MAX_CONNECTIONS => {
                let (client, pod, port) = (client.clone(), pod.uid(), listeners[index].1);
                let (connection, _) = accepted.context("cannot accept a connection")?;
                drop(connection.set_nodelay(true));
                open.spawn(async move { forward::connect(&client, pod, port, connection).await });
            }
            Some(outcome) = open.join_next() => if let Err(error) = outcome? {
                let is_there = |now: Object| now.uid() == pod.uid() && now.may_be_running();
                ensure!(client.get(pod.key()).await?.is_some_and(is_there), "{} has ended", pod.key());
                output::warning(error);
            },
        }
    }
}
