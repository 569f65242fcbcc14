//! What a policy needs besides choosing nodes: its own words and state, jobs, and rearranging what runs.

use std::time::Duration;

use omega_client::testing::TestCell;
use omega_client::{Note, Plan, Rule, Scheduler, SchedulerOptions, Timestamp};

struct Policy<F>(F);

impl<F: FnMut(&mut Plan) + Send + 'static> Scheduler for Policy<F> {
    fn schedule(&mut self, plan: &mut Plan) {
        self.0(plan);
    }
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[test]
fn a_lower_pod_cannot_have_the_room_of_a_reclaimed_one_until_that_has_stopped() {
    for (running, waiting, expected) in [
        ("production", "best-effort", Err(Rule::Priority)),
        ("9", "best-effort", Err(Rule::Capacity)),
        ("9", "9", Ok(())),
    ] {
        let mut cell = TestCell::new();
        cell.add_node("n1 cpu=4").add_pod(&format!("high cpu=4 priority={running} scheduler=mine node=n1"));
        let (high, n1) = (cell.pod("high"), cell.object("Node", "n1").uid());
        let outcome = cell.add_pod(&format!("low cpu=4 priority={waiting}")).round("mine", move |plan| {
            plan.reclaim(&high).and_then(|()| plan.place(&plan.ready()[0], n1)).map_err(|refusal| refusal.rule())
        });
        assert_eq!(outcome, expected, "{running}, {waiting}");
        if expected == Err(Rule::Capacity) {
            cell.add_scheduler("mine", Policy(crate::first_fit));
            assert_eq!(cell.settle().node_of("low"), None);
            assert_eq!(cell.finish("high").settle().node_of("low"), Some("n1"));
        }
    }
}

#[test]
fn a_pod_replaces_only_equal_or_lower_pods_of_its_own_scheduler() {
    for (running, waiting, expected) in [
        ("priority=5 scheduler=mine", "cpu=4 priority=5", Ok(())),
        ("priority=4 scheduler=mine", "cpu=4 priority=5", Ok(())),
        ("priority=6 scheduler=mine", "cpu=4 priority=5", Err(Rule::Priority)),
        ("priority=production scheduler=mine", "cpu=4 priority=production", Err(Rule::Priority)),
        ("priority=5 scheduler=mine", "cpu=1 priority=5", Err(Rule::Priority)),
        ("priority=5 scheduler=other #omega/movable=true", "cpu=4 priority=5", Err(Rule::Ownership)),
    ] {
        let mut cell = TestCell::new();
        cell.add_node("n1 cpu=4").add_pod(&format!("old cpu=3 {running} node=n1")).add_pod(&format!("new {waiting}"));
        let (old, n1) = (cell.pod("old"), cell.object("Node", "n1").uid());
        let outcome = cell.round("mine", move |plan| plan.replace(&[old], &plan.ready()[0], n1));
        assert_eq!(outcome.map_err(|refusal| refusal.rule()), expected, "{running}, {waiting}");
        assert_eq!(cell.node_of("new").is_some(), expected.is_ok());
    }
}

#[test]
fn what_if_leaves_nothing_behind_even_inside_a_group() {
    let mut cell = TestCell::new();
    cell.add_node("n1 cpu=4").add_pod("running cpu=3 node=n1").add_pod("small cpu=1").add_pod("large cpu=3");
    let (running, n1) = (cell.pod("running").uid(), cell.object("Node", "n1").uid());
    cell.round("mine", move |plan| {
        let pods = plan.ready();
        plan.group(|plan| {
            plan.place(&pods[0], n1)?;
            plan.what_if([running], |plan| plan.set_state(&1).map(|()| plan.place(&pods[1], n1))).unwrap()
        })
        .unwrap();
        assert_eq!(plan.state::<u8>(), None);
    });
    assert_eq!([cell.node_of("small"), cell.node_of("large")], [Some("n1"), None]);
    assert!(cell.pod("running").is_active());
}

#[test]
fn changing_words_are_written_rarely_and_go_with_the_pod() {
    let mut cell = TestCell::new();
    let start = cell.now();
    cell.add_scheduler(
        "mine",
        Policy(move |plan: &mut Plan| match plan.now().since(start).as_secs() {
            waited @ ..100 => {
                for pod in plan.ready() {
                    plan.leave_waiting(&pod, format!("it has waited {waited} s"), Some(plan.now() + seconds(1)));
                }
            }
            _ => crate::first_fit(plan),
        }),
    );
    let before = cell.add_node("n1").add_pod("a").add_pod("b").state().revision();
    let b = cell.advance(seconds(99)).pod("b");
    assert!(Note::on(cell.state(), &b).unwrap().reason.starts_with("it has waited 9"));
    assert!(cell.state().revision().0 - before.0 <= 11);
    assert_eq!(cell.advance(seconds(1)).node_of("b"), Some("n1"));
    assert!(cell.advance(seconds(30)).state().list(omega_client::kind::SCHEDULER_NOTES).is_empty());
}

#[test]
fn the_state_commits_with_the_decisions_and_the_standby_goes_on_from_it() {
    fn one_a_minute(plan: &mut Plan) {
        for pod in plan.ready() {
            match plan.state::<Timestamp>().filter(|next| plan.now() < *next) {
                Some(next) => plan.leave_waiting(&pod, "one pod starts each minute", Some(next)),
                None => {
                    plan.place(&pod, plan.cell().nodes()[0].id()).unwrap();
                    plan.set_state(&(plan.now() + seconds(60))).unwrap();
                }
            }
        }
    }
    let mut cell = TestCell::new();
    let [first, _] = [(); 2].map(|()| cell.add_instance("mine", Policy(one_a_minute), SchedulerOptions::default()));
    cell.add_node("n1").add_pod("a").add_pod("b").settle().stop(first);
    let state = cell.object(omega_client::kind::SCHEDULER_STATE, "mine");
    assert_eq!(*state.created(), cell.pod("a").placement().unwrap().stamp);
    assert_eq!(cell.advance(seconds(59)).node_of("b"), None);
    assert_eq!(cell.advance(seconds(1)).node_of("b"), Some("n1"));
    assert!(cell.round("large", |plan| plan.set_state(&"x".repeat(70_000))).is_err());
}

#[test]
fn a_job_keeps_its_age_and_its_service_through_an_eviction() {
    let (sender, seen) = std::sync::mpsc::channel();
    let mut cell = TestCell::new();
    let start = cell.now();
    cell.add_scheduler("mine", Policy(move |plan: &mut Plan| sender.send(plan.jobs()).unwrap()));
    cell.settle().add_node("n1").add_pod("a limit=1h node=n1").advance(seconds(40));
    let pod = cell.pod("a").uid();
    cell.commit(omega_client::Group::new().evict(pod, omega_client::StopReason::Drained)).unwrap();
    cell.advance(seconds(5)).commit(omega_client::Group::new().force_delete(pod)).unwrap();
    cell.add_pod("a limit=1h").step();
    let jobs = seen.try_iter().last().unwrap();
    assert_eq!((jobs[0].arrived, jobs[0].attained, jobs[0].limit), (start, seconds(40), Some(seconds(3600))));
}
