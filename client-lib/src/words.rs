//! Phrases that the library, the command line and the console share.

/// The plural of a lower-case noun, by the rules that Kubernetes uses for kinds.
pub fn plural(noun: &str) -> String {
    match noun.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if ["s", "x", "ch", "sh"].iter().any(|end| noun.ends_with(end)) => format!("{noun}es"),
        _ => format!("{noun}s"),
    }
}

/// `1 pod`, `2 pods`.
pub fn counted(count: usize, noun: &str) -> String {
    if count == 1 { format!("1 {noun}") } else { format!("{count} {}", plural(noun)) }
}

/// `GPU 0`, `GPUs 0,1`, or nothing for none.
pub fn devices(devices: &[u16]) -> Option<String> {
    let numbers = devices.iter().map(u16::to_string).collect::<Vec<_>>().join(",");
    (!devices.is_empty()).then(|| format!("GPU{} {numbers}", if devices.len() > 1 { "s" } else { "" }))
}
