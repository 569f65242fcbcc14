//! Completion times, lost work, tenants and the rows of jobs, in scenarios that can be worked out by hand.

use crate::engine::FULL;
use crate::{Folder, run};

fn rows(report: &omega_sim::Report) -> String {
    let rows = report.jobs_to_csv();
    Vec::from_iter(rows.lines().skip(1).map(|row| Vec::from_iter(row.split(',').take(7)).join(" "))).join("; ")
}

#[test]
fn a_restarted_job_counts_from_its_first_arrival_and_every_eviction_loses_work() {
    // The completion, the slowdown, the makespan and the lost work.
    for (case, setting, jobs, figures) in [
        ("waiting", "seeds=1", "w0-j0 first 0 0 100 0 0; w1-j0 second 50 100 110 0 0", [80.0, 3.5, 110.0, 0.0]),
        (
            "preemption",
            "workloads[1].priority=9",
            "w0-j0 first 0 0 160 2 100; w1-j0 second 50 50 60 0 0",
            [85.0, 1.3, 160.0, 100.0 / 320.0],
        ),
        (
            "a lost node",
            "failures=[{at: 20s, for: 5s}]",
            "w0-j0 first 0 0 125 2 40; w1-j0 second 50 125 135 0 0",
            [105.0, 4.875, 135.0, 40.0 / 260.0],
        ),
    ] {
        let report = run(FULL, &[setting]);
        let it = report.cases[0].cell;
        assert_eq!(rows(&report), jobs, "{case}");
        assert_eq!([it.completion_mean_s, it.slowdown_mean, it.makespan_s, it.lost_work], figures, "{case}");
    }
}

#[test]
fn each_tenant_has_its_own_figures_in_every_output() {
    let report = run(FULL, &["workloads[1].priority=9"]);
    let of = |name: &str| Some(report.cases[0].tenants[name]).map(|it| (it.completion_mean_s, it.evictions, it.lost_s));
    assert_eq!((of("first"), of("second")), (Some((160.0, 2.0, 100.0)), Some((10.0, 0.0, 0.0))));
    assert_eq!(serde_json::json!(report)["cases"][0]["tenants"]["first"]["slowdown_mean"], 1.6);
    for shown in [report.to_string(), report.to_html()] {
        assert!(["TENANT", "second", "MAKESPAN", "31.2%"].iter().all(|text| shown.contains(text)), "{shown}");
    }
}

#[test]
fn an_unfinished_job_does_not_make_a_policy_look_better() {
    for (case, setting, expected) in [
        ("one runs and one waits at the end", "until=70s", (0.0, (100.0 + 30.0) / 2.0)),
        ("the second waits for ever", "workloads[0].synthetic.duration=", (0.0, f64::INFINITY)),
        ("no policy could place the first", "workloads[0].synthetic.requests.cpu=3", (1.0, 10.0)),
    ] {
        let it = run(FULL, &[setting]).cases[0].cell;
        assert_eq!((it.jobs_finished, it.completion_mean_s), expected, "{case}");
    }
}

#[test]
fn a_controllers_replacement_belongs_to_the_job_of_the_evicted_pod() {
    let folder = Folder::new();
    folder.write(
        "job.yaml",
        "{apiVersion: batch/v1, kind: Job, metadata: {name: a}, spec: {template: {
          metadata: {annotations: {omega/fake-duration: 100s}},
          spec: {restartPolicy: Never, containers: [{name: a, image: b, resources: {requests: {cpu: 2}}}]}}}}",
    );
    let first = "{namespace: first, synthetic: {jobs: 1, gap: 0, pods: 2, duration: 100s, requests: {cpu: 1}}}";
    let scenario = FULL.replace(first, "{manifests: job.yaml}").replace("{namespace: second,", "{priority: 9,");
    let report = folder.run(&format!("until: 10m{scenario}")).unwrap();
    let jobs = &report.cases[0].runs[0].jobs;
    assert_eq!((report.cases[0].cell.jobs, jobs.len()), (2.0, 2), "{jobs:?}");
    assert_eq!((jobs[0].end, jobs[0].evictions, jobs[0].lost_seconds), (Some(160.0), 1, 50.0));
}

#[test]
fn a_synthetic_job_ends_at_its_limit() {
    for (limit, end) in [("30s", 30.0), ("1h", 100.0), ("{factor: 0.25}", 25.0)] {
        let report = run(FULL, &[&format!("workloads[0].synthetic.limit={limit}")]);
        assert_eq!(report.cases[0].runs[0].jobs[0].end, Some(end), "{limit}");
    }
}

#[test]
fn a_log_goes_by_job_number_and_its_requested_times_are_enforced() {
    let folder = Folder::new();
    folder.write(
        "log",
        "9 0 -1 50 4 -1 -1 4 20 -1 -1 7 1 -1 -1 -1 -1 -1\n3 0 -1 10 4 -1 -1 4 60 -1 -1 8 1 -1 -1 -1 -1 -1\n",
    );
    let scenario = "{commitLatency: 0, nodes: [{resources: {cpu: 4}}], schedulers: [{name: easy, perPod: 0}],
        workloads: [{swf: log}]}";
    let report = folder.run(scenario).unwrap();
    assert_eq!(rows(&report), "3 user-8 0 0 10 0 0; 9 user-7 0 10 30 0 0");
    assert!(report.warnings[0].contains("log:1: jobs that ran for longer than"), "{:?}", report.warnings);

    let moved = folder.run(&scenario.replace("[{swf: log}]", "[{swf: log, jitter: 1s}], seeds: 2")).unwrap();
    let arrivals = Vec::from_iter(moved.cases[0].runs.iter().flat_map(|run| &run.jobs).map(|job| job.arrival));
    assert!(arrivals.iter().all(|time| (0.0..=1.0).contains(time)) && arrivals[..2] != arrivals[2..], "{arrivals:?}");
}

