//! When `batch` starts its jobs: the order, the room that it keeps, backfilling, and the holds that it publishes.

use std::time::Duration;

use omega_client::testing::{TestCell, pod};
use omega_client::{Group, MAINTENANCE_ANNOTATION, Object, SchedulerOptions, format_time};
use omega_schedulers::Batch;

use crate::fixture::*;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

/// Returns the names among `pods` that have a node.
fn started<'a>(cell: &TestCell, pods: &[&'a str]) -> Vec<&'a str> {
    pods.iter().copied().filter(|pod| cell.node_of(pod).is_some()).collect()
}

fn held_node<'a>(cell: &'a TestCell, pod: &str) -> Option<&'a str> {
    cell.pod(pod).held_node().and_then(|node| cell.state().node(node)).map(|node| node.name().as_str())
}

/// A node of 8 CPUs with half of them taken for an hour, and a waiting pod `large` with these settings.
fn with_head(large: &str) -> TestCell {
    let mut cell = cell_of(0, &[(1, "cpu=8")]);
    cell.add_pod("running cpu=4 limit=1h grace=0 node=n0").add_pod(&format!("large limit=10s {large}")).settle();
    cell
}

#[test]
fn short_and_small_jobs_go_first_within_a_priority() {
    for (case, older, newer, expected) in [
        ("a shorter limit", "cpu=4 limit=1h", "cpu=4 limit=1m", "newer"),
        ("a shorter estimate", "cpu=4 limit=1h estimate=30m", "cpu=4 limit=1h estimate=1m", "newer"),
        ("smaller", "cpu=4 limit=1h", "cpu=1 limit=1h", "newer"),
        ("alike", "cpu=4 limit=1h", "cpu=4 limit=1h", "older"),
        ("pods that never end", "cpu=4", "cpu=1", "older"),
        ("priority comes first", "cpu=4 limit=1h priority=1", "cpu=1 limit=1m", "older"),
    ] {
        let mut cell = cell_of(0, &[(1, "cpu=4")]);
        cell.add_pod(&format!("older {older}")).add_pod(&format!("newer {newer}")).settle();
        assert_eq!(started(&cell, &["older", "newer"]), [expected], "{case}");
    }
}

#[test]
fn a_burst_that_fits_goes_by_age_although_another_job_is_blocked() {
    let mut cell = cell_of(0, &[(1, "cpu=100")]);
    cell.add_pod("huge cpu=101 limit=1h").settle().add_pod("long cpu=20 limit=9h");
    add_replicas(&mut cell, "short", 80, "cpu=1 limit=1m scheduler=batch");
    let journal = cell.settle().journal();
    let rounds = journal.iter().filter(|entry| entry.round().is_some());
    let first = rounds.flat_map(|entry| entry.groups().flat_map(|group| group.steps())).next().unwrap();
    assert_eq!((first.object.unwrap().name.as_str(), placed(&cell, "short")), ("long", 80));
}

#[test]
fn a_job_takes_kept_room_only_if_it_will_be_gone_in_time() {
    for (case, large, later, starts) in [
        ("a short limit", "cpu=8", "cpu=2 limit=50m", true),
        ("a long limit", "cpu=8", "cpu=2 limit=65m", false),
        ("a long limit and a short estimate", "cpu=8", "cpu=2 limit=9h estimate=50m", true),
        ("no end", "cpu=8", "cpu=2", false),
        ("room that the head does not need", "cpu=6", "cpu=2", true),
        ("more than that", "cpu=6", "cpu=3 limit=9h", false),
        ("a higher priority", "cpu=8", "cpu=2 priority=1 preempt=never", true),
        ("a head that can never fit", "cpu=9", "cpu=2", true),
    ] {
        let mut cell = with_head(large);
        assert_eq!(cell.add_pod(&format!("later {later}")).settle().node_of("later").is_some(), starts, "{case}");
    }
}

#[test]
fn room_that_the_head_does_not_need_is_given_only_once() {
    let mut cell = with_head("cpu=6");
    add_replicas(&mut cell, "long", 4, "cpu=1 limit=9h scheduler=batch");
    assert_eq!(placed(cell.settle(), "long"), 2);
    assert_eq!(cell.finish("running").settle().node_of("large"), Some("n0"));
}

