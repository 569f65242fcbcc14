//! A page of transactions, the newest first.

use omega_core::{Client, Entry, JournalQuery, Key, Refusal, Revision, Rule, Step, Timestamp};
use omega_inspect::kinds;
use serde_json::{Value, json};

use super::{Request, stamp_to_json};
use crate::failure::{Answer, Failure};

pub const FILTERS: [&str; 13] = [
    "author",
    "object",
    "node",
    "namespace",
    "rule",
    "verdict",
    "statuses",
    "first",
    "last",
    "since",
    "until",
    "after",
    "limit",
];
const MAX_ROWS: u64 = 50;
const MAX_STEPS_NAMED: usize = 3;

/// The objects and the node that a request is about. An empty part matches everything.
#[derive(Default)]
pub struct Focus {
    pub object: Key,
    pub node: String,
}

impl Focus {
    /// Reads `KIND`, `KIND/NAME` or `KIND/NAMESPACE/NAME`.
    pub async fn on(client: &Client, text: &str) -> Answer<Focus> {
        let (word, namespace, name) = match text.split('/').collect::<Vec<_>>()[..] {
            [""] => return Ok(Focus::default()),
            [kind] => (kind, "", ""),
            [kind, name] if !kind.is_empty() => (kind, "", name),
            [kind, namespace, name] if !kind.is_empty() => (kind, namespace, name),
            _ => return Err(Failure::bad_request(format!("object: {text:?} is not of the form KIND/NAME"))),
        };
        let mut object = Key::new(word, namespace, name);
        if let Some(kind) = kinds::find(client, word).await?.map(|kind| kind.name) {
            object.kind = kind.into();
        } else {
            // All objects of the kind may have been deleted.
            let any = JournalQuery::default().object(&Key::new(word, "", "")).limit(1);
            if client.journal(any).await?.next().await?.is_none() {
                return Err(Failure::bad_request(kinds::unknown(word).to_string()));
            }
        }
        Ok(Focus { object, node: String::new() })
    }

    fn is_everything(&self) -> bool {
        self.object == Key::default() && self.node.is_empty()
    }

    pub fn has(&self, step: &Step) -> bool {
        let is_like = |own: &str, wanted: &str| wanted.is_empty() || own == wanted;
        let Key { kind, namespace, name, .. } = &self.object;
        let Some(key) = step.object else { return self.is_everything() };
        (kind.is_empty() || key.kind.eq_ignore_ascii_case(kind))
            && is_like(&key.name, name)
            && (key.namespace.is_empty() || is_like(&key.namespace, namespace))
            && is_like(step.node.unwrap_or(&key.name), &self.node)
    }
}

/// Returns a page of transactions. With `after`, it has only newer ones: a live page sends the `through` of its last
/// answer, and so misses nothing.
pub async fn answer(request: &Request<'_>) -> Answer {
    let Request { client, params, span, .. } = request;
    let mut focus = Focus::on(client, params.text("object")).await?;
    let mut query = JournalQuery::default().newest_first().author(params.text("author"));
    query = query.node(params.text("node")).namespace(params.text("namespace"));
    if !focus.is_everything() {
        query = query.object(&focus.object);
    }
    focus.node = params.text("node").into();
    if focus.object.namespace.is_empty() {
        focus.object.namespace = params.text("namespace").into();
    }
    let rule = Some(params.text("rule")).filter(|word| !word.is_empty()).map(Rule::parse).transpose();
    let rule = rule.map_err(|problem| Failure::bad_request(format!("rule: {problem}")))?;
    if let Some(rule) = rule {
        query = query.rule(rule);
    }
    query = match params.choice("verdict", &["committed", "refused"])? {
        "committed" => query.committed(),
        "refused" => query.refused(),
        _ => query,
    };
    if params.choice("statuses", &["hidden"])? == "hidden" {
        query = query.without_status();
    }
    if let Some(since) = params.number("since")? {
        query = query.since(Timestamp(since));
    }
    if let Some(until) = params.number("until")? {
        query = query.until(Timestamp(until));
    }

    let last = [params.number("last")?.map(Revision), request.at].into_iter().flatten().min();
    let (through, after) = (last.unwrap_or(span.newest), params.number::<u64>("after")?);
    let limit = params.number("limit")?.unwrap_or(MAX_ROWS).clamp(1, MAX_ROWS);
    let mut rows = Vec::new();
    if after.is_none_or(|after| after < through.0) && (last.is_some() || span.oldest <= span.newest) {
        let first = params.number("first")?.max(after.map(|after| span.oldest.0.max(after + 1)));
        if let Some(first) = first {
            query = query.first(Revision(first));
        }
        // One more than is shown tells whether there are more.
        let mut journal = client.journal(query.last(through).limit(limit + 1)).await?;
        while let Some(entry) = journal.next().await? {
            rows.push(row(&entry, &focus, rule));
        }
    }
    let has_more = rows.len() as u64 > limit;
    rows.truncate(limit as usize);
    Ok(json!({"rows": rows, "hasMore": has_more, "through": through}))
}

/// Returns a transaction's row. A transaction may place a thousand pods, so the row names the few steps that were asked
/// about.
fn row(entry: &Entry, focus: &Focus, rule: Option<Rule>) -> Value {
    let mut fields = stamp_to_json(entry.stamp());
    (fields["verdict"], fields["summary"]) = (json!(entry.verdict()), json!(entry.summary()));
    let (mut steps, mut others, mut contest) = (Vec::new(), 0, None::<(usize, &Refusal)>);
    for (index, group) in entry.groups().enumerate() {
        let (all, refusal) = (group.steps(), group.refusal());
        let wanted: Vec<&Step> = all.iter().filter(|step| focus.has(step)).collect();
        if !wanted.is_empty() && contest.is_none() {
            let is_contest = |it: &&Refusal| it.winner().is_some() && rule.is_none_or(|rule| rule == it.rule());
            contest = refusal.filter(is_contest).map(|refusal| (index, refusal));
        }
        let named = wanted.len().min(MAX_STEPS_NAMED - steps.len());
        steps.extend(wanted[..named].iter().map(|step| match refusal {
            Some(refusal) => format!("refused: {step} ({})", refusal.rule()),
            None => step.to_string(),
        }));
        others += all.len() - named;
    }
    if !steps.is_empty() && others > 0 && !(focus.object.name.is_empty() && focus.node.is_empty()) {
        fields["summary"] = json!(format!("{}, and {others} more", steps.join(", ")));
    }
    if let Some((group, winner)) = contest.and_then(|(group, refusal)| Some((group, refusal.winner()?))) {
        fields["contest"] = json!({"group": group, "winner": stamp_to_json(&winner.stamp)});
    }
    fields
}
