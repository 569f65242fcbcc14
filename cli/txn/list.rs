//! `omega txn list`, `tail` and `export`.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use omega_core::{Client, Entry, Journal, JournalQuery, Revision};
use omega_sim::History;
use serde_json::Value;

use super::filter::{Choice, Filter, between, note_horizon};
use super::listing::Listing;
use crate::moment::{Moment, revisions};
use crate::{connect, output};

/// The whole journal can be gigabytes, so it is printed this many transactions at a time.
const PAGE_ENTRIES: usize = 500;
const BETWEEN_TRIES: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    filter: Filter,
    /// Only up to and including this revision or time
    #[arg(long, value_name = "REV|TIME")]
    until: Option<Moment>,
    /// How many of the latest to show; 0 shows all
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: u64,
    /// Print in this form instead of a table
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Args)]
pub struct Tail {
    #[command(flatten)]
    filter: Filter,
    /// How many of the latest to start with
    #[arg(long, value_name = "N", default_value_t = 10, conflicts_with = "since")]
    limit: u64,
    /// Print each on a line in this form, instead of a table
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    filter: Filter,
    /// Only up to and including this revision or time
    #[arg(long, value_name = "REV|TIME")]
    until: Option<Moment>,
    /// Add the cell as it was before, and each transaction in its exact form, for `omega sim replay`
    #[arg(long, conflicts_with_all = ["author", "object", "namespace", "node", "rule", "refused", "committed", "no_status"])]
    for_replay: bool,
    /// Accepted and ignored, since an export is always JSON
    #[arg(short, long, value_name = "FORMAT", hide = true)]
    output: Option<Format>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Json,
}

/// Reads up to `max_entries` entries. The page is empty at the end of the journal.
async fn next_page(journal: &mut Journal, max_entries: usize) -> Result<Vec<Entry>> {
    let mut page = Vec::new();
    while page.len() < max_entries
        && let Some(entry) = journal.next().await?
    {
        page.push(entry);
    }
    Ok(page)
}

/// Returns the latest `count` entries, oldest first, and the revision of the one before them if there is one.
pub async fn latest(client: &Client, query: JournalQuery, count: u64) -> Result<(Vec<Entry>, Option<Revision>)> {
    let mut journal = client.journal(query.newest_first().limit(count.saturating_add(1))).await?;
    let mut entries = next_page(&mut journal, usize::MAX).await?;
    let earlier = if entries.len() as u64 > count { entries.pop() } else { None };
    entries.reverse();
    Ok((entries, earlier.map(|entry| entry.stamp().revision())))
}

impl List {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        let client = connect(config).await?;
        let Choice { query, subject } = self.filter.resolve(&client).await?;
        let (query, mut listing) = (between(query, self.filter.since, self.until), Listing::new(subject));
        let (mut count, mut earlier) = (0, None);
        let mut print = |entries: &[Entry]| match self.output {
            Some(Format::Json) => {
                let item = |entry| {
                    count += 1;
                    format!("{}\n{}", if count == 1 { "{\"items\": [" } else { "," }, listing.json_line(entry))
                };
                output::stream(entries.iter().map(item).collect::<String>())
            }
            None => {
                count += entries.len();
                output::page(&listing.rows(entries))
            }
        };
        if self.limit > 0 {
            let entries;
            (entries, earlier) = latest(&client, query, self.limit).await?;
            print(&entries)?;
        } else {
            let mut journal = client.journal(query).await?;
            while let page @ [_, ..] = &next_page(&mut journal, PAGE_ENTRIES).await?[..] {
                // `print` returns false once nobody reads the output, as after `| head`.
                if !print(page)? {
                    return Ok(());
                }
            }
        }

        if let Some(revision) = earlier {
            output::note(format!("there are more: --until {revision} shows those before these, and --limit 0 all"));
        } else if count == 0 && self.output.is_none() {
            output::note("no transaction matches");
        }
        let horizon = if earlier.is_none() { note_horizon(&client, self.filter.since).await? } else { None };
        if self.output.is_some() {
            // These fields follow `items`, and say why the list may be incomplete. `earlier` is the newest match that
            // `--limit` left out, and `oldestKept` is the revision before which the journal has been trimmed.
            let facts = [("earlier", earlier.map(|revision| revision.0)), ("oldestKept", horizon)].into_iter();
            let facts: String = facts.filter_map(|(name, it)| Some(format!(", \"{name}\": {}", it?))).collect();
            output::print(format!("{}]{facts}}}\n", if count == 0 { "{\"items\": [" } else { "\n" }))?;
        }
        Ok(())
    }
}

impl Tail {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        let client = connect(config).await?;
        let Choice { mut query, subject } = self.filter.resolve(&client).await?;
        let (span, mut listing) = (client.journal_span().await?, Listing::new(subject));
        let mut print = |entries: &[Entry]| match self.output {
            Some(Format::Json) => {
                output::stream(String::from_iter(entries.iter().map(|it| listing.json_line(it) + "\n")))
            }
            None => output::page(&listing.rows(entries)),
        };
        let after = match self.filter.since {
            Some(Moment::Revision(first)) => Revision(first.0.saturating_sub(1)),
            Some(Moment::Time { start, .. }) => {
                note_horizon(&client, self.filter.since).await?;
                query = query.since(start);
                Revision(span.oldest.0 - 1)
            }
            None if span.newest.0 == 0 => span.newest,
            None => {
                print(&latest(&client, query.clone().last(span.newest), self.limit).await?.0)?;
                span.newest
            }
        };
        let (mut tail, mut is_cut_off) = (client.tail(query, after).await?, false);
        loop {
            let next = tokio::select! {
                next = tail.next() => next,
                () = output::reader_gone() => return Ok(()),
            };
            match next {
                // The guard prints the entry. If it is false, nobody reads the output, and the next arm ends the tail.
                Ok(entry) if print(std::slice::from_ref(&entry))? => is_cut_off = false,
                Ok(_) => return Ok(()),
                Err(error) if error.is_transient() => {
                    if !std::mem::replace(&mut is_cut_off, true) {
                        output::warning(format!("waiting for the store; nothing will be missed: {error}"));
                    }
                    tokio::time::sleep(BETWEEN_TRIES).await;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}

impl Export {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        let client = connect(config).await?;
        let mut query = between(self.filter.resolve(&client).await?.query, self.filter.since, self.until);
        let write = |line: &Value| output::stream(output::escape_json(&line.to_string()) + "\n");
        note_horizon(&client, self.filter.since).await?;
        if self.for_replay {
            let (first, last) = revisions(&client, self.filter.since, self.until).await?;
            let base = client.cell_at(Revision(first.0 - 1)).await?;
            History::export_base(&base, last).iter().try_for_each(|line| write(line).map(drop))?;
            if first > last {
                return Ok(());
            }
            query = JournalQuery::default().first(first).last(last);
        }
        let mut journal = client.journal(query).await?;
        while let Some(entry) = journal.next().await? {
            // The argument adds the field-by-field edits. A replay does not need them, since it gets the exact record.
            let mut line = entry.to_json(!self.for_replay);
            if self.for_replay {
                line["record"] = History::export_record(entry).into();
            }
            if !write(&line)? {
                break;
            }
        }
        Ok(())
    }
}