#[test]
fn a_deferred_job_starts_when_the_head_goes_away() {
    for waited in [Duration::ZERO, MINUTE] {
        let mut cell = with_head("cpu=8");
        assert_eq!(cell.add_pod("long cpu=2 limit=9h").advance(waited).node_of("long"), None);
        assert_eq!(cell.delete("Pod", "large").settle().node_of("long"), Some("n0"), "after {waited:?}");
    }
}

#[test]
fn a_gang_is_tried_again_when_its_last_member_arrives() {
    let mut cell = with_head("cpu=6");
    cell.add_gang("g", 2).add_pod("a cpu=1 gang=g limit=9h").advance(MINUTE);
    assert_eq!(started(cell.add_pod("b cpu=1 gang=g limit=9h").settle(), &["a", "b"]), ["a", "b"]);
}

#[test]
fn run_times_are_learned_for_each_namespace_even_from_before_the_start() {
    for restarts in [false, true] {
        let mut cell = TestCell::new();
        let scheduler = cell.add_scheduler("batch", Batch::default());
        cell.add_node("n0 cpu=8");
        for index in 0..8 {
            let name = format!("quick/earlier{index}");
            cell.add_pod(&format!("{name} cpu=2 limit=2h")).advance(MINUTE).finish(&name).settle();
        }
        if restarts {
            cell.stop(scheduler).add_scheduler("batch", Batch::default());
        }
        cell.add_pod("busy/running cpu=4 limit=1h node=n0").add_pod("large cpu=8 limit=10s").settle();
        cell.add_pod("other/next cpu=2 limit=2h").add_pod("quick/next cpu=2 limit=2h").settle();
        assert_eq!(started(&cell, &["other/next", "quick/next"]), ["quick/next"], "restarts: {restarts}");
    }
}

#[test]
fn a_large_job_starts_although_short_ones_never_stop_coming() {
    for (case, small) in
        [("honest", "limit=60s"), ("wrong estimates", "estimate=1s"), ("nothing stated", "duration=60s")]
    {
        let mut cell = cell_of(0, &[(1, "cpu=4")]);
        let has_started = (0..400).any(|step| {
            cell.add_pod(&format!("stream/small{step} cpu=1 {small}"));
            if step == 5 {
                cell.add_pod("large cpu=4 limit=10m");
            }
            let is_over = |pod: &&Object| {
                pod.is_active() && pod.placement().is_some_and(|at| at.stamp.time() + MINUTE <= cell.now())
            };
            let over = Vec::from_iter(cell.state().list("Pod").into_iter().filter(is_over).map(|it| it.name().clone()));
            over.iter().for_each(|name| _ = cell.finish(&format!("stream/{name}")));
            cell.advance(13 * SECOND);
            step >= 5 && cell.node_of("large").is_some()
        });
        assert!(has_started, "{case}");
    }
}

#[test]
fn weights_hold_against_a_namespace_with_shorter_and_older_jobs() {
    let mut cell = cell_of(0, &[(1, "cpu=8")]);
    cell.apply("{apiVersion: v1, kind: Namespace, metadata: {name: heavy, annotations: {omega/weight: '3'}}}");
    cell.add_pod("running cpu=8 limit=9h node=n0");
    (0..20).for_each(|index| _ = cell.add_pod(&format!("light/p{index} cpu=1 limit=10s")));
    cell.advance(HOUR);
    (0..20).for_each(|index| _ = cell.add_pod(&format!("heavy/p{index} cpu=1 limit=1h")));
    cell.settle().finish("running").settle();
    assert_eq!(["light", "heavy"].map(|namespace| cell.state().used_by(namespace).pods), [2, 6]);
}

#[test]
fn the_head_publishes_a_hold_that_rivals_fill_only_by_limit() {
    let mut cell = with_head("cpu=8");
    let end = cell.pod("running").latest_end();
    let hold = cell.advance(6 * SECOND).pod("large").hold().cloned().expect("a hold");
    assert_eq!((hold.start, hold.expected), (end, end));
    cell.add_pod("long cpu=2 limit=9h estimate=1m scheduler=service");
    cell.add_pod("short cpu=2 limit=10m scheduler=service").settle();
    assert_eq!(started(&cell, &["long", "short"]), ["short"]);
}

