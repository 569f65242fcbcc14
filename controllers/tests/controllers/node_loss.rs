//! Silent and tainted nodes lose their pods, and a partition loses none. The first four tests are field report 23.

use omega_core::testing::TestCell;
use omega_core::{Group, Timestamp};
use serde_json::{Value, json};

use crate::fixture::*;

/// Ten nodes with five pods each, and room for as many again.
fn busy_cell(pod_fields: Value) -> TestCell {
    let (mut cell, mut fields) = (real_cell(10, 10), pod_fields);
    let spread = json!({"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"});
    (fields["replicas"], fields["template.spec.topologySpreadConstraints"]) = (json!(50), json!([spread]));
    let state = report_pods(cell.apply(&deployment(fields)), |_| true).state();
    assert!(state.nodes().iter().all(|node| state.pods_on(node.id()).count() == 5));
    cell
}

fn tolerating(key: &str, seconds: Value) -> Value {
    json!({"template.spec.tolerations": [{"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}]})
}

fn impatient() -> Value {
    tolerating("node.kubernetes.io/unreachable", json!(0))
}

fn names(count: usize) -> impl Iterator<Item = String> {
    (1..=count).map(|number| format!("n{number}"))
}

fn heal_over_twenty_seconds(cell: &mut TestCell, count: usize) {
    names(count).for_each(|node| connect(cell.advance(seconds(20) / count as u32), &node));
    report_pods(cell.advance(seconds(600)), |_| true);
}

/// In seconds from `start`.
fn eviction_times(cell: &TestCell, start: Timestamp) -> Vec<u64> {
    let mut journal = cell.journal();
    journal.retain(|entry| entry.groups().flat_map(|group| group.steps()).any(|step| step.action == "evict"));
    journal.iter().map(|entry| entry.stamp().time().since(start).as_secs()).collect()
}

#[test]
fn a_partition_of_all_or_most_nodes_evicts_nothing_and_says_why() {
    for (count, fields) in [(10, json!({})), (10, impatient()), (7, json!({})), (7, impatient())] {
        let mut cell = busy_cell(fields);
        names(count).for_each(|node| cut_off(cell.advance(seconds(1) / 2), &node));
        let said =
            status_of(cell.advance(seconds(600)), "CellHealth", "default")["conditions"][0]["message"].to_string();
        assert!(said.contains(&format!("{count} of 10 nodes are silent, which looks like a partition")), "{said}");
        heal_over_twenty_seconds(&mut cell, count);
        assert_eq!((ever(&cell, "evict"), ever(&cell, "create")), (0, 50), "{count}");
        assert_eq!(cell.state().list("CellHealth").len(), 0);
        assert_at_rest(&mut cell);
    }
}

#[test]
fn a_node_that_does_not_return_from_a_partition_gets_a_fresh_grace_period() {
    let mut cell = busy_cell(json!({}));
    names(10).for_each(|node| cut_off(&mut cell, &node));
    let healed = cell.advance(seconds(600)).now();
    names(9).for_each(|node| connect(&mut cell, &node));
    assert_eq!(eviction_times(cell.advance(seconds(600)), healed), [300]);
}

#[test]
fn time_without_a_quorum_does_not_count() {
    let mut cell = bare_cell("");
    let controllers = cell.delete("Node", "n1").add_controllers(omega_controllers::all());
    names(3).for_each(|node| add_real_node(&mut cell, &node, 1));
    cut_off(report_pods(cell.apply(&deployment(json!({"replicas": 3}))), |_| true), "n1");
    // A controller that has no store learns nothing, and its last write is answered when the store is back.
    cell.advance(seconds(200)).hold_back(controllers, true);
    let healed = cell.advance(seconds(600)).now();
    cell.hold_back(controllers, false);
    assert_eq!(eviction_times(cell.advance(seconds(600)), healed), [300]);
}

#[test]
fn the_pods_of_one_silent_node_are_unready_soon_and_replaced_after_the_grace_period() {
    let (mut cell, ready) =
        (busy_cell(json!({})), |cell: &TestCell| status_of(cell, "Deployment", "web")["readyReplicas"].clone());
    let start = cell.now();
    cut_off(&mut cell, "n1");
    assert_eq!((ready(cell.advance(seconds(299))), ever(&cell, "evict")), (json!(45), 0));
    assert_eq!((ready(report_pods(cell.advance(seconds(1)), |_| true)), ever(&cell, "evict")), (json!(50), 5));
    assert_eq!(eviction_times(&cell, start), [300]);
    assert_at_rest(&mut cell);
}

#[test]
fn two_controllers_give_up_one_node_in_ten_seconds() {
    let mut cell = busy_cell(tolerating("node.kubernetes.io/unreachable", json!(30)));
    let start = cell.now();
    crate::fixture::start(&mut cell, "node-controller");
    names(4).for_each(|node| cut_off(&mut cell, &node));
    cell.advance(seconds(600));
    let mut times = eviction_times(&cell, start);
    times.dedup();
    assert_eq!((times, ever(&cell, "evict")), (vec![30, 40, 50, 60], 20));
}

#[test]
fn a_no_execute_taint_evicts_when_the_toleration_ends() {
    for (fields, expected) in
        [(json!({}), vec![0]), (tolerating("old", json!(90)), vec![90]), (tolerating("old", Value::Null), vec![])]
    {
        let mut cell = cell();
        let start = cell.apply(&deployment(fields)).advance(seconds(1000)).now();
        edit(&mut cell, "Node", "n1", |it| {
            it.body = json!({"spec": {"taints": [{"key": "old", "effect": "NoExecute"}]}}).into()
        });
        edit(cell.advance(seconds(60)), "Node", "n1", |node| node.labels = node.labels.with("edited", "since"));
        assert_eq!(eviction_times(cell.advance(seconds(60)), start), expected);
    }
}

#[test]
fn a_cordon_admits_only_the_pods_that_tolerate_it() {
    let mut cell = bare_cell("cpu=4");
    edit(&mut cell, "Node", "n1", |node| node.body = json!({"spec": {"unschedulable": true}}).into());
    cell.add_pod("plain").add_pod("daemon tolerate=node.kubernetes.io/unschedulable").settle();
    assert_eq!((cell.node_of("plain"), cell.node_of("daemon")), (None, Some("n1")));
    assert!(cell.commit(Group::new().place(cell.pod("plain").uid(), cell.state().nodes()[0].id())).is_err());
}
