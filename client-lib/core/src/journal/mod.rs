//! Reads the journal: every transaction, with its verdicts and what it changed.

mod entry;
mod past;
mod summary;
mod tail;

use std::time::Duration;

use omega_cell::{Key, Revision, Rule, Timestamp};
use omega_wire::{decode_record, encode_key, proto};
use tonic::Streaming;

pub use self::entry::{Edit, Entry, GroupEntry, Step};
pub use self::past::JournalSpan;
pub use self::tail::Tail;
use crate::link::{Route, rpc};
use crate::{Client, Result};

/// The timeout for queries of the past. A member that has not indexed its journal yet reads every entry in the queried
/// range.
pub(crate) const HEAVY_CALL_TIMEOUT: Duration = Duration::from_secs(120);

/// A filter for transactions. The default selects the whole journal, oldest first, and each method narrows it. The
/// conditions on objects, nodes and verdicts must all hold for the same group.
///
/// ```no_run
/// use omega_client::{JournalQuery, Key, Revision, Timestamp};
///
/// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
/// let lost = JournalQuery::default().author("batch").refused().newest_first().limit(10);
/// assert!(client.journal(lost).await?.next().await?.is_none(), "batch has lost a race");
///
/// let of_a_pod = JournalQuery::default().object(&Key::pod("default", "web")).since(Timestamp(0));
/// let early = client.journal(of_a_pod.first(Revision(1)).last(Revision(100))).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct JournalQuery(proto::JournalRequest);

impl JournalQuery {
    /// Selects transactions from this revision on. It is an error if the journal does not hold it.
    pub fn first(mut self, revision: Revision) -> JournalQuery {
        self.0.first = Some(revision.0);
        self
    }

    /// Selects transactions up to and including this revision. It is an error if the journal does not hold it.
    pub fn last(mut self, revision: Revision) -> JournalQuery {
        self.0.last = Some(revision.0);
        self
    }

    /// Selects transactions from this time on.
    pub fn since(mut self, time: Timestamp) -> JournalQuery {
        self.0.since = time.0;
        self
    }

    /// Selects transactions up to and including this time. It is an error if the journal has dropped all of those.
    pub fn until(mut self, time: Timestamp) -> JournalQuery {
        self.0.until = Some(time.0);
        self
    }

    /// Selects transactions by this author, given as `name` or as `role/name`.
    pub fn author(mut self, author: &str) -> JournalQuery {
        self.0.author = author.into();
        self
    }

    /// Selects transactions that wrote or tried to write such an object. An empty part of the key matches everything.
    pub fn object(mut self, key: &Key) -> JournalQuery {
        self.0.object = Some(encode_key(key));
        self
    }

    /// Selects transactions that wrote or tried to write an object in this namespace.
    pub fn namespace(mut self, namespace: &str) -> JournalQuery {
        self.0.namespace = namespace.into();
        self
    }

    /// Selects transactions that wrote this node, its lease or a pod on it, or that were refused on it.
    pub fn node(mut self, node: &str) -> JournalQuery {
        self.0.node = node.into();
        self
    }

    /// Selects transactions with a group that this rule refused.
    pub fn rule(mut self, rule: Rule) -> JournalQuery {
        self.0.rule = rule.to_string();
        self
    }

    /// Selects transactions with a committed group.
    pub fn committed(mut self) -> JournalQuery {
        self.0.only_committed = true;
        self
    }

    /// Selects transactions with a refused group.
    pub fn refused(mut self) -> JournalQuery {
        self.0.only_refused = true;
        self
    }

    /// Selects transactions that wrote more than the status of the chosen objects, or of any if none are chosen.
    pub fn without_status(mut self) -> JournalQuery {
        self.0.without_status = true;
        self
    }

    /// Returns the newest transactions first.
    pub fn newest_first(mut self) -> JournalQuery {
        self.0.newest_first = true;
        self
    }

    /// Returns at most this many transactions. Zero means no limit.
    pub fn limit(mut self, count: u64) -> JournalQuery {
        self.0.limit = count;
        self
    }
}

impl Client {
    /// Reads the chosen transactions.
    ///
    /// ```no_run
    /// use omega_client::JournalQuery;
    ///
    /// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
    /// let latest = client.journal(JournalQuery::default().newest_first()).await?.next().await?;
    /// assert!(latest.unwrap().stamp().revision() <= client.revision().await?);
    /// # Ok(()) }
    /// ```
    pub async fn journal(&self, query: JournalQuery) -> Result<Journal> {
        self.link.call(rpc!(journal, query.0)).await.map(|(records, route)| Journal { records, route })
    }
}

/// Transactions, as they arrive from the store.
///
/// ```no_run
/// use omega_client::JournalQuery;
///
/// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
/// let mut journal = client.journal(JournalQuery::default().author("batch")).await?;
/// while let Some(entry) = journal.next().await? {
///     assert_eq!(entry.stamp().author().name, "batch");
/// }
/// # Ok(()) }
/// ```
pub struct Journal {
    route: Route,
    records: Streaming<proto::Record>,
}

impl Journal {
    /// Returns the next transaction, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Entry>> {
        let record = self.records.message().await.map_err(|status| self.route.error(status))?;
        Ok(record.map(decode_record).transpose()?.map(Entry))
    }
}
