//! The baselines behave as published.

use crate::{Folder, run};

/// Returns when each job starts on four processors. A job is its submit time, run time, processors, limit and user.
fn starts(policy: &str, nodes: &str, jobs: &[[i64; 5]]) -> Vec<f64> {
    let row = |(number, [submitted, run, processors, limit, user]): (usize, &[i64; 5])| {
        format!("{number} {submitted} -1 {run} {processors} -1 -1 -1 {limit} -1 -1 {user} -1 -1 -1 -1 -1 -1\n")
    };
    let folder = Folder::new();
    folder.write("log", String::from_iter(jobs.iter().enumerate().map(row)));
    let scenario = format!(
        "{{commitLatency: 0, nodes: [{nodes}], schedulers: [{{name: {policy}, perPod: 0}}], workloads: [{{swf: log}}]}}"
    );
    folder.run(&scenario).unwrap().cases[0].runs[0].jobs.iter().map(|job| job.start.unwrap_or(-1.0)).collect()
}

const CELLS: [&str; 2] = ["{resources: {cpu: 4}}", "{count: 4, resources: {cpu: 1}}"];

#[test]
fn easy_backfills_only_what_leaves_the_first_jobs_reservation_intact() {
    let running = [0, 100, 2, 100, 1];
    for (case, later, expected) in [
        ("a short job passes", &[[1, 10, 4, 10, 1], [2, 50, 2, 98, 1]][..], &[0.0, 100.0, 2.0][..]),
        ("a longer limit does not", &[[1, 10, 4, 10, 1], [2, 50, 2, 99, 1]], &[0.0, 100.0, 110.0]),
        (
            "the extra processor serves one long job",
            &[[1, 10, 3, 10, 1], [2, 500, 1, 500, 1], [2, 500, 1, 500, 1]],
            &[0.0, 100.0, 2.0, 110.0],
        ),
        ("a job that can never fit blocks nobody", &[[1, 10, 5, 10, 1], [2, 500, 2, 500, 1]], &[0.0, -1.0, 2.0]),
        ("a job with no limit may be long", &[[1, 10, 4, 10, 1], [2, 5, 2, -1, 1]], &[0.0, 100.0, 110.0]),
    ] {
        for nodes in CELLS {
            assert_eq!(starts("easy", nodes, &[&[running], later].concat()), expected, "{case}, on {nodes}");
        }
    }
}

#[test]
fn easy_plus_plus_backfills_by_the_users_last_two_jobs() {
    let history = [[0, 10, 2, 900, 2], [10, 20, 2, 900, 2]];
    let jobs = [&history[..], &[[50, 100, 2, 100, 1], [51, 10, 4, 10, 1], [52, 15, 2, 900, 2]]].concat();
    for nodes in CELLS {
        assert_eq!((starts("easy", nodes, &jobs)[4], starts("easy-plus-plus", nodes, &jobs)[4]), (160.0, 52.0));
    }
}

#[test]
fn a_baseline_holds_no_room_for_a_starving_job() {
    let scenario = "
commitLatency: 0
nodes: [{resources: {cpu: 2}}]
schedulers: [{name: first-fit, perPod: 0}]
workloads:
  - {synthetic: {jobs: 100, gap: 100s, duration: 150s, requests: {cpu: 1}}}
  - {namespace: large, synthetic: {jobs: 1, gap: 120s, duration: 1s, requests: {cpu: 2}}}
";
    assert_eq!(run(scenario, &[]).cases[0].tenants["large"].start_max_s, 10_150.0 - 120.0);
}
