//! Validates one object: checks it against its schema and every rule, and makes a draft of it.
//!
//! Invariant: [`validate`] and the manifest reader both go through [`check_object`], so they accept the same objects.
//! The only difference is that the reader adds line numbers to the findings.

use omega_cell::limits::MAX_NESTING;
use omega_cell::{Draft, Invalid, Key, is_namespaced, kind};
use serde_json::Value;

use super::convert::{convert, found};
use super::identify::{Identity, identify};
use super::message::{Problem, Problems, shown};
use super::metadata::{finalizers, owner_references};
use super::schema::OPAQUE;
use super::tree::Node;
use super::warnings::Warnings;
use super::{Document, data, labels, network, restrictions, workload};
use crate::autoscaling;
use crate::kinds::{self, Writer};
use crate::usage_curve::UsageCurve;
use crate::weight::namespace_weight;

/// What [`validate`] found.
#[derive(Clone, Debug)]
pub struct Validation {
    /// The object as it would be stored, or else from 1 to 50 reasons why it cannot be.
    pub outcome: Result<Draft, Vec<Invalid>>,
    /// What is valid, but will not do what it would in Kubernetes or is probably a mistake.
    pub warnings: Vec<Invalid>,
}

/// Validates one whole object, with its `kind` and `metadata`. One that names no namespace gets `default_namespace`.
///
/// ```
/// use omega_api::manifest::validate;
/// use serde_json::json;
///
/// let spec = json!({"containers": [{"name": "main", "imag": "nginx"}]});
/// let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": spec});
/// let faults = validate(&pod, "default").outcome.unwrap_err();
/// assert_eq!(faults[0].to_string(), "spec.containers[0].imag: unknown field; did you mean image?");
/// ```
pub fn validate(object: &Value, default_namespace: &str) -> Validation {
    let refuse = |invalid: Invalid| Validation { outcome: Err(vec![invalid]), warnings: Vec::new() };
    let Some(root) = Node::from_json(object, MAX_NESTING) else {
        let problem = format!("nesting is deeper than the limit of {MAX_NESTING} levels");
        return refuse(Invalid::new(problem, "flatten the object"));
    };
    if root.entries().is_none() {
        return refuse(Invalid::new(format!("expected an object, found {}", found(&root)), "send a JSON map"));
    }
    let Some(kind) = root.non_empty_text("kind") else { return refuse(missing_kind()) };
    let mut findings = Findings::default();
    let document = check_object(&root, kind, root.non_empty_text("apiVersion"), default_namespace, &mut findings);
    let outcome = match document {
        Some(document) if findings.problems.count() == 0 => Ok(document.draft),
        _ => Err(findings.problems.without_lines()),
    };
    Validation { outcome, warnings: findings.warnings.without_lines() }
}

pub(super) fn missing_kind() -> Invalid {
    Invalid::new("this field is missing", "say what the object is, like kind: Deployment").under("kind")
}

/// The problems and warnings of one object, or of all those in a file.
#[derive(Default)]
pub(super) struct Findings {
    pub problems: Problems,
    pub warnings: Warnings,
}

impl Findings {
    /// Adds a problem with a field of `root`.
    pub fn refuse(&mut self, root: &Node, invalid: &Invalid) {
        if !self.problems.is_full() {
            self.problems.push(located(root, invalid));
        }
    }

    fn warn(&mut self, root: &Node, invalid: &Invalid) {
        self.warnings.once(located(root, invalid));
    }
}

fn located(root: &Node, invalid: &Invalid) -> Problem {
    Problem::new(root.line_of(&invalid.field), &invalid.field, &invalid.problem, &invalid.remedy)
}

/// Checks the object at `root`. It is valid only if no problem was added, even if a document is returned.
pub(super) fn check_object(
    root: &Node,
    kind: &str,
    api_version: Option<&str>,
    default_namespace: &str,
    findings: &mut Findings,
) -> Option<Document> {
    let identity = identify(kind, api_version).inspect_err(|invalid| findings.refuse(root, invalid)).ok()?;
    for warning in warnings_of_kind(&identity, kind, api_version) {
        findings.warn(root, &warning);
    }
    let schema = identity.known.and_then(|known| known.schema);
    let problems_before = findings.problems.count();
    let Findings { problems, warnings } = findings;
    let mut object = convert(root, schema.unwrap_or(OPAQUE), schema.is_some(), problems, warnings);
    // The checks below would only report the holes that a problem leaves.
    if findings.problems.count() > problems_before {
        return None;
    }
    if let Some(api_version) = identity.current_version.or(api_version) {
        object["apiVersion"] = api_version.into();
    }
    workload::default_selector(&identity.kind, identity.current_version.is_some(), &mut object);
    workload::default_limit(&identity.kind, &mut object);
    for warning in network::warnings(&identity.kind, &object)
        .into_iter()
        .chain(super::scheduling::warnings(&identity.kind, &object["spec"]))
    {
        findings.warn(root, &warning);
    }
    for invalid in check_rules(&identity.kind, &mut object) {
        findings.refuse(root, &invalid);
    }
    document(&identity.kind, object, root, default_namespace).inspect_err(|invalid| findings.refuse(root, invalid)).ok()
}