#[test]
fn a_hold_that_limits_back_lasts_for_days() {
    let mut cell = cell_of(0, &[(1, "cpu=8")]);
    cell.add_pod("running cpu=4 limit=72h node=n0").add_pod("large cpu=8 limit=1h");
    assert!((0..71).all(|_| held_node(cell.advance(HOUR), "large").is_some()));
}

#[test]
fn a_cell_at_rest_has_few_rounds_and_writes() {
    for running in ["limit=9h", "duration=9h"] {
        let mut cell = TestCell::new();
        let scheduler = cell.add_scheduler("batch", Batch::default());
        cell.add_node("n0 cpu=8").add_pod(&format!("running cpu=4 {running} node=n0"));
        cell.add_pod("large cpu=8 limit=10s").add_pod("deferred cpu=1").add_pod("huge cpu=9").advance(10 * MINUTE);
        let before = (cell.state().revision(), cell.report(scheduler).rounds);
        cell.advance(HOUR);
        assert_eq!((cell.state().revision(), cell.node_of("deferred")), (before.0, None), "{running}");
        assert!(cell.report(scheduler).rounds - before.1 <= 4, "{running}");
    }
}

#[test]
fn room_is_kept_on_the_node_that_is_free_first_among_those_that_could_take_the_job() {
    let soon = format_time(TestCell::new().now() + 30 * MINUTE);
    let window = format!("cpu=4 @pool=a #{MAINTENANCE_ANNOTATION}={soon}");
    let nodes = ["cpu=4 @pool=a", "cpu=4 @pool=a", "cpu=4 @pool=b", "cpu=4 @pool=a", &window];
    let mut cell = cell_of(0, &nodes.map(|node| (1, node)));
    for (index, end) in ["limit=3h", "limit=2h", "limit=1h", "", "limit=20m"].into_iter().enumerate() {
        cell.add_pod(&format!("running{index} cpu=2 {end} node=n{index}"));
    }
    cell.add_pod("large cpu=4 limit=20m ?pool=a");
    assert_eq!(held_node(cell.advance(6 * SECOND), "large"), Some("n1"));
    add_replicas(&mut cell, "long", 9, "cpu=1 limit=9h scheduler=batch");
    assert_eq!(["n0", "n1"].map(|node| placed_on(cell.settle(), "long", HOST, node)), [2, 0]);
}

#[test]
fn a_gang_keeps_room_in_one_rack() {
    let mut cell = cell_of(0, &[(2, "cpu=4 @rack=a"), (2, "cpu=4 @rack=b")]);
    for (index, limit) in ["1h", "4h", "2h", "3h"].into_iter().enumerate() {
        cell.add_pod(&format!("running{index} cpu=2 limit={limit} node=n{index}"));
    }
    add_gang(&mut cell, "g", 2);
    add_replicas(&mut cell, "g", 2, "cpu=4 gang=g require=rack limit=10s scheduler=batch");
    add_replicas(&mut cell, "long", 8, "cpu=1 limit=9h scheduler=batch");
    cell.advance(6 * SECOND);
    assert_eq!(["a", "b"].map(|rack| placed_on(&cell, "long", "rack", rack)), [4, 0]);
    let held = replicas(&cell, "g").into_iter().filter_map(|member| cell.state().node(member.held_node()?));
    assert_eq!(Vec::from_iter(held.map(|node| node.labels().get("rack"))), [Some("b"); 2]);
    assert_eq!(placed(cell.finish("running2").finish("running3").settle(), "g"), 2);
}

#[test]
fn no_room_is_kept_for_a_gang_that_its_quota_forbids() {
    let mut cell = cell_of(0, &[(1, "cpu=8")]);
    cell.apply("{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {requests.cpu: 6}}}");
    add_gang(cell.add_pod("other/running cpu=4 limit=1h node=n0"), "g", 2);
    add_replicas(&mut cell, "g", 2, "cpu=4 gang=g limit=10s scheduler=batch");
    assert_eq!(cell.settle().add_pod("other/long cpu=2 limit=9h").settle().node_of("other/long"), Some("n0"));
}

