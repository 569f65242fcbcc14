//! How each scheduler is doing, and how it has fared.

use std::time::Duration;

use omega_core::list_schedulers;
use omega_core::{Activity, CellState, Name, SchedulerStats, Standing, Stats, Tally, Timestamp};
use omega_inspect::display::health;
use serde_json::{Value, json};

use super::Request;
use crate::failure::{Answer, panel};

const DEFAULT_SECONDS: u64 = 3600;
const STEPS: u64 = 60;

pub async fn answer(request: &Request<'_>) -> Answer {
    let seconds = request.params.number("seconds")?.unwrap_or(DEFAULT_SECONDS);
    let since = Timestamp(request.time.0.saturating_sub(seconds.saturating_mul(1000)));
    let stats =
        async { Ok(stats_to_json(&request.client.stats(since, request.at.map(|_| request.time), STEPS).await?)) };
    let standings = async {
        let cell = request.cell().await?;
        Ok(standings(request, &cell).await?.iter().map(standing_to_json).collect())
    };
    let (stats, standings) = tokio::join!(stats, standings);
    Ok(json!({"stats": panel(stats)?, "standings": panel(standings)?}))
}

/// Returns the state of each scheduler. Tallies and reports describe the present, so they are left out for the past.
pub async fn standings(request: &Request<'_>, cell: &CellState) -> Answer<Vec<Standing>> {
    let mut standings = list_schedulers(request.client, cell).await?;
    if request.at.is_some() {
        standings.retain(|it| it.is_paused || it.waiting > 0 || !it.instances.is_empty());
        for standing in &mut standings {
            standing.tally = Tally::default();
            standing.instances.iter_mut().for_each(|instance| instance.report = None);
        }
    }
    Ok(standings)
}

fn standing_to_json(standing: &Standing) -> Value {
    json!({
        "name": standing.name,
        "state": health::word(standing),
        "instances": standing.instances.len(),
        "waiting": standing.waiting,
        "problems": health::problems(standing),
    })
}

fn activity_to_json(activity: &Activity, period: Duration) -> Value {
    json!({
        "commits": activity.commits,
        "conflicts": activity.conflicts,
        "placements": activity.placements,
        "conflictFraction": activity.conflict_fraction(),
        "busyness": activity.busyness(period),
        "waitSeconds": activity.mean_wait().map(|wait| wait.as_secs_f64()),
    })
}

fn stats_to_json(stats: &Stats) -> Value {
    let step = Duration::from_secs(stats.step_seconds);
    let scheduler = |(name, it): (&Name, &SchedulerStats)| {
        let steps = it.steps.iter().map(|(time, activity)| json!([time, activity_to_json(activity, step)]));
        json!({
            "name": name,
            "total": activity_to_json(&it.total, stats.period()),
            "steps": Value::from_iter(steps),
            "lostTo": Vec::from_iter(&it.lost_to),
        })
    };
    json!({
        "since": stats.since,
        "until": stats.until,
        "stepSeconds": stats.step_seconds,
        "schedulers": Value::from_iter(stats.schedulers.iter().map(scheduler)),
        "byNode": Vec::from_iter(&stats.by_node),
        "byRule": Vec::from_iter(stats.by_rule()),
    })
}
