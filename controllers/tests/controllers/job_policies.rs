//! The fields that say what a failed or succeeded pod means for its Job, and who runs the Job.

use omega_api::manifest;
use omega_core::testing::TestCell;
use omega_core::{Group, Object, StopReason, format_time};
use serde_json::{Value, json};

use crate::fixture::*;

/// A cell with the Job `work`, whose pods run until the test ends them.
fn running_job(mut fields: Value) -> TestCell {
    let mut cell = cell();
    fields["template.metadata.annotations"] = json!({});
    cell.apply(&job(fields)).settle();
    cell
}

fn indexed(completions: u32, mut fields: Value) -> Value {
    (fields["completionMode"], fields["completions"]) = (json!("Indexed"), json!(completions));
    fields["parallelism"] = json!(fields["parallelism"].as_u64().unwrap_or(completions.into()));
    fields
}

fn on_codes(action: &str, operator: &str, values: &[i32]) -> Value {
    json!({"action": action, "onExitCodes": {"operator": operator, "values": values}})
}

fn on_disruption(action: &str) -> Value {
    json!({"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]})
}

fn index_of(pod: &Object) -> &str {
    pod.labels().get("batch.kubernetes.io/job-completion-index").unwrap_or("0")
}

fn active_indexes(cell: &TestCell) -> String {
    pods(cell).into_iter().filter(|pod| pod.is_active()).map(index_of).collect()
}

fn pod_at(cell: &TestCell, index: u32) -> &Object {
    pods(cell).into_iter().find(|pod| pod.is_active() && index_of(pod) == index.to_string()).expect("an active pod")
}

fn exit(cell: &mut TestCell, index: u32, code: i32) -> &mut TestCell {
    let ended = |name: &str, code: i32| json!({"name": name, "state": {"terminated": {"exitCode": code}}});
    let phase = if code == 0 { "Succeeded" } else { "Failed" };
    let status = json!({"phase": phase, "containerStatuses": [ended("helper", 0), ended("main", code)]});
    cell.commit(Group::new().set_status(pod_at(cell, index).uid(), status)).unwrap();
    cell.settle()
}

/// The counts of active and failed pods, and the reason of the first condition.
fn outcome(cell: &TestCell) -> String {
    let status = status_of(cell, "Job", "work");
    let reason = status["conditions"][0]["reason"].as_str().unwrap_or_default();
    format!("{} active, {} failed {reason}", status["active"], status["failed"]).trim_end().into()
}

#[test]
fn the_first_rule_that_matches_an_exit_code_decides() {
    let of_container = |name: &str| json!({"action": "FailJob", "onExitCodes": {"containerName": name, "operator": "In", "values": [42]}});
    let containers = json!([{"name": "helper", "image": "none"}, {"name": "main", "image": "none"}]);
    for (rules, expected) in [
        (json!([on_codes("FailJob", "In", &[1, 42])]), "0 active, 1 failed PodFailurePolicy"),
        (json!([on_codes("FailJob", "In", &[1])]), "1 active, 1 failed"),
        (json!([on_codes("FailJob", "NotIn", &[1])]), "0 active, 1 failed PodFailurePolicy"),
        (json!([on_codes("FailJob", "NotIn", &[42])]), "1 active, 1 failed"),
        (json!([of_container("main")]), "0 active, 1 failed PodFailurePolicy"),
        (json!([of_container("helper")]), "1 active, 1 failed"),
        (json!([on_codes("Ignore", "In", &[42]), of_container("main")]), "1 active, 0 failed"),
        (json!([on_codes("Count", "In", &[42]), of_container("main")]), "1 active, 1 failed"),
        (json!([on_disruption("Ignore")]), "1 active, 1 failed"),
    ] {
        let mut cell = running_job(json!({"podFailurePolicy.rules": rules, "template.spec.containers": containers}));
        assert_eq!(running(exit(&mut cell, 0, 42).advance(seconds(9))), [], "{rules}: even an ignored failure delays");
        assert_eq!(outcome(cell.advance(seconds(1))), expected, "{rules}");
    }
}

#[test]
fn a_rule_can_make_a_disruption_count() {
    for (rules, expected) in [
        (json!([]), "1 active, 0 failed"),
        (json!([on_disruption("Ignore"), on_disruption("FailJob")]), "1 active, 0 failed"),
        (json!([on_disruption("Count")]), "1 active, 1 failed"),
        (json!([on_disruption("FailJob")]), "0 active, 1 failed PodFailurePolicy"),
    ] {
        for reason in [StopReason::Drained, StopReason::Lost] {
            let mut cell = running_job(json!({"podFailurePolicy.rules": rules}));
            cell.commit(Group::new().evict(running(&cell)[0], reason)).unwrap();
            assert_eq!(outcome(cell.advance(seconds(10))), expected, "{rules}, {reason}");
        }
    }
    let mut cell = running_job(json!({"podFailurePolicy.rules": [on_disruption("Ignore")]}));
    let pod = running(&cell)[0];
    overrun(&mut cell, pod);
    assert_eq!(outcome(cell.settle()), "0 active, 1 failed", "a pod's own fault is no disruption");
}

#[test]
fn each_index_has_its_own_limit_and_delay_while_the_others_go_on() {
    let mut cell = running_job(indexed(3, json!({"parallelism": 1, "backoffLimitPerIndex": 1})));
    assert_eq!(active_indexes(exit(&mut cell, 0, 1)), "1");
    assert_eq!(active_indexes(exit(&mut cell, 1, 0)), "2");
    assert_eq!(active_indexes(exit(&mut cell, 2, 0).advance(seconds(9))), "");
    let retry = pod_at(cell.advance(seconds(1)), 0);
    assert_eq!(retry.annotations().get("batch.kubernetes.io/job-index-failure-count"), Some("1"));
    assert_eq!(outcome(exit(&mut cell, 0, 1)), "0 active, 2 failed FailedIndexes");
    let status = status_of(&cell, "Job", "work");
    assert_eq!((&status["failedIndexes"], &status["completedIndexes"]), (&json!("0"), &json!("1-2")));
    assert_at_rest(&mut cell);
}

#[test]
fn a_limit_for_each_index_lifts_the_default_limit_of_the_job() {
    for (fields, expected) in [
        (json!({"backoffLimitPerIndex": 0}), "1 active, 8 failed"),
        (json!({"backoffLimitPerIndex": 0, "backoffLimit": 7}), "0 active, 8 failed BackoffLimitExceeded"),
        (json!({"backoffLimitPerIndex": 0, "maxFailedIndexes": 8}), "1 active, 8 failed"),
        (json!({"backoffLimitPerIndex": 0, "maxFailedIndexes": 7}), "0 active, 8 failed MaxFailedIndexesExceeded"),
        (json!({"backoffLimitPerIndex": 9}), "9 active, 8 failed"),
        (
            json!({"backoffLimitPerIndex": 9, "podFailurePolicy.rules": [on_codes("FailIndex", "In", &[1])]}),
            "1 active, 8 failed",
        ),
        (
            json!({"backoffLimitPerIndex": 0, "podFailurePolicy.rules": [on_codes("Ignore", "In", &[1])]}),
            "9 active, 0 failed",
        ),
    ] {
        let mut cell = running_job(indexed(9, fields.clone()));
        (0..8).for_each(|index| _ = exit(&mut cell, index, 1));
        assert_eq!(outcome(cell.advance(seconds(10))), expected, "{fields}");
    }
}

#[test]
fn many_indexes_that_fail_together_take_little_room_in_the_status() {
    let mut cell = running_job(indexed(60, json!({"backoffLimitPerIndex": 1})));
    running(&cell).into_iter().for_each(|pod| fail(&mut cell, pod));
    assert_eq!(status_of(cell.settle(), "Job", "work")["indexRetries"][0]["indexes"], "0-59");
}

#[test]
fn a_gang_goes_on_without_an_index_that_has_failed() {
    let (mut cell, metadata) = (cell(), json!({"name": "work", "annotations": {"omega/gang": "true"}}));
    cell.apply(&job_with(metadata, indexed(4, json!({"parallelism": 2, "backoffLimitPerIndex": 0})))).settle();
    assert_eq!(outcome(exit(&mut cell, 0, 1).advance(seconds(20))), "0 active, 1 failed FailedIndexes");
    assert_eq!(status_of(&cell, "Job", "work")["completedIndexes"], "1-3");
}

#[test]
fn a_success_policy_completes_the_job_and_stops_its_other_pods() {
    for (rules, successes) in [
        (json!([{"succeededIndexes": "0"}]), &[3, 0][..]),
        (json!([{"succeededIndexes": "0,2-3"}]), &[0, 1, 2, 3]),
        (json!([{"succeededCount": 2}]), &[4, 1]),
        (json!([{"succeededIndexes": "1-3", "succeededCount": 2}]), &[0, 1, 3]),
        (json!([{"succeededIndexes": "0"}, {"succeededCount": 2}]), &[1, 2]),
    ] {
        let mut cell = running_job(indexed(5, json!({"successPolicy.rules": rules})));
        for index in successes {
            assert!(conditions(cell.object("Job", "work")).is_empty(), "{rules} before {index}");
            exit(&mut cell, *index, 0);
        }
        assert_eq!(conditions(cell.object("Job", "work")), ["Complete"], "{rules}");
        assert_eq!((outcome(&cell).as_str(), running(&cell)), ("0 active, 0 failed SuccessPolicy", vec![]), "{rules}");
    }
}

#[test]
fn a_job_ends_only_when_its_other_pods_have_stopped_or_are_given_up() {
    let types = |cell: &TestCell| {
        let status = status_of(cell, "Job", "work");
        json!([status["conditions"][0]["type"], status["conditions"][1]["type"]])
    };
    for (code, interim, terminal) in [(0, "SuccessCriteriaMet", "Complete"), (1, "FailureTarget", "Failed")] {
        for is_silent in [false, true] {
            let mut cell = real_cell(1, 4);
            let fields = indexed(2, json!({"successPolicy.rules": [{"succeededCount": 1}], "backoffLimit": 0}));
            exit(report_pods(cell.apply(&job(fields)), |_| true), 0, code);
            assert_eq!(types(cell.advance(seconds(20))), json!(["Waiting", interim]));
            if is_silent {
                cut_off(&mut cell, "n1");
                cell.advance(seconds(310));
            } else {
                report_pods(&mut cell, |_| true);
            }
            assert_eq!((types(&cell), ever(&cell, "create")), (json!([terminal, interim]), 2));
        }
    }
}

#[test]
fn a_cron_job_that_forbids_overlap_waits_for_the_pods_of_a_failed_job() {
    let mut cell = real_cell(1, 4);
    let fields = json!({"concurrencyPolicy": "Forbid", "jobTemplate.spec.activeDeadlineSeconds": 50});
    report_pods(cell.apply(&cron_job(fields)).advance(seconds(60)), |_| true);
    assert_eq!(cell.advance(seconds(65)).state().list("Job").len(), 1);
    assert_eq!(report_pods(&mut cell, |_| true).state().list("Job").len(), 2);
}

#[test]
fn a_reason_to_fail_comes_before_the_success_policy() {
    let mut cell = running_job(indexed(2, json!({"successPolicy.rules": [{"succeededCount": 1}], "backoffLimit": 0})));
    let (winner, loser) = (pod_at(&cell, 0).name().clone(), pod_at(&cell, 1).uid());
    fail(cell.finish(&winner), loser);
    assert_eq!(outcome(cell.settle()), "0 active, 1 failed BackoffLimitExceeded");
}

#[test]
fn a_stopping_pod_is_replaced_only_if_the_replacement_policy_says_so() {
    for (fields, expected) in [
        (json!({}), "0 active, 0 failed"),
        (json!({"podReplacementPolicy": "Failed"}), "0 active, 0 failed"),
        (json!({"podReplacementPolicy": "TerminatingOrFailed"}), "1 active, 1 failed"),
    ] {
        let mut cell = real_cell(1, 4);
        let pod = running(report_pods(cell.apply(&job(fields.clone())), |_| true))[0];
        delete(&mut cell, pod);
        assert_eq!(outcome(cell.advance(seconds(20))), expected, "{fields}");
        assert_eq!(outcome(report_pods(&mut cell, |_| true).advance(seconds(20))), "1 active, 1 failed", "{fields}");
    }
}

#[test]
fn a_job_that_another_controller_manages_is_left_to_it() {
    let mut cell = running_job(json!({"managedBy": "example.com/other", "ttlSecondsAfterFinished": 5}));
    assert!(pods(&cell).is_empty() && cell.object("Job", "work").status().is_empty());
    for (kind, jobs_left) in [("Suspended", 1), ("Complete", 0)] {
        let conditions = json!([{"type": kind, "status": "True", "lastTransitionTime": format_time(cell.now())}]);
        cell.commit(Group::new().set_status(cell.object("Job", "work").uid(), json!({"conditions": conditions})))
            .unwrap();
        assert_eq!(
            cell.advance(seconds(10)).state().list("Job").len(),
            jobs_left,
            "its time to live holds all the same"
        );
    }
    assert_eq!(running(&running_job(json!({"managedBy": "kubernetes.io/job-controller"}))).len(), 1);
}

fn set_field(cell: &mut TestCell, field: &str, value: Value) {
    edit(cell, "Job", "work", |job| {
        let mut body = job.body.to_value();
        body["spec"][field] = value;
        job.body = body.into();
    });
}

#[test]
fn a_job_that_has_begun_here_is_not_abandoned() {
    let mut cell = running_job(json!({}));
    set_field(&mut cell, "managedBy", json!("example.com/other"));
    assert_eq!(outcome(exit(&mut cell, 0, 0)), "0 active, 0 failed CompletionsReached");
}

#[test]
fn a_stored_policy_that_makes_no_sense_blocks_the_job() {
    let mut cell = running_job(json!({"completions": 2}));
    set_field(&mut cell, "podFailurePolicy", json!({"rules": [{"action": "Explode"}]}));
    assert_eq!(outcome(exit(&mut cell, 0, 0)), "0 active, 0 failed InvalidSpec");
}

#[test]
fn a_manifest_is_refused_with_the_field_at_fault() {
    let failure = |rule: Value| json!({"podFailurePolicy.rules": [rule]});
    let success = |rule: Value| indexed(5, json!({"successPolicy.rules": [rule]}));
    let codes = json!({"containerName": "other", "operator": "In", "values": [1]});
    let both = json!({"action": "Count", "onExitCodes": codes, "onPodConditions": [{"type": "A"}]});
    let bounded = |most: u32, width: u32| {
        indexed(100_001, json!({"backoffLimitPerIndex": 1, "maxFailedIndexes": most, "parallelism": width}))
    };
    for (fields, expected) in [
        (failure(json!({"action": "Retry"})), "podFailurePolicy.rules[0].action"),
        (failure(json!({"action": "Count"})), "podFailurePolicy.rules[0]"),
        (failure(both), "podFailurePolicy.rules[0]"),
        (failure(on_codes("FailIndex", "In", &[1])), "podFailurePolicy.rules[0].action"),
        (failure(on_codes("Count", "In", &[0, 1])), "podFailurePolicy.rules[0].onExitCodes.values"),
        (failure(on_codes("Count", "In", &[2, 1])), "podFailurePolicy.rules[0].onExitCodes.values"),
        (failure(on_codes("Count", "NotIn", &[1, 1])), "podFailurePolicy.rules[0].onExitCodes.values"),
        (failure(on_codes("Count", "In", &[])), "podFailurePolicy.rules[0].onExitCodes.values"),
        (
            failure(json!({"action": "Count", "onExitCodes": codes})),
            "podFailurePolicy.rules[0].onExitCodes.containerName",
        ),
        (
            failure(json!({"action": "Count", "onPodConditions": [{"type": "a b"}]})),
            "podFailurePolicy.rules[0].onPodConditions[0].type",
        ),
        (json!({"podFailurePolicy.rules": vec![on_disruption("Count"); 21]}), "podFailurePolicy.rules"),
        (
            json!({"podFailurePolicy.rules": [], "template.spec.restartPolicy": "OnFailure"}),
            "template.spec.restartPolicy",
        ),
        (json!({"podFailurePolicy.rules": [], "podReplacementPolicy": "TerminatingOrFailed"}), "podReplacementPolicy"),
        (json!({"backoffLimitPerIndex": 1}), "backoffLimitPerIndex"),
        (indexed(5, json!({"maxFailedIndexes": 1})), "maxFailedIndexes"),
        (indexed(5, json!({"backoffLimitPerIndex": 1, "maxFailedIndexes": 6})), "maxFailedIndexes"),
        (bounded(10_001, 1), "maxFailedIndexes"),
        (bounded(1, 10_001), "parallelism"),
        (json!({"successPolicy.rules": [{"succeededCount": 1}]}), "successPolicy"),
        (indexed(5, json!({"successPolicy.rules": []})), "successPolicy.rules"),
        (success(json!({})), "successPolicy.rules[0]"),
        (success(json!({"succeededIndexes": "5"})), "successPolicy.rules[0].succeededIndexes"),
        (success(json!({"succeededIndexes": "2,1"})), "successPolicy.rules[0].succeededIndexes"),
        (success(json!({"succeededIndexes": "3-1"})), "successPolicy.rules[0].succeededIndexes"),
        (success(json!({"succeededCount": 6})), "successPolicy.rules[0].succeededCount"),
        (success(json!({"succeededIndexes": "0-1", "succeededCount": 3})), "successPolicy.rules[0].succeededCount"),
        (json!({"managedBy": "no-domain"}), "managedBy"),
        (json!({"selector.matchLabels.app": "test"}), "selector"),
        (json!({"selector.matchLabels.app": "test", "manualSelector": true}), "manualSelector"),
    ] {
        let error = manifest::read("f", job(fields.clone()).as_bytes(), "default").expect_err(expected).to_string();
        assert!(error.starts_with(&format!("f:1: spec.{expected}: ")), "{fields}: {error}");
    }
}