#[test]
fn a_later_job_preempts_only_on_nodes_whose_room_is_not_kept() {
    let mut cell = cell_of(0, &[(1, "cpu=8"), (1, "cpu=2")]);
    cell.add_pod("running cpu=4 limit=1h priority=5 node=n0").add_pod("lowest cpu=2 limit=1h priority=-1 node=n0");
    cell.add_pod("low cpu=2 node=n1").add_pod("large cpu=8 limit=10s priority=5").settle();
    cell.add_pod("long cpu=2 limit=9h priority=5").settle();
    assert_eq!((cell.node_of("long"), cell.pod("lowest").is_active()), (Some("n1"), true));
    assert!(cell.refusals().is_empty());
}

#[test]
fn instances_that_share_the_jobs_respect_each_others_holds() {
    let (mut cell, mut options) = (TestCell::new(), SchedulerOptions::default());
    options.share = true;
    (0..3).for_each(|_| _ = cell.add_instance("batch", Batch::default(), options));
    cell.add_node("n0 cpu=8").add_pod("running cpu=4 limit=1h node=n0").add_pod("large cpu=8 limit=10s");
    cell.advance(6 * SECOND);
    (0..9).for_each(|index| _ = cell.add_pod(&format!("long{index} cpu=1 limit=9h")));
    assert_eq!(cell.advance(MINUTE).state().nodes()[0].used().pods, 1);
    assert_eq!(cell.add_pod("short cpu=1 limit=1m").settle().node_of("short"), Some("n0"));
    assert_eq!(cell.finish("short").finish("running").settle().node_of("large"), Some("n0"));
}

#[test]
fn a_broken_gang_goes_first_and_holds_room_at_once() {
    for scheduler in BOTH {
        let mut cell = cell_of(0, &[(3, "cpu=1")]);
        let member = |name| format!("{name} cpu=1 gang=g limit=9h scheduler={scheduler}");
        cell.add_gang("g", 2).add_pod(&member("a")).add_pod(&member("b")).settle();
        cell.add_pod(&format!("running cpu=1 limit=1h scheduler={scheduler}")).settle();
        let (lost, running) = (cell.node_of("b").unwrap().to_owned(), cell.node_of("running").unwrap().to_owned());
        cell.add_pod(&format!("older cpu=1 limit=10s scheduler={scheduler}")).settle();
        cell.delete("Node", &lost).delete("Pod", "b").add_pod(&member("c")).advance(3 * SECOND);
        assert_eq!(held_node(&cell, "c"), Some(running.as_str()), "{scheduler}");
        assert_eq!(started(cell.add_node("new cpu=1").settle(), &["older", "c"]), ["c"], "{scheduler}");
    }
}

#[test]
fn a_pod_that_is_tied_to_a_node_goes_before_older_ones() {
    for scheduler in BOTH {
        let mut cell = cell_of(0, &[(1, "cpu=1")]);
        cell.add_pod(&format!("older cpu=1 limit=10s scheduler={scheduler}"));
        // A pod that is created with a node has that as its target.
        cell.commit(Group::new().create(pod(&format!("tied cpu=1 node=n0 scheduler={scheduler}")))).unwrap();
        assert_eq!(started(cell.settle(), &["older", "tied"]), ["tied"], "{scheduler}");
    }
}

#[test]
fn the_best_of_many_distinct_jobs_goes_first() {
    let mut cell = cell_of(0, &[(1, "cpu=1")]);
    cell.add_pod("running cpu=1 limit=1h node=n0");
    (0..1500).for_each(|index| _ = cell.add_pod(&format!("job{index} cpu=1 limit={}s", 9000 - index)));
    assert_eq!(held_node(cell.advance(10 * SECOND), "job1499"), Some("n0"));
    assert_eq!(cell.finish("running").settle().node_of("job1499"), Some("n0"));
    assert_eq!(cell.finish("job1499").settle().node_of("job1498"), Some("n0"));
}
