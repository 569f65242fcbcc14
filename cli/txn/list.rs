//! `omega txn list`.

use std::path::Path;

use anyhow::Result;
use clap::{Args, ValueEnum};
use omega_client::{Entry, JournalQuery, Timestamp, format_time, now};

use crate::connect;
use crate::objects::Target;
use crate::output::{self, Table};
use crate::usage::duration;

/// The whole journal can be gigabytes, so it is printed this many transactions at a time.
const PAGE_ENTRIES: usize = 500;

#[derive(Args)]
pub struct List {
    /// Only those by this author, as NAME or ROLE/NAME
    #[arg(long)]
    author: Option<String>,
    /// Only those that wrote this object, or tried to
    #[arg(long, value_name = "KIND/NAME")]
    object: Option<String>,
    /// The namespace of --object [default: any]
    #[arg(short, long, requires = "object")]
    namespace: Option<String>,
    /// Only those with a refused group
    #[arg(long)]
    refused: bool,
    /// Only those since this time: 10m for ten minutes ago, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = |text: &str| moment(text, now()))]
    since: Option<Timestamp>,
    /// How many of the latest to show; 0 shows all
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: u64,
    /// Print in this form instead of a table
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Json,
}

fn moment(text: &str, now: Timestamp) -> Result<Timestamp, &'static str> {
    if let Ok(ago) = duration(text) {
        return Ok(Timestamp(now.0.saturating_sub(u64::try_from(ago.as_millis()).unwrap_or(u64::MAX))));
    }
    let time: jiff::Timestamp = text.parse().map_err(|_| "write it like 10m, 2h or 2026-01-02T15:04:05Z")?;
    Ok(Timestamp(u64::try_from(time.as_millisecond()).unwrap_or(0)))
}

impl List {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        let namespace = self.namespace.as_deref().unwrap_or_default();
        let target = self.object.as_deref().map(|word| Target::named(word, namespace)).transpose()?;
        let client = connect(config).await?;
        let mut query = JournalQuery::default().since(self.since.unwrap_or_default());
        query = query.author(self.author.as_deref().unwrap_or_default());
        if let Some(target) = target {
            query = query.object(&target.resolve_or_warn(&client).await?);
        }
        if self.refused {
            query = query.refused();
        }
        if self.limit > 0 {
            // One more than is shown tells whether there are more.
            query = query.newest_first().limit(self.limit.saturating_add(1));
        }

        let mut journal = client.journal(query).await?;
        let (mut listing, mut page) = (Listing { format: self.output, ..Listing::default() }, Vec::new());
        while let Some(entry) = journal.next().await? {
            page.push(entry);
            if self.limit == 0 && page.len() == PAGE_ENTRIES && !output::stream(listing.text(page.drain(..)))? {
                return Ok(());
            }
        }
        let has_more = self.limit > 0 && page.len() as u64 > self.limit;
        if has_more {
            page.pop();
        }
        page.sort_by_key(|entry| entry.stamp().revision());
        output::print(listing.text(page.into_iter()) + listing.end())?;
        if has_more {
            output::note(format!("these are the latest {}, and there are more; --limit 0 shows all", self.limit));
        } else if listing.count == 0 && self.output.is_none() {
            output::note("no transaction matches");
        }
        Ok(())
    }
}

/// A table or a JSON list that is written a page at a time.
#[derive(Default)]
struct Listing {
    format: Option<Format>,
    table: Table,
    count: usize,
}

impl Listing {
    fn text(&mut self, entries: impl Iterator<Item = Entry>) -> String {
        let mut json = String::new();
        for entry in entries {
            match self.format {
                Some(Format::Json) => {
                    json += if self.count == 0 { "{\"items\": [\n" } else { ",\n" };
                    json += &output::escape_json(&entry.to_json(false).to_string());
                }
                None => self.row(&entry),
            }
            self.count += 1;
        }
        json + &self.table.take()
    }

    fn row(&mut self, entry: &Entry) {
        if self.count == 0 {
            self.table.row(["REVISION", "TIME", "AUTHOR", "VERDICT", "SUMMARY"]);
        }
        let stamp = entry.stamp();
        self.table.row([
            stamp.revision().to_string(),
            format_time(stamp.time()),
            stamp.author().to_string(),
            entry.verdict().into(),
            entry.summary(),
        ]);
    }

    fn end(&self) -> &'static str {
        match self.format {
            Some(Format::Json) if self.count == 0 => "{\"items\": []}\n",
            Some(Format::Json) => "\n]}\n",
            None => "",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_time_ago_or_a_date() {
        for (text, expected) in
            [("1m", Some(40_000)), ("99years", Some(0)), ("1970-01-01T01:00:07+01:00", Some(7000)), ("noon", None)]
        {
            assert_eq!(moment(text, Timestamp(100_000)).ok(), expected.map(Timestamp), "{text}");
        }
    }
}
