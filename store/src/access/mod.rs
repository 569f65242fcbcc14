//! Decides who may do what. Nothing here does I/O or reads a clock.
//!
//! Invariant: a credential's grant never changes, so a watch that resumes is shown the same part of the cell.

mod account;
mod credential;
mod priority;
mod reads;
mod records;
mod writes;

pub use account::{PodPass, check_account, credential_of_account};
pub use credential::{Certificate, Credential, FOUNDING, credential_key, has_admin_besides};
use omega_api::host_access::host_access;
use omega_cell::{Author, Key, Name, Object, Role, kind};
pub use reads::SHOWN_TO_ALL_NODES;
pub use records::{SECRET, hide_if_secret, names_a_beneficiary};
use serde::{Deserialize, Serialize};

/// What a credential allows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    #[serde(with = "role_as_word")]
    pub role: Role,
    /// The namespaces that a user is confined to. Other roles have none.
    pub namespaces: Vec<Name>,
    /// The author names that the holder may write under, the first by default. An agent's name is that of its node.
    pub acts_as: Vec<Name>,
    /// Whether the holder may submit pods that reach into a node's own system.
    pub allow_host: bool,
    /// For a user, the PriorityClass whose value is the highest priority that the user may ask for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_priority: Option<Name>,
}

mod role_as_word {
    use omega_cell::Role;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(role: &Role, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(role.as_str())
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Role, D::Error> {
        String::deserialize(deserializer).map(|word| Role::named(&word))
    }
}

/// A call to the store, with what it is about.
#[derive(Clone, Copy, Debug)]
pub enum Call<'a> {
    Hello,
    Commit,
    /// Lists objects. An empty kind or namespace matches everything.
    List {
        kind: &'a str,
        namespace: &'a str,
    },
    /// Watches one node, or the whole cell if `node` is empty.
    Watch {
        node: &'a str,
    },
    Journal,
    /// Renews a lease. The key is `None` if the lease is gone, as it is in `Logs` if the pod is gone.
    KeepAlive(Option<&'a Key>),
    Logs(Option<&'a Key>),
    /// Runs a command in a pod, or connects to it. Here and in `PodCredential`, `None` also asks whether the role may
    /// make the call at all.
    Enter(Entry, Option<&'a Object>),
    PodCredential(Option<&'a Object>),
    Usage,
    Schedulers,
    ServeCalls {
        node: &'a str,
    },
    Answer,
    /// Lists the store's members.
    Members,
    /// Changes the store's members, makes a backup, verifies the store, or manages credentials.
    Operate,
}

/// A way into a pod.
#[derive(Clone, Copy, Debug)]
pub enum Entry {
    Command,
    Port,
}

impl Entry {
    /// Returns the verb for this way in, as a denial words it.
    pub fn deed(self) -> &'static str {
        match self {
            Entry::Command => "run commands in",
            Entry::Port => "connect to",
        }
    }
}

/// Says who may not do what, and whom to ask.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Denied(String);

impl Grant {
    pub fn of_admin(name: &str) -> Grant {
        let acts_as = vec![name.into()];
        Grant { role: Role::Admin, namespaces: Vec::new(), acts_as, allow_host: true, max_priority: None }
    }

    pub fn author(&self) -> Author {
        Author::new(self.role, self.acts_as.first().cloned().unwrap_or_default())
    }

    fn is_named(&self, name: &str) -> bool {
        self.acts_as.iter().any(|own| own == name)
    }

    fn has_namespace(&self, namespace: &str) -> bool {
        self.namespaces.iter().any(|own| own == namespace)
    }

    fn deny(&self, deed: impl std::fmt::Display) -> Denied {
        let scope = match self.role {
            Role::User => format!("; its namespaces are {}", self.namespaces.join(", ")),
            _ => String::new(),
        };
        Denied(format!("denied: the {} {} may not {deed}{scope}", self.role, self.author()))
    }

    /// Whether the holder may act as the agent of `node`.
    pub fn speaks_for_node(&self, node: &str) -> bool {
        self.role == Role::Admin || (self.role == Role::Agent && self.is_named(node))
    }

    pub fn check_call(&self, call: Call) -> Result<(), Denied> {
        use Role::{Admin, Agent, Controller, Scheduler, User, Viewer};
        let is = |roles: &[Role]| roles.contains(&self.role);
        let deed = match call {
            _ if self.role == Admin => return Ok(()),
            Call::Commit if !is(&[User, Scheduler, Controller, Agent]) => "write".into(),
            Call::List { namespace, .. } if is(&[User]) && !namespace.is_empty() && !self.has_namespace(namespace) => {
                format!("read the namespace {namespace:?}")
            }
            Call::List { kind, .. } if !kind.is_empty() && !self.sees_any(kind) => format!("read the kind {kind:?}"),
            Call::Watch { node: "" } if is(&[Agent]) => "watch the whole cell".into(),
            Call::Watch { node } if !node.is_empty() && (is(&[User]) || (is(&[Agent]) && !self.is_named(node))) => {
                format!("watch the node {node:?}")
            }
            Call::Journal if is(&[Agent]) => "read the journal".into(),
            Call::KeepAlive(key)
                if is(&[Viewer]) || key.is_some_and(|key| key.kind != kind::LEASE || !self.owns(key)) =>
            {
                "renew that lease".into()
            }
            Call::Logs(pod) if !is(&[Viewer, User]) || pod.is_some_and(|pod| !self.sees_key(pod)) => {
                "read that pod's logs".into()
            }
            Call::Enter(entry, pod) if !is(&[User]) || pod.is_some_and(|pod| !self.sees_key(pod.key())) => {
                format!("{} that pod", entry.deed())
            }
            Call::Enter(entry, Some(pod)) if !self.allow_host => {
                let Some(access) = host_access(&pod.body().to_value()) else { return Ok(()) };
                let remedy = "that takes a credential issued with --allow-host";
                format!("{} {}, which has {access}: {remedy}", entry.deed(), pod.key())
            }
            Call::PodCredential(pod) if !is(&[Agent]) || pod.is_some_and(|pod| !self.runs(pod)) => {
                "get that pod's credential".into()
            }
            Call::Usage if !is(&[Viewer, User, Scheduler, Controller]) => "read what nodes and pods use".into(),
            Call::Schedulers if !is(&[Viewer, Scheduler, Controller]) => "read how the schedulers fare".into(),
            Call::ServeCalls { node } if !self.speaks_for_node(node) => format!("answer for the node {node:?}"),
            Call::Answer if !is(&[Agent]) => "answer for a node".into(),
            Call::Members if !is(&[Viewer]) => "list the store's members".into(),
            Call::Operate => "operate the store; that takes an admin".into(),
            _ => return Ok(()),
        };
        Err(self.deny(deed))
    }

    /// Checks that the holder may write as `author`. An admin may act for any part of the cell, as `omega up` does.
    pub fn check_author(&self, author: &Author) -> Result<(), Denied> {
        let is_allowed = match self.role {
            Role::Admin => !matches!(author.role, Role::Store | Role::Unknown | Role::Viewer),
            role => author.role == role && self.is_named(&author.name),
        };
        if is_allowed { Ok(()) } else { Err(self.deny(format!("act as the {} {:?}", author.role, author.name))) }
    }
}
