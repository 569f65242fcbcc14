//! The manifests of other projects, on fake nodes. They are in `../shared`.

use std::path::{Path, PathBuf};

use omega_api::model::{CommonStatus, Replicas};
use omega_api::{kinds, manifest, workload};
use omega_core::runtime::records_of;
use omega_core::{Object, Phase, Stage};
use omega_inspect::display::workload::remarks;
use omega_inspect::why::Explainer;

use crate::fixture::*;

fn manifests_in(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let is_manifest = |path: &Path| path.extension().is_some_and(|it| it == "yaml" || it == "yml" || it == "json");
    paths
        .flat_map(
            |path| if path.is_dir() { manifests_in(&path) } else { Vec::from_iter(is_manifest(&path).then_some(path)) },
        )
        .collect()
}

/// Nothing if it has reached its wanted state, and otherwise the reason that the cell gives.
fn lack(state: &omega_core::CellState, object: &Object) -> Option<String> {
    let (status, ready) = (object.status().to_value(), workload::count_at(state, object.uid(), Stage::Ready));
    let is_there = match object.key().kind.as_str() {
        "Pod" => object.phase() == Phase::Running,
        "Job" => ready > 0 && status["active"] == ready,
        "CronJob" => status["nextScheduleTime"].is_string() || object.body().to_value()["spec"]["suspend"] == true,
        _ => Replicas::of(object).is_some_and(|it| it.available == it.desired && it.desired == ready as u64),
    };
    let mut waiting = workload::pods_at(state, object.uid(), Stage::Waiting).chain([object]);
    let why = waiting.find_map(|pod| Explainer::new(state).waiting(pod.uid())).map(|why| why.to_string());
    (!is_there).then(|| {
        why.or(remarks(&CommonStatus::of(object).conditions).next())
            .unwrap_or_else(|| panic!("{} says nothing", object.key()))
    })
}

#[test]
fn every_published_workload_reaches_its_wanted_state_or_says_what_is_missing() {
    let Some(folder) = omega_skip::shared("manifests") else { return };
    let (files, mut reached, mut lacks) = (manifests_in(&folder), 0, Vec::new());
    for path in &files {
        let name = path.file_name().unwrap().to_string_lossy();
        if let Err(error) = manifest::read_file(path, "default") {
            lacks.push(format!("{name}: refused: {}", error.problems()[0].problem));
            continue;
        }
        let (mut cell, text) = (cell(), std::fs::read_to_string(path).unwrap());
        cell.delete("Node", "n1");
        let each = "cpu=64 memory=512Gi ephemeral-storage=1Ti nvidia.com/gpu=8 @cloud.provider.com/topology-rack=r";
        (1..=6).for_each(|n| _ = cell.add_node(&format!("n{n} {each} zone=z{n}")));
        let revision = cell.apply(&text).advance(seconds(120)).state().revision();
        let again = records_of(cell.apply(&text)).iter().filter(|it| it.stamp.revision() > revision);
        let changes = again.flat_map(|it| it.effects()).count();
        assert!(changes == 0 || text.contains("generateName"), "a second apply of {name} changed something");
        let state = cell.advance(seconds(120)).state();
        for object in kinds::workloads()
            .map(|kind| kind.name)
            .chain(["Pod"])
            .flat_map(|kind| state.list(kind))
            .filter(|it| it.owner().is_none())
        {
            match lack(state, object) {
                Some(lack) => lacks.push(format!("{name}: {lack}")),
                None => reached += 1,
            }
        }
    }
    lacks.sort();
    lacks.dedup();
    // Each file is applied alone, and two have their claims in another.
    let expected = [
        ("etcd-discovery-controller.yaml", "refused: this key is given twice"),
        ("nfs-busybox-deployment.yaml", "its PersistentVolumeClaim nfs does not exist"),
        ("nfs-pv.yaml", "refused: Omega cannot enforce this"),
        ("sample-dra-extended-resource-job.yaml", "it needs 1 example.com/gpu"),
        ("sample-dra-rct-job.yaml", "refused: Omega cannot enforce this"),
        ("sample-hami.yaml", "it needs 30 nvidia.com/gpucores"),
        ("shared-quota-sample-job.yaml", "spec.suspend is true"),
        ("statefulset-primary.yaml", "its PersistentVolumeClaim database-primary does not exist"),
    ];
    let agree = lacks.iter().zip(expected).all(|(lack, (file, why))| lack.starts_with(file) && lack.contains(why));
    assert!(agree && lacks.len() == expected.len(), "{lacks:#?}");
    assert_eq!((files.len(), reached), (83, 64));
}
