//! Gangs, and the room that is held for them.

use std::time::Duration;

use omega_client::testing::TestCell;
use omega_client::{Misfit, Object};

use crate::fixture::*;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn rival_gangs_run_whole_and_one_after_the_other() {
    for seed in 0..SEEDS {
        let mut cell = cell_of(seed, &[(2, "cpu=32 nvidia.com/gpu=8")]);
        let gangs = [("huge", 17, "batch"), ("x", 10, "batch"), ("y", 10, "service")];
        gangs.iter().for_each(|(name, size, _)| add_gang(&mut cell, name, *size));
        for member in 0..17 {
            for (name, _, scheduler) in gangs.iter().filter(|(_, size, _)| member < *size) {
                add_replicas(
                    &mut cell,
                    name,
                    1,
                    &format!("nvidia.com/gpu=1 gang={name} scheduler={scheduler} duration=1m"),
                );
            }
            cell.settle();
        }
        let (first, second) = if placed(&cell, "x") > 0 { ("x", "y") } else { ("y", "x") };
        assert_eq!([first, second, "huge"].map(|it| placed(cell.advance(10 * SECOND), it)), [10, 0, 0], "seed {seed}");
        finish(&mut cell, first);
        assert_eq!([second, "huge"].map(|it| placed(cell.advance(10 * SECOND), it)), [10, 0], "seed {seed}");

        for gang in [first, second] {
            let revisions =
                Vec::from_iter(replicas(&cell, gang).iter().map(|it| it.placement().unwrap().stamp.revision()));
            assert_eq!(revisions, [revisions[0]; 10], "seed {seed}");
        }
        assert!(replicas(&cell, "huge").iter().all(|member| member.hold().is_none()), "seed {seed}");
    }
}

#[test]
fn a_gang_of_unlike_members_is_fitted_in_without_evictions() {
    for scheduler in BOTH {
        for seed in 0..SEEDS {
            let mut cell = cell_of(seed, &[(2, "cpu=6"), (1, "cpu=2")]);
            cell.add_pod("low cpu=2 priority=-1 node=n2");
            add_gang(&mut cell, "g", 5);
            for cpu in [2, 2, 2, 3, 3] {
                add_replicas(&mut cell, "g", 1, &format!("cpu={cpu} gang=g scheduler={scheduler}"));
            }
            let found = (placed(cell.settle(), "g"), cell.object("Pod", "low").is_active());
            assert_eq!(found, (5, true), "{scheduler}, seed {seed}");
        }
    }
}

#[test]
fn a_gang_evicts_only_if_it_then_starts() {
    for scheduler in BOTH {
        for (size, expected) in [(2, (2, 0)), (3, (0, 2))] {
            let mut cell = cell_of(0, &[(2, "cpu=4")]);
            add_replicas(&mut cell, "low", 2, "cpu=4");
            add_gang(cell.settle(), "g", size);
            add_replicas(&mut cell, "g", size, &format!("cpu=4 gang=g priority=1 scheduler={scheduler}"));
            assert_eq!((placed(cell.settle(), "g"), placed(&cell, "low")), expected, "{scheduler}, {size} members");
        }
    }
}

/// One second of an endless stream of jobs that take a CPU for a minute. One joins the queue every three seconds.
fn stream(cell: &mut TestCell, second: u64, scheduler: &str) {
    if second.is_multiple_of(3) {
        add_replicas(cell, "stream", 1, &format!("cpu=1 duration=60s scheduler={scheduler}"));
    }
    let is_over = |job: &&Object| {
        job.is_active() && job.placement().is_some_and(|it| it.stamp.time() + 60 * SECOND <= cell.now())
    };
    let over = Vec::from_iter(replicas(cell, "stream").into_iter().filter(is_over).map(|job| job.name().clone()));
    over.iter().for_each(|job| _ = cell.finish(job));
    cell.advance(SECOND);
}

#[test]
fn a_stream_of_small_jobs_does_not_starve_a_gang() {
    for (scheduler, streamer) in BOTH.into_iter().flat_map(|it| BOTH.map(|streamer| (it, streamer))) {
        for arrival in [50, 70, 107] {
            let case = format!("gang on {scheduler} at {arrival} s, stream on {streamer}");
            let mut cell = cell_of(arrival, &[(4, "cpu=4")]);
            (0..arrival).for_each(|second| stream(&mut cell, second, streamer));
            assert_eq!(placed(&cell, "stream"), 16, "{case}");
            add_gang(&mut cell, "g", 4);
            add_replicas(&mut cell, "g", 4, &format!("cpu=4 gang=g priority=10 preempt=never scheduler={scheduler}"));

            let mut was_held_back = false;
            let has_started = (arrival..arrival + 5 + 2 * 60).any(|second| {
                stream(&mut cell, second, streamer);
                let state = cell.state();
                let job = replicas(&cell, "stream").last().and_then(|job| state.pod(job.uid())).unwrap();
                let mut misfits = state.nodes().iter().flat_map(|node| state.misfits(job.class(), node));
                was_held_back |= misfits.any(|it| matches!(it, Misfit::Held { claimant, .. } if claimant.name == "g"));
                placed(&cell, "g") == 4
            });
            // `batch` keeps the room from its own pods by its plan, and not by the rules.
            assert_eq!((has_started, was_held_back), (true, (scheduler, streamer) != ("batch", "batch")), "{case}");
            assert!(replicas(&cell, "stream").iter().all(|job| job.stop().is_none()), "{case}");
        }
    }
}

#[test]
fn after_a_hold_the_others_get_as_long_as_it_took() {
    for scheduler in BOTH {
        for (priority, pause, holds) in [(0, 60, false), (0, 110, true), (1, 60, true)] {
            let (mut cell, large) = (cell_of(0, &[(1, "cpu=2")]), format!("cpu=2 duration=1h scheduler={scheduler}"));
            cell.add_pod("a cpu=1 duration=1h node=n0").add_pod("b cpu=1 duration=1h node=n0");
            cell.add_pod(&format!("first {large}")).advance(10 * SECOND).finish("a").advance(100 * SECOND);
            cell.finish("b").settle().finish("first");
            cell.add_pod("c cpu=1 duration=1h node=n0").add_pod("d cpu=1 duration=1h node=n0");
            cell.add_pod(&format!("second {large} priority={priority} preempt=never")).advance(pause * SECOND);
            let found = cell.finish("c").settle().pod("second").held_node().is_some();
            assert_eq!(found, holds, "{scheduler}, priority {priority}, after {pause} s");
        }
    }
}

#[test]
fn small_pods_backfill_the_room_that_is_not_held() {
    for scheduler in BOTH {
        let mut cell = cell_of(0, &[(2, "cpu=4")]);
        for (pod, node) in [("a", "n0"), ("b", "n0"), ("c", "n1"), ("d", "n1")] {
            cell.add_pod(&format!("{pod} cpu=2 duration=1h node={node}"));
        }
        cell.add_pod(&format!("large cpu=4 scheduler={scheduler}")).advance(10 * SECOND).finish("a").settle();
        assert_eq!(cell.object("Pod", "large").held_node(), cell.state().node_named("n0").map(|node| node.id()));

        add_replicas(&mut cell, "small", 4, &format!("cpu=1 scheduler={scheduler}"));
        cell.settle().finish("c").settle();
        assert_eq!(["n0", "n1"].map(|node| placed_on(&cell, "small", HOST, node)), [0, 2], "{scheduler}");
        assert_eq!(cell.finish("b").settle().node_of("large"), Some("n0"), "{scheduler}");
    }
}
