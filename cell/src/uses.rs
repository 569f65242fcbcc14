//! The other objects that a pod's spec names.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};

use serde_json::Value;

use crate::fields::{Checked, Invalid, each, field, text};
use crate::kind::{CONFIG_MAP, SECRET, VOLUME_CLAIM};
use crate::labels::check_name;
use crate::limits::MAX_VOLUME_CLAIMS;
use crate::lists::{containers_of, items};
use crate::{Key, Name, Object};

/// The objects that a pod names. Each list is sorted and has no repeats, and all are in the pod's namespace.
#[derive(Clone, Debug, Default, Eq)]
pub(crate) struct Uses {
    pub(crate) claims: Vec<Name>,
    /// ConfigMaps and Secrets, each with its kind.
    data: Vec<(&'static str, Name)>,
}

/// ConfigMaps and Secrets do not matter to a placement, so they must not set pods apart.
impl PartialEq for Uses {
    fn eq(&self, other: &Uses) -> bool {
        self.claims == other.claims
    }
}

impl Hash for Uses {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.claims.hash(state);
    }
}

impl Uses {
    pub(crate) fn read(spec: &Value) -> Checked<Uses> {
        Ok(Uses { claims: claims(spec)?, data: data(spec) })
    }
}

fn claims(spec: &Value) -> Checked<Vec<Name>> {
    let name = |name: &Value| text(name).and_then(|name| check_name(name).map(|()| Name::from(name)));
    let claim = |claim: &Value| (!claim.is_null()).then(|| field(claim, "claimName", name)).transpose();
    let claims = each(spec, "volumes", |volume| field(volume, "persistentVolumeClaim", claim))?;
    let claims: BTreeSet<Name> = claims.into_iter().flatten().collect();
    if claims.len() > MAX_VOLUME_CLAIMS {
        let problem = format!("names {} claims, and the limit is {MAX_VOLUME_CLAIMS}", claims.len());
        return Err(Invalid::new(problem, "let several mounts share a claim, each with a subPath").under("volumes"));
    }
    Ok(claims.into_iter().collect())
}

/// Returns the ConfigMaps and Secrets that a spec names. No rule reads these, so what is malformed is left for the
/// agent to report.
fn data(spec: &Value) -> Vec<(&'static str, Name)> {
    let mut used = BTreeSet::new();
    let mut note = |kind: &'static str, name: &Value| used.extend(name.as_str().map(|it| (kind, Name::from(it))));
    items(&spec["imagePullSecrets"]).for_each(|secret| note(SECRET, &secret["name"]));
    for volume in items(&spec["volumes"]) {
        note(SECRET, &volume["secret"]["secretName"]);
        note(CONFIG_MAP, &volume["configMap"]["name"]);
        for source in items(&volume["projected"]["sources"]) {
            note(SECRET, &source["secret"]["name"]);
            note(CONFIG_MAP, &source["configMap"]["name"]);
        }
    }
    for container in containers_of(spec) {
        for variable in items(&container["env"]) {
            note(SECRET, &variable["valueFrom"]["secretKeyRef"]["name"]);
            note(CONFIG_MAP, &variable["valueFrom"]["configMapKeyRef"]["name"]);
        }
        for source in items(&container["envFrom"]) {
            note(SECRET, &source["secretRef"]["name"]);
            note(CONFIG_MAP, &source["configMapRef"]["name"]);
        }
    }
    used.into_iter().collect()
}

#[doc(hidden)]
impl Object {
    /// Returns the PersistentVolumeClaims that the pod names, each once.
    pub fn claims_used(&self) -> impl Iterator<Item = Key> {
        self.template().uses.claims.iter().map(|name| Key::new(VOLUME_CLAIM, &self.key().namespace, name))
    }

    /// Returns the claims, ConfigMaps and Secrets that the pod names.
    pub fn objects_used(&self) -> impl Iterator<Item = Key> {
        let data = self.template().uses.data.iter();
        self.claims_used().chain(data.map(|(kind, name)| Key::new(*kind, &self.key().namespace, name)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn claim(name: impl Into<Value>) -> Value {
        json!({"persistentVolumeClaim": {"claimName": name.into()}})
    }

    #[test]
    fn finds_each_name_once_wherever_it_stands() {
        let from = |source: &str, name: &str| json!({"valueFrom": {source: {"name": name}}});
        let uses = Uses::read(&json!({
            "imagePullSecrets": [{"name": "s1"}],
            "initContainers": [{"env": [from("secretKeyRef", "s2"), from("configMapKeyRef", "c1")]}],
            "containers": [{"envFrom": [{"secretRef": {"name": "s3"}}, {"configMapRef": {"name": "c2"}}]}],
            "volumes": [
                claim("b"), claim("a"), claim("b"),
                {"secret": {"secretName": "s4"}}, {"secret": {"secretName": "s1"}}, {"configMap": {"name": "c3"}},
                {"projected": {"sources": [{"secret": {"name": "s5"}}, {"configMap": {"name": "c4"}}]}},
            ],
        }))
        .unwrap();
        assert_eq!(uses.claims, ["a", "b"]);
        assert!(uses.data.iter().all(|(kind, name)| (*kind == SECRET) == name.starts_with('s')));
        let names: Vec<&str> = uses.data.iter().map(|(_, name)| name.as_str()).collect();
        assert_eq!(names.join(" "), "c1 c2 c3 c4 s1 s2 s3 s4 s5");
    }

    #[test]
    fn refuses_claims_that_no_rule_could_judge() {
        let many: Value = (0..=MAX_VOLUME_CLAIMS).map(|number| claim(format!("c{number}"))).collect();
        for (volumes, expected) in [
            (json!([{}, claim("../a")]), "volumes[1].persistentVolumeClaim.claimName"),
            (json!([{"persistentVolumeClaim": {}}]), "volumes[0].persistentVolumeClaim.claimName"),
            (many, "volumes"),
        ] {
            assert_eq!(Uses::read(&json!({"volumes": volumes})).unwrap_err().field, expected);
        }
    }
}
