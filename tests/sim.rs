//! `omega sim`, and how its runs compare with a live cell.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::harness::manifests::{deployment, fake_node, file_of, idle, job, pod, with};
use crate::harness::{Cell, assert_says, eventually, name};

fn simulated(run: &Value) -> BTreeMap<String, Value> {
    let placements = run["placements"].as_array().unwrap().iter();
    placements.map(|it| (it["pod"]["name"].as_str().unwrap().into(), it["node"].clone())).collect()
}

fn live(cell: &Cell) -> BTreeMap<String, Value> {
    let pods = cell.list("get pods").into_iter().filter(|pod| pod["spec"]["nodeName"].is_string());
    pods.map(|pod| (name(&pod).into(), pod["spec"]["nodeName"].clone())).collect()
}

/// No two nodes rank alike, so chance has no say.
#[test]
fn a_scenario_gives_the_same_placements_as_a_live_cell() {
    for policy in ["batch", "service"] {
        let node = |cpu| with(fake_node(&format!("n{cpu}"), cpu), "status.allocatable.memory", format!("{cpu}Gi"));
        let mut objects = Vec::from([5, 7, 11, 13].map(node));
        for (index, cpu) in [3, 6, 1, 4, 9, 2, 5, 12, 1].into_iter().enumerate() {
            let mut spec = with(idle(cpu), "schedulerName", policy);
            spec["containers"][0]["resources"]["requests"]["memory"] = json!(format!("{cpu}Gi"));
            objects.push(pod(&format!("p{index}"), spec));
        }
        let cell = Cell::without_agent();
        cell.write("all.yaml", &file_of(&objects));
        cell.write(
            "s.yaml",
            &format!(
                "{{until: 1s, nodes: [], schedulers: [{{name: {policy}}}], workloads: [{{manifests: all.yaml}}]}}"
            ),
        );
        let expected = simulated(&cell.json("sim run s.yaml --placements")["cases"][0]["runs"][0]);
        assert!((6..9).contains(&expected.len()), "{expected:?}");

        cell.ok("apply -f all.yaml");
        cell.ok("wait pod/p0 --for=placed");
        assert_eq!(live(&cell), expected, "{policy}");
    }
}

/// The nodes are all alike, so only the seed can make the two agree.
#[test]
fn an_exported_decision_is_made_again_with_its_seed() {
    for policy in ["service", "batch"] {
        let mut cell = Cell::without_agent();
        cell.apply(&Vec::from_iter((0..7).map(|index| fake_node(&format!("n{index}"), 1))));
        cell.apply(&[deployment("web", 10, with(idle(1), "schedulerName", policy))]);
        let placed = eventually("seven are placed", || Some(live(&cell)).filter(|pods| pods.len() == 7));
        let first = &cell.list(&format!("txn list --author {policy} --object pods"))[0];
        let (revision, planned_on) = (&first["revision"], first["plannedOn"].as_u64().unwrap());
        cell.write("whole.jsonl", &cell.ok("txn export --for-replay"));
        cell.write(
            "part.jsonl",
            &cell.ok(&format!("txn export --for-replay --since {} --until {revision}", planned_on + 1)),
        );
        cell.write("plain.jsonl", &cell.ok("txn export"));
        assert_says(&cell.ok(&format!("sim replay --decision {revision}")), &["decides the same"]);

        cell.apply(&[fake_node("late", 1)]);
        eventually("an eighth is placed", || (live(&cell).len() == 8).then_some(()));
        let second = &cell.list(&format!("txn list --author {policy} --node late"))[0]["revision"];
        let later = cell.ok(&format!("sim replay --decision {second}"));
        assert_says(&later, &["approximate", "2 older pods waiting"]);
        assert_eq!(later.contains("state of its own"), policy == "batch");
        cell.stop();

        for file in ["whole", "part"] {
            let rerun = cell.json(&format!("sim replay {file}.jsonl --decision {revision}"));
            let choices = rerun["choices"].as_array().unwrap().iter();
            assert_eq!(
                BTreeMap::from_iter(
                    choices.map(|it| (it["pod"]["name"].as_str().unwrap().into(), it["rerun"].clone()))
                ),
                placed
            );
            assert!(rerun["same"] == true && (file == "part" || rerun["approximate"] == json!([])), "{rerun}");
        }
        cell.write("cut.jsonl", cell.read("whole.jsonl").trim_end().rsplit_once('\n').unwrap().0);
        assert_says(&cell.run("sim replay cut.jsonl").failure(1), &["cut.jsonl", "transactions"]);
        assert_says(&cell.run("sim replay plain.jsonl").failure(1), &["plain.jsonl:1", "--for-replay"]);
        assert_says(&cell.run("sim replay whole.jsonl --decision 1").failure(1), &["no round of a scheduler"]);
    }
}

