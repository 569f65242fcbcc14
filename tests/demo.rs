//! `omega demo`.

use std::collections::BTreeSet;
use std::fs;

use crate::harness::machine::{cgroups_made_for, descendants, is_running};
use crate::harness::{Cell, assert_says, eventually};

#[test]
fn the_demo_shows_its_story_and_leaves_nothing() {
    // The folder is the demo's home, working folder and place for temporary files.
    let place = Cell::unstarted();
    let mut demo = place.spawn("demo");
    let (mut processes, mut cgroups) = (BTreeSet::new(), BTreeSet::new());
    eventually("the demo ends", || {
        for pid in descendants(demo.id()) {
            processes.insert(pid);
            cgroups.extend(cgroups_made_for(pid));
        }
        demo.has_ended().then_some(())
    });
    assert_says(&demo.finish().success(), &["batch", "service", "overcommit"]);

    processes.retain(|pid| is_running(*pid));
    cgroups.retain(|cgroup| cgroup.exists());
    let files: Vec<_> = fs::read_dir(place.path("")).unwrap().collect();
    assert!(processes.is_empty() && cgroups.is_empty() && files.is_empty(), "{processes:?} {cgroups:?} {files:?}");
}

/// On a busy machine one scheduler may see the other's commit before it plans, so one run can be without a race.
#[test]
fn the_demo_shows_a_lost_race_with_its_winner() {
    let place = Cell::unstarted();
    let story = eventually("a run has a conflict", || Some(place.ok("demo")).filter(|it| !it.contains("This time")));
    assert_says(&story, &["was refused by the rule `capacity`", "had won that room"]);
}
