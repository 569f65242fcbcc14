//! Which objects to list.

use omega_cell::{Revision, Selector};
use omega_wire::proto;

/// A choice of objects. The default is all of them, and each method narrows it.
///
/// ```no_run
/// use omega_client::Query;
///
/// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
/// let query = Query::kind("Pod").namespace("shop").selector(&"app=web".parse()?);
/// let (pods, _) = client.list(query.clone()).await?;
/// assert!(pods.iter().all(|pod| pod.labels().get("app") == Some("web")));
/// assert!(client.list(query.name("web-1")).await?.0.len() <= 1);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Query(pub(crate) proto::ListRequest);

impl Query {
    /// The objects of one kind, in any case: `Pod` or `pod`.
    pub fn kind(kind: &str) -> Query {
        Query(proto::ListRequest { kind: kind.into(), ..Default::default() })
    }

    /// Only those in this namespace.
    pub fn namespace(mut self, namespace: &str) -> Query {
        self.0.namespace = namespace.into();
        self
    }

    /// Only those with this name.
    pub fn name(mut self, name: &str) -> Query {
        self.0.name = name.into();
        self
    }

    /// As they were at this revision, deleted ones too. The values of Secrets are then hidden.
    pub fn at(mut self, revision: Revision) -> Query {
        self.0.at = Some(revision.0);
        self
    }

    /// Only those whose labels match.
    pub fn selector(mut self, selector: &Selector) -> Query {
        self.0.selector = selector.to_string();
        self
    }
}
