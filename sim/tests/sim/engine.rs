//! Small scenarios whose figures can be worked out by hand.

use omega_core::{Plan, Scheduler};
use omega_sim::{Scenario, Simulator};

use crate::{Folder, figures, run};

/// At 10 s each scheduler gets one job of two pods. `slow` takes 4 s to decide, and `quick` 1 s.
const RACE: &str = "
commitLatency: 0
until: 100s
nodes: [{count: 2, resources: {cpu: 4, memory: 1Gi}}]
schedulers:
  - {name: slow, policy: first-fit, perJob: 4s, perPod: 0, queue: jobs}
  - {name: quick, policy: first-fit, perJob: 1s, perPod: 0, queue: jobs}
workloads:
  - {scheduler: slow, synthetic: {jobs: 1, gap: 10s, pods: 2, requests: {cpu: 1}}}
  - {scheduler: quick, synthetic: {jobs: 1, gap: 10s, pods: 2, requests: {cpu: 1}}}
";
const CROWDED: &str = "workloads[1].synthetic.pods=3";

#[test]
fn each_architecture_has_its_own_waits_and_conflicts() {
    // For slow and then quick: the wait, the start and the conflicts.
    for (case, settings, expected) in [
        ("both fit", &[][..], "0 4 0, 0 1 0"),
        ("coarse conflicts need only a touch", &["conflicts=coarse"], "0 9 1, 0 1 0"),
        ("even by a pod that has ended", &["conflicts=coarse", "workloads[1].synthetic.duration=1s"], "0 9 1, 0 1 0"),
        ("one pod is refused", &[CROWDED], "0 9 1, 0 1 0"),
        ("the live runtime retries at once", &[CROWDED, "schedulers[0].queue=rounds"], "0 8 1, 0 1 0"),
        ("each has a node", &[CROWDED, "architecture=partitions"], "0 4 0, 0 1 0"),
        ("quick waits for slow", &["architecture=multi-path"], "0 4 0, 4 5 0"),
        ("and is as slow", &["architecture=single-path"], "0 4 0, 4 8 0"),
        ("slow has locked everything", &["architecture=offers", "offers.latency=0"], "1 5 0, 6 7 0"),
        ("commits take time", &["commitLatency=500ms"], "0 4.5 0, 0 1.5 0"),
    ] {
        let schedulers = &run(RACE, settings).cases[0].schedulers;
        let own = |name: &str| {
            format!("{} {} {}", schedulers[name].wait_mean_s, schedulers[name].start_mean_s, schedulers[name].conflicts)
        };
        assert_eq!(format!("{}, {}", own("slow"), own("quick")), expected, "{case}");
    }
}

#[test]
fn a_gang_commit_places_all_or_nothing() {
    for (queue, commits, expected) in
        [("jobs", "incremental", [14.0, 19.0]), ("jobs", "gang", [19.0; 2]), ("rounds", "gang", [18.0; 2])]
    {
        let report = run(RACE, &[CROWDED, &format!("schedulers[0].queue={queue}"), &format!("commits={commits}")]);
        let placements = report.cases[0].runs[0].placements.as_ref().unwrap();
        let of_slow = placements.iter().filter(|it| it.pod.name.starts_with("w0")).map(|it| it.seconds);
        assert_eq!(Vec::from_iter(of_slow), expected, "{queue}, {commits}");
    }
}

#[test]
fn busyness_and_utilisation_are_parts_of_the_whole_time() {
    let quick = figures(RACE, &["workloads[1].synthetic.duration=40s"], "quick");
    assert_eq!((quick.busyness, quick.cpu_utilisation, quick.fairness), (0.01, 2.0 * 40.0 / 800.0, 1.0));
    assert!(quick.gpu_utilisation.is_nan());
}

pub const FULL: &str = "
commitLatency: 0
nodes: [{resources: {cpu: 2}}]
schedulers: [{name: batch, perPod: 0}]
workloads:
  - {namespace: first, synthetic: {jobs: 1, gap: 0, pods: 2, duration: 100s, requests: {cpu: 1}}}
  - {namespace: second, synthetic: {jobs: 1, gap: 50s, duration: 10s, requests: {cpu: 2}}}
";

#[test]
fn preempted_and_lost_pods_start_again() {
    for (case, setting, seconds, pods, preemptions) in [
        ("the second waits", "seeds=1", 110.0, 3.0, 0.0),
        ("or preempts", "workloads[1].priority=9", 160.0, 5.0, 2.0),
        ("the node is away for a while", "failures=[{at: 20s, for: 5s}]", 135.0, 5.0, 0.0),
    ] {
        for queue in ["rounds", "jobs"] {
            let report = run(FULL, &[setting, &format!("schedulers[0].queue={queue}")]);
            let (run, it) = (&report.cases[0].runs[0], report.cases[0].cell);
            let found = (run.seconds, it.jobs_placed, it.pods_placed, it.preemptions, it.preempted);
            assert_eq!(found, (seconds, 2.0, pods, preemptions, preemptions), "{case}, {queue}");
        }
    }
}

