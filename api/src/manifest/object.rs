//! Turns the documents of one file into drafts: unpacks lists, takes the envelope apart and runs every check.

use foldhash::HashMap;
use omega_cell::{Draft, Invalid, Key, Labels, is_namespaced, kind};
use serde_json::Value;

use super::convert::{convert, found};
use super::identify::{Identity, identify};
use super::message::{ManifestError, Problem, Problems, Warning, shown};
use super::schema::OPAQUE;
use super::tree::Node;
use super::warnings::Warnings;
use super::{Document, Manifest, data, network, restrictions, workload};
use crate::autoscaling;
use crate::network::{CLUSTER_IP, CLUSTER_NODE_PORT};
use crate::usage_curve::UsageCurve;
use crate::weight::namespace_weight;

const WRITTEN_BY_CONTROLLERS: [&str; 4] = [kind::NODE_SUBNET, kind::ENDPOINT_LIST, CLUSTER_IP, CLUSTER_NODE_PORT];

pub(super) struct Reader<'a> {
    pub problems: Problems,
    default_namespace: &'a str,
    warnings: Warnings,
    documents: Vec<Document>,
    first_lines: HashMap<Key, usize>,
    /// True even for an empty list, which is a valid answer from `get`.
    has_content: bool,
}

/// The `kind` and `apiVersion` of an object, or those that a typed list gives its items.
#[derive(Clone, Copy, Default)]
struct Header<'a> {
    kind: Option<&'a str>,
    api_version: Option<&'a str>,
}

impl<'a> Reader<'a> {
    pub fn new(default_namespace: &'a str) -> Self {
        Self {
            problems: Problems::default(),
            default_namespace,
            warnings: Warnings::default(),
            documents: Vec::new(),
            first_lines: HashMap::default(),
            has_content: false,
        }
    }

    pub fn document(&mut self, root: &Node) {
        if !root.is_null() {
            self.has_content = true;
            self.object_or_list(root, Header::default());
        }
    }

    pub fn finish(mut self, file: &str) -> Result<Manifest, ManifestError> {
        // An empty file is most often what a failed generator left in a pipe.
        if !self.has_content && self.problems.count() == 0 {
            self.problems.push(Problem::new(0, "", "there is no object in this file", "check what wrote it"));
        }
        self.problems.into_result(file)?;
        Ok(Manifest { documents: self.documents, warnings: self.warnings.finish(file) })
    }

    fn object_or_list(&mut self, root: &Node, inherited: Header) {
        if root.entries().is_none() {
            let remedy = match root.items() {
                Some(_) => "put the list under items:, or separate the objects with ---",
                None => "start with apiVersion: and kind:, each with a space after the colon",
            };
            let problem = format!("expected an object, found {}", found(root));
            return self.problems.push(Problem::new(root.line, "", problem, remedy));
        }
        let text_of = |key| root.get(key).and_then(Node::text).filter(|text| !text.is_empty());
        let header = Header {
            kind: text_of("kind").or(inherited.kind),
            api_version: text_of("apiVersion").or(inherited.api_version),
        };
        // A custom kind may end in `List` too, but then it has a name.
        let is_named = root.get("metadata").is_some_and(|metadata| metadata.get("name").is_some());
        match header.kind {
            Some("List") => self.list(root, Header::default()),
            Some(kind) if kind.ends_with("List") && !is_named => {
                self.list(root, Header { kind: kind.strip_suffix("List"), ..header });
            }
            Some(kind) => self.object(root, kind, header.api_version),
            None if root.entries().into_iter().flatten().any(|(key, _)| key == "items") => {
                self.list(root, Header::default());
            }
            None => {
                let remedy = "say what the object is, like kind: Deployment";
                self.problems.push(Problem::new(root.line, "kind", "this field is missing", remedy));
            }
        }
    }

    fn list(&mut self, root: &Node, for_items: Header) {
        for (key, value) in root.entries().into_iter().flatten() {
            match (key.as_ref(), value.items()) {
                ("apiVersion" | "kind" | "metadata", _) => {}
                ("items", Some(items)) => {
                    for item in items {
                        if !self.problems.is_full() {
                            self.object_or_list(item, for_items);
                        }
                    }
                }
                ("items", None) if value.is_null() => {}
                _ => {
                    let remedy = "a list holds its objects under items:, each after \"- \"";
                    self.problems.push(Problem::new(value.line, &shown(key), "this is not part of a list", remedy));
                }
            }
        }
    }

