//! Keeps the kernel's table in step with what is wanted.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use omega_client::network::NodeSubnet;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::routes::{Routes, routes};
use super::ruleset::{ENTRY_CHAIN, Ruleset};
use super::{Health, HostPortMapping, Wanted, flows, nft};

/// What changes meanwhile goes into one transaction.
const PAUSE: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// Reloading a firewall often empties the whole ruleset, and nothing tells us.
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
const BRIDGE_FILTER_SWITCH: &str = "/proc/sys/net/bridge/bridge-nf-call-iptables";

struct Applied {
    routes: Routes,
    ruleset: Ruleset,
}

pub async fn keep(table: String, node: NodeSubnet, mut wanted: watch::Receiver<Wanted>, health: watch::Sender<Health>) {
    let mut applied = None;
    loop {
        let latest = wanted.borrow_and_update().clone();
        let before = applied.take();
        let was_whole = before.is_none();
        match apply(&table, node.clone(), latest, before).await {
            Ok(now) => applied = Some(now),
            // Somebody has changed the table under us, so it is replaced whole.
            Err(_) if !was_whole => continue,
            Err(error) => {
                Health::Failing(format!("cannot write the nftables table {table}: {error}")).report(&health);
                sleep(RETRY_PAUSE).await;
                continue;
            }
        }
        Health::Working.report(&health);
        sleep(PAUSE).await;
        match timeout(CHECK_INTERVAL, wanted.changed()).await {
            Ok(Ok(())) => {}
            Ok(Err(_)) => return,
            Err(_) if nft::run(&format!("list chain ip {table} {ENTRY_CHAIN}\n")).await.is_ok() => {}
            Err(_) => {
                tracing::warn!("the nftables table {table} has gone; writing it again");
                applied = None;
            }
        }
    }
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
        let routes = routes(&node, &wanted);
        let ruleset = Ruleset::new(&node, &routes, bridge_is_filtered);
        (ruleset.script(&name, earlier.as_ref().map(|it| &it.ruleset)), Arc::new(Applied { routes, ruleset }))
    };
    let (script, applied) = spawn_blocking(render).await?;
    if script.is_empty() {
        return Ok(applied);
    }
    nft::run(&script).await?;
    let now = applied.clone();
    let forget = move || flows::forget_misled(services, before.as_ref().map(|it| &it.routes), &now.routes);
    if let Err(error) = spawn_blocking(forget).await? {
        tracing::warn!("UDP clients may go on sending to pods that have left: {error}");
    }
    Ok(applied)
}
