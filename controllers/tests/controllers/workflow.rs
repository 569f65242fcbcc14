//! Jobs that come after others.

use omega_core::testing::TestCell;
use serde_json::{Value, json};

use crate::fixture::*;

fn after(name: &str, earlier: &str, fields: Value) -> String {
    job_with(json!({"name": name, "annotations": {"omega/after": earlier}}), fields)
}

fn cell_of(jobs: &[(&str, &str)]) -> TestCell {
    let mut cell = cell();
    jobs.iter().for_each(|(name, earlier)| _ = cell.apply(&after(name, earlier, json!({}))));
    cell.settle();
    cell
}

fn reasons(cell: &TestCell) -> String {
    let reason =
        |job: &omega_core::Object| job.status().to_value()["conditions"][0]["reason"].as_str().map(String::from);
    Vec::from_iter(cell.state().list("Job").into_iter().map(|job| reason(job).unwrap_or("-".into()))).join(" ")
}

#[test]
fn a_diamond_runs_in_three_waves() {
    let mut cell = cell_of(&[("d", "b, c"), ("b", "a"), ("c", "a"), ("a", "")]);
    assert_eq!([0, 10, 10, 10].map(|wait| ever(cell.advance(seconds(wait)), "create")), [1, 3, 4, 4]);
    assert_eq!(conditions(cell.object("Job", "d")), ["Complete"]);
}

#[test]
fn a_failed_predecessor_is_reported_down_the_chain_and_can_be_run_again() {
    let mut cell = cell_of(&[("b", "a"), ("c", "b")]);
    assert!(cell.object("Job", "b").status().json().contains("job/a (which does not exist)"));
    let first = after("a", "", json!({"backoffLimit": 0}));
    let pod = running(cell.apply(&first).settle())[0];
    fail(&mut cell, pod);
    assert_eq!(reasons(cell.settle()), "PredecessorFailed PredecessorBlocked BackoffLimitExceeded");
    assert_at_rest(&mut cell);
    cell.delete("Job", "a").apply(&first).advance(seconds(30));
    assert_eq!(conditions(cell.object("Job", "c")), ["Complete"]);
}

#[test]
fn a_cycle_is_named_and_can_be_broken() {
    let mut cell = cell_of(&[("a", "c"), ("b", "a"), ("c", "b"), ("d", "c"), ("e", "e")]);
    assert_eq!(reasons(&cell), "Cycle Cycle Cycle PredecessorBlocked Cycle");
    assert!(cell.object("Job", "a").status().json().contains("a after c after b after a"));
    let waiting = "- PredecessorsPending PredecessorsPending PredecessorsPending Cycle";
    assert_eq!(reasons(cell.apply(&after("a", "", json!({}))).settle()), waiting);
}

#[test]
fn a_predecessor_that_is_deleted_on_finishing_still_counts() {
    let (mut cell, fleeting) = (cell_of(&[("c", "a,b")]), json!({"ttlSecondsAfterFinished": 0}));
    cell.apply(&after("a", "", fleeting.clone())).apply(&after("b", "a", fleeting)).advance(seconds(30));
    assert_eq!(reasons(&cell), "CompletionsReached");
}

#[test]
fn the_jobs_on_a_cycle_are_those_that_reach_themselves_after_any_edit() {
    const JOBS: usize = 7;
    for seed in 0..20 {
        let (mut cell, mut random) = (cell(), fastrand::Rng::with_seed(seed));
        let mut links = [[false; JOBS]; JOBS];
        for edited in (0..JOBS).chain(Vec::from_iter((0..10).map(|_| random.usize(..JOBS)))) {
            links[edited] = [(); JOBS].map(|()| random.usize(..JOBS) == 0);
            // No Job ever starts, since each also waits for one that does not exist.
            let earlier = (0..JOBS).filter(|other| links[edited][*other]).map(|other| format!(",j{other}"));
            cell.apply(&after(&format!("j{edited}"), &format!("absent{}", String::from_iter(earlier)), json!({})));
            let mut reaches = links;
            for (via, from, to) in (0..JOBS.pow(3)).map(|it| (it / JOBS / JOBS, it / JOBS % JOBS, it % JOBS)) {
                reaches[from][to] |= reaches[from][via] && reaches[via][to];
            }
            let found = Vec::from_iter(reasons(cell.settle()).split(' ').map(|reason| reason == "Cycle"));
            assert_eq!(found, Vec::from_iter((0..found.len()).map(|job| reaches[job][job])), "seed {seed}: {links:?}");
        }
    }
}
