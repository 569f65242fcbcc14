//! Usage models, and what borrowers gain and lose.

use omega_sim::Figures;

use crate::run;

const EXAMPLE: &str = include_str!("../../../examples/sim/reclamation.yaml");
/// The example at half its size, for half its time.
const SMALLER: [&str; 5] = [
    "seeds=1",
    "until=2h",
    "nodes[0].count=10",
    "workloads[0].synthetic.jobs=8",
    "workloads[1].synthetic.gap={exponential: 40s}",
];

fn cells(scenario: &str, settings: &[&str]) -> Vec<Figures> {
    let report = run(scenario, settings);
    assert_eq!(report.warnings, [""; 0]);
    report.cases.iter().map(|case| case.cell).collect()
}

#[test]
fn a_fifth_of_the_work_runs_in_reclaimed_room_and_no_production_pod_is_evicted() {
    let [without, with] = cells(EXAMPLE, &SMALLER)[..] else { panic!("the example has two variants") };
    assert_eq!([without.reclaimed_work, without.borrowers_evicted, without.reports_per_node_hour], [0.0; 3]);
    assert!(with.reclaimed_work >= 0.2 && with.production_evicted == 0.0, "{with:?}");
    assert!(with.borrowers_evicted > 0.0, "the model never takes anything back");
    assert!(with.jobs_placed > 1.3 * without.jobs_placed && with.lost_work < 0.1, "{with:?} against {without:?}");
}

#[test]
fn one_loan_gives_exact_figures() {
    // The borrower runs from when the service has decayed, and is evicted by the surge at 1,000 s.
    let scenario = "
until: 1090s
reclamation: {after: 1s}
nodes: [{resources: {cpu: 4, memory: 4Gi}}]
schedulers: [{name: batch}]
workloads:
  - priority: 1000000000
    synthetic: {jobs: 1, gap: 0, requests: {cpu: 4, memory: 2Gi}}
    usage: {cpu: 0.25, memory: 0.5, surges: {gap: 1000s, for: 1h}}
  - {borrows: true, at: 95s, synthetic: {jobs: 1, gap: 0, requests: {cpu: 2}}}
";
    let it = cells(scenario, &[])[0];
    // Of 110 readings, all but the first find the service. The node lends at 110 s, so 89 find the borrower.
    assert_eq!(it.reclaimed_work, 89.0 * 2.0 / (109.0 * 4.0 + 89.0 * 2.0));
    assert!((it.lost_work - it.reclaimed_work).abs() < 1e-3, "{it:?}");
    assert_eq!([it.borrowers_evicted, it.production_evicted, it.cpu_overruns], [1.0, 0.0, 1.0 / 110.0]);

    // Only a production pod that outgrows the node by itself is evicted.
    let greedy = cells(scenario, &["workloads[0].usage.memory=2.5"])[0];
    assert!(greedy.production_evicted > 0.0 && greedy.memory_overruns > 0.0, "{greedy:?}");
}
