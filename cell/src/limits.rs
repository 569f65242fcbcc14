//! The bounds on what a cell accepts. Input beyond one is refused by name.
//!
//! ```
//! use omega_client::limits;
//! use omega_client::testing::pod;
//!
//! let name = "x".repeat(limits::MAX_NAME_BYTES + 1);
//! assert!(pod(&name).check().is_err());
//! ```

use std::time::Duration;

/// The body, status, labels and annotations of one object, together.
pub const MAX_OBJECT_BYTES: usize = 1 << 20;
/// One transaction as it is sent.
pub const MAX_TRANSACTION_BYTES: usize = 16 << 20;
/// What one transaction writes, once the values that it sends once and uses often are counted for each use.
pub const MAX_EXPANDED_BYTES: usize = 4 * MAX_TRANSACTION_BYTES;
/// The operations and expectations of one transaction. A group with neither counts as one.
pub const MAX_OPERATIONS: usize = 50_000;
/// The work of one transaction, in looks at a pod, a node or a selector. Groups beyond it are refused.
pub const MAX_EFFORT: usize = 10_000_000;
/// One manifest file.
pub const MAX_MANIFEST_BYTES: usize = 64 << 20;
/// Levels of lists and maps in a body.
pub const MAX_NESTING: usize = 64;
/// The replicas, completions or parallelism of one workload.
pub const MAX_REPLICAS: u64 = 1_000_000;
/// The parallelism of an indexed Job, whose status lists the gaps between its finished indexes.
pub const MAX_INDEXED_PARALLELISM: u64 = 50_000;
/// An object's name, and an author's.
pub const MAX_NAME_BYTES: usize = 253;
/// A namespace, a kind, a label's value and the last part of a label's key.
pub const MAX_LABEL_BYTES: usize = 63;
/// Distinct combinations of namespaces, pod selector and topology among all pods' affinities and spreads.
pub const MAX_SELECTORS: usize = 50_000;
/// Those of them that demand no label value, so that every placed pod is tried against them.
pub const MAX_BROAD_SELECTORS: usize = 1000;
/// The taints of a node, and the tolerations of a pod. Each is tried against each.
pub const MAX_TAINTS: usize = 256;
/// The PersistentVolumeClaims of one pod.
pub const MAX_VOLUME_CLAIMS: usize = 64;
/// The finalizers of one object.
pub const MAX_FINALIZERS: usize = 64;
/// The owners of one object, besides its controller.
pub const MAX_OWNERS: usize = 256;
/// A gang's `minMember`.
pub const MAX_GANG: usize = 10_000;
/// The fallback nodes of one placement.
pub const MAX_FALLBACKS: usize = 8;
/// The scores attached to one placement.
pub const MAX_SCORES: usize = 16;
/// A preempted pod is killed after this, however long its own grace period is.
pub const MAX_PREEMPTION_GRACE: Duration = Duration::from_secs(300);
/// One hold.
pub const MAX_HOLD_TERM: Duration = Duration::from_secs(4 * 3600);
/// The holds of one pod with no rest between them.
pub const MAX_HOLDS_IN_A_ROW: u32 = 8;
/// How long a pod must go without a hold for its count, and its seniority, to start again.
pub const HOLD_REST: Duration = Duration::from_secs(600);
/// The pods and gangs of one scheduler that hold room at once.
pub const MAX_CLAIMANTS: usize = 16;
/// The longest that a cell can have its pods reserve their whole requests.
pub const MAX_RECLAIM_SECONDS: u64 = 7 * 24 * 3600;
