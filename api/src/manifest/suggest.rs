//! Guesses what a user meant by a name that is not known.

use super::schema::Field;

/// Longer input gets no suggestion. No known name is longer, and comparing costs the product of the two lengths.
const MAX_NAME_BYTES: usize = 64;
/// How deep to look for a misplaced field. This is enough to find a container's fields from a Deployment's spec.
const MAX_LEVELS_DOWN: usize = 3;

/// Returns the known name that `written` is most likely a misspelling of.
pub(super) fn closest<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    closest_within(written, known, |name| (name.len() / 3).max(1))
}

/// Like [`closest`], for places where an unknown name is legal and only a near miss is suspect.
pub(super) fn near_miss<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    closest_within(written, known, |name| if name.len() < 8 { 1 } else { 2 })
}

fn closest_within<'a>(
    written: &str,
    known: impl IntoIterator<Item = &'a str>,
    max_edits: fn(&str) -> usize,
) -> Option<&'a str> {
    if written.len() > MAX_NAME_BYTES {
        return None;
    }
    let written = written.trim().to_lowercase();
    known
        .into_iter()
        .map(|name| (strsim::osa_distance(&written, &name.to_lowercase()), name))
        .filter(|&(edits, name)| edits <= max_edits(name))
        .min_by_key(|&(edits, _)| edits)
        .map(|(_, name)| name)
}

/// Returns the remedy for an unknown field among `fields`, in an object that itself stands among `outer_fields`.
pub(super) fn for_unknown_field(written: &str, fields: &[Field], outer_fields: &[Field]) -> String {
    let names = || fields.iter().map(|field| field.name);
    if let Some(name) = near_miss(written, names()) {
        return format!("did you mean {name}?");
    }
    if outer_fields.iter().any(|field| field.name == written) {
        return "it belongs one level further out, so indent it less".into();
    }
    if let Some(path) = (1..=MAX_LEVELS_DOWN).find_map(|levels| holder(written, fields, levels)) {
        return format!("it belongs under {path}");
    }
    if let Some(name) = closest(written, names()) {
        return format!("did you mean {name}?");
    }
    const LISTED: usize = 8;
    let more = if fields.len() > LISTED { " and others" } else { "" };
    format!("remove it; the fields here are {}{more}", names().take(LISTED).collect::<Vec<_>>().join(", "))
}

/// Returns the path of an object exactly `levels` down that has a field of this name.
fn holder(name: &str, fields: &[Field], levels: usize) -> Option<String> {
    fields.iter().find_map(|field| {
        let inner = field.shape.fields();
        match levels {
            1 => inner.iter().any(|inner| inner.name == name).then(|| field.name.to_owned()),
            _ => holder(name, inner, levels - 1).map(|path| format!("{}.{path}", field.name)),
        }
    })
}
