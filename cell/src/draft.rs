//! An object as its author writes it, before the cell gives it a uid.

use crate::body::too_large;
use crate::cleanup::{check_finalizers, check_other_owners, cleanup_bytes};
use crate::fields::{Checked, Invalid, quoted};
use crate::gang::stated_size;
use crate::index::Setting;
use crate::labels::{check_name, is_dns_label, is_dns_name, is_path_segment};
use crate::limit_range::LimitRange;
use crate::limits::{MAX_LABEL_BYTES, MAX_NAME_BYTES, MAX_OBJECT_BYTES};
use crate::loans::check_label;
use crate::maintenance::Window;
use crate::node::{NodeFields, leased_node};
use crate::queue::QueueObject;
use crate::quota::Quota;
use crate::replicas::check_replicas;
use crate::storage::Volume;
use crate::topology::read_levels;
use crate::{Body, Key, Labels, Name, Object, OtherOwner, Owner, Phase, Template, Uid, kind};

/// What to create, or what to turn an object into.
///
/// ```
/// use omega_client::testing::TestCell;
/// use omega_client::{Body, Draft, Group, Key};
///
/// let mut draft = Draft::new(Key::new("Widget", "default", "w"), Body::default());
/// draft.labels = draft.labels.with("colour", "red");
/// assert!(draft.check().is_ok());
///
/// let mut cell = TestCell::new();
/// cell.commit(Group::new().create(draft)).unwrap();
/// assert_eq!(cell.object("Widget", "w").labels().get("colour"), Some("red"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Draft {
    /// The object's kind, namespace and name.
    pub key: Key,
    /// Whether the name is only a prefix, to which the cell adds five characters that make it unique.
    pub generate_name: bool,
    /// Its labels.
    pub labels: Labels,
    /// Its annotations.
    pub annotations: Labels,
    /// The object that manages it.
    pub owner: Option<Owner>,
    /// Its other owners. With `None`, an update leaves them as they are.
    pub other_owners: Option<Vec<OtherOwner>>,
    /// Its finalizers. With `None`, an update leaves them as they are.
    pub finalizers: Option<Vec<Name>>,
    /// Every field of the manifest but `kind`, `metadata` and `status`. A pod's has no `spec.nodeName`.
    pub body: Body,
    /// The first status. An update leaves the status alone.
    pub status: Body,
    /// A pod's `spec.nodeName`: it is placed there as it is created, under the same rules as any placement.
    pub node: Option<Name>,
    /// The only node that the pod's scheduler may choose. Unlike with `node`, the pod can wait for room there.
    pub target: Option<Name>,
    /// Whether the pod stays until its owner has recorded its success or failure, as a Job does in its status, so that
    /// no result is lost. The owner confirms that with `Group::count`.
    pub must_be_counted: bool,
}

/// Whether objects of this kind live in a namespace. Unknown kinds do, unless their name starts with `Cluster`.
///
/// A custom kind that is written with its API group, such as `Widget.example.com`, may have either scope, and counts
/// as namespaced here.
///
/// ```
/// use omega_client::is_namespaced;
///
/// assert!(is_namespaced("Pod") && !is_namespaced("Node"));
/// ```
pub fn is_namespaced(kind: &str) -> bool {
    const CELL_WIDE: &[&str] = &[
        "APIService",
        kind::CELL_CLOCK,
        kind::CELL_CONFIG,
        kind::CELL_HEALTH,
        kind::CREDENTIAL,
        "CSIDriver",
        kind::DEFINITION,
        "IngressClass",
        kind::LEASE,
        "MutatingWebhookConfiguration",
        kind::NAMESPACE,
        kind::NODE,
        kind::NODE_SUBNET,
        kind::VOLUME,
        kind::PRIORITY_CLASS,
        kind::RULES_VERSION,
        "RuntimeClass",
        kind::SCHEDULER,
        kind::STORAGE_CLASS,
        kind::TOPOLOGY,
        kind::CLUSTER_QUEUE,
        kind::COHORT,
        kind::RESOURCE_FLAVOR,
        kind::WORKLOAD_PRIORITY_CLASS,
        kind::USAGE_RECORD,
        kind::SCHEDULER_STATE,
        "ValidatingWebhookConfiguration",
    ];
    let is_cluster_kind = !kind.contains('.') && kind.strip_prefix("Cluster").is_some_and(|rest| !rest.is_empty());
    !(CELL_WIDE.contains(&kind) || is_cluster_kind)
}

