//! What the agent tells its name server, as one line of JSON each. The name server answers with lines of [`Health`].
//!
//! [`Health`]: crate::services::Health

use std::path::PathBuf;
use std::sync::Arc;

use omega_api::network::{EndpointList, NodeSubnet};
use omega_core::{Name, Uid};
use serde::{Deserialize, Serialize};

use crate::services::Lists;

/// The first line that the agent sends.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub node: NodeSubnet,
    /// A file in which the newest name server has written its name.
    pub owner_file: PathBuf,
}

/// A change of one Service. Each line after the first is a list of these, and the first list has all Services.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Update {
    namespace: Name,
    name: Name,
    /// The uid and the content of the endpoint list, unless it is gone.
    list: Option<(u64, Arc<EndpointList>)>,
}

/// Returns the updates that turn `before` into `after`.
pub fn updates(before: &Lists, after: &Lists) -> Vec<Update> {
    let is_same = |key, list| before.get(key).is_some_and(|(_, earlier)| Arc::ptr_eq(earlier, list));
    let changed = after.iter().filter(|(key, (_, list))| !is_same(*key, list));
    let changed = changed.map(|(key, (uid, list))| (key, Some((uid.0, list.clone()))));
    let gone = before.keys().filter(|key| !after.contains_key(key)).map(|key| (key, None));
    let update = |((namespace, name), list): (&(Name, Name), _)| Update {
        namespace: namespace.clone(),
        name: name.clone(),
        list,
    };
    changed.chain(gone).map(update).collect()
}

pub fn apply(lists: &mut Lists, updates: Vec<Update>) {
    for Update { namespace, name, list } in updates {
        match list {
            Some((uid, list)) => lists.insert((namespace, name), (Uid(uid), list)),
            None => lists.remove(&(namespace, name)),
        };
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::services::fixture::lists;

    #[test]
    fn only_what_has_changed_is_sent() {
        let before = lists(json!({"changes": {}, "goes": {}, "stays": {}}));
        let mut after = before.clone();
        after.retain(|(_, name), _| *name != "goes");
        after.extend(lists(json!({"changes": {"headless": true}, "comes": {}})));
        let sent = updates(&before, &after);
        assert_eq!(Vec::from_iter(sent.iter().map(|it| it.name.as_str())), ["changes", "comes", "goes"]);

        let mut copy = before;
        apply(&mut copy, serde_json::from_str(&json!(sent).to_string()).unwrap());
        assert_eq!(copy, after);
    }
}
