//! `omega rollout status`.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use omega_api::model::{CommonStatus, Conditions, Replicas, ReplicatedSpec, StrategyType};
use omega_core::{Client, Mirror, Object};
use omega_inspect::display::workload::remarks;
use omega_inspect::why::cell_to_explain;
use tokio::time::timeout;

use crate::objects::goal::status_detail;
use crate::output;
use crate::output::text::kind_and_name;

/// Returns what the rollout still waits for, if anything. A failed rollout is an error.
fn awaited(workload: &Object) -> Result<Option<String>> {
    let (spec, status) = (ReplicatedSpec::of(workload), CommonStatus::of(workload));
    if spec.update_strategy.kind() == StrategyType::OnDelete {
        bail!("its updateStrategy is OnDelete, so it has no rollout to follow");
    }
    if workload.status().is_empty() || status.is_stale(workload) {
        return Ok(Some("its controller has yet to see the change".into()));
    }
    if let Some(failure) = status.conditions.of_type("Progressing").filter(|it| it.is_false()) {
        bail!("it has exceeded its progress deadline: {}", failure.message);
    }
    let Replicas { desired, current, updated, available, .. } = Replicas::of(workload).context("it has no replicas")?;
    let to_update = desired.saturating_sub(spec.update_strategy.partition());
    let paused = if spec.paused { "; it is paused" } else { "" };
    Ok(if updated < to_update {
        Some(format!("{updated} of {to_update} replicas have been updated{paused}"))
    } else if current > desired {
        Some(format!("{} of its replicas have yet to go{paused}", current - desired))
    } else if available < desired {
        Some(format!("{available} of {desired} replicas are available"))
    } else {
        None
    })
}

pub async fn follow(
    client: &Client,
    mirror: &mut Mirror,
    workload: &Object,
    keeps_watch: bool,
    time_limit: Duration,
) -> Result<()> {
    let (name, mut said) = (kind_and_name(workload.key()), String::new());
    let watch = async {
        loop {
            let current = mirror.cell().object(workload.uid()).context("it was deleted")?;
            let trouble = remarks(&CommonStatus::of(current).conditions).next();
            let Some(mut words) = awaited(current)? else {
                if let Some(trouble) = trouble {
                    output::warning(format!("{name}: {trouble}"));
                }
                return output::print(format!("{name} successfully rolled out\n"));
            };
            words.extend(trouble.map(|trouble| format!("; {trouble}")));
            if words != said {
                output::print(format!("waiting for {name}: {words}\n"))?;
                said = words;
            }
            if !keeps_watch {
                return Ok(());
            }
            mirror.changed().await?;
        }
    };
    let outcome = timeout(time_limit, watch).await;
    let outcome =
        outcome.unwrap_or_else(|_| Err(anyhow!("timed out after {}: {said}", humantime::format_duration(time_limit))));
    let Err(error) = outcome else { return Ok(()) };
    // The failure may be that the store is unreachable, and then no further cause can be found.
    let cell = cell_to_explain(client, mirror.cell()).await.ok();
    let cause = cell.and_then(|cell| {
        cell.object(workload.uid()).and_then(|it| status_detail(it, &CommonStatus::of(it).conditions, &cell))
    });
    bail!("{name}: {error:#}{}", cause.map(|cause| format!("; {cause}")).unwrap_or_default())
}
