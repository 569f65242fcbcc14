//! Follows the journal as it grows.

use std::time::Duration;

use tokio::time::sleep;

use super::{Entry, Journal, JournalQuery};
use crate::{Client, Error, Result};

/// The tail polls, so that any member can continue exactly where another stopped, however few transactions matched.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Transactions as they happen, refused ones too, each once and in order.
///
/// ```no_run
/// use omega_client::JournalQuery;
///
/// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
/// let mut refusals = client.tail(JournalQuery::default().refused(), client.revision().await?).await?;
/// loop {
///     println!("{}", refusals.next().await?.summary());
/// }
/// # }
/// ```
pub struct Tail {
    client: Client,
    query: JournalQuery,
    epoch: u64,
    /// The revision up to which all transactions have been returned.
    reached: u64,
    /// The batch that is being read, with its last revision.
    reading: Option<(Journal, u64)>,
}

impl Client {
    /// Follows the chosen transactions that come after the revision `after`. The query must have no range of
    /// revisions, order or limit of its own.
    pub async fn tail(&self, query: JournalQuery, after: omega_cell::Revision) -> Result<Tail> {
        let request = &query.0;
        if request.first.or(request.last).is_some() || request.newest_first || request.limit > 0 {
            return Err(Error::Rejected("a tail takes no range of revisions, order or limit".into()));
        }
        let hello = self.link.hello(false).await?;
        if after.0 > hello.revision {
            return Err(Error::OutOfRange(format!("there is no revision {after} yet; the last is {}", hello.revision)));
        }
        Ok(Tail { client: self.clone(), query, epoch: hello.epoch, reached: after.0, reading: None })
    }
}

impl Tail {
    /// Waits for the next transaction. After a [transient](Error::is_transient) error, or if the wait is given up,
    /// another call goes on where this one stopped.
    pub async fn next(&mut self) -> Result<Entry> {
        loop {
            let Some((journal, end)) = &mut self.reading else {
                self.reading = self.open().await?;
                continue;
            };
            match journal.next().await {
                Ok(Some(entry)) => {
                    self.reached = entry.stamp().revision().0;
                    return Ok(entry);
                }
                Ok(None) => (self.reached, self.reading) = (*end, None),
                Err(error) if error.is_transient() => self.reading = None,
                Err(error) => return Err(error),
            }
        }
    }

    async fn open(&self) -> Result<Option<(Journal, u64)>> {
        sleep(POLL_INTERVAL).await;
        let hello = self.client.link.hello(false).await?;
        if hello.epoch != self.epoch {
            return Err(Error::OutOfRange("the cell has been restored from a backup, and has another history".into()));
        } else if hello.revision <= self.reached {
            return Ok(None);
        }
        let mut query = self.query.clone();
        (query.0.first, query.0.last) = (Some(self.reached + 1), Some(hello.revision));
        Ok(Some((self.client.journal(query).await?, hello.revision)))
    }
}
