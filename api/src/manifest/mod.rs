//! Reads Kubernetes manifests, in YAML or JSON, into objects that are ready to be committed.
//!
//! Invariants: a file is accepted whole or not at all; nothing in it that would change behaviour is ignored without
//! a warning; and no input causes a panic or unbounded work.
//!
//! Bytes become text (`encoding`), and text a tree with lines (`parse`). `object` finds the objects in that tree, and
//! hands each to `validate`, which also takes objects that are JSON already. There the tree becomes a value whose
//! scalars have the types that the `schema` gives them (`convert`), and then a [`Draft`] that is checked by the same
//! rules as the store uses.

mod convert;
mod data;
mod encoding;
mod identify;
mod message;
mod metadata;
mod network;
mod object;
mod outline;
mod parse;
mod restrictions;
mod rollout;
mod scalar;
mod scheduling;
pub(crate) mod schema;
mod suggest;
mod tree;
mod validate;
mod warnings;
mod workload;
mod yaml;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use omega_cell::limits::MAX_MANIFEST_BYTES;
use omega_cell::{Draft, Name};

pub(crate) use self::identify::{may_share_a_key, renamed};
pub use self::message::{ManifestError, Problem, Warning};
pub use self::metadata::OwnerReference;
pub use self::object::labels;
pub use self::outline::Outline;
pub use self::validate::{Validation, validate};
pub use self::yaml::to_yaml;

const MAX_FILE_BYTES: u64 = MAX_MANIFEST_BYTES as u64;

/// Everything in one valid file.
///
/// ```
/// use omega_client::manifest;
///
/// let read = manifest::read("w.yaml", b"{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}", "default");
/// assert_eq!(read.unwrap().documents.len(), 1);
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Manifest {
    /// The objects in the order written, with lists flattened. No two have the same key.
    pub documents: Vec<Document>,
    /// What the user should be told, in line order.
    pub warnings: Vec<Warning>,
}

/// One object of a [`Manifest`].
///
/// ```
/// use omega_client::manifest;
///
/// let text = b"---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: colours}}";
/// let document = manifest::read("map.yaml", text, "shop").unwrap().documents.remove(0);
/// assert_eq!((document.draft.key.namespace.as_str(), document.line, document.namespace_given), ("shop", 2, false));
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Document {
    /// The object, which has passed [`Draft::check`].
    pub draft: Draft,
    /// The line on which it starts, counted from 1.
    pub line: usize,
    /// Whether the file chose its namespace. Always false for a kind that has none.
    pub namespace_given: bool,
    /// The `metadata.resourceVersion` that it states, as the output of `get` does.
    pub resource_version: Option<String>,
    /// The `metadata.uid` that it states.
    pub uid: Option<String>,
    /// The namespace that it states, or else the default one. It is kept even if the kind seems to have no namespace.
    #[doc(hidden)]
    pub namespace: Name,
    /// The `metadata.ownerReferences` that it states. They are not in the draft, since only a cell can tell whether
    /// their uids are its own.
    #[doc(hidden)]
    pub owner_references: Option<Vec<OwnerReference>>,
}

/// Reads the objects in `bytes`, putting those that name no namespace in `default_namespace`.
///
/// `source` is the file name to show in messages.
///
/// ```
/// use omega_client::manifest;
///
/// let read = manifest::read("shop.yaml", b"{apiVersion: v1, kind: Namespace, metadata: {name: shop}}", "default");
/// assert_eq!(read.unwrap().documents[0].draft.key.name, "shop");
/// ```
pub fn read(source: &str, bytes: &[u8], default_namespace: &str) -> Result<Manifest, ManifestError> {
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(too_large(source));
    }
    let text = encoding::decode(bytes).map_err(|problem| ManifestError::single(source, problem))?;
    let mut trees = parse::Documents::new(&text);
    let mut reader = object::Reader::new(default_namespace);
    while !reader.findings.problems.is_full() {
        match trees.next(&mut reader.findings.problems) {
            Ok(Some(root)) => reader.document(&root),
            Ok(None) => break,
            Err(problem) => {
                reader.findings.problems.push(problem);
                break;
            }
        }
    }
    reader.finish(source)
}

/// Like [`read`], from a file. One over 64 MiB is refused without being read.
///
/// ```
/// use omega_client::manifest;
///
/// assert!(manifest::read_file("no/such.yaml", "default").unwrap_err().to_string().starts_with("no/such.yaml"));
/// ```
pub fn read_file(path: impl AsRef<Path>, default_namespace: &str) -> Result<Manifest, ManifestError> {
    let source = path.as_ref().to_string_lossy();
    let file = File::open(&path).map_err(|error| unreadable(&source, &error))?;
    if file.metadata().is_ok_and(|metadata| metadata.len() > MAX_FILE_BYTES) {
        return Err(too_large(&source));
    }
    read_from(&source, file, default_namespace)
}

/// Like [`read`], from a stream such as standard input. Reading stops one byte past 64 MiB.
///
/// ```
/// use omega_client::manifest;
///
/// let input = std::io::Cursor::new("{apiVersion: v1, kind: Namespace, metadata: {name: shop}}");
/// assert_eq!(manifest::read_from("<stdin>", input, "default").unwrap().documents.len(), 1);
/// ```
pub fn read_from(source: &str, input: impl Read, default_namespace: &str) -> Result<Manifest, ManifestError> {
    let mut bytes = Vec::new();
    input.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(|error| unreadable(source, &error))?;
    read(source, &bytes, default_namespace)
}

fn too_large(source: &str) -> ManifestError {
    let problem = format!("the file is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
    ManifestError::single(source, Problem::new(0, "", problem, "split it into several"))
}

fn unreadable(source: &str, error: &io::Error) -> ManifestError {
    let remedy = match error.kind() {
        io::ErrorKind::NotFound => "check the path",
        io::ErrorKind::IsADirectory => "name a file inside it",
        _ => "check that it is a file you may read",
    };
    ManifestError::single(source, Problem::new(0, "", format!("cannot be read: {error}"), remedy))
}
