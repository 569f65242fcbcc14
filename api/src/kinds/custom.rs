//! Custom kinds, by the group, names and scope that their CustomResourceDefinitions give them.
//!
//! A custom kind is stored under its plain name, such as `Widget`, wherever that is unambiguous. It is stored as
//! `Widget.example.com` if an earlier definition of another group has the plain name, or if the plain name would imply
//! the wrong scope.
//!
//! Invariant: that choice is made once, when the definition is created, and is kept in its status. So no object changes
//! its key when another definition comes or goes.

use omega_cell::{Body, Draft, Key, Name, Object, is_namespaced, kind};
use serde::Deserialize;
use serde_json::json;

use super::group_of;
use crate::manifest::{Document, renamed};

/// The field of a definition's status that holds `Kind.group`, if the kind is stored under that name.
const STORED_KIND: &str = "storedKind";

#[derive(Default, Deserialize)]
#[serde(default)]
struct DefinitionSpec {
    group: String,
    scope: String,
    names: Names,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Names {
    kind: String,
    plural: String,
    singular: String,
    short_names: Vec<String>,
}

/// One CustomResourceDefinition.
struct Definition {
    name: Name,
    spec: DefinitionSpec,
    /// The kind in the keys of its objects.
    stored_kind: String,
}

impl Definition {
    /// Returns `None` for a definition that names no kind.
    fn read(name: &Name, body: &Body, status: &Body) -> Option<Definition> {
        let spec: DefinitionSpec = serde_json::from_value(body.to_value()["spec"].take()).ok()?;
        let stored_kind = match status.to_value()[STORED_KIND].as_str() {
            Some(with_group) => with_group.to_owned(),
            None => plain_name(&spec.names.kind, &spec.group),
        };
        (!spec.names.kind.is_empty()).then(|| Definition { name: name.clone(), spec, stored_kind })
    }

    fn is_namespaced(&self) -> bool {
        if self.stored_kind.contains('.') { self.spec.scope != "Cluster" } else { is_namespaced(&self.stored_kind) }
    }

    fn is_called(&self, noun: &str) -> bool {
        let Names { kind, plural, singular, short_names } = &self.spec.names;
        [kind, plural, singular].into_iter().chain(short_names).any(|name| name.eq_ignore_ascii_case(noun))
    }
}

/// Returns the name without a group that a kind is stored under. It has a prefix if Kubernetes has a kind of the same
/// name.
pub(crate) fn plain_name(kind: &str, group: &str) -> String {
    renamed(kind, group).unwrap_or_else(|| kind.to_owned())
}

/// A kind as one cell stores it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredKind {
    /// The kind in the keys of its objects.
    pub name: String,
    pub is_namespaced: bool,
}

impl StoredKind {
    /// Returns the kind with this name, which has the scope that the name implies.
    pub fn named(name: &str) -> StoredKind {
        StoredKind { name: name.into(), is_namespaced: is_namespaced(name) }
    }

    /// Returns the kind of the object with this key.
    pub fn of(key: &Key) -> StoredKind {
        StoredKind { name: key.kind.to_string(), is_namespaced: !key.namespace.is_empty() }
    }
}

/// The CustomResourceDefinitions of a cell, oldest first.
#[derive(Default)]
pub struct Definitions(Vec<Definition>);

