//! Jobs run until enough pods have succeeded or too many have failed.

use omega_core::testing::TestCell;
use omega_core::{Author, Draft, Group, Key, Phase, Role, Rule, StopReason};
use serde_json::json;

use crate::fixture::*;

fn status(cell: &TestCell) -> String {
    let job = cell.object("Job", "work");
    let counts = ["active", "succeeded", "failed"].map(|field| format!("{} {field}", job.status().to_value()[field]));
    format!("{} {}", counts.join(", "), conditions(job).join(" ")).trim_end().into()
}

fn fail_one(cell: &mut TestCell) {
    let pod = running(cell)[0];
    fail(cell, pod);
    cell.settle();
}

#[test]
fn runs_its_completions_in_waves_no_wider_than_its_parallelism() {
    for (spec, waves) in [
        (json!({}), &[1][..]),
        (json!({"completions": 3}), &[1, 1, 1]),
        (json!({"completions": 5, "parallelism": 2}), &[2, 2, 1]),
        (json!({"completions": 2, "parallelism": 9}), &[2]),
        (json!({"parallelism": 3}), &[3]),
        (json!({"completions": 0}), &[]),
    ] {
        let mut cell = cell();
        cell.apply(&job(spec.clone())).settle();
        for wave in waves {
            assert_eq!((running(&cell).len(), conditions(cell.object("Job", "work"))), (*wave, vec![]), "{spec}");
            cell.advance(seconds(10));
        }
        let total: usize = waves.iter().sum();
        assert_eq!(status(&cell), format!("0 active, {total} succeeded, 0 failed Complete"), "{spec}");
        assert_eq!(ever(&cell, "create"), total, "{spec}");
        assert_at_rest(&mut cell);
    }
}

#[test]
fn a_job_wider_than_one_pass_makes_and_counts_each_pod_once() {
    let mut cell = bare_cell("cpu=2000 pods=2000");
    cell.add_controllers(omega_controllers::all());
    cell.apply(&job(json!({"completions": 1100, "parallelism": 1100}))).advance(seconds(10));
    assert_eq!(status(&cell), "0 active, 1100 succeeded, 0 failed Complete");
    assert_eq!(pods(&cell).len(), 1100);
}

#[test]
fn its_pods_go_to_batch_unless_it_names_a_scheduler() {
    for (spec, expected) in [
        (json!({}), "batch"),
        (json!({"template.spec.schedulerName": "default-scheduler"}), "batch"),
        (json!({"template.spec.schedulerName": "service"}), "service"),
    ] {
        let mut cell = cell();
        cell.apply(&job(spec.clone())).settle();
        assert_eq!(pods(&cell)[0].placement().unwrap().stamp.author().name, expected, "{spec}");
    }
}

#[test]
fn retries_after_a_doubling_delay_until_the_backoff_limit() {
    let mut cell = cell();
    cell.apply(&job(json!({"backoffLimit": 3}))).settle();
    for delay in [10, 20, 40] {
        fail_one(&mut cell);
        assert_eq!(running(cell.advance(seconds(delay - 1))).len(), 0, "before {delay} s");
        assert_eq!(running(cell.advance(seconds(1))).len(), 1, "after {delay} s");
    }
    fail_one(&mut cell);
    assert_eq!(status(&cell), "0 active, 0 succeeded, 4 failed Failed");
    assert_at_rest(&mut cell);
}

#[test]
fn a_success_resets_the_delay() {
    let mut cell = cell();
    cell.apply(&job(json!({"completions": 2}))).settle();
    fail_one(&mut cell);
    fail_one(cell.advance(seconds(20)));
    assert_eq!(status(cell.advance(seconds(10))), "1 active, 1 succeeded, 2 failed");
}

#[test]
fn a_failed_job_stops_its_other_pods_and_does_not_count_them() {
    let mut cell = cell();
    fail_one(cell.apply(&job(json!({"completions": 3, "parallelism": 3, "backoffLimit": 0}))).settle());
    assert_eq!(status(&cell), "0 active, 0 succeeded, 1 failed Failed");
    assert_eq!(pods(&cell).len(), 1, "the failed pod stays, to be looked at");
}

#[test]
fn restarts_in_place_count_against_the_backoff_limit() {
    for (list, restarts, expected) in [
        ("containerStatuses", 1, "1 active, 0 succeeded, 0 failed"),
        ("containerStatuses", 2, "0 active, 0 succeeded, 0 failed Failed"),
        ("initContainerStatuses", 2, "0 active, 0 succeeded, 0 failed Failed"),
    ] {
        let mut cell = cell();
        cell.apply(&job(json!({"backoffLimit": 2, "template.spec.restartPolicy": "OnFailure"}))).settle();
        let report = json!({"phase": "Running", list: [{"restartCount": restarts}]});
        cell.commit(Group::new().set_status(running(&cell)[0], report)).unwrap();
        assert_eq!(status(cell.settle()), expected, "{restarts} restarts");
    }
}

