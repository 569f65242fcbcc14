//! Decides from `kind` and `apiVersion` which schema an object is read by.

use std::borrow::Cow;

use omega_cell::Invalid;

use super::message::quoted;
use super::suggest;
use crate::kinds::{self, Kind, group_of, is_well_known};

pub(super) struct Identity<'a> {
    /// The kind that the object is stored under.
    pub kind: Cow<'a, str>,
    /// Its row in the registry, if it has a schema.
    pub known: Option<&'static Kind>,
    /// What replaces the object's `apiVersion`, if Kubernetes has removed that.
    pub current_version: Option<&'static str>,
}

fn kinds_with_schemas() -> impl Iterator<Item = &'static Kind> {
    kinds::registered().filter(|kind| kind.has_schema())
}

pub(super) fn identify<'a>(kind: &'a str, api_version: Option<&str>) -> Result<Identity<'a>, Invalid> {
    let version = api_version.unwrap_or_default();
    let is_with_group = |known: &Kind| known.name.split_once('.') == Some((kind, group_of(version)));
    let known = kinds_with_schemas().find(|known| known.name == kind || is_with_group(known));
    let as_written = Identity { kind: known.map_or(kind, |known| known.name).into(), known, current_version: None };
    if let Some(stored) = renamed(kind, group_of(version)) {
        return Ok(Identity { kind: stored.into(), known: None, current_version: None });
    }
    let Some(known) = known else {
        let suspects =
            kinds_with_schemas().filter(|known| is_own_group(known, group_of(version))).map(|known| known.name);
        return suggest::near_miss(kind, suspects).map_or(Ok(as_written), |name| {
            Err(Invalid::new(format!("{} is not a kind", quoted(kind)), format!("did you mean {name}?")).under("kind"))
        });
    };
    let current = known.preferred_version();
    if api_version.is_none() || known.api_versions.contains(&version) {
        Ok(as_written)
    } else if known.removed_versions.contains(&version) {
        Ok(Identity { current_version: Some(current), ..as_written })
    } else {
        Err(Invalid::new(format!("{} has no {kind}", quoted(version)), format!("write {current}")).under("apiVersion"))
    }
}

/// Returns the name that another project's kind is stored under, if Kubernetes has a kind of the same name. The Job
/// controller must not take a Volcano Job for its own.
pub(crate) fn renamed(kind: &str, group: &str) -> Option<String> {
    let is_foreign = match kinds_with_schemas().find(|known| known.name == kind) {
        Some(known) => !is_own_group(known, group),
        None => is_well_known(kind) && !is_of_kubernetes(group),
    };
    is_foreign.then(|| format!("{}{kind}", project(group)))
}

/// Whether the two API versions of `kind` belong to the same project, as far as their groups tell.
pub(crate) fn may_share_a_key(kind: &str, one: &str, other: &str) -> bool {
    let owner = |version: &str| (!is_of_kubernetes(group_of(version))).then(|| project(group_of(version)));
    is_well_known(kind) || owner(one) == owner(other)
}

/// Whether the group is one of the kind's own, or has no dot. Only Kubernetes itself has groups without a dot, so a
/// near miss in one of them is a mistake and not a new kind.
fn is_own_group(known: &Kind, api_group: &str) -> bool {
    !api_group.contains('.') || known.api_versions.iter().any(|own| group_of(own) == api_group)
}

fn is_of_kubernetes(group: &str) -> bool {
    !group.contains('.') || group.ends_with(".k8s.io")
}

/// Returns the project's name in an API group, such as `Volcano` for `batch.volcano.sh`.
fn project(group: &str) -> String {
    let domain = group.rsplit('.').nth(1).unwrap_or_default();
    let mut letters = domain.chars().filter(char::is_ascii_alphanumeric).skip_while(char::is_ascii_digit);
    letters
        .next()
        .map_or_else(|| "Other".into(), |first| [first.to_ascii_uppercase()].into_iter().chain(letters).collect())
}