#[test]
fn a_gangs_lost_members_run_although_the_others_have_finished() {
    let settings = [
        "nodes[0].count=2",
        "workloads[0].gang=true",
        "workloads[0].synthetic.pods=4",
        "workloads[1].synthetic.jobs=0",
    ];
    let report = run(FULL, &[&settings[..], &["failures=[{at: 50s, for: 100s}]"]].concat());
    assert_eq!((report.cases[0].cell.pods_placed, report.cases[0].runs[0].seconds), (6.0, 200.0), "{report}");
}

#[test]
fn a_long_wait_is_the_same_in_every_queue_and_costs_no_attempts() {
    for queue in ["rounds", "jobs", "strict"] {
        let it = figures(
            FULL,
            &["workloads[0].synthetic.duration=1000000050s", &format!("schedulers[0].queue={queue}")],
            "batch",
        );
        assert_eq!((it.wait_mean_s, it.start_max_s), (5e8, 1e9), "{queue}");
    }
}

#[test]
fn a_field_that_no_case_uses_gets_a_warning() {
    for (setting, field) in
        [("retry.attempts=3", "retry"), ("offers.minCpus=1", "offers"), ("schedulers[0].share=2", "`share`")]
    {
        let warnings = run(FULL, &[setting]).warnings;
        assert!(
            warnings.len() == 1 && warnings[0].contains(field) && warnings[0].contains("no effect"),
            "{warnings:?}"
        );
    }
    assert!(
        run(FULL, &["retry.attempts=3", "variants=[{name: a}, {name: b, set: {architecture: offers}}]"])
            .warnings
            .is_empty()
    );
}

#[test]
fn fairness_falls_when_one_namespace_does_the_waiting() {
    let served = [1.0, 10.0 / 60.0_f64];
    let expected = (served[0] + served[1]).powi(2) / (2.0 * (served[0].powi(2) + served[1].powi(2)));
    assert!((figures(FULL, &[], "batch").fairness - expected).abs() < 1e-12);
}

#[test]
fn a_job_that_cannot_be_placed_is_reported_and_the_run_ends() {
    let (huge, endless) = ("workloads[0].synthetic.requests.cpu=3", "workloads[0].synthetic.duration=");
    for how in
        ["schedulers[0].queue=rounds", "schedulers[0].queue=jobs", "schedulers[0].queue=strict", "architecture=offers"]
    {
        for (setting, pod) in [(huge, "w0-j0-0"), (endless, "w1-j0")] {
            let report = run(FULL, &[setting, how]);
            let (run, shown) = (&report.cases[0].runs[0], report.to_string());
            assert_eq!(
                (run.cell.jobs_placed, run.unplaced.len(), &*run.unplaced[0].pod.name),
                (1.0, 1, pod),
                "{how}: {shown}"
            );
            assert!(shown.contains("1 job not placed") && !shown.contains("not running"), "{shown}");
        }
    }
    let limited = figures(FULL, &["schedulers[0].queue=jobs", "retry.attemptsWithoutAPod=5"], "batch");
    assert_eq!((limited.jobs_placed, limited.jobs_abandoned), (1.0, 1.0));
}

#[test]
fn a_scheduler_that_never_places_does_not_hang_the_run() {
    struct Idle;
    impl Scheduler for Idle {
        fn schedule(&mut self, plan: &mut Plan) {
            plan.wake_at(plan.now() + std::time::Duration::from_secs(1));
        }
    }
    for queue in ["rounds", "jobs", "strict"] {
        let scenario = Scenario::parse("s", FULL, &[&format!("schedulers[0].queue={queue}")]).unwrap();
        let report = Simulator::new().policy("batch", || Idle).run(&scenario).unwrap();
        assert_eq!(report.cases[0].runs[0].unplaced.len(), 2, "{queue}");
    }
}

#[test]
fn instances_divide_the_jobs() {
    let settings = [
        "workloads[0].synthetic={jobs: 40, gap: 0, requests: {cpu: 10m}}",
        "workloads[1].synthetic.jobs=0",
        "until=1000s",
    ];
    for queue in ["jobs", "rounds"] {
        let last_start = |instances: u32| {
            let own = [format!("schedulers[0].instances={instances}"), format!("schedulers[0].queue={queue}")];
            let it = figures(RACE, &[&settings[..], &[&own[0], &own[1]]].concat(), "slow");
            assert_eq!((it.pods_placed, it.conflicts), (40.0, 0.0), "{queue}");
            it.start_max_s
        };
        assert!(last_start(1) == 160.0 && last_start(4) <= 80.0, "{queue}");
    }
}

