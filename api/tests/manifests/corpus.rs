//! Real manifests of other projects.

use std::path::{Path, PathBuf};

use omega_api::manifest;

fn manifests_under(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let is_manifest =
        |path: &PathBuf| path.extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json");
    paths.flat_map(|path| if path.is_dir() { manifests_under(&path) } else { vec![path] }).filter(is_manifest).collect()
}

#[test]
fn real_manifests_are_accepted_unless_invalid_or_beyond_what_omega_enforces() {
    let Some(folder) = omega_skip::shared("manifests") else { return };
    let mut paths = manifests_under(&folder);
    paths.sort();
    assert_eq!(paths.len(), 83);
    let errors = paths.iter().filter_map(|path| manifest::read_file(path, "default").err());
    let refusals: Vec<String> = errors
        .flat_map(|error| error.problems().to_vec())
        .map(|each| format!("{}:{}: {}", each.file.rsplit('/').next().unwrap(), each.line, each.field))
        .collect();
    assert_eq!(
        refusals,
        [
            "etcd-discovery-controller.yaml:12: selector",
            "nfs-pv.yaml:13: spec.mountOptions",
            "sample-dra-rct-job.yaml:29: spec.template.spec.containers[0].resources.claims",
            "sample-dra-rct-job.yaml:34: spec.template.spec.resourceClaims",
        ]
    );
}
