//! Keeps the kernel's table in step with what is wanted.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use omega_api::network::NodeSubnet;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout_at};

use super::routes::{MAX_PATHS_OF_NAMESPACE, Routes, routes};
use super::ruleset::{ENTRY_CHAIN, OWN_HOOK_CHAIN, Ruleset};
use super::{Health, HostPortMapping, Wanted, flows, nft};

/// The pause after an update. All that changes meanwhile goes into one transaction.
const PAUSE: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// How often the table is checked. Reloading a firewall often empties the whole ruleset, and nothing tells the agent.
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
const BRIDGE_FILTER_SWITCH: &str = "/proc/sys/net/bridge/bridge-nf-call-iptables";

struct Applied {
    routes: Routes,
    ruleset: Ruleset,
    health: Health,
}

pub async fn keep(table: String, node: NodeSubnet, mut wanted: watch::Receiver<Wanted>, health: watch::Sender<Health>) {
    let (mut applied, mut next_check) = (None, Instant::now() + CHECK_INTERVAL);
    loop {
        let latest = wanted.borrow_and_update().clone();
        let before = applied.take();
        let was_whole = before.is_none();
        match apply(&table, node.clone(), latest, before).await {
            Ok(now) => applied.insert(now).health.clone().report(&health),
            // Somebody has changed the table under us, so it is replaced whole.
            Err(_) if !was_whole => continue,
            Err(error) => {
                Health::Failing(format!("cannot write the nftables table {table}: {error}")).report(&health);
                sleep(RETRY_PAUSE).await;
                continue;
            }
        }
        sleep(PAUSE).await;
        if let Ok(Err(_)) = timeout_at(next_check, wanted.changed()).await {
            return;
        }
        if next_check <= Instant::now() {
            next_check = Instant::now() + CHECK_INTERVAL;
            if !is_in_place(&table).await {
                tracing::warn!("the nftables table {table} has gone or been emptied; writing it again");
                applied = None;
            }
        }
    }
}

async fn is_in_place(table: &str) -> bool {
    let listing = nft::run(&format!("list chain ip {table} {OWN_HOOK_CHAIN}\n")).await;
    listing.is_ok_and(|rules| rules.contains(&format!("jump {ENTRY_CHAIN}")))
}

async fn apply(
    table: &str,
    node: NodeSubnet,
    mut wanted: Wanted,
    before: Option<Arc<Applied>>,
) -> io::Result<Arc<Applied>> {
    let (name, earlier, services) = (table.to_owned(), before.clone(), node.service_range);
    let render = move || {
        let bridge_is_filtered = std::fs::read_to_string(BRIDGE_FILTER_SWITCH).is_ok_and(|text| text.trim() == "1");
        wanted.host_ports.retain(HostPortMapping::is_on_this_machine);
        let (routes, left_out) = routes(&node, &wanted);
        let health = left_out.first().map_or(Health::Working, |(namespace, name)| {
            Health::Partial(format!(
                "{} of the Services, such as {namespace}/{name}, get no traffic, since their namespace needs over \
                 {MAX_PATHS_OF_NAMESPACE} rules; use fewer ports, or more namespaces",
                left_out.len()
            ))
        });
        let ruleset = Ruleset::new(&node, &routes, bridge_is_filtered);
        (ruleset.script(&name, earlier.as_ref().map(|it| &it.ruleset)), Arc::new(Applied { routes, ruleset, health }))
    };
    let (script, applied) = spawn_blocking(render).await?;
    if script.is_empty() {
        return Ok(applied);
    }
    nft::run(&script).await?;
    let now = applied.clone();
    let forget = move || flows::delete_stale_flows(services, before.as_ref().map(|it| &it.routes), &now.routes);
    if let Err(error) = spawn_blocking(forget).await? {
        tracing::warn!("UDP clients may go on sending to pods that have left: {error}");
    }
    Ok(applied)
}