#[test]
fn a_history_runs_under_other_policies_beside_what_happened() {
    let cell = Cell::without_agent();
    cell.apply(&[fake_node("n1", 4), fake_node("n2", 4)]);
    let mut short = job("short", 4, 2, idle(1));
    short["spec"]["template"]["metadata"]["annotations"] = json!({"omega/fake-duration": "200ms"});
    cell.apply(&[short]);
    cell.ok("wait job/short --for=condition=Complete");
    cell.apply(&[deployment("web", 2, idle(1))]);
    cell.ok("wait deployment/web --for=condition=Available");
    // It fits only if the two replicas are on one node, where `service` does not put them.
    cell.apply(&[pod("large", idle(4))]);

    let report = cell.json("sim replay --policy service --policy service=best-fit --placements");
    let cases = report["cases"].as_array().unwrap();
    let outcome =
        |case: &Value| format!("{} {}/{}", case["variant"], case["cell"]["jobs_placed"], case["cell"]["jobs"]);
    let expected = [r#""real" 6.0/7.0"#, r#""service" 6.0/7.0"#, r#""service=best-fit" 7.0/7.0"#];
    assert_eq!(Vec::from_iter(cases.iter().map(outcome)), expected);
    assert_eq!(simulated(&cases[0]["runs"][0]), live(&cell));
    let used = |case: &Value| case["schedulers"]["batch"]["cpu_utilisation"].as_f64().unwrap();
    assert!(
        used(&cases[0]) > 0.0 && (used(&cases[1]) / used(&cases[0]) - 1.0).abs() < 1e-6,
        "pods run as long as they did"
    );
    assert_says(&cell.run("sim replay --policy spot=random").failure(1), &["batch, service"]);
}

#[test]
fn the_paper_is_a_scenario_like_any_other() {
    let cell = Cell::unstarted();
    let brief = "--seeds 1 --set until=20s --set nodes[0].count=60 --set workloads[0].background.pods=9 --only mesos,mono-multi";
    cell.write("paper.yaml", &cell.ok("sim paper --print"));
    let table = cell.ok(&format!("sim paper {brief}"));
    assert_eq!(table, cell.ok(&format!("sim run paper.yaml {brief} --plots plots")));
    assert_says(&table, &["VARIANT VALUE SCHEDULER JOBS", "mesos 100 service"]);
    assert!(cell.read("omega-paper.html").contains(&cell.read("plots/service-busyness.svg")[..200]));
    assert_eq!(cell.ok(&format!("sim run paper.yaml {brief} -o csv")).lines().count(), 1 + 2 * 6 * 3);
    assert_says(&cell.run("sim paper --html no/such/page.html").failure(1), &["a folder that exists"]);
}

#[test]
fn pack_compact_and_the_benchmark_print_their_figures() {
    let cell = Cell::unstarted();
    cell.write("n.csv", "sn,cpu_milli,memory_mib,gpu,model\na,8000,1024,2,T4\nb,8000,1024,2,T4\n");
    cell.write("p.csv", "name,cpu_milli,memory_mib,num_gpu,gpu_milli\np,1000,1,1,750\n");
    let lists = "--nodes n.csv --pods p.csv --seeds 2";
    assert_eq!(cell.json(&format!("sim pack {lists} --policy fgd --plot curve.svg"))["gpu_allocation_percent"], 75.0);
    assert_says(&cell.read("curve.svg"), &["<svg", "fgd"]);
    assert_says(&cell.ok(&format!("sim compact {lists} --policy best-fit,batch")), &["batch 1 1.0 +0.0%"]);
    assert_says(&cell.run(&format!("sim pack {lists} --policy best")).failure(1), &["best-fit"]);

    let jobs = "[{synthetic: {jobs: 5, gap: 1s, pods: 2, duration: 1s, requests: {cpu: 1}}}]";
    cell.write(
        "s.yaml",
        &format!("{{nodes: [{{resources: {{cpu: 4}}}}], schedulers: [{{name: batch}}], workloads: {jobs}}}"),
    );
    assert_eq!(cell.json("bench sim s.yaml")["pods_placed"], 10);
}

#[test]
fn a_replay_keeps_to_disruption_budgets() {
    let cell = Cell::without_agent();
    let spec = json!({"maxUnavailable": 0, "selector": {"matchLabels": {"app": "web"}}});
    let budget =
        json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "web"}, "spec": spec});
    cell.apply(&[fake_node("n1", 2), budget, deployment("web", 2, idle(1))]);
    cell.ok("wait deployment/web --for=condition=Available");
    cell.apply(&[pod("urgent", with(idle(1), "priority", 9))]);
    let replayed = &cell.json("sim replay --policy service")["cases"][1]["cell"];
    assert_eq!((&replayed["jobs_placed"], &replayed["preemptions"]), (&json!(2.0), &json!(0.0)));

    // The pod that waited would otherwise drop out of the figures without a word.
    cell.ok("delete pod urgent");
    let warnings = cell.json("sim replay --policy service")["warnings"].to_string();
    assert_says(&warnings, &["in service, the figures of waits leave out 1 waiting pod"]);
}
