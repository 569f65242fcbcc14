//! Decides from `kind` and `apiVersion` which schema an object is read by.

use std::borrow::Cow;

use omega_cell::Invalid;

use super::message::quoted;
use super::schema::{KINDS, Kind};
use super::suggest;
use crate::kinds::is_well_known;

pub(super) struct Identity<'a> {
    /// The kind that the object is stored under.
    pub kind: Cow<'a, str>,
    /// Absent for an opaque kind.
    pub schema: Option<&'static Kind>,
    /// What replaces the object's `apiVersion`, if Kubernetes has removed that.
    pub current_version: Option<&'static str>,
}

pub(super) fn identify<'a>(kind: &'a str, api_version: Option<&str>) -> Result<Identity<'a>, Invalid> {
    let schema = KINDS.iter().find(|known| known.name == kind);
    let as_written = Identity { kind: kind.into(), schema, current_version: None };
    let version = api_version.unwrap_or_default();
    if let Some(stored) = renamed(kind, group(version)) {
        return Ok(Identity { kind: stored.into(), schema: None, current_version: None });
    }
    let Some(known) = schema else {
        let suspects = KINDS.iter().filter(|known| is_at_home(known, group(version))).map(|known| known.name);
        return suggest::near_miss(kind, suspects).map_or(Ok(as_written), |name| {
            Err(Invalid::new(format!("{} is not a kind", quoted(kind)), format!("did you mean {name}?")).under("kind"))
        });
    };
    let current = known.api_versions[0];
    if api_version.is_none() || known.api_versions.contains(&version) {
        Ok(as_written)
    } else if known.removed_versions.contains(&version) {
        Ok(Identity { current_version: Some(current), ..as_written })
    } else {
        Err(Invalid::new(format!("{} has no {kind}", quoted(version)), format!("write {current}")).under("apiVersion"))
    }
}

/// What another project's kind is stored as, if it shares a name with one of Kubernetes'. A key holds no group, and
/// the Job controller must not take a Volcano Job for its own.
pub(crate) fn renamed(kind: &str, group: &str) -> Option<String> {
    let is_foreign = match KINDS.iter().find(|known| known.name == kind) {
        Some(known) => !is_at_home(known, group),
        None => is_well_known(kind) && !is_of_kubernetes(group),
    };
    is_foreign.then(|| format!("{}{kind}", project(group)))
}

/// Whether objects of these API versions are one thing, as far as their groups tell.
pub(crate) fn may_share_a_key(kind: &str, one: &str, other: &str) -> bool {
    let owner = |version: &str| (!is_of_kubernetes(group(version))).then(|| project(group(version)));
    is_well_known(kind) || owner(one) == owner(other)
}

/// Only Kubernetes itself has groups without a dot, so in those a near miss is a mistake and not a new kind.
fn is_at_home(known: &Kind, api_group: &str) -> bool {
    !api_group.contains('.') || known.api_versions.iter().any(|own| group(own) == api_group)
}

fn is_of_kubernetes(group: &str) -> bool {
    !group.contains('.') || group.ends_with(".k8s.io")
}

/// The part before the slash; the core group is empty.
fn group(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// `Volcano` for `batch.volcano.sh`.
fn project(group: &str) -> String {
    let domain = group.rsplit('.').nth(1).unwrap_or_default();
    let mut letters = domain.chars().filter(char::is_ascii_alphanumeric).skip_while(char::is_ascii_digit);
    letters
        .next()
        .map_or_else(|| "Other".into(), |first| [first.to_ascii_uppercase()].into_iter().chain(letters).collect())
}
