//! Workloads among priorities.

use omega_core::Phase;
use serde_json::json;

use crate::fixture::*;

#[test]
fn a_preempted_pod_is_replaced_and_is_no_failure_of_its_job() {
    let mut cell = bare_cell("cpu=1");
    cell.add_controllers(omega_controllers::all());
    cell.apply(&job(json!({"backoffLimit": 0}))).settle();
    let (victim, node) = (running(&cell)[0], cell.state().nodes()[0].id());
    cell.add_pod("urgent cpu=1 priority=5 duration=3s scheduler=by-hand");
    let urgent = cell.object("Pod", "urgent").uid();
    cell.commit(omega_core::Group::new().preempt(victim, urgent).place(urgent, node)).unwrap();
    cell.advance(seconds(13));

    let job = cell.object("Job", "work");
    assert_eq!((conditions(job), &job.status().to_value()["failed"]), (vec!["Complete".into()], &json!(0)));
    assert!(cell.state().object(victim).is_none());
    assert_eq!(in_phase(&cell, Phase::Succeeded).len(), 2);
}

#[test]
fn a_workload_says_that_its_priority_class_is_missing_and_goes_on_when_it_comes() {
    let mut cell = cell();
    cell.apply(&deployment(json!({"template.spec.priorityClassName": "gold"})));
    assert_at_rest(cell.advance(seconds(601)));
    assert!(cell.object("Deployment", "web").status().json().contains(r#"there is no PriorityClass \"gold\""#));

    cell.apply("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: gold}, value: 7}");
    cell.advance(seconds(1));
    assert_eq!(conditions(cell.object("Deployment", "web")), ["Available"]);
    assert_eq!((pods(&cell)[0].priority().value, cell.refusals().len()), (7, 0));
}