    fn object(&mut self, root: &Node, kind: &str, api_version: Option<&str>) {
        let identity = match identify(kind, api_version) {
            Ok(identity) => identity,
            Err(invalid) => return self.refuse(root, &invalid),
        };
        self.warn_of_kind(root, &identity, kind, api_version);
        let (shape, enforced) = identity.schema.map_or((OPAQUE, false), |schema| (schema.shape, true));
        let problems_before = self.problems.count();
        let mut object = convert(root, shape, enforced, &mut self.problems, &mut self.warnings);
        // The checks below would only stumble over the holes that a problem leaves.
        if self.problems.count() > problems_before {
            return;
        }
        if let Some(api_version) = identity.current_version.or(api_version) {
            object["apiVersion"] = api_version.into();
        }
        workload::default_selector(&identity.kind, identity.current_version.is_some(), &mut object);
        let mut faults = workload::check(&identity.kind, &object);
        faults.extend(restrictions::check(&identity.kind, &object).err());
        faults.extend(network::check(&identity.kind, &object).err());
        for Invalid { field, problem, remedy, .. } in network::surprises(&identity.kind, &object) {
            self.warnings.once(Warning::new(root.line_of(&field), &field, problem, remedy));
        }
        faults.extend(autoscaling::check(&identity.kind, &object).err());
        faults.extend(data::settle(&identity.kind, &mut object));
        match document(&identity.kind, object, root, self.default_namespace) {
            Ok(document) => self.keep(document),
            Err(invalid) => faults.push(invalid),
        }
        for invalid in &faults {
            self.refuse(root, invalid);
        }
    }

    fn warn_of_kind(&mut self, root: &Node, identity: &Identity, written_kind: &str, api_version: Option<&str>) {
        let mut warn = |field: &str, problem: String, remedy: String| {
            self.warnings.once(Warning::new(root.line_of(field), field, problem, remedy));
        };
        let (kind, version) = (shown(&identity.kind), shown(api_version.unwrap_or_default()));
        if identity.kind != written_kind {
            let problem = format!("the {written_kind} of {version} is stored as {kind}");
            warn("kind", problem, "nothing acts on this kind".into());
        } else if identity.kind == kind::LEASE {
            warn(
                "kind",
                "a Lease is deleted when its term passes without a renewal".into(),
                "take it from a program".into(),
            );
        } else if WRITTEN_BY_CONTROLLERS.contains(&&*identity.kind) {
            warn("kind", format!("the controllers write {kind} objects"), "leave them out of your files".into());
        } else if identity.schema.is_none() {
            warn("kind", format!("{kind} objects are stored"), "nothing built in acts on them".into());
        }
        if let Some(current) = identity.current_version {
            let problem = format!("Kubernetes has removed {version} for {kind}, so this is read as {current}");
            warn("apiVersion", problem, format!("write {current}"));
        }
        if let (None, Some(schema)) = (api_version, identity.schema) {
            let remedy = format!("add apiVersion: {}", schema.api_versions[0]);
            warn("apiVersion", format!("a {kind} without this field would be refused by Kubernetes"), remedy);
        }
    }

    fn keep(&mut self, document: Document) {
        let Document { draft, line, .. } = &document;
        if !draft.generate_name {
            if let Some(first_line) = self.first_lines.get(&draft.key) {
                let problem = format!("{} is defined twice, on lines {first_line} and {line}", draft.key);
                return self.problems.push(Problem::new(*line, "metadata.name", problem, "rename or remove one"));
            }
            self.first_lines.insert(draft.key.clone(), *line);
        }
        self.documents.push(document);
    }

    fn refuse(&mut self, root: &Node, invalid: &Invalid) {
        if !self.problems.is_full() {
            let line = root.line_of(&invalid.field);
            self.problems.push(Problem::new(line, &invalid.field, &invalid.problem, &invalid.remedy));
        }
    }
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
    let [resource_version, uid] = ["resourceVersion", "uid"].map(|field| {
        let node = root.get("metadata")?.get(field).filter(|node| !node.is_null())?;
        node.text().filter(|text| !text.is_empty()).map(String::from)
    });
    Ok(Document { draft, line: root.line, namespace_given: given_namespace.is_some(), resource_version, uid })
}

fn remove(object: &mut Value, key: &str) -> Value {
    object.as_object_mut().and_then(|fields| fields.remove(key)).unwrap_or_default()
}

pub(super) fn non_empty(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

/// Reads a map of labels or annotations.
pub fn labels(map: &Value) -> Labels {
    map.as_object().into_iter().flatten().filter_map(|(key, value)| Some((key, value.as_str()?))).collect()
}