#[test]
fn a_scenarios_queues_reclaim_and_that_counts_as_lost_work() {
    let queue = |team, cpus| {
        let quota = format!("{{name: any, resources: [{{name: cpu, nominalQuota: {cpus}}}]}}");
        let spec = format!(
            "{{cohortName: all, namespaceSelector: {{}}, preemption: {{reclaimWithinCohort: Any}}, \
             resourceGroups: [{{coveredResources: [cpu], flavors: [{quota}]}}]}}"
        );
        [
            format!("kind: ClusterQueue, metadata: {{name: {team}}}, spec: {spec}"),
            format!("kind: LocalQueue, metadata: {{name: default, namespace: {team}}}, spec: {{clusterQueue: {team}}}"),
        ]
    };
    let objects = [queue("first", 0), queue("second", 2)].concat();
    let objects = objects.iter().map(String::as_str).chain(["kind: ResourceFlavor, metadata: {name: any}"]);
    let (folder, scenario) = (Folder::new(), format!("{FULL}queues: q.yaml"));
    folder.write(
        "q.yaml",
        String::from_iter(objects.map(|it| format!("---\n{{apiVersion: kueue.x-k8s.io/v1beta2, {it}}}\n"))),
    );
    assert_eq!(rows(&folder.run(&scenario).unwrap()), "w0-j0 first 0 0 160 2 100; w1-j0 second 50 50 60 0 0");
    folder.write("q.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}");
    assert!(folder.run(&scenario).unwrap_err().starts_with("q.yaml: configmap/a is no queue"));
}

#[test]
fn a_job_that_resumes_loses_only_the_cost_of_that() {
    let resumes = "workloads[0].resumeCost=5s";
    assert_eq!(
        rows(&run(FULL, &[resumes, "workloads[1].priority=9"])),
        "w0-j0 first 0 0 115 2 0; w1-j0 second 50 50 60 0 0"
    );
    let twice = "failures=[{at: 20s, for: 5s}, {at: 28s, for: 2s}]";
    assert!(rows(&run(FULL, &[resumes, twice, "workloads[1].at=1h"])).starts_with("w0-j0 first 0 0 115 4 6;"));
}

#[test]
fn pods_that_lie_far_apart_run_slower_and_that_counts_as_slowdown() {
    let slower = "workloads[0].slowdownAcross={rack: 1.5, kubernetes.io/hostname: 1.1}";
    let node = |rack, cpu| format!("{{labels: {{rack: {rack}}}, resources: {{cpu: {cpu}}}}}");
    for (nodes, expected) in
        [([node("a", 2), node("b", 0)], 1.0), ([node("a", 1), node("a", 1)], 1.1), ([node("a", 1), node("b", 1)], 1.5)]
    {
        let report = run(FULL, &[slower, &format!("nodes=[{}]", nodes.join(","))]);
        assert!((report.cases[0].tenants["first"].slowdown_mean - expected).abs() < 1e-9, "{nodes:?}");
    }
}

#[test]
fn a_table_of_jobs_reads_the_same_however_it_was_saved() {
    let scenario = "{commitLatency: 0, nodes: [{resources: {cpu: 4, nvidia.com/gpu: 2}}], \
        schedulers: [{name: batch, perPod: 0}], workloads: [{csv: jobs.csv}]}";
    let run = |table: &str| {
        let folder = Folder::new();
        folder.write("jobs.csv", table);
        folder.run(scenario).map(|report| rows(&report))
    };
    let clean = "id,tenant,arrival,duration,size,cpu,gpus,labels\na,x,0,1m,2,0.5,1,k=v l=w\nb,y,1.5,10,,1,1,\n";
    let semicolons = clean.replace(',', ";");
    for table in [
        clean.to_string(),
        semicolons.replace('.', ","),
        clean.replace(',', "\t").replace("arrival", "Arrival"),
        format!("sep=;\nJobs of last week, by arrival\n;;\n{semicolons};;\n"),
    ] {
        assert_eq!(run(&table).unwrap(), "a x 0 0 60 0 0; b y 1.5 60 70 0 0", "{table}");
    }
    for (table, expected) in [
        (semicolons.replace("1.5", "1,500"), "jobs.csv:3: arrival: \"1,500\" could mean two things"),
        (semicolons.replace("1.5", "1.500"), "jobs.csv:3: arrival: \"1.500\" could mean two things"),
        (format!("{clean}Total,,1.5,70,3,1.5,2,"), "jobs.csv:4: id: this looks like a row of totals"),
        (clean.replace("1m", "soon"), "jobs.csv:2: duration: \"soon\" is no length of time"),
        (clean.replace(",x,", ",Team X,"), "jobs.csv:2: tenant:"),
        (clean.replace("k=v", "k"), "jobs.csv:2: labels:"),
        (clean.replace("cpu", "memory"), "jobs.csv:2: memory:"),
        (format!("A title\n{}", clean.replace("duration", "time")), "jobs.csv:2: duration: there is no such column"),
    ] {
        let error = run(&table).unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
}
