//! Builds small manifests and reads them.

use omega_api::manifest::{self, Manifest, ManifestError};
use serde_json::Value;

pub const DEPLOYMENT: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
      - name: main
        image: nginx
        resources:
          requests:
            cpu: 1
";

pub fn read(text: &str) -> Result<Manifest, ManifestError> {
    manifest::read("f", text.as_bytes(), "default")
}

pub fn accepted(text: &str) -> Manifest {
    read(text).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

pub fn refusal(text: &str) -> String {
    read(text).expect_err(text).to_string()
}

pub fn body(text: &str) -> Value {
    accepted(text).documents[0].draft.body.to_value()
}

pub fn warnings(text: &str) -> Vec<String> {
    accepted(text).warnings.iter().map(ToString::to_string).collect()
}

pub fn keys(text: &str) -> String {
    let documents = accepted(text).documents;
    documents.iter().map(|each| format!("{}@{}", each.draft.key, each.line)).collect::<Vec<_>>().join(" ")
}

/// A pod on one line, with further fields for its container and its spec.
pub fn pod(container: &str, spec: &str) -> String {
    let spec = format!("{{containers: [{{name: c, image: i, {container}}}], {spec}}}");
    format!("{{apiVersion: v1, kind: Pod, metadata: {{name: p}}, spec: {spec}}}")
}

/// An object of the core group, on one line.
pub fn v1(kind: &str, fields: &str) -> String {
    format!("{{apiVersion: v1, kind: {kind}, metadata: {{name: a}}, {fields}}}")
}

/// An object of a kind with no schema, whose `spec` starts on line 4.
pub fn widget(spec: &str) -> String {
    format!("apiVersion: example.com/v1\nkind: Widget\nmetadata: {{name: w}}\nspec: {spec}\n")
}
