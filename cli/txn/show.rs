//! `omega txn show`.

use std::path::Path;

use anyhow::{Context, Result};
use clap::Args;
use omega_core::{
    Client, Edit, Entry, GroupEntry, JournalQuery, Refusal, Revision, Step, format_quantity, format_time,
};

use super::listing::edit_line;
use crate::connect;
use crate::output::text::{age, counted, scores};
use crate::output::{self, Encoding, Sheet};

#[derive(Args)]
pub struct Show {
    /// The transaction's revision, as `omega txn list` shows it
    revision: u64,
    /// Show every group, step and field, however many
    #[arg(long)]
    all: bool,
    /// Print the whole transaction in this form
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

/// How much of a transaction is spelt out.
pub struct Bounds {
    groups: usize,
    steps_per_group: usize,
    edits_per_step: usize,
    value_chars: usize,
}

pub const BRIEF: Bounds = Bounds { groups: 10, steps_per_group: 8, edits_per_step: 20, value_chars: 100 };
pub const WHOLE: Bounds =
    Bounds { groups: usize::MAX, steps_per_group: usize::MAX, edits_per_step: usize::MAX, value_chars: usize::MAX };

impl Show {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        let client = connect(config).await?;
        let entry = read(&client, Revision(self.revision)).await?;
        if let Some(encoding) = self.output {
            return output::print(encoding.encode(&entry.to_json(true)));
        }
        // The journal may no longer reach back that far, and the page does without.
        let basis = match entry.planned_on() {
            Some(revision) => read(&client, revision).await.ok(),
            None => None,
        };
        output::page(&page(&entry, basis.as_ref(), if self.all { &WHOLE } else { &BRIEF })).map(drop)
    }
}

async fn read(client: &Client, revision: Revision) -> Result<Entry> {
    let entry = client.journal(JournalQuery::default().first(revision).last(revision)).await?.next().await?;
    entry.with_context(|| format!("revision {revision} is about nothing that you may see"))
}

/// Formats a transaction. `basis` is the transaction that it was planned on.
fn page(entry: &Entry, basis: Option<&Entry>, bounds: &Bounds) -> String {
    let (mut sheet, stamp, total) = (Sheet::default(), entry.stamp(), entry.groups().len());
    let refused = entry.groups().filter(|group| group.refusal().is_some()).count();
    sheet.fact("Revision", stamp.revision());
    sheet.fact("Author", format!("{} ({})", stamp.author(), stamp.author().role.as_str()));
    sheet.fact("Time", format_time(stamp.time()));
    sheet.facts("Planned on", staleness(entry, basis));
    sheet.facts("Round", entry.round().map(|round| format!("took {:.1?}, with seed {}", round.duration, round.seed)));
    sheet.fact("Groups", format!("{} committed, {refused} refused", total - refused));
    sheet.fact("Summary", entry.summary());

    let mut groups: Vec<(usize, GroupEntry)> = (1..).zip(entry.groups()).collect();
    if total > bounds.groups {
        groups.sort_by_key(|(_, group)| group.refusal().is_none());
    }
    for (number, group) in groups.into_iter().take(bounds.groups) {
        let verdict = if group.refusal().is_some() { "refused" } else { "committed" };
        sheet.line("");
        sheet.section(&format!("Group {number}, {verdict}"), &group_lines(group, bounds));
    }
    if total > bounds.groups {
        sheet.line("");
        sheet.line(left_out(total - bounds.groups, "more group"));
    }
    sheet.finish()
}

fn left_out(count: usize, noun: &str) -> String {
    format!("and {}; --all shows them", counted(count, noun))
}

fn staleness(entry: &Entry, basis: Option<&Entry>) -> Option<String> {
    let planned_on = entry.planned_on()?;
    let missed = entry.stamp().revision().0.saturating_sub(planned_on.next().0);
    if missed == 0 {
        return Some(format!("revision {planned_on}, which was still the latest"));
    }
    let age = basis.map(|basis| format!(" and {:?} old", entry.stamp().time().since(basis.stamp().time())));
    let missed = counted(usize::try_from(missed).unwrap_or(usize::MAX), "transaction");
    Some(format!("revision {planned_on}, by then {missed} behind{}", age.unwrap_or_default()))
}

fn group_lines(group: GroupEntry, bounds: &Bounds) -> String {
    let (mut sheet, steps) = (Sheet::default(), group.steps());
    steps.iter().take(bounds.steps_per_group).for_each(|step| step_lines(&mut sheet, step, bounds));
    match steps.len() {
        0 => sheet.line("no change"),
        count if count > bounds.steps_per_group => sheet.line(left_out(count - bounds.steps_per_group, "more step")),
        _ => {}
    }
    if let Some(refusal) = group.refusal() {
        refusal_facts(&mut sheet, refusal);
    }
    sheet.finish()
}

fn step_lines(sheet: &mut Sheet, step: &Step, bounds: &Bounds) {
    sheet.line(step.to_string());
    if let Some(scores) = scores(step.scores()) {
        sheet.line(format!("  scores: {scores}"));
    }
    if let Some(stop) = step.stop() {
        sheet.line(format!("  grace: {}", age(stop.grace)));
    }
    // The line above says all that the fields of an eviction or a hold would.
    let edits = if matches!(step.action, "evict" | "hold" | "release") { Vec::new() } else { step.edits() };
    edit_lines(sheet, &edits, bounds);
}

pub fn edit_lines(sheet: &mut Sheet, edits: &[Edit], bounds: &Bounds) {
    for edit in edits.iter().take(bounds.edits_per_step) {
        sheet.line(format!("  {}", edit_line(edit, bounds.value_chars)));
    }
    if edits.len() > bounds.edits_per_step {
        sheet.line(format!("  {}", left_out(edits.len() - bounds.edits_per_step, "more field")));
    }
}

fn refusal_facts(sheet: &mut Sheet, refusal: &Refusal) {
    sheet.fact("Rule", refusal.rule());
    sheet.fact("Reason", refusal.message());
    if let Some(short) = refusal.shortfall() {
        let [needed, free] = [short.needed, short.free].map(|amount| format_quantity(&short.resource, amount));
        sheet.fact("Short of", format!("{}: {needed} needed, {free} free", short.resource));
    }
    if let Some(winner) = refusal.winner() {
        let (author, revision) = (winner.stamp.author(), winner.stamp.revision());
        sheet.fact("Lost to", format!("{author} with {}; see `omega txn show {revision}`", winner.object));
    }
}
