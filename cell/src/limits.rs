//! The bounds on what a cell accepts. Input beyond one is refused by name.

/// The body, status, labels and annotations of one object, together.
pub const MAX_OBJECT_BYTES: usize = 1 << 20;
/// One transaction as it is sent.
pub const MAX_TRANSACTION_BYTES: usize = 16 << 20;
/// What one transaction writes, once the values that it sends once and uses often are counted for each use.
pub const MAX_EXPANDED_BYTES: usize = 4 * MAX_TRANSACTION_BYTES;
/// The operations and expectations of one transaction. A group with neither counts as one.
pub const MAX_OPERATIONS: usize = 50_000;
/// One manifest file.
pub const MAX_MANIFEST_BYTES: usize = 64 << 20;
/// Levels of lists and maps in a body.
pub const MAX_NESTING: usize = 64;
/// The replicas, completions or parallelism of one workload.
pub const MAX_REPLICAS: u64 = 1_000_000;
/// An object's name, and an author's.
pub const MAX_NAME_BYTES: usize = 253;
/// A namespace, a kind, a label's value and the last part of a label's key.
pub const MAX_LABEL_BYTES: usize = 63;
