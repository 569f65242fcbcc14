//! From the word that a user types (`po`, `Deployments`, `widgets`) to a kind.

use omega_cell::Object;

use crate::manifest::renamed;
use crate::text::plural;

/// What `all` stands for, as in `kubectl get all`.
pub const ALL: [&str; 9] = [
    "Pod",
    "ReplicationController",
    "Service",
    "DaemonSet",
    "Deployment",
    "ReplicaSet",
    "StatefulSet",
    "CronJob",
    "Job",
];

/// Kinds that are spelt right even when the cell has none, each with its short name.
const WELL_KNOWN: &[(&str, Option<&str>)] = &[
    ("CellClock", None),
    ("CellConfig", None),
    ("CellHealth", None),
    ("ClusterIP", None),
    ("ClusterNodePort", None),
    ("ClusterRole", None),
    ("ClusterRoleBinding", None),
    ("ConfigMap", Some("cm")),
    ("ControllerRevision", None),
    ("Credential", None),
    ("CronJob", Some("cj")),
    ("CustomResourceDefinition", Some("crd")),
    ("DaemonSet", Some("ds")),
    ("Deployment", Some("deploy")),
    ("EndpointList", None),
    ("Endpoints", Some("ep")),
    ("Gateway", Some("gtw")),
    ("HorizontalPodAutoscaler", Some("hpa")),
    ("Ingress", Some("ing")),
    ("Job", None),
    ("Lease", None),
    ("LimitRange", Some("limits")),
    ("Namespace", Some("ns")),
    ("NetworkPolicy", Some("netpol")),
    ("Node", Some("no")),
    ("NodeSubnet", None),
    ("PersistentVolume", Some("pv")),
    ("PersistentVolumeClaim", Some("pvc")),
    ("Pod", Some("po")),
    ("PodDisruptionBudget", Some("pdb")),
    ("PodGroup", Some("pg")),
    ("PriorityClass", Some("pc")),
    ("ReplicaSet", Some("rs")),
    ("ReplicationController", Some("rc")),
    ("ResourceQuota", Some("quota")),
    ("ResourceRecommendation", None),
    ("Role", None),
    ("RoleBinding", None),
    ("RulesVersion", None),
    ("Scheduler", None),
    ("Secret", None),
    ("Service", Some("svc")),
    ("ServiceAccount", Some("sa")),
    ("StatefulSet", Some("sts")),
    ("StorageClass", Some("sc")),
    ("VerticalPodAutoscaler", Some("vpa")),
];

/// Returns the message for a word that means no kind.
pub fn unknown(word: &str) -> String {
    let typed = normalised(word);
    let spellings = WELL_KNOWN.iter().flat_map(|(kind, _)| [kind.to_lowercase(), plural(&kind.to_lowercase())]);
    let nearest = spellings.map(|spelling| (strsim::osa_distance(&typed, &spelling), spelling)).min();
    let remedy = match nearest {
        Some((distance, spelling)) if distance <= 1 + typed.len() / 6 => format!("did you mean {spelling}?"),
        _ => "try pods, nodes, jobs, deployments, or the kind in your manifest".into(),
    };
    format!("the cell knows no kind {word:?} and has no object of it; {remedy}")
}

/// In lower case, and without the API group that `deployments.apps` has. `jobs.batch.volcano.sh` is `volcanojob`.
pub fn normalised(word: &str) -> String {
    let word = word.to_lowercase();
    let (noun, rest) = word.split_once('.').unwrap_or((&word, ""));
    let is_version = |part: &str| part.strip_prefix('v').is_some_and(|it| it.starts_with(|c: char| c.is_ascii_digit()));
    let group = rest.split_once('.').filter(|(first, _)| is_version(first)).map_or(rest, |(_, group)| group);
    spelt_as(noun).and_then(|kind| renamed(kind, group)).map_or(noun.into(), |kind| kind.to_lowercase())
}

/// The kind that `word` means in every cell.
pub fn well_known(word: &str) -> Option<&'static str> {
    spelt_as(&normalised(word))
}

pub(crate) fn is_well_known(kind: &str) -> bool {
    WELL_KNOWN.iter().any(|(known, _)| *known == kind)
}

fn spelt_as(noun: &str) -> Option<&'static str> {
    let singulars = singulars(noun);
    let is_meant = |kind: &str, short: Option<&str>| {
        singulars.iter().any(|singular| kind.eq_ignore_ascii_case(singular) || short == Some(singular))
    };
    WELL_KNOWN.iter().find(|(kind, short)| is_meant(kind, *short)).map(|(kind, _)| *kind)
}

/// The word itself, and all that it could be the plural of. None is empty, which in a query would mean every kind.
pub fn singulars(word: &str) -> Vec<String> {
    let stems = [("s", ""), ("es", ""), ("ies", "y")].into_iter();
    let stems = stems.filter_map(|(end, instead)| Some(format!("{}{instead}", word.strip_suffix(end)?)));
    [word.to_owned()].into_iter().chain(stems.filter(|stem| plural(stem) == word)).filter(|it| !it.is_empty()).collect()
}

/// Returns the kind that a CustomResourceDefinition defines, if `word` is one of its names.
pub fn defined_by(definition: &Object, word: &str) -> Option<String> {
    let body = definition.body().to_value();
    let names = &body["spec"]["names"];
    let short_names = names["shortNames"].as_array().into_iter().flatten();
    let mut spellings = [&names["kind"], &names["plural"], &names["singular"]].into_iter().chain(short_names);
    let is_meant = spellings.any(|spelling| spelling.as_str().is_some_and(|it| it.eq_ignore_ascii_case(word)));
    names["kind"].as_str().filter(|kind| is_meant && !kind.is_empty()).map(String::from)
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
        assert!(unknown("pdos").ends_with("did you mean pods?"));
    }
}
