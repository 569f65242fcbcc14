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

/// A member that has yet to index its journal reads all that the question is about.
pub(crate) const HEAVY_CALL_TIMEOUT: Duration = Duration::from_secs(120);

/// A choice of transactions. The default is all that the journal holds, oldest first, and each method narrows it.
/// What is asked of objects, nodes and verdicts must hold of one and the same group.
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
    /// From this revision on. It is an error if the journal does not hold it.
    pub fn first(mut self, revision: Revision) -> JournalQuery {
        self.0.first = Some(revision.0);
        self
    }

    /// Up to and including this revision. It is an error if the journal does not hold it.
    pub fn last(mut self, revision: Revision) -> JournalQuery {
        self.0.last = Some(revision.0);
        self
    }

    /// From this time on.
    pub fn since(mut self, time: Timestamp) -> JournalQuery {
        self.0.since = time.0;
        self
    }

    /// Up to and including this time. It is an error if the journal has lost all until then.
    pub fn until(mut self, time: Timestamp) -> JournalQuery {
        self.0.until = Some(time.0);
        self
    }

    /// By this author, given as `name` or as `role/name`.
    pub fn author(mut self, author: &str) -> JournalQuery {
        self.0.author = author.into();
        self
    }

    /// Those that wrote or tried to write such an object. An empty part of the key matches everything.
    pub fn object(mut self, key: &Key) -> JournalQuery {
        self.0.object = Some(encode_key(key));
        self
    }

    /// Those that wrote or tried to write an object in this namespace.
    pub fn namespace(mut self, namespace: &str) -> JournalQuery {
        self.0.namespace = namespace.into();
        self
    }

    /// Those that wrote this node, its lease or a pod on it, or that were refused on it.
    pub fn node(mut self, node: &str) -> JournalQuery {
        self.0.node = node.into();
        self
    }

    /// Those with a group that this rule refused.
    pub fn rule(mut self, rule: Rule) -> JournalQuery {
        self.0.rule = rule.to_string();
        self
    }

    /// Those with a committed group.
    pub fn committed(mut self) -> JournalQuery {
        self.0.only_committed = true;
        self
    }

    /// Those with a refused group.
    pub fn refused(mut self) -> JournalQuery {
        self.0.only_refused = true;
        self
    }

    /// Those that wrote more than the status of the chosen objects, or of any if none are chosen.
    pub fn without_status(mut self) -> JournalQuery {
        self.0.without_status = true;
        self
    }

    /// Backwards through history.
    pub fn newest_first(mut self) -> JournalQuery {
        self.0.newest_first = true;
        self
    }

    /// No more than this many; zero means all.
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
    /// The next transaction, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Entry>> {
        let record = self.records.message().await.map_err(|status| self.route.error(status))?;
        Ok(record.map(decode_record).transpose()?.map(Entry))
    }
}