#[test]
fn suspending_stops_its_pods_and_keeps_its_progress() {
    let mut cell = cell();
    let spec = |suspend: bool| job(json!({"completions": 4, "parallelism": 2, "backoffLimit": 0, "suspend": suspend}));
    assert_eq!(status(cell.apply(&spec(true)).advance(seconds(60))), "0 active, 0 succeeded, 0 failed Suspended");
    assert_eq!(ever(&cell, "create"), 0);
    assert_eq!(status(cell.apply(&spec(false)).advance(seconds(15))), "2 active, 2 succeeded, 0 failed");
    assert_eq!(status(cell.apply(&spec(true)).advance(seconds(60))), "0 active, 2 succeeded, 0 failed Suspended");
    assert_eq!(running(&cell), []);
    assert_eq!(status(cell.apply(&spec(false)).advance(seconds(10))), "0 active, 4 succeeded, 0 failed Complete");
}

#[test]
fn a_pod_that_loses_a_race_for_room_uses_none_of_the_backoff_limit() {
    let mut cell = bare_cell("cpu=1");
    cell.add_controllers(omega_controllers::all());
    cell.apply(&job(json!({"backoffLimit": 0}))).step();
    cell.add_pod("rival cpu=1").advance(seconds(60));
    assert!(cell.refusals().iter().any(|refusal| refusal.rule() == Rule::Capacity));
    assert_eq!(status(&cell), "1 active, 0 succeeded, 0 failed");
    assert_eq!(status(cell.add_node("n2 cpu=1").advance(seconds(10))), "0 active, 1 succeeded, 0 failed Complete");
}

#[test]
fn remembers_successes_whose_pods_are_deleted_while_its_controller_is_replaced() {
    let mut cell = bare_cell("cpu=4");
    start(&mut cell, "fake-nodes");
    let first = start(&mut cell, "job-controller");
    cell.apply(&job(json!({"completions": 6, "parallelism": 2, "template.metadata.annotations": {}}))).settle();
    for done in 1..=6 {
        if done == 3 {
            cell.hold_back(first, true);
        }
        let pod = running(&cell)[0];
        let name = cell.state().object(pod).unwrap().name().clone();
        delete(cell.finish(&name), pod);
        if done == 3 {
            start(cell.advance(seconds(60)), "job-controller");
        }
        assert_eq!(cell.settle().object("Job", "work").status().to_value()["succeeded"], done);
    }
    assert_eq!(status(&cell), "0 active, 6 succeeded, 0 failed Complete");
    assert_eq!((ever(&cell, "create"), pods(&cell).len()), (6, 0));
}

#[test]
fn failed_pods_that_are_deleted_still_count() {
    let mut cell = cell();
    cell.apply(&job(json!({"backoffLimit": 1}))).settle();
    for _ in 0..2 {
        let pod = running(&cell)[0];
        fail(&mut cell, pod);
        delete(&mut cell, pod);
        cell.advance(seconds(10));
    }
    assert_eq!((status(&cell).as_str(), pods(&cell).len()), ("0 active, 0 succeeded, 2 failed Failed", 0));
}

#[test]
fn two_controllers_count_each_pod_once() {
    let mut cell = cell();
    start(&mut cell, "job-controller");
    cell.apply(&job(json!({"completions": 6, "parallelism": 2}))).advance(seconds(60));
    assert!(cell.refusals().iter().any(|refusal| refusal.rule() == Rule::Version));
    assert_eq!(status(&cell), "0 active, 6 succeeded, 0 failed Complete");
    assert_eq!((ever(&cell, "create"), in_phase(&cell, Phase::Succeeded).len()), (6, 6));
}

#[test]
fn a_success_that_races_with_a_suspension_is_not_lost() {
    let mut cell = bare_cell("cpu=4");
    start(&mut cell, "fake-nodes");
    let stale = start(&mut cell, "job-controller");
    cell.apply(&job(json!({"completions": 2}))).settle();
    let name = pods(&cell)[0].name().clone();
    cell.apply(&job(json!({"completions": 2, "suspend": true}))).hold_back(stale, true);
    cell.finish(&name).settle().hold_back(stale, false);
    assert_eq!(status(cell.advance(seconds(1))), "0 active, 1 succeeded, 0 failed Suspended");
}

