//! Decides from `kind` and `apiVersion` which schema an object is read by.

use std::borrow::Cow;

use omega_cell::Invalid;

use super::message::quoted;
use super::schema::{KINDS, Kind};
use super::suggest;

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
    // Only Kubernetes itself has groups without a dot, so in those a near miss is a mistake and not a new kind.
    let is_at_home = |known: &Kind| {
        !group(version).contains('.') || known.api_versions.iter().any(|own| group(own) == group(version))
    };
    let Some(known) = schema else {
        let suspects = KINDS.iter().filter(|known| is_at_home(known)).map(|known| known.name);
        return suggest::near_miss(kind, suspects).map_or(Ok(as_written), |name| {
            Err(Invalid::new(format!("{} is not a kind", quoted(kind)), format!("did you mean {name}?")).under("kind"))
        });
    };
    let current = known.api_versions[0];
    if api_version.is_none() || known.api_versions.contains(&version) {
        Ok(as_written)
    } else if known.removed_versions.contains(&version) {
        Ok(Identity { current_version: Some(current), ..as_written })
    } else if is_at_home(known) {
        Err(Invalid::new(format!("{} has no {kind}", quoted(version)), format!("write {current}")).under("apiVersion"))
    } else {
        // A key holds no group, and the Job controller must not take a Volcano Job for its own.
        Ok(Identity { kind: format!("{}{kind}", project(version)).into(), schema: None, current_version: None })
    }
}

/// The part before the slash; the core group is empty.
fn group(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// `Volcano` for `batch.volcano.sh/v1alpha1`.
fn project(api_version: &str) -> String {
    let domain = group(api_version).rsplit('.').nth(1).unwrap_or_default();
    let mut letters = domain.chars().filter(char::is_ascii_alphanumeric).skip_while(char::is_ascii_digit);
    letters
        .next()
        .map_or_else(|| "Other".into(), |first| [first.to_ascii_uppercase()].into_iter().chain(letters).collect())
}
