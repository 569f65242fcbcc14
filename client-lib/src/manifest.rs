//! Reads Kubernetes manifests, in YAML or JSON, into objects that are ready to be committed.
//!
//! A file is accepted whole or not at all, and each problem names its line, its field and a remedy.
//!
//! ```
//! let text = "\
//! apiVersion: v1
//! kind: Pod
//! metadata: {name: hello}
//! spec:
//!   containers:
//!   - name: main
//!     comand: [date]
//! ";
//! let error = omega_client::manifest::read("pod.yaml", text.as_bytes(), "default").unwrap_err();
//! assert_eq!(error.to_string(), "pod.yaml:7: spec.containers[0].comand: unknown field; did you mean command?");
//! ```

#[doc(inline)]
pub use omega_api::manifest::{
    Document, Manifest, ManifestError, Problem, Warning, read, read_file, read_from, to_yaml,
};
