//! The API requests that the pages make. Each answer has a bounded size, except the map, which has a few numbers for
//! each node.

mod journal;
mod lists;
mod logs;
mod map;
mod object;
mod params;
mod schedulers;
mod transaction;

use axum::http::StatusCode;
use omega_core::members;
use omega_core::{Client, JournalQuery, JournalSpan, Key, Revision, Stamp, Timestamp, now};
use serde_json::{Value, json};

pub use self::params::Params;
use crate::cells::{Cell, Cells};
use crate::failure::{Answer, Failure};

/// An API request, and the moment that it is about.
struct Request<'a> {
    client: &'a Client,
    cells: &'a Cells,
    params: &'a Params,
    span: JournalSpan,
    /// The revision that is asked about, or `None` for the present.
    at: Option<Revision>,
    time: Timestamp,
}

/// Each endpoint with its parameters besides `at`.
const QUESTIONS: [(&str, &[&str]); 12] = [
    ("status", &["time"]),
    ("cell", &["by"]),
    ("transactions", &journal::FILTERS),
    ("transaction", &["revision", "object", "page"]),
    ("conflict", &["revision", "group"]),
    ("schedulers", &["seconds"]),
    ("pods", &["name", "labels", "namespace", "state", "scheduler", "node", "owner", "page"]),
    ("nodes", &["name", "labels", "state", "page"]),
    ("workloads", &["name", "labels", "namespace", "page"]),
    ("object", &["kind", "namespace", "name"]),
    ("logs", &["pod", "container", "run"]),
    ("members", &[]),
];

pub async fn answer(client: &Client, cells: &Cells, question: &str, params: &Params) -> Answer {
    let Some((_, names)) = QUESTIONS.iter().find(|(name, _)| *name == question) else {
        let known = QUESTIONS.map(|(name, _)| name).join(", ");
        return Err(Failure::new(StatusCode::NOT_FOUND, format!("{question:?} is none of {known}")));
    };
    params.allow_only(&[names, &["at"][..]].concat())?;
    if question == "members" {
        // The members matter most when there is no leader to tell the journal's span, so they are listed without it.
        return Ok(json!({"members": members::list(client).await?}));
    }
    // Asking the store first keeps a cached copy from answering for an unreachable store or a revoked credential.
    let span = client.journal_span().await?;
    let at = match params.number("time")? {
        Some(time) => Some(client.revision_at(Timestamp(time)).await?),
        None => params.number("at")?.map(Revision),
    };
    let time = match at {
        Some(revision) => time_of(client, revision).await?.unwrap_or(span.oldest_time),
        None => now(),
    };
    let request = Request { client, cells, params, span, at, time };
    match question {
        "cell" => map::answer(&request).await,
        "transactions" => journal::answer(&request).await,
        "transaction" => transaction::whole(&request).await,
        "conflict" => transaction::conflict(&request).await,
        "schedulers" => schedulers::answer(&request).await,
        "pods" => lists::pods(&request).await,
        "nodes" => lists::nodes(&request).await,
        "workloads" => lists::workloads(&request).await,
        "object" => object::answer(&request).await,
        "logs" => logs::answer(&request).await,
        _ => Ok(request.status()),
    }
}

/// Returns the time of the last transaction up to `revision` that the credential may see.
async fn time_of(client: &Client, revision: Revision) -> Answer<Option<Timestamp>> {
    let mut journal = client.journal(JournalQuery::default().last(revision).newest_first().limit(1)).await?;
    Ok(journal.next().await?.map(|entry| entry.stamp().time()))
}

impl Request<'_> {
    async fn cell(&self) -> Answer<Cell> {
        Ok(match self.at {
            Some(revision) => self.cells.past(revision, self.time).await?,
            None => self.cells.live().await?,
        })
    }

    /// Returns the cell with a user's stand-ins, for the pages that say how full nodes are or why a pod waits.
    async fn occupied_cell(&self, subject: Option<&Key>) -> Answer<Cell> {
        match self.at {
            Some(_) => self.cell().await,
            None => Ok(self.cells.occupied(self.span.newest, subject).await?),
        }
    }

    fn status(&self) -> Value {
        json!({
            "cell": self.client.cell_id(),
            "role": self.client.role().as_str(),
            "oldest": self.span.oldest,
            "newest": self.span.newest,
            "oldestTime": self.span.oldest_time,
            "at": self.at,
            "time": self.time,
        })
    }
}

fn stamp_to_json(stamp: &Stamp) -> Value {
    let author = stamp.author();
    json!({"revision": stamp.revision(), "time": stamp.time(), "author": author.name, "role": author.role.as_str()})
}
