use std::time::Duration;

use omega_client::Note;
use omega_client::testing::TestCell;
use omega_sim::{Scenario, Simulator};

use super::LeastAttained;

#[test]
fn a_new_job_replaces_a_whole_gang_once_that_has_had_its_quantum() {
    let mut cell = TestCell::new();
    cell.add_scheduler("least-attained", LeastAttained { quantum: 600 });
    cell.add_node("n1 cpu=1").add_node("n2 cpu=1").add_gang("g", 2);
    cell.add_pod("a cpu=1 gang=g").add_pod("b cpu=1 gang=g").settle();
    let new = cell.add_pod("new cpu=1").advance(Duration::from_secs(200)).pod("new");
    assert!(Note::on(cell.state(), &new).unwrap().reason.contains("no longer than its own"));
    assert!(cell.advance(Duration::from_secs(400)).node_of("new").is_some());
    assert!(cell.pod("a").stop().is_some() && cell.pod("b").stop().is_some());
}

#[test]
fn it_beats_first_come_first_served_where_jobs_resume() {
    let scenario = Scenario::parse("scenario.yaml", include_str!("../scenario.yaml"), &["seeds=1"]).unwrap();
    let simulator = Simulator::new().policy_with("least-attained", |settings: LeastAttained| settings);
    let report = simulator.run(&scenario).unwrap();
    let [ours, in_order] = [0, 1].map(|case| report.cases[case].cell);
    println!("{report}");
    assert_eq!((ours.jobs_finished, in_order.jobs_finished), (330.0, 330.0));
    assert!(ours.completion_mean_s < 0.7 * in_order.completion_mean_s, "{report}");
}
