//! What `apply --dry-run` says would follow.

use omega_api::apply::Part;
use omega_core::{CellState, Name, Refusal, Scheduler, is_running, now};
use omega_inspect::dry_run::{self, Fate, Forecast};
use omega_schedulers::Policy;
use omega_schedulers::{Batch, Service};

use crate::output::text::counted;
use crate::output::{Sheet, Table};

const MAX_PODS_SHOWN: usize = 20;
const MAX_REASONS_SHOWN: usize = 10;
const MAX_PODS_FOR_A_REASON: usize = 5;

pub fn make(cell: &CellState, parts: &[Part]) -> Result<Forecast, Refusal> {
    let scheduler_for = |name: &str| -> Box<dyn Scheduler> {
        match Policy::named(name) {
            Some(Policy::Batch) => Box::new(Batch::default()),
            Some(Policy::Service) | None => Box::new(Service::default()),
        }
    };
    dry_run::forecast(cell, parts, now(), omega_controllers::all(), scheduler_for)
}

fn is_built_in(scheduler: &str) -> bool {
    Policy::named(scheduler).is_some()
}

/// Returns the reasons why the forecast may not be what happens.
pub fn caveats(forecast: &Forecast, cell: &CellState) -> Vec<String> {
    let mut caveats = Vec::new();
    for name in &forecast.schedulers {
        if !is_built_in(name) {
            caveats.push(format!("service is the stand-in for the scheduler {name}, which may decide otherwise"));
        }
        if !is_running(cell, name) {
            caveats.push(format!("no scheduler named {name} is running, so its pods would wait until one does"));
        }
        if cell.is_paused(name) {
            caveats.push(format!("the scheduler {name} is paused, and places nothing until it is resumed"));
        }
    }
    caveats.extend(forecast.cut_short.iter().map(|bound| format!("this is only a part of what would follow: {bound}")));
    caveats
}

/// Formats the forecast. The text is empty if nothing would follow.
pub fn text(forecast: &Forecast) -> String {
    let mut sheet = Sheet::default();
    let lists = [("place", &forecast.placements), ("evict", &forecast.evictions), ("delete", &forecast.deletions)];
    for (verb, fates) in lists {
        let at_most = fates.iter().map(|fate| fate.up_to.unwrap_or(1) as usize).sum();
        let bound = if at_most > fates.len() { "up to " } else { "" };
        sheet.section(&format!("Would {verb} {bound}{}", counted(at_most, "pod")), &rows(fates, forecast));
    }
    let waiting = &forecast.waiting;
    sheet.section(&format!("Would leave {} waiting", counted(waiting.len(), "pod")), &leftovers(waiting));
    let mut failures = Sheet::default();
    forecast.failures.iter().take(MAX_REASONS_SHOWN).for_each(|failure| failures.line(failure));
    sheet.section("Would get no pods", &(failures.finish() + &more(forecast.failures.len(), MAX_REASONS_SHOWN)));
    let text = sheet.finish();
    if text.is_empty() { text } else { format!("\n{text}") }
}

fn more(count: usize, shown: usize) -> String {
    if count > shown { format!("and {} more; -o json lists all\n", count - shown) } else { String::new() }
}

fn by(author: &Name, forecast: &Forecast) -> String {
    let is_played = forecast.schedulers.contains(author) && !is_built_in(author);
    if is_played { format!("by service, standing in for {author}") } else { format!("by {author}") }
}

fn rows(fates: &[Fate], forecast: &Forecast) -> String {
    let mut table = Table::default();
    for Fate { pod, node, author, reason, beneficiary, up_to, .. } in fates.iter().take(MAX_PODS_SHOWN) {
        let words = [
            reason.clone(),
            author.as_ref().map(|author| by(author, forecast)),
            beneficiary.as_ref().map(|pod| format!("for {pod}")),
        ];
        let node = node.as_ref().map_or("waiting".into(), |node| format!("on {node}"));
        let pod = match up_to {
            Some(pods) if *pods > 1 => format!("up to {pods} pods of other namespaces"),
            _ => pod.to_string(),
        };
        table.row([pod, node, words.into_iter().flatten().collect::<Vec<_>>().join(" ")]);
    }
    table.take() + &more(fates.len(), MAX_PODS_SHOWN)
}

/// Lists the pods that would be left waiting, grouped by reason.
fn leftovers(fates: &[Fate]) -> String {
    let (mut groups, mut sheet) = (Vec::<Vec<&Fate>>::new(), Sheet::default());
    for fate in fates {
        match groups.iter().position(|group| group[0].reason == fate.reason) {
            Some(index) => groups[index].push(fate),
            None if groups.len() < MAX_REASONS_SHOWN => groups.push(vec![fate]),
            None => {}
        }
    }
    for group in &groups {
        let names: Vec<String> = group.iter().take(MAX_PODS_FOR_A_REASON).map(|fate| fate.pod.to_string()).collect();
        let rest = Some(group.len() - names.len()).filter(|rest| *rest > 0).map(|rest| format!(" and {rest} more"));
        sheet.line(format!("{}{}", names.join(", "), rest.unwrap_or_default()));
        sheet.line(format!("  {}", group[0].reason.as_deref().unwrap_or_default()));
    }
    sheet.finish() + &more(fates.len(), groups.iter().map(Vec::len).sum())
}
