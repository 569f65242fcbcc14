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

/// The logs' third field is each job's wait under EASY. `OMEGA_WHOLE_LOGS=1` compares all jobs, and not the first ones.
#[test]
fn easy_has_the_published_wait_of_each_job() {
    for (file, processors) in [("KTH-SP2", 100), ("SDSC-SP2", 128)] {
        let Some(log) = shared(&format!("traces/swf/{file}.easy.swf.gz")) else { return };
        let text = std::io::read_to_string(flate2::read::GzDecoder::new(std::fs::File::open(log).unwrap())).unwrap();
        let field = |row: &str, number: usize| row.split_whitespace().nth(number - 1).unwrap().parse::<f64>().unwrap();
        let mut rows = Vec::from_iter(text.lines().filter(|row| !row.starts_with(';') && !row.is_empty()));
        rows.sort_by_cached_key(|row| (field(row, 2) as u64, field(row, 1) as u64));
        rows.truncate(if std::env::var_os("OMEGA_WHOLE_LOGS").is_some() { usize::MAX } else { 1500 });
        let folder = crate::Folder::new();
        folder.write("log", rows.join("\n"));
        let scenario = format!(
            "{{commitLatency: 0, nodes: [{{resources: {{cpu: {processors}, pods: {processors}}}}}],
              schedulers: [{{name: easy, perPod: 0}}], workloads: [{{swf: log}}]}}"
        );
        let report = folder.run(&scenario).unwrap();

        // A job that started after the last arrival may have met jobs that were cut from the log.
        let last_arrival = field(rows[rows.len() - 1], 2);
        let jobs = rows.iter().zip(&report.cases[0].runs[0].jobs);
        let (mut ours, mut published, mut differing) = ([0.0; 2], [0.0; 2], 0);
        for (row, job) in jobs.filter(|(row, _)| field(row, 2) + field(row, 3) < last_arrival) {
            let (wait, run) = (job.start.unwrap() - job.arrival, field(row, 4));
            for (sums, wait) in [(&mut ours, wait), (&mut published, field(row, 3))] {
                *sums = [sums[0] + wait, sums[1] + ((wait + run) / run.max(10.0)).max(1.0)];
            }
            differing += usize::from(wait != field(row, 3));
        }
        println!("{file}: {differing} of {} waits differ\n{report}", rows.len());
        assert!((0..2).all(|it| (ours[it] / published[it] - 1.0).abs() < 0.01), "{file}: {ours:?}, not {published:?}");
        assert!(differing * 20 < rows.len(), "{file}: {differing} waits differ");
    }
}
