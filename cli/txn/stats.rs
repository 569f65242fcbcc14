//! `omega txn stats`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use omega_core::{Client, JournalSpan, Name, SchedulerStats, Stats, Timestamp, format_time};
use serde_json::{Value, json};

use crate::connect;
use crate::moment::Moment;
use crate::output::text::{age, amount, counted};
use crate::output::{self, Encoding, Sheet, Table};
use crate::usage::usage;

const MAX_ROWS: usize = 10;

#[derive(Args)]
pub struct StatsArgs {
    /// From this time on, or from that of this revision
    #[arg(long, value_name = "REV|TIME", default_value = "1h")]
    since: Moment,
    /// Up to this time, or that of this revision [default: now]
    #[arg(long, value_name = "REV|TIME", requires = "since")]
    until: Option<Moment>,
    /// Print in this form
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

async fn times_of(moment: Moment, client: &Client) -> Result<(Timestamp, Timestamp)> {
    match moment {
        Moment::Time { start, end } => Ok((start, end)),
        Moment::Revision(_) => moment.resolve(client).await.map(|(_, time)| (time, time)),
    }
}

impl StatsArgs {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        let client = connect(config).await?;
        let (since, mut until) = (times_of(self.since, &client).await?.0, None);
        if let Some(moment) = self.until {
            until = Some(times_of(moment, &client).await?.1);
        }
        if until.is_some_and(|until| until < since) {
            return Err(usage("--until is before --since"));
        }
        let (stats, span) = (client.stats(since, until, 1).await?, client.journal_span().await?);
        match self.output {
            Some(encoding) => output::print(encoding.encode(&to_json(&stats, &span))),
            None => output::page(&page(&stats, &span)).map(drop),
        }
    }
}

fn to_json(stats: &Stats, span: &JournalSpan) -> Value {
    let scheduler = |(name, SchedulerStats { total, lost_to, by_rule, .. }): (&Name, &SchedulerStats)| {
        json!({
            "name": name,
            "commits": total.commits,
            "conflicts": total.conflicts,
            "placements": total.placements,
            "reclaimed": total.reclaimed,
            "conflictFraction": total.conflict_fraction(),
            "busyness": total.busyness(stats.period()),
            "meanWaitSeconds": total.mean_wait().map(|wait| wait.as_secs_f64()),
            "longestWaitSeconds": total.mean_wait().map(|_| total.longest_wait_millis as f64 / 1000.0),
            "lostTo": lost_to,
            "byRule": by_rule,
        })
    };
    let time = |time| (span.oldest <= span.newest).then(|| format_time(time));
    json!({
        "since": format_time(stats.since),
        "until": format_time(stats.until),
        "transactions": stats.transactions,
        "schedulers": Value::from_iter(stats.schedulers.iter().map(scheduler)),
        "byNode": stats.by_node,
        "byRule": stats.by_rule(),
        "journal": {
            "oldestRevision": span.oldest,
            "newestRevision": span.newest,
            "oldestTime": time(span.oldest_time),
            "newestTime": time(span.newest_time),
            "bytes": span.bytes,
            "maxAgeSeconds": span.max_age.as_secs(),
            "maxBytes": span.max_bytes,
        },
    })
}

fn page(stats: &Stats, span: &JournalSpan) -> String {
    let (mut sheet, [since, until]) = (Sheet::default(), [stats.since, stats.until].map(format_time));
    sheet.fact("Period", format!("{} from {since} to {until}", age(stats.period())));
    sheet.fact("Transactions", stats.transactions);
    let held = match span.oldest <= span.newest {
        true => format!("revisions {} to {}, back to {}", span.oldest, span.newest, format_time(span.oldest_time)),
        false => "empty".into(),
    };
    let [bytes, max_bytes] = [span.bytes, span.max_bytes].map(|bytes| amount("memory", bytes));
    sheet.facts("Journal", [held, format!("{bytes} bytes; it keeps {} or {max_bytes}", age(span.max_age))]);
    let reclaiming = stats.schedulers.iter().filter(|(_, scheduler)| scheduler.total.reclaimed > 0);
    sheet.facts(
        "Reclaimed",
        reclaiming
            .map(|(name, it)| format!("{} by {name}", omega_api::text::counted(it.total.reclaimed as usize, "pod"))),
    );
    if stats.schedulers.is_empty() {
        return sheet.finish() + "\nNo scheduler decided anything in this period.\n";
    }
    let losses = stats.schedulers.iter().flat_map(|(loser, scheduler)| {
        scheduler.lost_to.iter().map(move |(winner, count)| (vec![loser.to_string(), winner.to_string()], *count))
    });
    let by_name = |counts: BTreeMap<Name, u64>| counts.into_iter().map(|(name, count)| (vec![name.to_string()], count));
    let parts = [
        sheet.finish(),
        scheduler_table(stats),
        ranking(&["LOSER", "LOST-TO"], losses),
        ranking(&["NODE"], by_name(stats.by_node.clone())),
        ranking(&["RULE"], by_name(stats.by_rule())),
    ];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

fn scheduler_table(stats: &Stats) -> String {
    let mut table = Table::default();
    table.row(["SCHEDULER", "COMMITS", "CONFLICTS", "FRACTION", "BUSYNESS", "WAIT", "MAX-WAIT"]);
    let wait = |wait: Duration| match wait.as_secs() {
        0 => format!("{}ms", wait.as_millis()),
        1..120 => format!("{:.1}s", wait.as_secs_f64()),
        _ => age(wait),
    };
    for (name, SchedulerStats { total, .. }) in &stats.schedulers {
        table.row([
            name.to_string(),
            total.commits.to_string(),
            total.conflicts.to_string(),
            format!("{:.3}", total.conflict_fraction()),
            format!("{:.2}%", 100.0 * total.busyness(stats.period())),
            total.mean_wait().map(wait).unwrap_or_default(),
            total.mean_wait().map(|_| wait(Duration::from_millis(total.longest_wait_millis))).unwrap_or_default(),
        ]);
    }
    table.take()
}

/// Returns a table of the rows with the most conflicts, or nothing if there are none.
fn ranking(headings: &[&str], rows: impl Iterator<Item = (Vec<String>, u64)>) -> String {
    let (mut rows, mut table) = (Vec::from_iter(rows), Table::default());
    if rows.is_empty() {
        return String::new();
    }
    rows.sort_by_key(|(_, count)| Reverse(*count));
    table.row(headings.iter().chain(&["CONFLICTS"]));
    rows.iter().take(MAX_ROWS).for_each(|(cells, count)| table.row(cells.iter().chain(&[count.to_string()])));
    let more = rows.len().saturating_sub(MAX_ROWS);
    table.take() + &if more > 0 { format!("and {} in -o json\n", counted(more, "more row")) } else { String::new() }
}
