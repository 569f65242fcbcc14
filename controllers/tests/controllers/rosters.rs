//! StatefulSets and DaemonSets count all their pods, although a pass looks at few of them.

use omega_core::Object;
use serde_json::json;

use crate::fixture::*;

#[test]
fn the_status_agrees_with_the_pods_through_random_edits_and_failures() {
    let kinds = [
        ("StatefulSet", ["readyReplicas", "updatedReplicas"]),
        ("DaemonSet", ["numberReady", "updatedNumberScheduled"]),
    ];
    for ((kind, fields), seed) in kinds.into_iter().flat_map(|kind| (0..8).map(move |seed| (kind, seed))) {
        let (mut cell, mut random) = (real_cell(6, 64), fastrand::Rng::with_seed(seed));
        let (mut version, mut wanted) = (String::new(), 6);
        for step in 0..12 {
            if step == 0 || random.bool() {
                version = random.u8(..3).to_string();
                let mut spec = json!({
                    "template.metadata.labels.version": version,
                    "updateStrategy.rollingUpdate.maxUnavailable": random.u8(1..4),
                    "minReadySeconds": 5 * random.u8(..2),
                });
                if kind == "StatefulSet" {
                    wanted = random.usize(..9);
                    spec["replicas"] = json!(wanted);
                }
                cell.apply(&replicated(kind, "set", spec));
            } else if let Some(pod) = random.choice(running(&cell)) {
                delete(&mut cell, pod);
            }
            let unready = random.u64(..4);
            report_pods(cell.advance(seconds(random.u64(..8))), |pod| pod.uid().0 % 4 != unready);
            let count = |test: &dyn Fn(&Object) -> bool| {
                pods(&cell).into_iter().filter(|it| it.is_active() && test(it)).count()
            };
            let expected = [count(&Object::is_ready), count(&|pod| pod.labels().get("version") == Some(&version))];
            let status = status_of(&cell, kind, "set");
            assert_eq!(fields.map(|it| status[it].as_u64().unwrap_or(0) as usize), expected, "{kind}, seed {seed}");
        }
        (0..30).for_each(|_| _ = report_pods(cell.advance(seconds(6)), |_| true));
        assert_eq!(versions(&cell), version.repeat(wanted), "{kind}, seed {seed}");
    }
}
