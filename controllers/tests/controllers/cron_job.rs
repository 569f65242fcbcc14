//! CronJobs start on time, once, and go on after any outage. A test cell's clock starts at midnight, UTC.

use omega_core::testing::TestCell;
use omega_core::{Body, Group};
use serde_json::json;

use crate::fixture::*;

/// The minute for which each Job was made.
fn starts(cell: &TestCell) -> Vec<u64> {
    let minute = |name: &String| name["tick-".len()..].parse::<u64>().unwrap() - TestCell::new().now().0 / 60_000;
    names_in_journal(cell, "create", "Job").iter().map(minute).collect()
}

#[test]
fn starts_in_its_time_zone_and_keeps_a_bounded_history() {
    let mut cell = cell();
    cell.apply(&cron_job(
        json!({"schedule": "30 10 * * *", "timeZone": "Asia/Tokyo", "successfulJobsHistoryLimit": 2}),
    ));
    assert_eq!(starts(cell.advance(seconds(4 * 86_400))), [0, 1, 2, 3].map(|day| day * 1440 + 90));
    assert_eq!((cell.state().list("Job").len(), pods(&cell).len()), (2, 2));
    assert_eq!(status_of(&cell, "CronJob", "tick")["lastSuccessfulTime"], "2030-01-04T01:30:10Z");
}

#[test]
fn follows_its_concurrency_policy() {
    for (policy, expected, running_now) in
        [("Allow", vec![1, 2, 3, 4], 3), ("Forbid", vec![1, 3], 1), ("Replace", vec![1, 2, 3, 4], 1)]
    {
        let slow = "jobTemplate.spec.template.metadata.annotations.omega/fake-duration";
        let mut cell = cell();
        cell.apply(&cron_job(json!({"concurrencyPolicy": policy, slow: "150s"}))).advance(seconds(250));
        assert_eq!((starts(&cell), running(&cell).len()), (expected, running_now), "{policy}");
    }
}

/// Field report 20.
#[test]
fn goes_on_after_ten_hours_with_one_start_and_a_report() {
    for (case, fields, at_once, skipped) in [
        ("outage", json!({}), vec![600], 599),
        ("suspension", json!({}), vec![600], 599),
        ("outage", json!({"startingDeadlineSeconds": 10}), vec![], 600),
    ] {
        let mut cell = bare_cell("cpu=4");
        let start_two = |cell: &mut TestCell| [(); 2].map(|()| cell.add_controllers(omega_controllers::all()));
        if case == "suspension" {
            start_two(&mut cell);
            cell.apply(&cron_job(json!({"suspend": true}))).advance(seconds(36_030)).apply(&cron_job(fields));
        } else {
            start_two(cell.apply(&cron_job(fields)).advance(seconds(36_030)));
        }
        assert_eq!(starts(cell.settle()), at_once, "{case}");
        let status = status_of(&cell, "CronJob", "tick");
        assert_eq!(
            (&status["skippedStarts"], &status["conditions"][0]["type"]),
            (&json!(skipped), &json!("StartsSkipped"))
        );
        assert_eq!(starts(cell.advance(seconds(120))), [at_once, vec![601, 602]].concat(), "{case}");
    }
}

#[test]
fn says_that_a_schedule_never_comes() {
    let mut cell = cell();
    cell.apply(&cron_job(json!({"schedule": "0 0 31 2 *"}))).settle();
    assert_eq!(conditions(cell.object("CronJob", "tick")), ["Blocked"]);
}

#[test]
fn a_new_schedule_starts_nothing_for_a_time_before_the_edit() {
    let nightly = json!({"schedule": "0 23 * * *"});
    let suspended = json!({"schedule": "0 23 * * *", "suspend": true});
    // It is 10:00:30 at the edit, and 23:00 in Auckland was 30 seconds ago.
    for (before, after, expected) in [
        (&nightly, json!({"schedule": "0 9,11 * * *"}), 11 * 60),
        (&suspended, json!({"schedule": "0 9,11 * * *"}), 11 * 60),
        (&nightly, json!({"schedule": "0 23 * * *", "timeZone": "Pacific/Auckland"}), 34 * 60),
    ] {
        for is_away in [false, true] {
            let mut cell = bare_cell("cpu=4");
            let first = cell.add_controllers(omega_controllers::all());
            cell.apply(&cron_job(before.clone())).advance(seconds(36_030));
            if is_away {
                cell.stop(first).apply(&cron_job(after.clone())).advance(seconds(60));
                cell.add_controllers(omega_controllers::all());
            }
            cell.apply(&cron_job(after.clone())).advance(seconds(86_400));
            assert_eq!(starts(&cell)[0], expected, "{after}");
            assert_eq!(status_of(&cell, "CronJob", "tick")["skippedStarts"], 0, "{after}");
        }
    }
}

#[test]
fn an_edit_of_another_field_loses_no_start_that_is_due() {
    let mut cell = bare_cell("cpu=4");
    let first = cell.add_controllers(omega_controllers::all());
    cell.apply(&cron_job(json!({"schedule": "@hourly"}))).settle().stop(first).advance(seconds(3700));
    cell.apply(&cron_job(json!({"schedule": "@hourly", "failedJobsHistoryLimit": 5})));
    cell.add_controllers(omega_controllers::all());
    assert_eq!(starts(cell.settle()), [60]);
}

#[test]
fn what_the_last_release_stored_goes_on() {
    let mut cell = cell();
    cell.apply(&cron_job(json!({"schedule": "@yearly"}))).settle();
    edit(&mut cell, "CronJob", "tick", |it| {
        it.body = Body::from_json(&it.body.json().replace("@yearly", "0 0 * * 7")).unwrap();
    });
    let mut status = status_of(cell.settle(), "CronJob", "tick");
    status.as_object_mut().unwrap().remove("observedSchedule").unwrap();
    cell.commit(Group::new().set_status(cell.object("CronJob", "tick").uid(), status)).unwrap();
    let revision = cell.state().revision();
    assert_eq!(cell.settle().state().revision(), revision, "the two releases would undo each other's writes");
    assert_eq!(starts(cell.advance(seconds(7 * 86_400))), [5 * 1440]);
}

#[test]
fn an_old_job_that_a_finalizer_keeps_does_not_stop_the_schedule() {
    let mut cell = cell();
    cell.apply(&cron_job(json!({"successfulJobsHistoryLimit": 1}))).advance(seconds(90));
    let first = cell.state().list("Job")[0].name().clone();
    edit(&mut cell, "Job", &first, |job| job.finalizers = Some(vec!["example.com/keep".into()]));
    assert_eq!(starts(cell.advance(seconds(220))), [1, 2, 3, 4, 5]);
    assert!(cell.object("Job", &first).stop().is_some());
}
