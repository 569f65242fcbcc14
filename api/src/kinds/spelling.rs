//! Finds the kind that a user means by a word such as `po`, `Deployments` or `widgets`.

use super::{Kind, registered};
use crate::manifest::renamed;
use crate::text::plural;

fn well_known_kinds() -> impl Iterator<Item = &'static Kind> {
    registered().filter(|kind| kind.is_well_known)
}

/// Returns the message for a word that means no kind.
pub fn unknown(word: &str) -> String {
    let typed = normalised(word);
    let spellings = well_known_kinds().flat_map(|kind| [kind.name.to_lowercase(), kind.plural()]);
    let nearest = spellings.map(|spelling| (strsim::osa_distance(&typed, &spelling), spelling)).min();
    let remedy = match nearest {
        Some((distance, spelling)) if distance <= 1 + typed.len() / 6 => format!("did you mean {spelling}?"),
        _ => "try pods, nodes, jobs, deployments, or the kind in your manifest".into(),
    };
    format!("the cell knows no kind {word:?} and has no object of it; {remedy}")
}

/// Returns the word in lower case and without its API group, so that `deployments.apps` becomes `deployments`.
/// Another project's kind gets the name that it is stored under: `jobs.batch.volcano.sh` becomes `volcanojob`.
pub fn normalised(word: &str) -> String {
    let word = word.to_lowercase();
    let (noun, group) = noun_and_group(&word);
    spelt_as(noun).and_then(|kind| renamed(kind, group)).map_or(noun.into(), |kind| kind.to_lowercase())
}

/// Takes a word such as `deployments.v1.apps` apart. The group is empty if the word names none.
pub fn noun_and_group(word: &str) -> (&str, &str) {
    let (noun, rest) = word.split_once('.').unwrap_or((word, ""));
    let is_version = |part: &str| part.strip_prefix('v').is_some_and(|it| it.starts_with(|c: char| c.is_ascii_digit()));
    (noun, rest.split_once('.').filter(|(first, _)| is_version(first)).map_or(rest, |(_, group)| group))
}

/// Returns the kind that `word` means in every cell.
pub fn well_known(word: &str) -> Option<&'static str> {
    spelt_as(&normalised(word))
}

/// Returns the registered kind that is stored with its API group and is called `noun`, in `group` unless that is empty.
pub fn stored_with_group(noun: &str, group: &str) -> Option<&'static str> {
    let is_named = |kind: &Kind| {
        kind.short_names.contains(&noun)
            || singulars(noun).iter().any(|it| it.eq_ignore_ascii_case(kind.name_without_group()))
    };
    let mut kinds = registered().filter(|kind| kind.name.contains('.') && (group.is_empty() || kind.group() == group));
    kinds.find(|kind| is_named(kind)).map(|kind| kind.name)
}

fn spelt_as(noun: &str) -> Option<&'static str> {
    let singulars = singulars(noun);
    let is_named = |kind: &Kind, name: &str| kind.name.eq_ignore_ascii_case(name) || kind.short_names.contains(&name);
    well_known_kinds().find(|kind| singulars.iter().any(|name| is_named(kind, name))).map(|kind| kind.name)
}

/// Returns the word itself, and every word that it could be the plural of. It leaves out the empty word, which in a
/// query would mean every kind.
pub fn singulars(word: &str) -> Vec<String> {
    let stems = [("s", ""), ("es", ""), ("ies", "y")].into_iter();
    let stems = stems.filter_map(|(end, instead)| Some(format!("{}{instead}", word.strip_suffix(end)?)));
    [word.to_owned()].into_iter().chain(stems.filter(|stem| plural(stem) == word)).filter(|it| !it.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_every_spelling() {
        for (word, expected) in [
            ("po", Some("Pod")),
            ("PODS", Some("Pod")),
            ("deployments.apps", Some("Deployment")),
            ("deployments.v1.apps", Some("Deployment")),
            ("ingresses.networking.k8s.io", Some("Ingress")),
            ("jobs.batch.volcano.sh", None),
            ("gateways.networking.istio.io", None),
            ("ns", Some("Namespace")),
            ("ingresses", Some("Ingress")),
            ("networkpolicies", Some("NetworkPolicy")),
            ("endpoints", Some("Endpoints")),
            ("podes", None),
            ("s", None),
            ("", None),
        ] {
            assert_eq!(well_known(word), expected, "{word}");
        }
        assert_eq!(normalised("jobs.v1alpha1.batch.volcano.sh"), "volcanojob");
        assert_eq!(stored_with_group("topologies", ""), Some("Topology.kueue.x-k8s.io"));
        assert_eq!(stored_with_group("topologies", "example.com"), None);
        assert!(unknown("pdos").ends_with("did you mean pods?"));
    }
}
