//! Keeps one pod of a DaemonSet for each node that suits it. The pod names its node as its target, and its scheduler
//! places it there under the same rules as any other.

use std::collections::BTreeMap;
use std::time::Duration;

use omega_core::{CellState, Controller, Delta, Draft, Name, Node, Object, Pass, TaintEffect, Template, Uid, kind};
use serde_json::{Value, json};

use crate::claims::Claims;
use crate::failure::EndedPods;
use crate::revisions::{self, HASH_LABEL};
use crate::workload::{append, blocked, cannot_create, create_pods, entry, is_available, pod_from, portion, spec_of};

const KIND: &str = "DaemonSet";
/// As in Kubernetes, a daemon comes to a node that is cordoned or short, and stays on a silent one.
const TOLERATED: [(&str, &str); 5] = [
    ("unschedulable", "NoSchedule"),
    ("memory-pressure", "NoSchedule"),
    ("disk-pressure", "NoSchedule"),
    ("not-ready", "NoExecute"),
    ("unreachable", "NoExecute"),
];

pub struct DaemonSet(Claims);

impl DaemonSet {
    pub fn new() -> DaemonSet {
        DaemonSet(Claims::new(KIND, kind::POD))
    }
}

/// What a node has of the set.
#[derive(Default)]
struct Post<'a> {
    new: Option<Daemon<'a>>,
    old: Option<Daemon<'a>>,
    /// A pod there is stopping or has just ended, and its successor has to wait.
    is_busy: bool,
}

#[derive(Clone, Copy)]
struct Daemon<'a> {
    pod: &'a Object,
    is_available: bool,
}

impl Post<'_> {
    fn any(&self, test: impl Fn(Daemon) -> bool) -> bool {
        self.new.into_iter().chain(self.old).any(test)
    }
}

impl Controller for DaemonSet {
    fn name(&self) -> &str {
        "daemonset-controller"
    }

    fn handles(&self, object: &Object) -> bool {
        object.key().kind == KIND
    }

    fn affected_by(&mut self, delta: &Delta, cell: &CellState) -> Vec<Uid> {
        if delta.object().key().kind != kind::NODE {
            return self.0.notice(delta);
        }
        let [before, after] = [&delta.before, &delta.after].map(|side| side.as_ref().map(Object::spec_stamp));
        if before == after { Vec::new() } else { cell.list(KIND).into_iter().map(Object::uid).collect() }
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        let Some(selector) = self.0.settle(pass, |pod| node_of(pod).is_some()) else { return };
        let (set, cell, spec) = (pass.object(), pass.cell(), spec_of(pass.object()));
        let pods = Vec::from_iter(pass.children().all().filter_map(|it| cell.object(it)).filter(|it| it.is_pod()));
        let hash = revisions::record(pass, &spec, pods.iter().filter_map(|pod| pod.labels().get(HASH_LABEL)));
        let model = daemon_pod(set, &spec, &hash);
        let mut status = json!({"observedGeneration": set.spec_stamp().revision(), "conditions": []});
        let template = match model.template() {
            Ok(template) => template,
            Err(invalid) => {
                append(&mut status["conditions"], cannot_create(&invalid.under("spec.template")));
                return pass.set_status(status);
            }
        };

        let mut ended_pods = EndedPods::of(pass);
        let mut posts = posts_of(pass, &spec, &pods, &hash, &mut ended_pods);
        let (mut wanted, mut misplaced) = (Vec::new(), 0);
        for node in cell.nodes().iter().filter(|node| model.target.as_ref().is_none_or(|only| only == node.name())) {
            if gets_a_pod(template, node) {
                wanted.push((node.name(), posts.remove(node.name()).unwrap_or_default()));
            } else if keeps_its_pod(template, node)
                && posts.get(node.name()).is_some_and(|post| post.any(|daemon| !daemon.pod.is_waiting()))
            {
                posts.remove(node.name());
                misplaced += 1;
            }
        }
        posts.values().flat_map(|post| post.new.into_iter().chain(post.old)).all(|it| pass.delete(it.pod.uid()));

        let on = |node: &Name| {
            let mut pod = model.clone();
            pod.target = Some(node.clone());
            pod
        };
        let vacancies = roll(pass, &spec["updateStrategy"], &wanted);
        if let Err(invalid) = create_pods(pass, &selector, vacancies.into_iter().map(on)) {
            append(&mut status["conditions"], cannot_create(&invalid));
        }
        if wanted.is_empty() {
            let message =
                "no node meets its nodeSelector and affinity without a taint that it does not tolerate for good";
            append(&mut status["conditions"], blocked("NoSuitableNode", message));
        }
        let count = |test: fn(&Post) -> bool| wanted.iter().filter(|(_, post)| test(post)).count();
        for (field, number) in [
            ("desiredNumberScheduled", wanted.len()),
            ("currentNumberScheduled", count(|post| post.any(|_| true))),
            ("updatedNumberScheduled", count(|post| post.new.is_some() && post.old.is_none())),
            ("numberReady", count(|post| post.any(|daemon| daemon.pod.is_ready()))),
            ("numberAvailable", count(|post| post.any(|daemon| daemon.is_available))),
            ("numberUnavailable", count(|post| !post.any(|daemon| daemon.is_available))),
            ("numberMisscheduled", misplaced),
        ] {
            status[field] = json!(number);
        }
        ended_pods.report(&mut status);
        pass.set_status(status);
    }
}

