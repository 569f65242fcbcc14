//! The bounds on what a cell accepts. Input that exceeds a bound is refused with a message that names it.
//!
//! ```
//! use omega_client::limits;
//! use omega_client::testing::pod;
//!
//! let name = "x".repeat(limits::MAX_NAME_BYTES + 1);
//! assert!(pod(&name).check().is_err());
//! ```

use std::time::Duration;

/// The size of one object's body, status, labels and annotations together.
pub const MAX_OBJECT_BYTES: usize = 1 << 20;
/// The size of one transaction as it is sent.
pub const MAX_TRANSACTION_BYTES: usize = 16 << 20;
/// The size of what one transaction writes, where a value that is sent once counts for each of its uses.
pub const MAX_EXPANDED_BYTES: usize = 4 * MAX_TRANSACTION_BYTES;
/// The operations and expectations of one transaction. A group with neither counts as one.
pub const MAX_OPERATIONS: usize = 50_000;
/// The steps of work in one transaction, where a step is about one look at a pod, a node or a selector. Groups beyond
/// it are refused.
pub const MAX_EFFORT: usize = 10_000_000;
/// The size of one manifest file.
pub const MAX_MANIFEST_BYTES: usize = 64 << 20;
/// Levels of lists and maps in a body.
pub const MAX_NESTING: usize = 64;
/// The replicas, completions or parallelism of one workload.
pub const MAX_REPLICAS: u64 = 1_000_000;
/// The parallelism of an indexed Job, whose status lists the gaps between its finished indexes.
pub const MAX_INDEXED_PARALLELISM: u64 = 50_000;
/// The length of an object's or an author's name.
pub const MAX_NAME_BYTES: usize = 253;
/// The length of a namespace, a kind, a label's value and the last part of a label's key.
pub const MAX_LABEL_BYTES: usize = 63;
/// Distinct combinations of namespaces, pod selector and topology among all pods' affinities and spreads.
pub const MAX_SELECTORS: usize = 50_000;
/// The selectors that demand no label value, so that every placed pod is tried against them.
pub const MAX_BROAD_SELECTORS: usize = 1000;
/// The taints of a node, and the tolerations of a pod. Every taint is tried against every toleration.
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
/// The duration of one hold.
pub const MAX_HOLD_TERM: Duration = Duration::from_secs(4 * 3600);
/// How far ahead the start of a hold can lie. A later one is brought forward to this.
pub const MAX_HOLD_LEAD: Duration = Duration::from_secs(30 * 24 * 3600);
/// How long the room of a hold can be free before the store ends the hold.
pub const MAX_HOLD_IDLE: Duration = Duration::from_secs(30);
/// How long room is held for a successor once the pod that it replaces has gone.
pub const MAX_SUCCESSOR_WAIT: Duration = Duration::from_secs(60);
/// The consecutive holds of one pod, with less than [`HOLD_REST`] between them.
pub const MAX_HOLDS_IN_A_ROW: u32 = 8;
/// How long a pod must go without a hold for its count, and its seniority, to start again.
pub const HOLD_REST: Duration = Duration::from_secs(600);
/// The pods and gangs of one scheduler that hold room at once.
pub const MAX_CLAIMANTS: usize = 16;
/// The longest time for which a cell can make new pods reserve their whole requests.
pub const MAX_RECLAIM_SECONDS: u64 = 7 * 24 * 3600;