const SUFFIX_CHARS: usize = 5;

impl Draft {
    /// Returns a draft with nothing but a key and a body.
    pub fn new(key: Key, body: impl Into<Body>) -> Draft {
        Draft {
            key,
            generate_name: false,
            labels: Labels::default(),
            annotations: Labels::default(),
            owner: None,
            other_owners: None,
            finalizers: None,
            body: body.into(),
            status: Body::default(),
            node: None,
            target: None,
            must_be_counted: false,
        }
    }

    /// Checks all that can be checked without a cell. Paths are those of a manifest.
    pub fn check(&self) -> Result<(), Invalid> {
        // Without a cell, the newest version of the rules applies.
        self.check_by(false)
    }

    /// Like [`Draft::check`], by version 1 of the rules if `has_first_rules`.
    pub(crate) fn check_by(&self, has_first_rules: bool) -> Checked<()> {
        self.check_key(has_first_rules)?;
        self.labels.check_as_labels().map_err(|invalid| invalid.under("metadata.labels"))?;
        self.annotations.check_as_annotations().map_err(|invalid| invalid.under("metadata.annotations"))?;
        check_size(&self.labels, &self.annotations, &self.body, &self.status)?;
        check_finalizers(&self.key.kind, self.finalizers.as_deref().unwrap_or_default())
            .map_err(|invalid| invalid.under("metadata.finalizers"))?;
        check_other_owners(self.owner.as_ref(), self.other_owners.as_deref().unwrap_or_default())
            .map_err(|invalid| invalid.under("metadata.ownerReferences"))?;
        match self.key.kind.as_str() {
            kind::POD => return self.check_pod(),
            kind::NODE => {
                NodeFields::read(&self.body, &self.status)?;
                if !has_first_rules {
                    Window::of(&self.annotations).map_err(|invalid| invalid.under("metadata.annotations"))?;
                }
            }
            kind::TOPOLOGY => drop(read_levels(&self.body.to_value())?),
            kind::LIMIT_RANGE if !has_first_rules => drop(LimitRange::read(&self.body.to_value())?),
            kind::VOLUME if !has_first_rules => drop(Volume::read(&self.body.to_value())?),
            kind::RESOURCE_QUOTA => {
                let quota = Quota::read(&self.body.to_value())?;
                if !has_first_rules && let Some(fault) = quota.fault {
                    return Err(fault);
                }
            }
            _ => drop(Setting::read(&self.key, &self.body)?),
        }
        QueueObject::read(&self.key, &self.annotations, &self.body)?;
        check_replicas(&self.key.kind, &self.body)?;
        if self.node.is_some() || self.target.is_some() || self.must_be_counted {
            return Err(Invalid::new("only a pod can have a node or be counted", "leave that out").under("kind"));
        }
        Ok(())
    }

    /// Returns what its finalizers and other owners count for against the limits on sizes.
    pub(crate) fn cleanup_bytes(&self) -> usize {
        cleanup_bytes(self.finalizers.as_deref().unwrap_or_default(), self.other_owners.as_deref().unwrap_or_default())
    }

    /// Returns its body read as a pod's.
    ///
    /// ```
    /// assert_eq!(omega_client::testing::pod("a cpu=2").template().unwrap().requests().cpu, 2000);
    /// ```
    pub fn template(&self) -> Result<&Template, Invalid> {
        self.body.as_template().map(|template| &**template).map_err(Invalid::clone)
    }

    fn check_pod(&self) -> Checked<()> {
        self.template()?;
        // This checks the value of `omega/borrow`, the label that makes an overcommit pod.
        check_label(&self.labels)?;
        stated_size(&self.annotations).map_err(|invalid| invalid.under("metadata.annotations"))?;
        for node in self.node.iter().chain(&self.target) {
            check_name(node).map_err(|invalid| invalid.under("spec.nodeName"))?;
        }
        if self.status.as_pod_status().map_err(|invalid| invalid.clone().under("status"))?.phase != Phase::Pending {
            return Err(Invalid::new("a new pod is Pending", "leave the status out").under("status.phase"));
        }
        Ok(())
    }

