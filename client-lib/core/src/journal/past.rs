//! How far back the journal goes, the cell as it was, and how the schedulers fared.

use std::time::Duration;

use omega_cell::{CellState, Revision, Stats, Timestamp};
use omega_wire::proto;

use crate::feed::Update;
use crate::link::rpc;
use crate::mirror::follow;
use crate::{Client, Error, Query, Result};

/// What the journal holds, on the member that answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct JournalSpan {
    /// The revision of the first entry. While the journal is empty, this is past `newest`.
    pub oldest: Revision,
    /// The revision of the last entry, which is the cell's revision.
    pub newest: Revision,
    /// The time of the first entry.
    pub oldest_time: Timestamp,
    /// The time of the last entry.
    pub newest_time: Timestamp,
    /// The uncompressed size of all entries.
    pub bytes: u64,
    /// The age at which an entry is dropped.
    pub max_age: Duration,
    /// The size limit. The oldest entries are dropped while `bytes` is more than this.
    pub max_bytes: u64,
}

/// Questions about the past. A query that reaches outside the journal gets [`Error::OutOfRange`].
///
/// ```no_run
/// use omega_client::{Query, Timestamp, now};
///
/// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
/// let an_hour_ago = Timestamp(now().0 - 3_600_000).max(client.journal_span().await?.oldest_time);
/// let then = client.revision_at(an_hour_ago).await?;
/// let (nodes, _) = client.list(Query::kind("Node").at(then)).await?;
/// assert_eq!(client.cell_at(then).await?.nodes().len(), nodes.len());
///
/// let stats = client.stats(an_hour_ago, None, 60).await?;
/// for (name, scheduler) in &stats.schedulers {
///     println!("{name} was {:.0}% busy", 100.0 * scheduler.total.busyness(stats.period()));
/// }
/// # Ok(()) }
/// ```
impl Client {
    async fn span_and_revision(&self, time: Option<Timestamp>) -> Result<proto::JournalSpanReply> {
        let request = proto::JournalSpanRequest { time: time.map(|time| time.0) };
        Ok(self.link.call(rpc!(journal_span, request)).await?.0)
    }

    /// Returns how far back the journal goes.
    pub async fn journal_span(&self) -> Result<JournalSpan> {
        let reply = self.span_and_revision(None).await?;
        Ok(JournalSpan {
            oldest: Revision(reply.oldest),
            newest: Revision(reply.newest),
            oldest_time: Timestamp(reply.oldest_time),
            newest_time: Timestamp(reply.newest_time),
            bytes: reply.bytes,
            max_age: Duration::from_secs(reply.max_age_seconds),
            max_bytes: reply.max_bytes,
        })
    }

    /// Returns the revision that the cell was at, at this time.
    pub async fn revision_at(&self, time: Timestamp) -> Result<Revision> {
        Ok(Revision(self.span_and_revision(Some(time)).await?.revision_at))
    }

    /// Returns all that this identity sees of the cell, now or as it was at `revision`. Past values of Secrets are
    /// hidden.
    pub async fn cell_at(&self, revision: impl Into<Option<Revision>>) -> Result<CellState> {
        let (objects, revision) = self.list(revision.into().into_iter().fold(Query::default(), Query::at)).await?;
        let mut cell = CellState::default();
        follow(&mut cell, vec![Update::Everything(revision, objects)])?;
        Ok(cell)
    }

    /// Returns how the schedulers fared from `since` to `until`, or to now. The result includes a time series, which
    /// divides that period into about `steps` buckets of a whole number of seconds each.
    pub async fn stats(&self, since: Timestamp, until: Option<Timestamp>, steps: u64) -> Result<Stats> {
        let request = proto::JournalStatsRequest { since: since.0, until: until.map(|time| time.0), steps };
        let (reply, _) = self.link.call_within(super::HEAVY_CALL_TIMEOUT, rpc!(journal_stats, request)).await?;
        serde_json::from_str(&reply.json).map_err(|error| Error::Protocol(error.to_string()))
    }
}
