//! Keeps a cell from outgrowing its store.
//!
//! Invariant: only growth is refused. Deletions, placements, statuses, leases and credentials always pass, so a full
//! cell keeps its nodes and its admins, and can be emptied.

use crate::{Object, Operation, Refusal, Rule, format_quantity, kind};

/// The bytes that are counted for an object's name, stamps and index entries.
const OVERHEAD_BYTES: usize = 256;

/// How far a transaction may grow the cell. The leader decides, and the log tells the other replicas.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    UpTo(u64),
    DiskFull,
}

impl Space {
    pub const UNLIMITED: Space = Space::UpTo(u64::MAX);

    /// Judges `operations`, which took the cell's size from `before` to `after`.
    pub(crate) fn check(self, operations: &[Operation], before: u64, after: u64) -> Result<(), Refusal> {
        if after <= before || matches!(self, Space::UpTo(limit) if after <= limit) {
            return Ok(());
        }
        let grown = operations.iter().find_map(|operation| match operation {
            Operation::Create(draft) | Operation::Update { draft, .. }
                if !matches!(draft.key.kind.as_str(), kind::LEASE | kind::CREDENTIAL) =>
            {
                Some(draft)
            }
            _ => None,
        });
        let Some(draft) = grown else { return Ok(()) };
        let problem = match self {
            Space::UpTo(limit) => format!(
                "the cell would outgrow its size limit of {}; delete objects, or raise the store's --size-limit",
                format_quantity("memory", limit)
            ),
            Space::DiskFull => "the store's disk is nearly full; free some of it".into(),
        };
        Err(Refusal::new(Rule::Full, format!("{} cannot be written: {problem}", draft.key)).about(draft.key.clone()))
    }
}

/// Returns what an object counts for against the size limit. A pod counts its template in full, shared or not, so that
/// a user can work out the size.
pub(crate) fn size_of(object: &Object) -> u64 {
    (object.bytes() + OVERHEAD_BYTES) as u64
}
