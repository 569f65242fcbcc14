//! What can be measured on a cell that has just been filled.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use omega_core::testing::pod;
use omega_core::{Client, Group, Key};
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::load::{Common, fake_node};
use super::meter::{Meter, rounded_up};
use crate::audit::audit;

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Kills the store, and checks that it comes back with all that was `placed`.
pub async fn restart(cluster: &mut Cluster, common: &Common, placed: u64) -> Result<Value> {
    cluster.kill_all();
    let start = Instant::now();
    cluster.start_lone_store().await?;
    let client = Client::connect(&cluster.config()?).await?;
    let (policy, mut room) = (common.scheduler.name(), fake_node(0));
    room.key = Key::node("spare");
    let probe = pod(&format!("probe scheduler={policy} cpu=1"));
    client.commit_group(Group::new().create(room).create(probe.clone())).await?;
    let (restart, start) = (start.elapsed(), Instant::now());

    cluster.start_scheduler(policy, policy, &[]).await?;
    while client.get(&probe.key).await?.is_none_or(|probe| probe.placement().is_none()) {
        ensure!(start.elapsed().as_secs() < common.limit.into(), "the new scheduler placed nothing within the limit");
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    let (first_placement, cost) = (start.elapsed(), Meter::read(cluster)?.cost(cluster)?);
    ensure!(audit(&client).await?.placed > placed, "placements were lost in the restart");
    Ok(json!({
        "restart_seconds": rounded_up(restart.as_secs_f64()),
        "first_placement_seconds": rounded_up(first_placement.as_secs_f64()),
        "rss_mib_after_restart": cost.rss_mib_by_process,
    }))
}

/// Returns the rate that each step of the store would allow on one core, and the fraction of that rate which the run
/// reached.
pub async fn limits(cluster: &mut Cluster, placed: u64, seconds: f64) -> Result<Value> {
    cluster.kill_all();
    let scratch = tempfile::tempdir_in(cluster.cell_folder())?;
    let mut figures = json!({});
    for (step, time) in omega_store::costs_of_placements(&cluster.cell_folder(), scratch.path()).await? {
        figures[format!("{step}_alone_per_second")] = json!((placed as f64 / time.as_secs_f64()) as u64);
        figures[format!("{step}_share")] = json!(rounded_up(time.as_secs_f64() / seconds));
    }
    Ok(figures)
}
