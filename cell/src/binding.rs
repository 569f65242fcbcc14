//! The node that a PersistentVolumeClaim is bound to, which its status names.
//!
//! It goes by the node's name and not its uid, since the data stays on the machine when its Node is made anew.

use serde_json::json;

use crate::fields::{Checked, field, text};
use crate::labels::check_name;
use crate::{Body, Name};

/// `None` while the claim is unbound.
pub(crate) fn bound_node(status: &Body) -> Checked<Option<Name>> {
    let node = field(&status.to_value(), "node", |node| match text(node)? {
        "" => Ok(None),
        name => check_name(name).map(|()| Some(Name::from(name))),
    });
    node.map_err(|invalid| invalid.under("status"))
}

pub(crate) fn bound_to(node: &Name) -> Body {
    json!({"phase": "Bound", "node": node}).into()
}
