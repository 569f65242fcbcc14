use std::time::Duration;

use omega_client::testing::{FirstFit, ReadyCheck, TestCell};
use omega_client::{Stage, StopReason};

use super::Opportunistic;

const A_WHILE: Duration = Duration::from_secs(30);

fn cell() -> TestCell {
    let mut cell = TestCell::new();
    cell.add_scheduler("opportunistic", Opportunistic);
    cell.add_controllers(omega_controllers::all());
    cell
}

/// Its workers take a CPU each, and never end.
fn add_job(cell: &mut TestCell, name: &str, guaranteed: &str, parallelism: usize) {
    cell.apply(&format!(
        "
apiVersion: batch/v1
kind: Job
metadata: {{name: {name}, annotations: {{example.com/guaranteed-workers: '{guaranteed}'}}}}
spec:
  completions: 1000
  parallelism: {parallelism}
  template:
    spec:
      schedulerName: opportunistic
      restartPolicy: Never
      containers: [{{name: work, image: work, resources: {{requests: {{cpu: 1}}}}}}]"
    ));
}

/// Two nodes of 10 CPUs, with 10 workers on the first and 2 on the second, of which 4 are guaranteed.
fn lent_out() -> TestCell {
    let mut cell = cell();
    add_job(cell.add_node("n1 cpu=10").add_node("n2 cpu=10"), "job", "4", 20);
    assert_eq!(workers(cell.settle(), "job"), 12);
    cell
}

fn workers(cell: &TestCell, job: &str) -> usize {
    cell.state().children(cell.object("Job", job).uid()).count(Stage::Ready)
}

fn loans_ended(cell: &TestCell) -> usize {
    let journal = cell.journal();
    let steps = journal.iter().flat_map(|entry| entry.groups()).flat_map(|group| group.steps());
    steps.filter(|step| step.action == "evict" && step.stop().unwrap().reason == StopReason::Rebalanced).count()
}

#[test]
fn lends_up_to_the_caps() {
    for (case, cpus, guaranteed, parallelism, expected) in [
        ("all that it can use", 100, "2", 5, 5),
        ("four times its guarantee", 100, "2", 20, 8),
        ("60% of the cell", 10, "2", 20, 6),
        ("the guarantee is not capped", 10, "9", 20, 9),
        ("no number", 10, "many", 20, 10),
    ] {
        let mut cell = cell();
        add_job(cell.add_node(&format!("n1 cpu={cpus}")), "job", guaranteed, parallelism);
        assert_eq!(workers(cell.settle(), "job"), expected, "{case}");
    }
}

#[test]
fn jobs_grow_in_step_with_their_guarantees() {
    let mut cell = cell();
    add_job(&mut cell, "small", "2", 20);
    add_job(&mut cell, "large", "4", 20);
    cell.settle().add_node("n1 cpu=20").settle();
    assert_eq!((workers(&cell, "small"), workers(&cell, "large")), (4, 8));
}

#[test]
fn ends_only_the_loans_that_are_in_the_way() {
    for (case, pods, expected) in [
        ("it fits as it is", &["cpu=8"][..], 0),
        ("the cheaper node", &["cpu=9"], 1),
        ("two cannot count on the same room", &["cpu=8", "cpu=3"], 3),
        ("it can never fit", &["cpu=11"], 0),
        ("the guarantee stays", &["cpu=10", "cpu=10"], 2),
        ("a gang", &["cpu=5 gang=g", "cpu=5 gang=g"], 2),
        ("a gang that cannot start", &["cpu=10 gang=g", "cpu=10 gang=g"], 0),
    ] {
        let mut cell = lent_out();
        cell.add_gang("g", 2);
        for (index, settings) in pods.iter().enumerate() {
            cell.add_pod(&format!("p{index} scheduler=other {settings}"));
        }
        assert_eq!(loans_ended(cell.advance(A_WHILE)), expected, "{case}");
    }
}

#[test]
fn room_that_was_given_back_waits_for_a_slow_scheduler_and_is_lent_again_afterwards() {
    let mut cell = lent_out();
    cell.add_pod("urgent scheduler=slow cpu=10").advance(A_WHILE);
    assert_eq!((workers(&cell, "job"), loans_ended(&cell)), (10, 2));

    cell.add_scheduler("slow", FirstFit);
    assert_eq!(cell.settle().node_of("urgent"), Some("n2"));

    cell.finish("urgent").settle();
    assert_eq!((workers(&cell, "job"), loans_ended(&cell)), (12, 2));
}

#[test]
fn a_new_job_gets_its_guarantee_from_the_loans_of_another() {
    let mut cell = lent_out();
    add_job(&mut cell, "new", "11", 11);
    cell.settle();
    assert_eq!((workers(&cell, "job"), workers(&cell, "new")), (9, 11));
}

#[test]
fn the_manifests_do_what_they_say() {
    let mut cell = cell();
    cell.add_scheduler("service", FirstFit);
    assert_eq!(workers(cell.apply(include_str!("../try.yaml")).settle(), "crunch"), 6);
    cell.apply(include_str!("../urgent.yaml")).advance(A_WHILE);
    assert_eq!((cell.node_of("urgent"), workers(&cell, "crunch")), (Some("idle-2"), 5));
}

#[test]
fn is_ready() {
    ReadyCheck::new("opportunistic", || Opportunistic).assert_passes();
}

#[test]
fn is_ready_with_loans_to_end() {
    let with_a_job = |cell: &mut TestCell| {
        cell.add_controllers(omega_controllers::all());
        add_job(cell, "job", "3", 12);
    };
    ReadyCheck::new("opportunistic", || Opportunistic).prepare(with_a_job).allow_waiting().assert_passes();
}
