//! Works out which namespaces a transaction is charged to, from the objects that it writes and never from what its
//! author claims.

use std::collections::BTreeMap;

use omega_cell::{Body, CellState, Key, Name, Operation, Transaction, kind};

/// The approximate size of an operation without its content.
const OPERATION_BYTES: usize = 32;

/// How many of a transaction's bytes each namespace accounts for. The empty name stands for the author itself.
pub type Shares = Vec<(Name, usize)>;

/// Divides the `bytes` of a transaction among the namespaces that it writes to.
///
/// A preemption is charged to its beneficiary's namespace. An object that has no namespace, or is gone, is charged to
/// the author. So is a creation in a namespace that is not known to exist, or each invented name would bring a new
/// allowance.
pub fn shares(transaction: &Transaction, bytes: usize, cell: &CellState) -> Shares {
    let nobody = Name::default();
    let mut weights: BTreeMap<&Name, usize> = BTreeMap::new();
    let mut last_body: Option<&Body> = None;
    for operation in transaction.groups.iter().flat_map(|group| &group.operations) {
        let of_object = |uid| cell.object(uid).map(|object| &object.key().namespace);
        let namespace = match operation {
            // A controller's pass has written the status of its object before it creates anything.
            Operation::Create(draft) => Some(&draft.key.namespace).filter(|namespace| {
                weights.contains_key(*namespace) || cell.get(&Key::new(kind::NAMESPACE, "", *namespace)).is_some()
            }),
            Operation::Evict { beneficiary: Some(pod), .. } => of_object(*pod),
            other => other.subject().and_then(of_object),
        };
        // A body that many objects share is sent once.
        let unsent = match operation {
            Operation::Create(draft) | Operation::Update { draft, .. }
                if last_body.replace(&draft.body) == Some(&draft.body) =>
            {
                draft.body.json().len()
            }
            _ => 0,
        };
        *weights.entry(namespace.unwrap_or(&nobody)).or_default() += OPERATION_BYTES + operation.bytes() - unsent;
    }
    let total: usize = weights.values().sum();
    let share = |weight: usize| (bytes as u128 * weight as u128).div_ceil(total as u128) as usize;
    weights.into_iter().map(|(namespace, weight)| (namespace.clone(), share(weight))).collect()
}

#[cfg(test)]
mod tests {
    use omega_cell::{Author, Draft, Group, Role, Timestamp, Uid};
    use serde_json::json;

    use super::*;

    fn widget(namespace: &str, bytes: usize) -> Draft {
        Draft::new(Key::new("Widget", namespace, "w"), json!({"text": "x".repeat(bytes)}))
    }

    #[test]
    fn each_namespace_pays_for_what_is_written_to_it() {
        let mut cell = CellState::default();
        let setup = Group::new().create(widget("a", 0)).create(widget("b", 0));
        let namespace = |name| Draft::new(Key::new(kind::NAMESPACE, "", name), json!({}));
        let setup = setup.create(namespace("a")).create(namespace("b")).create(widget("implied", 0));
        cell.apply(&setup.into(), &Author::new(Role::Admin, "admin"), Timestamp(0));
        let (a, b, implied, gone) = (Uid(1), Uid(2), Uid(5), Uid(9));
        let alike = (0..10).fold(Group::new(), |group, _| group.create(widget("a", 100_000)));
        for (case, group, expected) in [
            ("by uid", Group::new().delete(a).delete(b).delete(b).delete(b), "a=25 b=75"),
            ("a small write in front hides nothing", Group::new().delete(a).create(widget("b", 100_000)), "a=1 b=100"),
            ("an update goes by its object", Group::new().update(a, widget("b", 0)), "a=100"),
            ("a victim pays nothing", Group::new().preempt(a, b), "b=100"),
            ("what is gone", Group::new().delete(gone).delete(a), "=50 a=50"),
            ("a shared body counts once", alike.create(widget("b", 100_001)), "a=51 b=50"),
            ("an invented namespace", Group::new().create(widget("invented", 0)), "=100"),
            (
                "a namespace without its object",
                Group::new().delete(implied).create(widget("implied", 0)),
                "implied=100",
            ),
            ("nothing", Group::new(), ""),
        ] {
            let found = shares(&group.into(), 100, &cell).into_iter().map(|(name, bytes)| format!("{name}={bytes}"));
            assert_eq!(Vec::from_iter(found).join(" "), expected, "{case}");
        }
    }
}