/// Checks the rules that span several fields. It also gives a Secret's and a ConfigMap's values their stored form.
fn check_rules(kind: &str, object: &mut Value) -> Vec<Invalid> {
    let mut faults = workload::check(kind, object);
    faults.extend(restrictions::check(kind, object).err());
    faults.extend(network::check(kind, object).err());
    faults.extend(autoscaling::check(kind, object).err());
    faults.extend(data::check_and_normalize(kind, object));
    faults
}

fn warnings_of_kind(identity: &Identity, written_kind: &str, api_version: Option<&str>) -> Vec<Invalid> {
    let (kind, version) = (shown(&identity.kind), shown(api_version.unwrap_or_default()));
    let of_kind = if identity.kind != written_kind && identity.known.is_none() {
        Some(Invalid::new(format!("the {written_kind} of {version} is stored as {kind}"), "nothing acts on this kind"))
    } else if identity.kind == kind::LEASE {
        Some(Invalid::new("a Lease is deleted when its term passes without a renewal", "take it from a program"))
    } else if kinds::writer_of(&identity.kind) == Writer::Controllers {
        Some(Invalid::new(format!("the controllers write {kind} objects"), "leave them out of your files"))
    } else if identity.known.is_none() {
        Some(Invalid::new(format!("{kind} objects are stored"), "nothing built in acts on them"))
    } else {
        None
    };
    let of_version = if let Some(current) = identity.current_version {
        let problem = format!("Kubernetes has removed {version} for {kind}, so this is read as {current}");
        Some(Invalid::new(problem, format!("write {current}")))
    } else if let (None, Some(known)) = (api_version, identity.known) {
        let remedy = format!("add apiVersion: {}", known.preferred_version());
        Some(Invalid::new(format!("a {kind} without this field would be refused by Kubernetes"), remedy))
    } else {
        None
    };
    let of_kind = of_kind.map(|warning| warning.under("kind"));
    of_kind.into_iter().chain(of_version.map(|warning| warning.under("apiVersion"))).collect()
}

/// Takes apart an object that has passed its schema.
fn document(kind: &str, mut object: Value, root: &Node, default_namespace: &str) -> Result<Document, Invalid> {
    let [_, metadata, status] = ["kind", "metadata", "status"].map(|key| remove(&mut object, key));
    let node = object.get_mut("spec").filter(|_| kind == kind::POD).map(|spec| remove(spec, "nodeName"));

    let (name, generate_name) = match (non_empty(&metadata["name"]), non_empty(&metadata["generateName"])) {
        (Some(name), _) => (name, false),
        (None, Some(prefix)) => (prefix, true),
        (None, None) => {
            return Err(Invalid::new("this field is missing", "add a name or a generateName").under("metadata.name"));
        }
    };
    // Charts often set a namespace on every object, and Kubernetes drops it from kinds that have none.
    let given_namespace = non_empty(&metadata["namespace"]).filter(|_| is_namespaced(kind));
    let namespace = given_namespace.unwrap_or(if is_namespaced(kind) { default_namespace } else { "" });

    let mut draft = Draft::new(Key::new(kind, namespace, name), object);
    draft.generate_name = generate_name;
    draft.labels = labels(&metadata["labels"]);
    draft.annotations = labels(&metadata["annotations"]);
    draft.finalizers = finalizers(&metadata);
    draft.status = status.into();
    draft.node = node.as_ref().and_then(non_empty).map(Into::into);
    draft.check()?;
    if kind == kind::POD {
        UsageCurve::check(&draft.annotations).map_err(|invalid| invalid.under("metadata.annotations"))?;
    }
    if kind == kind::NAMESPACE {
        namespace_weight(&draft.annotations).map_err(|invalid| invalid.under("metadata.annotations"))?;
    }
    // The schema has dropped these two from `object`, since no draft holds them.
    let [resource_version, uid] =
        ["resourceVersion", "uid"].map(|field| root.get("metadata")?.non_empty_text(field).map(String::from));
    Ok(Document {
        draft,
        line: root.line,
        namespace_given: given_namespace.is_some(),
        resource_version,
        uid,
        namespace: non_empty(&metadata["namespace"]).unwrap_or(default_namespace).into(),
        owner_references: owner_references(&metadata)?,
    })
}

fn remove(object: &mut Value, key: &str) -> Value {
    object.as_object_mut().and_then(|fields| fields.remove(key)).unwrap_or_default()
}

fn non_empty(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}
