//! The benchmarks, at a size that shows only whether they work.

use serde_json::json;

use crate::harness::{Cell, assert_says};

#[test]
fn fill_places_every_pod() {
    for flags in ["--backlog", "--scheduler service", "--members 3"] {
        let report = Cell::unstarted().json(&format!("bench fill --nodes 10 --pods 300 {flags}"));
        assert_eq!(
            (&report["placed_in_api"], &report["valid"], &report["complete"]),
            (&json!(300), &json!(true), &json!(true))
        );
        assert!(report["elections"].is_u64());
    }
}

#[test]
fn a_race_ends_exactly_full_and_gives_each_schedulers_conflicts() {
    let report = Cell::unstarted().json("bench race --nodes 5 --schedulers 4 --backlog");
    assert_eq!((&report["placed_in_api"], &report["exactly_full"]), (&json!(320), &json!(true)));
    let scores = report["by_scheduler"].as_array().unwrap();
    assert_eq!((scores.len(), scores.iter().map(|score| score["commits"].as_u64().unwrap()).sum()), (4, 320));
    assert_says(&Cell::unstarted().ok("bench race --nodes 2"), &["exactly_full true", "CONFLICT FRACTION", "batch-1"]);
}

#[test]
fn failover_ends_two_leaders_and_loses_nothing() {
    let report = Cell::unstarted().json("bench failover");
    assert_eq!((&report["members"], &report["lost_writes"], &report["valid"]), (&json!(3), &json!(0), &json!(true)));
    assert!(report["elections"].as_u64().unwrap() >= 2, "{report}");
    for field in ["acknowledged_writes", "seconds_without_writes", "hand_over_seconds"] {
        assert!(report[field].as_f64().unwrap() > 0.0, "{report}");
    }
}

#[test]
fn journal_asks_every_page_now_and_in_the_past() {
    let report = Cell::unstarted().json("bench journal --transactions 1000 --nodes 20");
    assert!(report["valid"] == true && report["transactions"].as_u64().unwrap() >= 1000, "{report}");
    let asked =
        |question: &str| report["questions"].as_array().unwrap().iter().filter(|it| it["question"] == question).count();
    assert_eq!([asked("txn show"), asked("page: cell"), asked("page: conflict")], [1, 3, 3]);
}

#[test]
fn scale_gives_both_policies_rates_and_draws_them() {
    let (folder, cell) = (tempfile::tempdir().unwrap(), Cell::unstarted());
    let plot = folder.path().join("scale.svg");
    let report = cell.json(&format!("bench scale --nodes 5,10 --plot {}", plot.display()));
    assert!(report["sizes"][1]["pods"] == 200 && report["sizes"][1]["service"].as_f64() > Some(0.0), "{report}");
    assert_says(&std::fs::read_to_string(plot).unwrap(), &["<svg", "batch", "service"]);
}

#[test]
fn every_other_workload_passes_its_audit() {
    for (workload, field, least) in [
        ("fill --nodes 10 --pods 300 --singly --schedulers 2", "placed_in_api", 300.0),
        ("fill --nodes 10 --pods 300 --restart", "restart_seconds", 0.001),
        ("fill --nodes 10 --pods 300 --backlog --limits", "apply_alone_per_second", 1.0),
        ("spread --nodes 100 --pods 200", "placed_in_api", 200.0),
        ("gang --nodes 40 --pods 4", "placed_in_api", 30.0),
        ("gang --nodes 20 --pods 4 --preempt", "evicted", 160.0),
        ("gang --nodes 20 --pods 4 --preempt --reclaim", "evicted", 160.0),
        ("queues --percent 1", "finished", 180.0),
        ("queues --shape tas --percent 1", "finished", 360.0),
        ("latency --nodes 10 --pods 5", "placed_in_api", 5.0),
        ("start --pods 2", "placed", 2.0),
        ("churn --nodes 20 --waiting 40 --schedulers 2 --seconds 2", "placed", 1.0),
        ("churn --nodes 20 --waiting 40 --schedulers 2 --seconds 1 --apart --slow", "placed", 1.0),
        ("store --clients 4 --connections 2 --seconds 1", "transactions", 4.0),
        ("idle --agents 3 --seconds 1", "agents", 3.0),
    ] {
        let report = Cell::unstarted().json(&format!("bench {workload}"));
        assert!(report["valid"] == true && report[field].as_f64() >= Some(least), "{workload}: {report}");
    }
}

#[test]
fn the_loads_of_growth_get_their_work_done() {
    let report = Cell::unstarted().json("bench growth --percent 1 --only chain,stateful-set,drain,why-placed");
    assert_eq!((&report["valid"], report["loads"].as_array().unwrap().len()), (&true.into(), 4));
    assert_eq!(Cell::unstarted().json("bench jobs --nodes 5 --jobs 4")["placed"], 60);
}
