//! Figures that others have published or computed. They need the traces in `../shared`.
//!
//! `docs/studies.md` has the whole comparisons, which take minutes in a release build. These are samples of them.

use omega_sim::{Scenario, Simulator};
use omega_skip::shared;

#[test]
fn first_come_first_served_has_the_known_waits_on_the_nasa_log() {
    let Some(log) = shared("traces/swf/NASA-iPSC-1993-3.1-cln.swf") else { return };
    let text = include_str!("../../../examples/sim/nasa.yaml");
    let scenario = Scenario::parse(log.with_file_name("nasa.yaml"), text, &[]).unwrap();
    let report = Simulator::new().run(&scenario.only(&["first-come-first-served"]).unwrap()).unwrap();
    let found = report
        .cases
        .iter()
        .map(|it| format!("{:.3} {} {}", it.cell.start_mean_s, it.cell.start_max_s, it.runs[0].seconds));
    assert_eq!(Vec::from_iter(found), ["8.005 23753 7949022", "440280.138 899109.5 4650712.5"]);
}

/// A monolith's figures do not depend on where it places, so one seed can be compared with Google's simulator.
#[test]
fn a_monolith_has_the_figures_of_googles_simulator() {
    let Some(table) = shared("reference/omega-simulator.csv") else { return };
    let scenario = Scenario::parse("paper", Scenario::PAPER, &["seeds=1", "sweep.values=[10]"]).unwrap();
    let report = Simulator::new().run(&scenario.only(&["mono-multi"]).unwrap()).unwrap();
    let mut compared = 0;
    for row in csv::Reader::from_path(table).unwrap().deserialize::<std::collections::HashMap<String, String>>() {
        let row = row.unwrap();
        let number = |column: &str| row[column].parse::<f64>().unwrap();
        if row["architecture"] == "mono-multi" && number("t_job_s") == 10.0 && number("seed") == 1.0 {
            let own = report.cases[0].schedulers[&row["class"]];
            for (column, own) in [
                ("jobs_placed", own.jobs_placed),
                ("busyness", own.busyness),
                ("wait_mean_s", own.wait_mean_s),
                ("wait_p90_s", own.wait_p90_s),
            ] {
                assert!((own / number(column) - 1.0).abs() < 0.001, "{column}: {own} against {row:?}");
            }
            compared += 1;
        }
    }
    assert_eq!(compared, 2);
}
