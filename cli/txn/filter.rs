//! The flags that choose transactions.

use anyhow::Result;
use clap::Args;
use omega_core::{Client, JournalQuery, Key, Role, Rule, format_time};

use crate::moment::Moment;
use crate::objects::Target;
use crate::output;

#[derive(Args)]
pub struct ObjectFilter {
    /// Only this object, or the objects of this kind
    #[arg(long, value_name = "KIND[/NAME]")]
    object: Option<String>,
    /// Only objects in this namespace [default: any]
    #[arg(short, long, value_parser = not_empty)]
    namespace: Option<String>,
}

#[derive(Args)]
pub struct Filter {
    /// Only those by this author, as NAME or ROLE/NAME
    #[arg(long, value_parser = author)]
    author: Option<String>,
    #[command(flatten)]
    objects: ObjectFilter,
    /// Only those that wrote this node or a pod on it, or were refused on it
    #[arg(long, value_name = "NAME", value_parser = not_empty)]
    node: Option<String>,
    /// Only those with a group that this rule refused
    #[arg(long, value_parser = Rule::parse)]
    rule: Option<Rule>,
    /// Only those with a refused group
    #[arg(long)]
    refused: bool,
    /// Only those with a committed group
    #[arg(long, conflicts_with_all = ["refused", "rule"])]
    committed: bool,
    /// Leave out those that only report a status
    #[arg(long)]
    no_status: bool,
    /// Only from this revision or time on: 42, 10m (ago), 14:05, or RFC 3339
    #[arg(long, value_name = "REV|TIME")]
    pub since: Option<Moment>,
}

/// An empty value, as from a variable that was not set, must not pass for no filter.
fn not_empty(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("it is empty") } else { Ok(text.into()) }
}

fn author(text: &str) -> Result<String, String> {
    let (role, name) = text.split_once('/').map_or((None, text), |(role, name)| (Some(role), name));
    role.map(Role::parse).transpose().map_err(|problem| format!("the role {problem}"))?;
    Ok(not_empty(name).map(|_| text.into())?)
}

impl ObjectFilter {
    /// Returns the key to filter by. An empty part of it matches everything.
    pub async fn resolve(&self, client: &Client) -> Result<Key> {
        let namespace = self.namespace.as_deref().unwrap_or_default();
        match self.object.as_deref() {
            Some(word) => Target::named_or_kind(word, namespace)?.resolve_or_warn(client).await,
            None => Ok(Key::new("", namespace, "")),
        }
    }
}

/// The journal query that the flags describe.
pub struct Choice {
    /// The query, without a range of revisions or times.
    pub query: JournalQuery,
    /// The one object that was asked about.
    pub subject: Option<Key>,
}

impl Filter {
    pub async fn resolve(&self, client: &Client) -> Result<Choice> {
        let key = self.objects.resolve(client).await?;
        let node = self.node.as_deref().map(|word| Target::of_known_kind("Node", word, "")).transpose()?;
        let mut query = JournalQuery::default().author(self.author.as_deref().unwrap_or_default());
        query = query.namespace(&key.namespace).node(node.as_ref().map_or("", |node| &node.name));
        if !key.kind.is_empty() {
            query = query.object(&key);
        }
        if let Some(rule) = self.rule {
            query = query.rule(rule);
        }
        if self.refused {
            query = query.refused();
        }
        if self.committed {
            query = query.committed();
        }
        if self.no_status {
            query = query.without_status();
        }
        Ok(Choice { query, subject: Some(key).filter(|key| !key.name.is_empty()) })
    }
}

pub fn between(query: JournalQuery, since: Option<Moment>, until: Option<Moment>) -> JournalQuery {
    let query = match since {
        Some(Moment::Revision(revision)) => query.first(revision),
        Some(Moment::Time { start, .. }) => query.since(start),
        None => query,
    };
    match until {
        Some(Moment::Revision(revision)) => query.last(revision),
        Some(Moment::Time { end, .. }) => query.until(end),
        None => query,
    }
}

/// Prints a note and returns the journal's oldest revision, if `since` reaches back past what the journal has kept.
pub async fn note_horizon(client: &Client, since: Option<Moment>) -> Result<Option<u64>> {
    let span = client.journal_span().await?;
    let reaches_past = match since {
        Some(Moment::Revision(_)) => false,
        Some(Moment::Time { start, .. }) => start < span.oldest_time,
        None => true,
    };
    if !reaches_past || span.oldest.0 <= 1 {
        return Ok(None);
    }
    output::note(format!(
        "the journal reaches back only to revision {}, at {}",
        span.oldest,
        format_time(span.oldest_time)
    ));
    Ok(Some(span.oldest.0))
}