#[test]
fn manifests_run_under_the_real_controllers() {
    let folder = Folder::new();
    folder.write(
        "job.yaml",
        "
apiVersion: batch/v1
kind: Job
metadata: {name: render}
spec:
  completions: 6
  parallelism: 2
  template:
    metadata: {annotations: {omega/fake-duration: 10s}}
    spec: {restartPolicy: Never, containers: [{name: a, image: b, resources: {requests: {cpu: 1}}}]}
---
{apiVersion: v1, kind: Pod, metadata: {name: stray}, spec: {schedulerName: nobody, containers: [{name: a, image: b}]}}
",
    );
    let scenario = "{until: 1m, nodes: [{resources: {cpu: 4}}], schedulers: [{name: batch}], workloads: [{manifests: job.yaml, at: 5s}]}";
    let report = folder.run(scenario).unwrap();
    let batch = report.cases[0].schedulers["batch"];
    assert!(batch.pods_placed == 6.0 && (batch.cpu_utilisation - 0.25).abs() < 0.001, "{report}");
    assert!(report.to_string().contains("pod/stray of nobody: the scenario has no scheduler of that name"), "{report}");
}

#[test]
fn the_same_seed_gives_the_same_bytes_on_any_number_of_threads() {
    let text = include_str!("../../../examples/sim/two-schedulers.yaml");
    let scenario =
        Scenario::parse("s", text, &["until=3m", "failures[0].at=1m", "nodes[0].count=30", "seeds=2"]).unwrap();
    let [one, four] = [1, 4].map(|threads| Simulator::new().threads(threads).with_placements().run(&scenario).unwrap());
    let bytes =
        |report: &omega_sim::Report| [serde_json::to_string(report).unwrap(), report.to_csv(), report.to_html()];
    assert!(bytes(&one) == bytes(&four));
    assert_ne!(one.cases[0].runs[0].placements, one.cases[0].runs[1].placements);
}

#[test]
fn names_stay_text_in_every_output() {
    let sweep = "sweep={field: 'schedulers[0].perJob', values: [1, 2], label: '<i>'}";
    let report = run(RACE, &["name=<script>", "variants=[{name: \"=<b>\\e[0m\"}]", sweep]);
    let (page, csv) = (report.to_html(), report.to_csv());
    assert!(["<script>", "<b>", "<i>"].iter().all(|tag| !page.contains(tag)) && page.contains("&lt;b&gt;"));
    assert!(csv.lines().nth(1).unwrap().starts_with("'=<b>") && !(report.to_string() + &csv + &page).contains('\x1b'));
    assert_eq!(
        (page.matches("<svg").count(), report.plots()[0].file_name()),
        (8, "quick-mean-wait-in-seconds.svg".into())
    );
}

#[test]
fn instances_of_one_scheduler_are_rivals_under_the_coarse_test() {
    let scenario = "
conflicts: coarse
nodes: [{resources: {cpu: 100}}]
schedulers: [{name: ours, policy: first-fit, perJob: 2s, queue: jobs, instances: 2}]
workloads: [{synthetic: {jobs: 8, gap: 1s, pods: 2, requests: {cpu: 1}}}]
";
    for queue in ["schedulers[0].queue=jobs", "schedulers[0].queue=rounds"] {
        let conflicts = |setting| {
            let figures = figures(scenario, &[queue, setting], "ours");
            assert_eq!(figures.jobs_placed, 8.0);
            figures.conflicts
        };
        assert!(conflicts("seeds=1") > 0.0, "{queue}");
        assert_eq!(["schedulers[0].instances=1", "conflicts=fine"].map(conflicts), [0.0; 2], "{queue}");
    }
}

#[test]
fn a_policy_keeps_its_state_whatever_its_queue() {
    struct RoundRobin;
    impl Scheduler for RoundRobin {
        fn schedule(&mut self, plan: &mut Plan) {
            for pod in plan.ready() {
                let turn: usize = plan.state().unwrap_or(0);
                plan.place(&pod, plan.cell().nodes()[turn].id()).unwrap();
                plan.set_state(&(turn + 1)).unwrap();
            }
        }
    }
    let text = "{nodes: [{count: 3, resources: {cpu: 4}}], schedulers: [{name: mine}],
        workloads: [{synthetic: {jobs: 3, gap: 1s, requests: {cpu: 1}}}]}";
    for setting in ["schedulers[0].queue=rounds", "schedulers[0].queue=jobs", "architecture=offers"] {
        let simulator = Simulator::new().policy("mine", || RoundRobin).with_placements();
        let report = simulator.run(&Scenario::parse("s.yaml", text, &[setting]).unwrap()).unwrap();
        let mut nodes = Vec::from_iter(report.cases[0].runs[0].placements.iter().flatten().map(|it| &it.node));
        nodes.dedup();
        assert_eq!(nodes.len(), 3, "{setting}");
    }
}
