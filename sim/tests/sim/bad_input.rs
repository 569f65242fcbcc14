//! A bad scenario gives its file, line and field.

use omega_sim::Scenario;

use crate::Folder;

const GOOD: &str = "until: 10s
nodes:
  - count: 2
    resources: {cpu: 4}
schedulers:
  - name: batch
    perJob: 1s
workloads:
  - synthetic:
      gap: 1s
      requests: {cpu: 1}
";

#[test]
fn each_mistake_is_placed_and_has_a_remedy() {
    let folder = Folder::new();
    assert!(folder.run(GOOD).is_ok());
    for (right, wrong, start, remedy) in [
        ("count: 2", "count: -2", "s.yaml:3: nodes[0].count:", "a whole number"),
        ("count: 2", "count: 2000000", "s.yaml:3: nodes[0].count:", "up to 100000"),
        ("count: 2", "cuont: 2", "s.yaml:3: nodes[0].cuont:", "`count`"),
        ("{cpu: 4}", "{cpu: lots}", "s.yaml:4: nodes[0].resources.cpu:", "500m"),
        ("{cpu: 1}", "{memory: 1GB}", "s.yaml:11: workloads[0].synthetic.requests.memory:", "Gi"),
        ("name: batch", "name: mine", "s.yaml:6: schedulers[0].policy:", "best-fit"),
        ("perJob: 1s", "perJob: soon", "s.yaml:7: schedulers[0].perJob:", "100ms"),
        ("perJob: 1s", "perJob: 1e300", "s.yaml:7: schedulers[0].perJob:", "100 years"),
        ("perJob: 1s", "instances: 0", "s.yaml:7: schedulers[0].instances:", "256"),
        ("gap: 1s", "gap: {normal: 1}", "s.yaml:10: workloads[0].synthetic.gap:", "exponential"),
        ("gap: 1s", "gap: 1\n      pods: 1e9", "s.yaml:9: workloads[0]:", "1000000"),
        ("      gap: 1s\n", "", "s.yaml:9: workloads[0].synthetic: missing field `gap`", "add it"),
        ("until: 10s", "seeds: 2", "s.yaml:9: workloads[0].synthetic:", "until"),
        ("until: 10s", "until: 10s\nreclamation: {interval: 0}", "s.yaml:2: reclamation.interval:", "longer"),
        ("until: 10s", "until: 10s\nreclamation: {after: 1ms}", "s.yaml:2: reclamation.after:", "whole seconds"),
        (
            "- synthetic",
            "- usage: {cpu: 1, memory: 1, noise: 2}\n    synthetic",
            "s.yaml:9: workloads[0].usage.noise:",
            "0 to 1",
        ),
        (
            "- synthetic",
            "- borrows: true\n    priority: 2000000000\n    synthetic",
            "s.yaml:9: workloads[0].borrows:",
            "lower",
        ),
        ("until: 10s", "architecture: mesos", "s.yaml:1: architecture:", "`offers`"),
        ("until: 10s", "until: 10s\nretry: {after: 0}", "s.yaml:2: retry.after:", "1ms"),
        ("until: 10s", "until: 10s\nfailures: [{at: 1s, nodes: 3}]", "s.yaml:2: failures[0].nodes:", "2 nodes"),
        ("  - synthetic:", "  - scheduler: other\n    synthetic:", "s.yaml:9: workloads[0].scheduler:", "batch"),
        ("  - synthetic:", "  - timeScale: 2\n    synthetic:", "s.yaml:9: workloads[0].timeScale:", "leave it out"),
        ("workloads:", "workloads:\n  - swf: none.swf", "s.yaml:9: workloads[0].swf:", "beside the scenario"),
        (
            "workloads:",
            "workloads:\n  - background: {pods: 9, requests: {cpu: 1}}",
            "s.yaml:9: workloads[0].background.pods: only 8",
            "fewer",
        ),
        ("until: 10s", "until: 10s\nsweep:\n  field: until\n  values:\n  - 1s\n  - later", "s.yaml:6: until:", "100ms"),
        (
            "until: 10s",
            "until: 10s\nvariants:\n- {name: a}\n- {name: b, set: {'nodes[3].count': 1}}",
            "s.yaml:4: nodes[3].count:",
            "like",
        ),
        ("until: 10s", "until: 10s\nuntil: 20s", "s.yaml:2:", ""),
        ("{cpu: 4}", "{cpu: 4", "s.yaml:", ""),
        (GOOD, "", "s.yaml: the file is empty", ""),
        (GOOD, "[1]", "s.yaml:1:", ""),
    ] {
        let error = folder.run(&GOOD.replace(right, wrong)).map(|report| report.to_string()).unwrap_err();
        assert!(error.starts_with(start) && error.contains(remedy), "{wrong}: {error}");
    }
    let error = Scenario::parse("s", Scenario::PAPER, &["schedulers[1].perJob=5s"]).err().unwrap().to_string();
    assert!(error.contains("sets this too"), "{error}");
    for (setting, start) in [
        ("nodes[0].count=x", "--set: nodes[0].count:"),
        ("colour=red", "--set: colour:"),
        ("until", "\"until\" is not"),
    ] {
        let error = Scenario::parse("s", GOOD, &[setting]).err().unwrap().to_string();
        assert!(error.starts_with(start), "{error}");
    }
}