fn node_of(pod: &Object) -> Option<&Name> {
    pod.placement().map(|placement| &placement.node_name).or(pod.target())
}

/// Under a `NoExecute` taint that it tolerates only for a time, a new pod would be evicted and made again without end.
fn gets_a_pod(template: &Template, node: &Node) -> bool {
    template.selects(node)
        && node.taints().iter().all(|taint| match taint.effect {
            TaintEffect::NoExecute => template.stay_under(taint).is_none(),
            TaintEffect::NoSchedule => template.tolerates(taint),
            _ => true,
        })
}

/// A pod that is there already stays for as long as its tolerations say. The taint controller evicts it then.
fn keeps_its_pod(template: &Template, node: &Node) -> bool {
    let mut evicting = node.taints().iter().filter(|taint| taint.effect == TaintEffect::NoExecute);
    template.selects(node) && evicting.all(|taint| template.stay_under(taint) != Some(Duration::ZERO))
}

/// Sorts the pods by node, and deletes those that have ended or are one too many.
fn posts_of<'a>(
    pass: &mut Pass,
    spec: &Value,
    pods: &[&'a Object],
    hash: &str,
    ended_pods: &mut EndedPods,
) -> BTreeMap<Name, Post<'a>> {
    let mut posts: BTreeMap<Name, Post> = BTreeMap::new();
    // The most advanced come first, and stay.
    for pod in pods.iter().rev() {
        let post = posts.entry(node_of(pod).cloned().unwrap_or_default()).or_default();
        let is_new = pod.labels().get(HASH_LABEL) == Some(hash);
        let place = if is_new { &mut post.new } else { &mut post.old };
        if pod.is_active() && place.is_none() {
            *place = Some(Daemon { pod, is_available: is_available(pass, spec, pod) });
        } else if pod.is_active() {
            pass.delete(pod.uid());
        } else {
            post.is_busy |= pod.may_be_running() || ended_pods.retire(pass, pod, !is_new);
        }
    }
    posts
}

/// Deletes the outdated pods that may go now, and gives the nodes that are to get a new one.
fn roll<'a>(pass: &mut Pass, strategy: &Value, posts: &[(&'a Name, Post)]) -> Vec<&'a Name> {
    let bound = |name: &str| portion(&strategy["rollingUpdate"][name]).map(|it| it.rounded_up(posts.len() as u64));
    let count = |test: fn(&Post) -> bool| posts.iter().filter(|(_, post)| test(post)).count() as u64;
    let max_surge = bound("maxSurge").unwrap_or(0);
    let mut allowance = match max_surge {
        0 => (bound("maxUnavailable").unwrap_or(1).max(1)).saturating_sub(count(|it| !it.any(|it| it.is_available))),
        _ => max_surge.saturating_sub(count(|post| post.old.is_some() && (post.new.is_some() || post.is_busy))),
    };
    let mut vacancies = Vec::new();
    for (node, post) in posts {
        match (post.old, post.new) {
            (None, None) if !post.is_busy => vacancies.push(*node),
            (None, _) => {}
            _ if strategy["type"] == "OnDelete" && post.new.is_none() => {}
            (Some(old), new) if !old.is_available || new.is_some_and(|new| new.is_available) => {
                pass.delete(old.pod.uid());
            }
            (Some(old), None) if allowance > 0 && !post.is_busy => {
                allowance -= 1;
                if max_surge > 0 {
                    vacancies.push(*node);
                } else {
                    pass.delete(old.pod.uid());
                }
            }
            _ => {}
        }
    }
    vacancies
}

fn daemon_pod(set: &Object, spec: &Value, hash: &str) -> Draft {
    let mut template = spec["template"].clone();
    for (key, effect) in TOLERATED {
        let toleration = json!({"key": format!("node.kubernetes.io/{key}"), "operator": "Exists", "effect": effect});
        append(entry(&mut template, &["spec", "tolerations"]), toleration);
    }
    let mut pod = pod_from(set, &template);
    pod.labels = pod.labels.with(HASH_LABEL, hash);
    pod
}
