//! What a reader may learn of the namespaces that are closed to it.

/// On a stand-in: how many pods it stands for.
const PODS_ANNOTATION: &str = "omega/stands-for";

/// How many pods `pod` stands for. That is one, unless it is a stand-in.
pub fn pods_behind(pod: &crate::Object) -> u64 {
    let stated = pod.annotations().get(PODS_ANNOTATION).filter(|_| pod.key().is_hidden());
    stated.and_then(|count| count.parse().ok()).unwrap_or(1).max(1)
}
