//! Several instances under one name.

use std::collections::BTreeSet;

use omega_client::testing::{Member, TestCell};
use omega_client::{Plan, SchedulerOptions};

use crate::{Policy, add_all, first_fit};

fn instances<const N: usize>(share: bool, policy: fn(&mut Plan)) -> (TestCell, [Member; N]) {
    let (mut cell, mut options) = (TestCell::new(), SchedulerOptions::default());
    options.share = share;
    let members = [(); N].map(|()| cell.add_instance("service", Policy(policy), options));
    (cell, members)
}

fn commits<const N: usize>(cell: &TestCell, members: [Member; N]) -> [u64; N] {
    members.map(|member| cell.report(member).store.commits)
}

#[test]
fn a_standby_does_nothing_until_the_active_one_has_gone() {
    let (mut cell, members) = instances::<3>(false, first_fit);
    assert_eq!(commits(cell.add_node("n1").add_pod("a").settle(), members), [1, 0, 0]);
    assert_eq!(commits(cell.add_pod("b").stop(members[0]).settle(), members), [1, 1, 0]);
    assert!(cell.refusals().is_empty());
}

#[test]
fn sharing_instances_divide_the_jobs_and_take_over_those_of_one_that_goes() {
    let (mut cell, members) = instances::<3>(true, first_fit);
    (0..90).for_each(|index| _ = cell.add_pod(&format!("p{index}")));
    let queues = members.map(|member| cell.settle().report(member).waiting);
    assert!(queues.iter().sum::<u64>() == 90 && queues.iter().all(|queue| *queue >= 15), "{queues:?}");

    let [gone, second, third] = commits(cell.stop(members[0]).add_node("n1").settle(), members);
    assert!(gone == 0 && second > queues[1] && third > queues[2] && second + third == 90);
    assert!(cell.refusals().is_empty());
}

#[test]
fn a_gang_goes_to_one_instance() {
    let (mut cell, members) = instances::<4>(true, first_fit);
    add_all(&mut cell, "n1; gang g 4; a gang=g; b gang=g; c gang=g; d gang=g");
    assert_eq!((commits(cell.settle(), members).iter().sum::<u64>(), cell.refusals().len()), (1, 0));
}

#[test]
fn rivals_that_lose_one_race_scatter() {
    let mut cell = TestCell::new();
    (0..100).for_each(|index| _ = cell.add_node(&format!("n{index} cpu=1")));
    for index in 0..8 {
        cell.add_scheduler(&format!("s{index}"), Policy(first_fit));
        cell.add_pod(&format!("p{index} cpu=1 scheduler=s{index}"));
    }
    let refusals = cell.settle().refusals();
    let contested: BTreeSet<_> = refusals.iter().filter_map(|refusal| refusal.node()).collect();
    assert!(
        (7..=9).contains(&refusals.len()) && contested.len() <= 3,
        "in step, they would lose 28 times: {refusals:?}"
    );
}
