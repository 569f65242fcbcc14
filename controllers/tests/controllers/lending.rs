//! Fake nodes lend what their pods' curves leave unused, and the built-in schedulers place borrowers there.

use omega_core::runtime::records_of;
use omega_core::testing::{TestCell, pod};
use omega_core::{Draft, Group, kind};
use serde_json::json;

use crate::fixture::{add_real_node, bare_cell, job, jump, seconds};

/// The production pod `web` asks for all of `n1`.
fn full_cell(curve: &str) -> TestCell {
    let (mut cell, mut web) = (bare_cell("cpu=8"), pod("web cpu=8 priority=production"));
    cell.add_controllers(omega_controllers::all());
    web.annotations = web.annotations.with("omega/fake-usage", curve);
    cell.commit(Group::new().create(web)).unwrap();
    cell
}

fn node_writes(cell: &TestCell) -> usize {
    records_of(cell).iter().flat_map(|record| record.effects()).filter(|effect| effect.key.kind == kind::NODE).count()
}

#[test]
fn a_borrower_starts_after_the_delay_and_goes_when_the_lender_grows() {
    for scheduler in ["batch", "service"] {
        let mut cell = full_cell("cpu=1 for 20m, cpu=4 for 1m, cpu=8");
        cell.settle().add_pod(&format!("low cpu=3 priority=-1 scheduler={scheduler} @omega/borrow=true"));
        cell.add_pod(&format!("high cpu=2 scheduler={scheduler} @omega/borrow=true")).add_pod("plain cpu=1");
        let placed = |cell: &TestCell| {
            let on_node = cell.state().pods_on(cell.state().nodes()[0].id());
            Vec::from_iter(on_node.map(|pod| pod.name().as_str())).join(" ")
        };
        assert_eq!(placed(cell.advance(seconds(300))), "web", "{scheduler}");
        assert_eq!(placed(cell.advance(seconds(895))), "web low high", "{scheduler}");
        assert_eq!(placed(cell.advance(seconds(15))), "web high", "{scheduler}");
        assert_eq!(placed(cell.advance(seconds(60))), "web", "{scheduler}");
        assert!(cell.pod("web").is_ready() && cell.refusals().is_empty(), "{:?}", cell.refusals());
    }
}

#[test]
fn a_job_of_borrowers_outlasts_its_evictions() {
    let mut cell = full_cell("cpu=1 for 10m, cpu=8 for 1m, cpu=1");
    let template = json!({
        "backoffLimit": 0,
        "template.metadata.labels.omega/borrow": "true",
        "template.metadata.annotations.omega/fake-duration": "10m",
    });
    cell.settle().apply(&job(template));
    assert!(cell.advance(seconds(1200)).object("Job", "work").status().to_value()["succeeded"] != 1);
    assert_eq!(cell.advance(seconds(200)).object("Job", "work").status().to_value()["succeeded"], 1);
}

#[test]
fn nodes_are_written_only_while_somebody_borrows() {
    let mut cell = full_cell("cpu=1 for 10m, cpu=7 for 10m, repeat");
    add_real_node(cell.settle(), "real", 1);
    let asked = |cell: &TestCell| cell.state().nodes().iter().filter(|node| node.lends_after().is_some()).count();
    assert_eq!(node_writes(cell.advance(seconds(3600))), 2, "they were created");

    assert_eq!(asked(cell.add_pod("a cpu=99 @omega/borrow=true").advance(seconds(600))), 2);
    assert_eq!(asked(cell.delete("Pod", "a").advance(seconds(1199))), 2);
    assert_eq!(asked(cell.advance(seconds(1))), 0);
    let writes = node_writes(&cell);
    assert_eq!(node_writes(cell.advance(seconds(3600))), writes);
}

#[test]
fn a_large_cell_that_is_full_by_requests_takes_borrowers() {
    let mut cell = full_cell("cpu=1");
    for index in 2..=300 {
        cell.add_node(&format!("n{index} cpu=1")).add_pod(&format!("p{index} cpu=1 node=n{index}"));
    }
    cell.apply("{apiVersion: omega/v1, kind: CellConfig, metadata: {name: default}, spec: {reclaimAfterSeconds: 10}}");
    cell.settle().add_pod("a cpu=2 scheduler=batch @omega/borrow=true").add_pod("b cpu=2 @omega/borrow=true");
    cell.advance(seconds(30));
    assert_eq!([cell.node_of("a"), cell.node_of("b")], [Some("n1"); 2]);
}

#[test]
fn a_pod_that_was_placed_while_the_clock_was_ahead_lends_after_the_usual_delay() {
    let mut cell = full_cell("cpu=1");
    let mut again = Draft::from(cell.object("Pod", "web"));
    again.node = Some("n1".into());
    jump(cell.delete("Pod", "web"), |cell| {
        cell.commit(Group::new().create(again)).unwrap();
        cell.add_pod("low cpu=3 @omega/borrow=true");
    });
    assert_eq!([300, 900].map(|wait| cell.advance(seconds(wait)).node_of("low").is_some()), [false, true]);
}
