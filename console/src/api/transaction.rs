//! One transaction step by step, and a refused group beside the one that it lost to.

use axum::http::StatusCode;
use omega_api::json::refusal_to_json;
use omega_api::text::plain;
use omega_core::{Client, Edit, Entry, GroupEntry, JournalQuery, Revision, Step};
use omega_inspect::display::scores;
use serde_json::{Value, json};

use super::journal::Focus;
use super::{Asked, stamp_to_json};
use crate::failure::{Answer, Failure, panel};

const PAGE_STEPS: usize = 40;
const MAX_EDITS: usize = 200;
const MAX_VALUE_CHARS: usize = 2000;

/// A step, with its group and that group's index.
type Line<'a> = (usize, GroupEntry<'a>, Step<'a>);

async fn read(client: &Client, revision: Option<u64>) -> Answer<Entry> {
    let revision = Revision(revision.ok_or_else(|| Failure::bad_request("give a revision"))?);
    let entry = client.journal(JournalQuery::default().first(revision).last(revision)).await?.next().await?;
    let hidden = format!("transaction {revision} is about nothing that this credential may see");
    entry.ok_or_else(|| Failure::new(StatusCode::FORBIDDEN, hidden))
}

fn lines(entry: &Entry) -> Vec<Line<'_>> {
    let groups = entry.groups().enumerate();
    groups.flat_map(|(index, group)| group.steps().into_iter().map(move |step| (index, group, step))).collect()
}

/// What was asked about comes first, and then what was refused.
pub async fn whole(asked: &Asked<'_>) -> Answer {
    let entry = read(asked.client, asked.params.number("revision")?).await?;
    let focus = Focus::on(asked.client, asked.params.text("object")).await?;
    let mut lines = lines(&entry);
    lines.sort_by_key(|(_, group, step)| (!focus.has(step), group.refusal().is_none()));
    Ok(to_json(&entry, &lines, asked.params.offset(PAGE_STEPS)?))
}

pub async fn conflict(asked: &Asked<'_>) -> Answer {
    let entry = read(asked.client, asked.params.number("revision")?).await?;
    let index = asked.params.number("group")?.unwrap_or(0);
    let Some(winner) = entry.groups().nth(index).and_then(|group| group.refusal()?.winner()) else {
        let revision = entry.stamp().revision();
        return Err(Failure::bad_request(format!("transaction {revision} has no group {index} that lost to another")));
    };
    let lost: Vec<Line> = lines(&entry).into_iter().filter(|(own, ..)| *own == index).collect();
    let won = read(asked.client, Some(winner.stamp.revision().0)).await.map(|entry| {
        let mut lines = lines(&entry);
        lines.retain(|(_, group, step)| group.refusal().is_none() && step.object == Some(&winner.object));
        to_json(&entry, &lines, 0)
    });
    Ok(json!({"loser": to_json(&entry, &lost, 0), "winner": panel(won)?}))
}

fn to_json(entry: &Entry, lines: &[Line], offset: usize) -> Value {
    let mut fields = stamp_to_json(entry.stamp());
    (fields["verdict"], fields["summary"]) = (json!(entry.verdict()), json!(entry.summary()));
    fields["plannedOn"] = json!(entry.planned_on());
    fields["roundSeconds"] = json!(entry.round().map(|round| round.duration.as_secs_f64()));
    fields["groups"] = json!(entry.groups().len());
    fields["refused"] = json!(entry.groups().filter(|group| group.refusal().is_some()).count());
    (fields["total"], fields["pageRows"]) = (json!(lines.len()), json!(PAGE_STEPS));
    fields["steps"] = lines.iter().skip(offset).take(PAGE_STEPS).map(line_to_json).collect();
    fields
}

fn line_to_json((index, group, step): &Line) -> Value {
    let edits = step.edits();
    json!({
        "group": index,
        "refusal": group.refusal().map(refusal_to_json),
        "action": step.action,
        "object": step.object,
        "node": step.node,
        "stop": step.stop().map(|stop| json!({"reason": stop.reason.as_str(), "beneficiary": stop.beneficiary})),
        "scores": scores(step.scores()),
        "edits": Value::from_iter(edits.iter().take(MAX_EDITS).map(edit_to_json)),
        "moreEdits": edits.len().saturating_sub(MAX_EDITS),
    })
}

/// Values go as text, since a browser would round large numbers.
fn edit_to_json(edit: &Edit) -> Value {
    let text = |value: &Value| (!value.is_null()).then(|| omega_api::text::shortened(&plain(value), MAX_VALUE_CHARS));
    json!({"field": edit.field, "before": text(&edit.before), "after": text(&edit.after)})
}
