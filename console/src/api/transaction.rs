//! One transaction step by step, and a refused group beside the one that it lost to.

use axum::http::StatusCode;
use omega_api::json::refusal_to_json;
use omega_api::text::{plain, shortened};
use omega_core::{Client, Edit, Entry, GroupEntry, JournalQuery, Revision, Step};
use omega_inspect::display::scores;
use serde_json::{Value, json};

use super::journal::Focus;
use super::{Request, stamp_to_json};
use crate::failure::{Answer, Failure, panel};

const PAGE_STEPS: usize = 40;
const MAX_EDITS: usize = 200;
const MAX_VALUE_CHARS: usize = 2000;

/// A step, with its group and that group's index.
type GroupStep<'a> = (usize, GroupEntry<'a>, Step<'a>);

async fn read(client: &Client, revision: Option<u64>) -> Answer<Entry> {
    let revision = Revision(revision.ok_or_else(|| Failure::bad_request("give a revision"))?);
    let entry = client.journal(JournalQuery::default().first(revision).last(revision)).await?.next().await?;
    let hidden = format!("transaction {revision} is about nothing that this credential may see");
    entry.ok_or_else(|| Failure::new(StatusCode::FORBIDDEN, hidden))
}

fn group_steps(entry: &Entry) -> Vec<GroupStep<'_>> {
    let groups = entry.groups().enumerate();
    groups.flat_map(|(index, group)| group.steps().into_iter().map(move |step| (index, group, step))).collect()
}

/// Returns a page of a transaction's steps. Those that were asked about come first, and then those that were refused.
pub async fn whole(request: &Request<'_>) -> Answer {
    let entry = read(request.client, request.params.number("revision")?).await?;
    let focus = Focus::on(request.client, request.params.text("object")).await?;
    let mut group_steps = group_steps(&entry);
    group_steps.sort_by_key(|(_, group, step)| (!focus.has(step), group.refusal().is_none()));
    Ok(to_json(&entry, &group_steps, request.params.offset(PAGE_STEPS)?))
}

/// Returns a refused group beside the transaction that it lost to.
pub async fn conflict(request: &Request<'_>) -> Answer {
    let entry = read(request.client, request.params.number("revision")?).await?;
    let index = request.params.number("group")?.unwrap_or(0);
    let Some(winner) = entry.groups().nth(index).and_then(|group| group.refusal()?.winner()) else {
        let revision = entry.stamp().revision();
        return Err(Failure::bad_request(format!("transaction {revision} has no group {index} that lost to another")));
    };
    let lost: Vec<GroupStep> = group_steps(&entry).into_iter().filter(|(own, ..)| *own == index).collect();
    let won = read(request.client, Some(winner.stamp.revision().0)).await.map(|entry| {
        let mut group_steps = group_steps(&entry);
        group_steps.retain(|(_, group, step)| group.refusal().is_none() && step.object == Some(&winner.object));
        to_json(&entry, &group_steps, 0)
    });
    Ok(json!({"loser": to_json(&entry, &lost, 0), "winner": panel(won)?}))
}

fn to_json(entry: &Entry, group_steps: &[GroupStep], offset: usize) -> Value {
    let mut fields = stamp_to_json(entry.stamp());
    (fields["verdict"], fields["summary"]) = (json!(entry.verdict()), json!(entry.summary()));
    fields["plannedOn"] = json!(entry.planned_on());
    fields["roundSeconds"] = json!(entry.round().map(|round| round.duration.as_secs_f64()));
    fields["groups"] = json!(entry.groups().len());
    fields["refused"] = json!(entry.groups().filter(|group| group.refusal().is_some()).count());
    (fields["total"], fields["pageRows"]) = (json!(group_steps.len()), json!(PAGE_STEPS));
    fields["steps"] = group_steps.iter().skip(offset).take(PAGE_STEPS).map(step_to_json).collect();
    fields
}

fn step_to_json((index, group, step): &GroupStep) -> Value {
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
    let text = |value: &Value| (!value.is_null()).then(|| shortened(&plain(value), MAX_VALUE_CHARS));
    json!({"field": edit.field, "before": text(&edit.before), "after": text(&edit.after)})
}