    fn check_key(&self, has_first_rules: bool) -> Checked<()> {
        let Key { kind, namespace, name } = &self.key;
        let (word, group) = kind.split_once('.').map_or((kind.as_str(), None), |(word, group)| (word, Some(group)));
        let is_kind = word.len() <= MAX_LABEL_BYTES
            && word.starts_with(|first: char| first.is_ascii_alphabetic())
            && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
            && group.is_none_or(|group| group.len() <= MAX_NAME_BYTES && is_dns_name(group));
        let is_capitalised = kind.starts_with(|first: char| first.is_ascii_uppercase()) && !kind.contains(['-', '.']);
        if !is_kind || (has_first_rules && !is_capitalised) {
            let problem = format!("{} is not a kind", quoted(kind));
            return Err(Invalid::new(problem, "start it with a letter, like Pod or Deployment").under("kind"));
        }
        let has_namespace = match group {
            Some(_) => !namespace.is_empty() && is_namespaced(kind),
            // Version 1 of the rules does not know `CellClock`, so it takes that kind for namespaced like any unknown
            // one.
            None => is_namespaced(kind) || (has_first_rules && kind == kind::CELL_CLOCK),
        };
        let namespace_fault = match has_namespace {
            true if !is_dns_label(namespace) => Some("use up to 63 lower-case letters, digits and '-'"),
            false if !namespace.is_empty() => Some("this kind has no namespace, so leave it out"),
            _ => None,
        };
        if let Some(remedy) = namespace_fault {
            let problem = format!("{} is not a valid namespace here", quoted(namespace));
            return Err(Invalid::new(problem, remedy).under("metadata.namespace"));
        }
        if self.generate_name {
            // A prefix may end in `-`, which a name may not. The `x` stands for the suffix that will be added.
            let is_prefix = !name.is_empty() && is_dns_name(&format!("{name}x"));
            return if is_prefix { Ok(()) } else { check_name(name).map_err(|e| e.under("metadata.generateName")) };
        }
        // Kubernetes lets these have names such as `system:reader` and `ann@example.com`.
        let is_free = kind.contains("Role") || ["APIService", kind::DISRUPTION_BUDGET].contains(&kind.as_str());
        if is_free && is_path_segment(name) {
            return Ok(());
        }
        check_name(leased_node(&self.key).unwrap_or(name)).map_err(|invalid| invalid.under("metadata.name"))
    }

    /// Returns a name for the object with this uid. It has no vowels, so that it spells no word.
    pub(crate) fn generated_name(&self, uid: Uid, attempt: u64) -> Name {
        const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
        let mut name: String = self.key.name.chars().take(MAX_LABEL_BYTES - SUFFIX_CHARS).collect();
        let mut bits = (uid.0 ^ attempt.rotate_right(20)).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 16;
        for _ in 0..SUFFIX_CHARS {
            name.push(ALPHABET[(bits % ALPHABET.len() as u64) as usize].into());
            bits /= ALPHABET.len() as u64;
        }
        name.into()
    }
}

pub(crate) fn size(labels: &Labels, annotations: &Labels, body: &Body, status: &Body) -> usize {
    labels.bytes() + annotations.bytes() + body.json().len() + status.json().len()
}

pub(crate) fn check_size(labels: &Labels, annotations: &Labels, body: &Body, status: &Body) -> Checked<()> {
    let bytes = size(labels, annotations, body, status);
    if bytes > MAX_OBJECT_BYTES { Err(too_large(bytes)) } else { Ok(()) }
}

/// The draft that would leave the object as it is: the start of an update.
impl From<&Object> for Draft {
    fn from(object: &Object) -> Draft {
        Draft {
            labels: object.labels().clone(),
            annotations: object.annotations().clone(),
            owner: object.owner().cloned(),
            ..Draft::new(object.key().clone(), object.body().clone())
        }
    }
}
