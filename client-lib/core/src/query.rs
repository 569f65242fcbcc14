//! Which objects to list.

use omega_cell::{Revision, Selector};
use omega_wire::proto;

/// A filter for objects. The default is all of them, and each method narrows it.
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
    /// Selects the objects of one kind. Case does not matter: `Pod` and `pod` are the same.
    pub fn kind(kind: &str) -> Query {
        Query(proto::ListRequest { kind: kind.into(), ..Default::default() })
    }

    /// Selects only the objects in this namespace.
    pub fn namespace(mut self, namespace: &str) -> Query {
        self.0.namespace = namespace.into();
        self
    }

    /// Selects only the objects with this name.
    pub fn name(mut self, name: &str) -> Query {
        self.0.name = name.into();
        self
    }

    /// Reads the objects as they were at this revision, deleted ones too. The values of Secrets are then hidden.
    pub fn at(mut self, revision: Revision) -> Query {
        self.0.at = Some(revision.0);
        self
    }

    /// Selects only the objects whose labels match.
    pub fn selector(mut self, selector: &Selector) -> Query {
        self.0.selector = selector.to_string();
        self
    }
}
