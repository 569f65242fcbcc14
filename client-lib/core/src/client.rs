//! The connection to a store.

use std::sync::{Arc, OnceLock};

use omega_cell::{Author, Change, Committed, Group, Key, Object, Revision, Role, Transaction};

use crate::link::Link;
use crate::pages::Pages;
use crate::session::Session;
use crate::{Config, Error, Pending, Query, Receipt, Result};

/// A connection to a cell. It reconnects and finds the leader by itself, and its reads are linearizable. Its clones
/// share one ordered stream of transactions.
///
/// ```no_run
/// use omega_client::testing::pod;
/// use omega_client::{Author, Client, Config, Group, Key, Query, Role, Transaction};
///
/// # async fn example() -> omega_client::Result<()> {
/// let client = Client::connect(&Config::load(None)?).await?;
/// println!("the cell {} is at revision {}", client.cell_id(), client.revision().await?);
///
/// let created = client.commit_group(Group::new().create(pod("a cpu=1"))).await?.created;
/// assert_eq!(client.get(&Key::pod("default", "a")).await?.unwrap().uid(), created[0].uid);
///
/// let (pods, revision) = client.list(Query::kind("Pod").name("a")).await?;
/// let deletions = pods.iter().map(|pod| Group::new().delete(pod.uid())).collect();
/// let cleaner = client.acting_as(Author::new(Role::Controller, "cleaner"));
/// assert!(cleaner.commit(Transaction::new(revision, deletions)).await?.revision > revision);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client {
    pub(crate) link: Link,
    cell_id: Arc<str>,
    role: Role,
    author: Option<Author>,
    session: Arc<OnceLock<Session>>,
}

impl Client {
    /// Connects as the identity in `config`. It fails at once if no member of the store answers.
    pub async fn connect(config: &Config) -> Result<Client> {
        let link = Link::new(config)?;
        let hello = link.hello(true).await?;
        Ok(Client {
            link,
            cell_id: hello.cell_id.into(),
            role: Role::named(&hello.role),
            author: None,
            session: Arc::default(),
        })
    }

    /// Returns a client on the same connection whose transactions are `author`'s.
    pub fn acting_as(&self, author: Author) -> Client {
        Client { author: Some(author), session: Arc::default(), ..self.clone() }
    }

    /// Returns the id that distinguishes this cell from every other. It consists of lower-case hexadecimal digits.
    pub fn cell_id(&self) -> &str {
        &self.cell_id
    }

    /// Returns the role of the client's credential, which limits what it may write and what its reads show.
    pub fn role(&self) -> Role {
        self.role
    }

    /// Returns the cell's latest revision.
    pub async fn revision(&self) -> Result<Revision> {
        Ok(Revision(self.link.hello(false).await?.revision))
    }

    /// Sends a transaction behind those sent before it, without waiting for its verdicts.
    ///
    /// If the connection breaks, the transaction is sent again under the same id, so it applies at most once. After
    /// 30 seconds without a store it fails, as [`Error::OutcomeUnknown`] if it had been sent.
    ///
    /// ```no_run
    /// use omega_client::testing::pod;
    /// use omega_client::{Group, Transaction};
    ///
    /// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
    /// let first = client.submit(Transaction::from(Group::new().create(pod("a")))).await;
    /// let second = client.submit(Transaction::from(Group::new().create(pod("b")))).await;
    /// assert!(first.await?.revision < second.await?.revision);
    /// # Ok(()) }
    /// ```
    pub async fn submit(&self, transaction: impl Into<Arc<Transaction>>) -> Pending {
        let session = self.session.get_or_init(|| Session::start(self.link.clone(), self.author.as_ref()));
        session.submit(transaction.into()).await
    }

    /// Sends a transaction and waits until its verdicts are durable.
    pub async fn commit(&self, transaction: Transaction) -> Result<Receipt> {
        self.submit(transaction).await.await
    }

    /// Commits one group. A refusal is [`Error::Refused`].
    pub async fn commit_group(&self, group: Group) -> Result<Committed> {
        let verdict = self.commit(group.into()).await?.verdicts.pop();
        Ok(verdict.ok_or_else(|| Error::Protocol("it has no verdict".into()))??)
    }

    /// Returns the chosen objects, oldest first, and the revision at which they were all read.
    pub async fn list(&self, query: Query) -> Result<(Vec<Object>, Revision)> {
        let (mut pages, mut objects) = (Pages::open(self, query.0).await?, Vec::new());
        while let Some(mut page) = pages.next().await? {
            objects.append(&mut page);
        }
        Ok((objects, pages.revision))
    }

    /// Returns the object with this key, if there is one.
    pub async fn get(&self, key: &Key) -> Result<Option<Object>> {
        let (objects, _) = self.list(Query::kind(&key.kind).namespace(&key.namespace).name(&key.name)).await?;
        Ok(objects.into_iter().find(|object| object.key() == key))
    }
}

pub(crate) fn created(changes: Vec<Change>) -> impl Iterator<Item = Object> {
    changes.into_iter().filter_map(|change| if let Change::Create(object) = change { Some(object) } else { None })
}
