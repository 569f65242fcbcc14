//! How much of a transaction's limits a scheduler's groups take.

use std::ops::Add;

use omega_cell::limits::{MAX_OPERATIONS, MAX_TRANSACTION_BYTES};
use omega_cell::{Group, Operation};

use super::stalls::Cause;

/// An upper bound on the fixed fields of a decision as it is sent, with all its fallbacks and the frame of its scores.
const OPERATION_BYTES: usize = 256;

#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    operations: usize,
    /// An upper bound on the encoded size.
    bytes: usize,
}

impl Size {
    pub(super) fn of(group: &Group) -> Size {
        let content: usize = group.operations.iter().map(Operation::bytes).sum();
        Size { operations: group.size(), bytes: content + group.size() * OPERATION_BYTES }
    }

    /// Returns the limit that a transaction of this size would be past, if any.
    pub(super) fn excess(self) -> Option<Cause> {
        if self.operations > MAX_OPERATIONS {
            Some(Cause::TooManyOperations(self.operations))
        } else if self.bytes > MAX_TRANSACTION_BYTES {
            Some(Cause::TooManyBytes(self.bytes))
        } else {
            None
        }
    }

    pub(super) fn fits(self) -> bool {
        self.excess().is_none()
    }
}

impl Add for Size {
    type Output = Size;

    fn add(self, other: Size) -> Size {
        Size { operations: self.operations + other.operations, bytes: self.bytes + other.bytes }
    }
}