impl Definitions {
    pub fn of<'a>(objects: impl IntoIterator<Item = &'a Object>) -> Definitions {
        let mut objects = Vec::from_iter(objects);
        objects.sort_unstable_by_key(|object| object.uid());
        Definitions(objects.iter().filter_map(|it| Definition::read(it.name(), it.body(), it.status())).collect())
    }

    /// Whether the cell's definitions could change the key of this draft, or those of others in its manifest.
    pub fn can_affect(draft: &Draft) -> bool {
        draft.key.kind == kind::DEFINITION || super::find(&draft.key.kind).is_none()
    }

    /// Returns the kind that has `noun` as one of its names, in `group` or, if that is empty, in the oldest definition.
    pub fn find(&self, noun: &str, group: &str) -> Option<StoredKind> {
        let found = self.0.iter().find(|it| it.is_called(noun) && (group.is_empty() || it.spec.group == group))?;
        Some(StoredKind { name: found.stored_kind.clone(), is_namespaced: found.is_namespaced() })
    }

    /// Gives the objects of custom kinds the keys that they have in this cell. The documents' own definitions count too.
    pub fn assign_keys<'a>(&mut self, documents: impl IntoIterator<Item = &'a mut Document>) {
        let documents = documents.into_iter().filter(|document| Definitions::can_affect(&document.draft));
        let (definitions, objects): (Vec<_>, Vec<_>) = documents.partition(|it| it.draft.key.kind == kind::DEFINITION);
        for document in definitions {
            self.add(&mut document.draft);
        }
        for document in objects {
            if let Some(stored) = self.kind_of(&document.draft) {
                let key = &mut document.draft.key;
                key.kind = stored.name.into();
                key.namespace = if stored.is_namespaced { document.namespace.clone() } else { Name::default() };
            }
        }
    }

    /// Adds a definition that is about to be applied. If it is new, this chooses the name that its kind is stored
    /// under.
    fn add(&mut self, draft: &mut Draft) {
        if self.0.iter().any(|existing| existing.name == draft.key.name) {
            return;
        }
        let Some(mut new) = Definition::read(&draft.key.name, &draft.body, &Body::default()) else { return };
        let DefinitionSpec { group, scope, names } = &new.spec;
        let has_other_scope = !scope.is_empty() && (scope != "Cluster") != is_namespaced(&new.stored_kind);
        let is_built_in = super::find(&new.stored_kind).is_some();
        if !is_built_in && !group.is_empty() && (has_other_scope || self.is_taken(&new.stored_kind, group)) {
            new.stored_kind = format!("{}.{group}", names.kind);
            draft.status = json!({STORED_KIND: new.stored_kind}).into();
        }
        self.0.push(new);
    }

    /// Whether another group's kind is stored under this plain name.
    fn is_taken(&self, plain_name: &str, group: &str) -> bool {
        self.0.iter().any(|other| other.stored_kind == plain_name && other.spec.group != group)
    }

    /// Returns the stored kind of a custom object, or `None` if no definition affects it and it keeps the key that the
    /// manifest reader gave it.
    fn kind_of(&self, draft: &Draft) -> Option<StoredKind> {
        let body = draft.body.to_value();
        let (plain, group) = (draft.key.kind.as_str(), group_of(body["apiVersion"].as_str()?));
        let is_own = |it: &&Definition| it.spec.group == group && plain_name(&it.spec.names.kind, group) == plain;
        if let Some(own) = self.0.iter().find(is_own) {
            return Some(StoredKind { name: own.stored_kind.clone(), is_namespaced: own.is_namespaced() });
        }
        let holder = self.0.iter().find(|other| other.stored_kind == plain).filter(|_| !group.is_empty())?;
        Some(StoredKind { name: format!("{}.{group}", holder.spec.names.kind), is_namespaced: is_namespaced(plain) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest;

    fn definition(kind: &str, group: &str, scope: &str) -> String {
        let plural = format!("{}s", kind.to_lowercase());
        let spec =
            json!({"group": group, "scope": scope, "names": {"kind": kind, "plural": plural, "shortNames": ["x"]}});
        let metadata = json!({"name": format!("{plural}.{group}")});
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": kind::DEFINITION, "metadata": metadata, "spec": spec})
            .to_string()
    }

    fn object(kind: &str, group: &str) -> String {
        let metadata = json!({"name": "o", "namespace": "shop"});
        json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": metadata}).to_string()
    }

    fn keys(definitions: &mut Definitions, documents: &[String]) -> Vec<String> {
        let mut manifest = manifest::read("f", documents.join("\n---\n").as_bytes(), "default").unwrap();
        definitions.assign_keys(&mut manifest.documents);
        let objects = manifest.documents.iter().map(|it| &it.draft.key).filter(|key| key.kind != kind::DEFINITION);
        objects.map(|key| format!("{}/{}", key.kind, key.namespace)).collect()
    }

    #[test]
    fn a_kind_has_its_group_in_its_key_only_where_its_name_would_mislead() {
        for (kind, group, scope, expected) in [
            ("Widget", "a.io", "Namespaced", "Widget/shop"),
            ("Widget", "a.io", "Cluster", "Widget.a.io/"),
            ("ClusterWidget", "a.io", "Cluster", "ClusterWidget/"),
            ("ClusterWidget", "a.io", "Namespaced", "ClusterWidget.a.io/shop"),
            ("Job", "batch.volcano.sh", "Namespaced", "VolcanoJob/shop"),
            ("Node", "longhorn.io", "Cluster", "Node.longhorn.io/"),
            ("Gateway", "gateway.networking.k8s.io", "Cluster", "Gateway/shop"),
        ] {
            let documents = [object(kind, group), definition(kind, group, scope)];
            assert_eq!(keys(&mut Definitions::default(), &documents), [expected]);
        }
    }

    #[test]
    fn two_groups_can_have_a_kind_of_one_name() {
        let mut definitions = Definitions::default();
        keys(&mut definitions, &["a.io", "b.io"].map(|group| definition("Widget", group, "Namespaced")));
        let objects = ["a.io", "b.io", "undefined.io"].map(|group| object("Widget", group));
        assert_eq!(keys(&mut definitions, &objects), ["Widget/shop", "Widget.b.io/shop", "Widget.undefined.io/shop"]);

        let found = |noun, group| definitions.find(noun, group).map(|kind| kind.name);
        assert_eq!((found("widgets", ""), found("x", "b.io")), (Some("Widget".into()), Some("Widget.b.io".into())));
        assert_eq!(found("widgets", "c.io"), None);
    }
}
