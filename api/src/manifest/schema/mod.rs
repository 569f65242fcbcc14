//! The Kubernetes fields, their types, and how far each is honoured.
//!
//! A row made with [`field`] is honoured wherever its parent is, or is purely informational. Any other row has a
//! [`Gap`], which the user is warned of, or is [`refused`] since it forbids or restricts something. When a field
//! becomes enforced, change its row to `field`; nothing else in the reader knows the difference.

mod autoscaling;
mod common;
mod container;
pub(crate) mod kinds;
mod pod;
mod queues;
#[cfg(test)]
mod table;
#[cfg(test)]
mod tests;
mod volumes;
mod workloads;

pub(super) use kinds::OPAQUE;

#[derive(Clone, Copy)]
pub(crate) enum Type {
    /// Not checked: a subtree that is rarely used, or that belongs to another project.
    Any,
    Text,
    Bool,
    /// A whole number between two bounds, both included.
    Int(i64, i64),
    /// A port number or name, or a count or percentage.
    IntOrText,
    /// Kept as the text that was written.
    Quantity,
    OneOf(&'static [&'static str]),
    List(&'static Type),
    /// A mapping whose keys the user chooses.
    Map(&'static Type),
    Object(&'static [Field]),
    /// An object that may hold other fields, unchecked, beside these.
    Open(&'static [Field]),
    /// Written by a server, so accepted and left out.
    ServerSet,
}

#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub name: &'static str,
    pub shape: Type,
    pub required: bool,
    pub gap: Option<Gap>,
    /// What Omega does instead, if the field is a restriction that Omega cannot enforce.
    pub refusal: Option<&'static str>,
    /// The values for which the field has no gap and is not refused.
    pub honoured: &'static [&'static str],
}

/// The way in which a valid field falls short of what it does in Kubernetes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Gap {
    Stored,
    Retained,
    Unmounted,
}

impl Gap {
    /// Returns the problem, and what follows from it for the user.
    pub fn wording(self) -> (&'static str, &'static str) {
        match self {
            Gap::Stored => ("stored and not enforced", "do not rely on this"),
            Gap::Retained => ("stored and not enforced", "the data of a PersistentVolume is always retained"),
            Gap::Unmounted => {
                ("stored, and no claim is bound to it", "mount it on the nodes, and give its path as hostPath")
            }
        }
    }
}

const fn field(name: &'static str, shape: Type) -> Field {
    Field { name, shape, required: false, gap: None, refusal: None, honoured: &[] }
}

const fn required(name: &'static str, shape: Type) -> Field {
    Field { required: true, ..field(name, shape) }
}

const fn with_gap(gap: Gap, name: &'static str, shape: Type) -> Field {
    Field { gap: Some(gap), ..field(name, shape) }
}

const fn stored(name: &'static str, shape: Type) -> Field {
    with_gap(Gap::Stored, name, shape)
}

const fn refused(name: &'static str, shape: Type, instead: &'static str) -> Field {
    Field { refusal: Some(instead), ..field(name, shape) }
}

impl Field {
    const fn and_required(self) -> Field {
        Field { required: true, ..self }
    }

    const fn unless(self, honoured: &'static [&'static str]) -> Field {
        Field { honoured, ..self }
    }
}

impl Type {
    /// Returns the fields of an object, or of the objects in a list.
    pub fn fields(self) -> &'static [Field] {
        match self {
            Type::Object(fields) | Type::Open(fields) => fields,
            Type::List(item) => item.fields(),
            _ => &[],
        }
    }
}
