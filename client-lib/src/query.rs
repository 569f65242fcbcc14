//! Which objects to list.

use omega_cell::Selector;
use omega_wire::proto;

/// A choice of objects. The default is all of them, and each method narrows it.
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

    /// Only those whose labels match.
    pub fn selector(mut self, selector: &Selector) -> Query {
        self.0.selector = selector.to_string();
        self
    }
}