#[test]
fn an_indexed_job_runs_each_index_until_it_succeeds() {
    let mut cell = cell();
    cell.apply(&job(json!({"completionMode": "Indexed", "completions": 4, "parallelism": 2}))).settle();
    let told = pods(&cell)[1].body().to_value()["spec"]["containers"][0]["env"].clone();
    assert_eq!(
        told,
        json!([{"name": "JOB_COMPLETION_INDEX", "valueFrom": {"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}}])
    );
    fail_one(&mut cell);
    assert_eq!(status_of(cell.advance(seconds(10)), "Job", "work")["completedIndexes"], "1");
    let made = names_in_journal(cell.advance(seconds(60)), "create", "Pod");
    assert_eq!(String::from_iter(made.iter().map(|name| &name["work-".len()..][..1])), "01023");
    assert_eq!(status_of(&cell, "Job", "work")["completedIndexes"], "0-3");
    assert_eq!(conditions(cell.object("Job", "work")), ["Complete"]);
}

#[test]
fn its_deadline_ends_it_and_starts_anew_after_a_suspension() {
    let (mut cell, hurried) =
        (cell(), |suspend| job(json!({"completions": 9, "activeDeadlineSeconds": 25, "suspend": suspend})));
    cell.apply(&hurried(false)).advance(seconds(20)).apply(&hurried(true)).advance(seconds(100));
    assert_eq!(running(cell.apply(&hurried(false)).advance(seconds(25))).len(), 1);
    assert_eq!(status_of(cell.advance(seconds(1)), "Job", "work")["conditions"][0]["reason"], "DeadlineExceeded");
    assert_eq!(running(&cell), []);
}

#[test]
fn goes_with_its_pods_when_its_time_to_live_is_over() {
    let mut cell = cell();
    cell.apply(&job(json!({"ttlSecondsAfterFinished": 60})));
    assert_eq!([70, 1].map(|wait| cell.advance(seconds(wait)).state().list("Job").len() + pods(&cell).len()), [2, 0]);
}

#[test]
fn one_annotation_makes_a_gang_whose_last_wave_may_be_smaller() {
    let mut cell = bare_cell("cpu=2");
    cell.add_controllers(omega_controllers::all());
    let metadata = json!({"name": "work", "annotations": {"omega/gang": "true"}});
    assert_eq!(running(cell.apply(&job_with(metadata, json!({"completions": 4, "parallelism": 3}))).settle()), []);
    assert_eq!(running(cell.add_node("n2 cpu=1").settle()).len(), 3);
    let scheduler_is_slow =
        Group::new().create(Draft::new(Key::new("Scheduler", "", "batch"), json!({"spec": {"paused": true}})));
    cell.commit(scheduler_is_slow).unwrap();
    in_phase(cell.advance(seconds(10)), Phase::Succeeded).into_iter().for_each(|pod| delete(&mut cell, pod));
    cell.delete("Scheduler", "batch").advance(seconds(10));
    assert_eq!(conditions(cell.object("Job", "work")), ["Complete"]);
}

#[test]
fn a_later_wave_of_a_gang_starts_whole_too() {
    let mut cell = bare_cell("cpu=2");
    cell.add_node("n2 cpu=1").add_controllers(omega_controllers::all());
    let metadata = json!({"name": "work", "annotations": {"omega/gang": "true"}});
    let first = running(cell.apply(&job_with(metadata, json!({"completions": 6, "parallelism": 3}))).settle());
    cell.commit(Group::new().set_status(first[0], json!({"phase": "Succeeded"}))).unwrap();
    assert_eq!(ever(cell.settle(), "create"), 3);
    edit(&mut cell, "Node", "n2", |node| node.body = json!({"spec": {"unschedulable": true}}).into());
    assert_eq!((running(cell.advance(seconds(10))), ever(&cell, "create")), (vec![], 6));
    assert_eq!(running(cell.add_node("n3 cpu=1").settle()).len(), 3);
}

#[test]
fn a_lost_node_uses_none_of_the_backoff_limit() {
    type Lose = fn(&mut TestCell, &str);
    let shut_down: Lose = |cell, _| {
        let ending = json!({"phase": "Failed", "reason": "NodeShutdown"});
        cell.commit(Group::new().set_status(running(cell)[0], ending)).unwrap();
    };
    let stop_unheard: Lose = |cell, node| {
        cut_off(cell, node);
        cell.commit(Group::new().evict(running(cell)[0], StopReason::Drained)).unwrap();
    };
    let delete_node: Lose = |cell, node| _ = cell.delete("Node", node);
    for (case, lose) in
        [("silent", cut_off as Lose), ("deleted", delete_node), ("shut down", shut_down), ("stopping", stop_unheard)]
    {
        let mut cell = real_cell(2, 4);
        let first = pods(report_pods(cell.apply(&job(json!({"backoffLimit": 0}))), |_| true))[0].clone();
        lose(&mut cell, &first.placement().unwrap().node_name);
        let second = pods(cell.advance(seconds(400))).last().unwrap().name().clone();
        cell.finish(&second).settle();
        assert_eq!(
            (conditions(cell.object("Job", "work")), ever(&cell, "create")),
            (vec!["Complete".into()], 2),
            "{case}"
        );
    }
}

#[test]
fn a_pod_that_its_agent_evicts_under_pressure_uses_none_of_the_backoff_limit() {
    // The agent kills first, so its report may be all that the cell hears.
    for (evicts, reason) in [(true, "Error"), (true, "Evicted"), (false, "Evicted")] {
        let mut cell = real_cell(1, 4);
        let pod = running(report_pods(cell.apply(&job(json!({"backoffLimit": 0}))), |_| true))[0];
        let group = if evicts { Group::new().evict(pod, StopReason::Pressure) } else { Group::new() };
        let report = group.set_status(pod, json!({"phase": "Failed", "reason": reason}));
        cell.commit_as(&Author::new(Role::Agent, "n1"), &report.into()).remove(0).unwrap();
        assert_eq!((status(cell.settle()).as_str(), ever(&cell, "create")), ("1 active, 0 succeeded, 0 failed", 2));
    }
}
