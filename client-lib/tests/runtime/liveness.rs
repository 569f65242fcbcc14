//! A blocked pod is woken by every change that helps it: a scheduler that starts afresh never finds more to do.

use std::time::Duration;

use fastrand::Rng;
use omega_client::testing::{TestCell, node};
use omega_client::{Draft, Group, Object, Plan};
use serde_json::json;

use crate::{Policy, add_all, admitting, first_fit, layout, pod_with_term, running};

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn random_node(random: &mut Rng, name: &str) -> String {
    let (cpu, zone, taint) = (random.u8(2..6), random.u8(..3), pick(random, &["", "", "", "taint=t"]));
    format!("{name} cpu={cpu} x.io/gpu=1 zone=z{zone} @disk={} {taint}", pick(random, &["ssd", "hdd"]))
}

fn random_pod(random: &mut Rng, name: &str) -> String {
    // A gang's members are alike, or whether it fits would depend on the order in which they are tried.
    if random.u8(..6) == 0 {
        return format!("{name} cpu=1 gang=g duration=1h");
    }
    let extra = pick(random, &["", "", "port=80", "?disk=ssd", "tolerate=t", "x.io/gpu=600m", "scheduler=rival"]);
    let (priority, app) = (pick(random, &["0", "0", "0", "5", "9"]), pick(random, &["a", "b"]));
    let term = pick(random, &["", "", "", " apart=a", " near=b", " spread=a"]);
    format!("{name} cpu={} duration=1h priority={priority} @app={app} {extra}{term}", random.u8(1..4))
}

fn disturb(cell: &mut TestCell, random: &mut Rng, step: usize) {
    let mut any = |kind| random.choice(cell.state().list(kind)).cloned();
    let (pod, any_node): (Option<Object>, Option<Object>) = (any("Pod"), any("Node"));
    let group = match (random.u8(..20), pod, any_node) {
        (0..=2, Some(pod), _) => Group::new().set_status(pod.uid(), json!({"phase": "Succeeded"})),
        (3..=4, Some(pod), _) => Group::new().set_status(pod.uid(), running()),
        (5, Some(pod), _) => Group::new().delete(pod.uid()),
        (6, Some(pod), _) => Group::new().force_delete(pod.uid()),
        (7, Some(pod), _) => {
            let mut draft = Draft::from(&pod);
            draft.labels = draft.labels.with("app", pick(random, &["a", "b"]));
            Group::new().update(pod.uid(), draft)
        }
        (8, _, Some(old)) => Group::new().update(old.uid(), node(&random_node(random, old.name()))),
        (9, _, Some(old)) if random.bool() => Group::new().delete(old.uid()),
        (9, ..) => Group::new().create(node(&random_node(random, &format!("n{step}")))),
        (10, ..) => return add_all(cell, &format!("quota {}", random.u8(4..30))),
        (11, ..) => return add_all(cell, &format!("budget a {}", random.u8(..3))),
        (12, ..) => return add_all(cell, &format!("gang g {}", random.u8(2..4))),
        (13, ..) => {
            cell.advance(Duration::from_secs(random.u64(..100)));
            return;
        }
        _ => Group::new().create(pod_with_term(&random_pod(random, &format!("p{step}")))),
    };
    drop(cell.commit(group));
}

#[test]
fn no_pod_is_left_waiting_that_a_fresh_scheduler_would_place() {
    let seeds = std::env::var("OMEGA_SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    let (mut placements, mut evictions, mut holds) = (0, 0, 0);
    for seed in 0..seeds {
        let (mut cell, mut random) = (TestCell::with_seed(seed), Rng::with_seed(seed));
        let policy: fn(&mut Plan) = if seed % 3 == 0 { first_fit } else { admitting };
        cell.add_scheduler("rival", Policy(admitting));
        let member = cell.add_scheduler("service", Policy(policy));
        ["na", "nb", "nc"].iter().for_each(|name| _ = cell.add_node(&random_node(&mut random, name)));
        for step in 0..150 {
            cell.hold_back(member, random.u8(..4) == 0);
            disturb(&mut cell, &mut random, step);
            cell.step();
            if step % 3 == 0 {
                cell.hold_back(member, false);
                cell.advance(Duration::from_secs(2));
                let mut afresh = TestCell::copy_of(cell.state(), cell.now());
                afresh.add_scheduler("service", Policy(policy));
                assert_eq!(layout(afresh.settle()), layout(&cell), "seed {seed}, step {step}");
            }
        }
        for entry in cell.journal() {
            let steps = entry.groups().filter(|group| group.refusal().is_none()).flat_map(|group| group.steps());
            let actions: Vec<&str> = steps.map(|step| step.action).collect();
            let count = |action| actions.iter().filter(|it| **it == action).count();
            (placements, evictions, holds) =
                (placements + count("place"), evictions + count("evict"), holds + count("hold"));
        }
    }
    assert!(placements > 400 && evictions > 40 && holds > 10, "{placements} {evictions} {holds}");
}
