//! What users do, each as the steps for a size and a test that its work is done.

use std::time::Duration;

use omega_core::{CellState, Key, Object, kind};
use serde_json::{Value, json};

use self::Step::{Apply, Pause, Settle};
use super::manifests::{
    NODE_CPUS, Shapes, budget, deployment, ending_after, gang, job, nodes, object, pod, with, workload,
};

pub enum Step {
    Apply(Vec<Value>),
    /// A command's arguments, with spaces between them.
    Run(String),
    Pause(Duration),
    /// Waits until the cell is at rest.
    Settle,
}

pub struct Case {
    pub before: Vec<Step>,
    pub measured: Vec<Step>,
    pub is_done: Box<dyn Fn(&CellState) -> bool>,
}

#[derive(Clone, Copy)]
pub struct Load {
    pub name: &'static str,
    /// The smaller of the two sizes.
    pub size: usize,
    pub case: fn(&Shapes, usize) -> Case,
}

const fn load(name: &'static str, size: usize, case: fn(&Shapes, usize) -> Case) -> Load {
    Load { name, size, case }
}

pub const LOADS: [Load; 33] = [
    load("urgent-jobs", 200, urgent_jobs),
    load("urgent-gang", 40, urgent_gang),
    load("oversized-gang", 500, oversized_gang),
    load("backlog", 1000, |shapes, pods| backlog(shapes, vec![job("w", waiter(shapes, 0), pods)])),
    load("backlog-indexed", 1000, |shapes, pods| backlog(shapes, vec![indexed(job("w", waiter(shapes, 0), pods))])),
    load("backlog-gangs", 250, |shapes, count| {
        backlog(shapes, each(count, |it| gang(&format!("w{it}"), waiter(shapes, 0), 4)))
    }),
    load("backlog-shapes", 10_000, |shapes, count| {
        backlog(shapes, each(count, |it| pod(&format!("w{it}"), waiter(shapes, it))))
    }),
    load("backlog-quota", 1000, backlog_under_a_quota),
    load("large-template", 2000, large_template),
    load("drain", 280, drain),
    load("chain", 500, chain),
    load("fan", 9000, fan),
    load("budgets", 500, budgets),
    load("namespaces", 100, namespaces),
    load("stateful-set", 200, |shapes, pods| restart("StatefulSet", shapes, 200, Some(pods))),
    load("daemon-set", 200, |shapes, nodes| restart("DaemonSet", shapes, nodes, None)),
    load("rollout", 2000, |shapes, pods| restart("Deployment", shapes, pods / 50, Some(pods))),
    load("adoption", 500, adoption),
    load("preferred-terms", 200, preferred_terms),
    load("orphan", 3000, orphan),
    load("jobs", 2000, jobs),
    load("completions", 10_000, completions),
    load("deployments", 500, deployments),
    load("gang", 500, |shapes, pods| placing(pods / 50, vec![gang("j", shapes.small("j"), pods)], pods)),
    load("delete-namespace", 10_000, delete_namespace),
    load("list-json", 20_000, |shapes, pods| asking(shapes, pods, "get pods -A -o json")),
    load("list-table", 20_000, |shapes, pods| asking(shapes, pods, "get pods -A")),
    load("export", 20_000, |shapes, pods| asking(shapes, pods, "txn export")),
    load("get-node", 20_000, |shapes, pods| asking(shapes, pods, "get node n1")),
    load("describe-pod", 20_000, |shapes, pods| asking(shapes, pods, "describe pod placed")),
    load("why-placed", 20_000, |shapes, pods| asking(shapes, pods, "why placed")),
    load("why-waiting", 20_000, |shapes, pods| asking(shapes, pods, "why waiting")),
    load("wait", 20_000, |shapes, pods| asking(shapes, pods, "wait pod/placed --for=placed")),
];

/// How long a backlog is watched, and how many pods end in each second of that.
const WINDOW: Duration = Duration::from_secs(4);
const ENDINGS_A_SECOND: usize = 50;

fn each(count: usize, make: impl FnMut(usize) -> Value) -> Vec<Value> {
    (0..count).map(make).collect()
}

fn run(line: impl Into<String>) -> Step {
    Step::Run(line.into())
}

/// Returns a case in which `before` is applied, and the measurement lasts until the cell is at rest after `step`.
fn case(before: Vec<Vec<Value>>, step: Step, is_done: impl Fn(&CellState) -> bool + 'static) -> Case {
    let before = before.into_iter().flat_map(|objects| [Apply(objects), Settle]).collect();
    Case { before, measured: vec![step, Settle], is_done: Box::new(is_done) }
}

fn own<'a>(cell: &'a CellState, kind: &str) -> impl Iterator<Item = &'a Object> {
    cell.unordered_in(kind, "default")
}

/// Returns how many pods take room whose names start with `prefix`.
fn placed(cell: &CellState, prefix: &str) -> usize {
    own(cell, kind::POD)
        .filter(|pod| pod.placement().is_some() && pod.is_active() && pod.name().starts_with(prefix))
        .count()
}

fn status(cell: &CellState, kind: &str, name: &str) -> Value {
    cell.get(&Key::new(kind, "default", name)).map(|object| object.status().to_value()).unwrap_or_default()
}

fn placing(node_count: usize, objects: Vec<Value>, pods: usize) -> Case {
    case(vec![nodes(node_count)], Apply(objects), move |cell| placed(cell, "") == pods)
}

fn urgent(template: Value) -> Value {
    with(template, "spec.priorityClassName", "production")
}

fn indexed(job: Value) -> Value {
    with(job, "spec.completionMode", "Indexed")
}

/// Urgent Jobs of one pod arrive in a full cell in which each Deployment's budget gives up one pod.
fn urgent_jobs(shapes: &Shapes, count: usize) -> Case {
    let apps = count.div_ceil(10);
    let deployments = each(apps, |it| deployment(shapes.template(&format!("app-{it}"), 1000), NODE_CPUS));
    let jobs = each(count, |it| job(&format!("j{it}"), urgent(shapes.template("j", 1000)), 1));
    let before = vec![nodes(apps), deployments, each(apps, |it| budget(&format!("app-{it}")))];
    case(before, Apply(jobs), move |cell| placed(cell, "j") == apps)
}

/// Each member of an urgent gang takes a whole node from 100 small pods.
fn urgent_gang(shapes: &Shapes, members: usize) -> Case {
    let before = vec![nodes(members), vec![deployment(shapes.template("small", 10 * NODE_CPUS), 100 * members)]];
    let gang = gang("j", urgent(shapes.template("j", 1000 * NODE_CPUS)), members);
    case(before, Apply(vec![gang]), move |cell| placed(cell, "j") == members)
}

/// Returns pods of a quarter of a node that end one after another, from two seconds on, and then others that stay.
fn endings(shapes: &Shapes, count: usize) -> Vec<Value> {
    let template =
        with(with(shapes.template("e", 250 * NODE_CPUS), "spec.restartPolicy", "Never"), "spec.schedulerName", "batch");
    each(count, |it| pod(&format!("e{it}"), ending_after(template.clone(), 2000 + it * 1000 / ENDINGS_A_SECOND)))
}

fn watching(before: Vec<Step>) -> Case {
    let is_done = |cell: &CellState| {
        own(cell, kind::POD).any(Object::is_waiting) && own(cell, kind::POD).any(|it| it.phase().is_finished())
    };
    Case { before, measured: vec![Pause(WINDOW)], is_done: Box::new(is_done) }
}

/// An urgent gang is 10 members too large for the cell, in which other pods keep ending.
fn oversized_gang(shapes: &Shapes, node_count: usize) -> Case {
    let gang = gang("j", urgent(shapes.template("j", 1000 * NODE_CPUS)), node_count + 10);
    watching(vec![
        Apply(nodes(node_count)),
        Apply(endings(shapes, 4 * node_count)),
        Apply(vec![gang]),
        Pause(WINDOW / 2),
    ])
}

/// Returns the template of a pod in a backlog. Each number gives other requests.
fn waiter(shapes: &Shapes, number: usize) -> Value {
    let mut template = with(shapes.template("w", 250 * NODE_CPUS), "spec.schedulerName", "batch");
    template["spec"]["containers"][0]["resources"]["requests"]["memory"] = json!(1_000_000 + number);
    template
}

/// Work waits beside a full cell of 1,000 nodes, in which pods keep ending.
fn backlog(shapes: &Shapes, waiting: Vec<Value>) -> Case {
    watching(vec![Apply(nodes(1000)), Apply(endings(shapes, 4000)), Apply(waiting), Pause(WINDOW / 2)])
}

fn backlog_under_a_quota(shapes: &Shapes, count: usize) -> Case {
    let quota = object("v1", "ResourceQuota", "roomy", json!({"hard": {"cpu": "100000000"}}));
    backlog(shapes, [vec![quota], each(count, |it| pod(&format!("w{it}"), waiter(shapes, it)))].concat())
}

/// An Indexed Job of 10,000 pods has a template of this many bytes.
fn large_template(shapes: &Shapes, bytes: usize) -> Case {
    let mut template = shapes.small("j");
    template["spec"]["containers"][0]["args"] = json!(["x".repeat(bytes)]);
    placing(100, vec![indexed(job("j", template, 10_000))], 10_000)
}

/// A fifth of the nodes is drained under a budget that lets one pod go at a time.
fn drain(shapes: &Shapes, evictions: usize) -> Case {
    let before =
        vec![nodes(evictions.div_ceil(10) * 5), vec![deployment(shapes.small("web"), 5 * evictions), budget("web")]];
    let is_drained = |cell: &CellState| cell.nodes().iter().all(|node| !node.is_cordoned() || node.used().pods == 0);
    case(before, run("drain -l pool=p0"), move |cell| is_drained(cell) && placed(cell, "") == 5 * evictions)
}

fn after(job: Value, predecessors: String) -> Value {
    with(job, "metadata.annotations.omega/after", predecessors)
}

fn has_conditions(cell: &CellState, job: &str) -> bool {
    status(cell, "Job", job)["conditions"].is_array()
}

fn chain(shapes: &Shapes, length: usize) -> Case {
    let jobs = each(length, |it| after(job(&format!("j{}", it + 1), shapes.small("j"), 1), format!("j{it}")));
    let before = vec![nodes(10), vec![job("j0", shapes.small("j"), 1)]];
    case(before, Apply(jobs), move |cell| has_conditions(cell, &format!("j{length}")))
}

/// Each Job of a second stage comes after all of the first, with this many links in all. Both stages run.
fn fan(shapes: &Shapes, links: usize) -> Case {
    let (width, brief) = (links.isqrt(), || ending_after(shapes.small("j"), 0));
    let names = Vec::from_iter((0..width).map(|it| format!("a{it}")));
    let first = each(width, |it| job(&names[it], brief(), 1));
    let second = each(width, |it| after(job(&format!("b{it}"), brief(), 1), names.join(",")));
    let is_done = move |cell: &CellState| (0..width).all(|it| status(cell, "Job", &format!("b{it}"))["succeeded"] == 1);
    case(vec![nodes(10)], Apply([second, first].concat()), is_done)
}

/// Deployments with a budget each are scaled by an `apply`, and then deleted.
fn budgets(shapes: &Shapes, count: usize) -> Case {
    let deployments = each(count, |it| deployment(shapes.small(&format!("app-{it}")), 1));
    let scaled = deployments.iter().map(|it| with(it.clone(), "spec.replicas", 2)).collect();
    let before = vec![nodes(count / 20), deployments, each(count, |it| budget(&format!("app-{it}")))];
    let mut case = case(before, Apply(scaled), |cell| own(cell, kind::POD).next().is_none());
    case.measured.extend([run("delete deployments --all"), Settle]);
    case
}

/// Tiny namespaces are deleted beside a hundred times as many pods of another.
fn namespaces(shapes: &Shapes, count: usize) -> Case {
    let names = Vec::from_iter((0..count).map(|it| format!("t{it}")));
    let before = vec![
        [nodes(2 * count), each(count, |it| object("v1", "Namespace", &names[it], Value::Null))].concat(),
        vec![deployment(shapes.small("stay"), 100 * count)],
        each(count, |it| with(deployment(shapes.small("web"), 2), "metadata.namespace", names[it].clone())),
    ];
    let is_done = |cell: &CellState| !cell.unordered(kind::NAMESPACE).any(Object::is_being_emptied);
    case(before, run(format!("delete namespace {} --wait=false", names.join(" "))), is_done)
}

fn restart(kind: &'static str, shapes: &Shapes, node_count: usize, replicas: Option<usize>) -> Case {
    let before = vec![nodes(node_count), vec![workload(kind, shapes.small("web"), replicas)]];
    let is_done = move |cell: &CellState| {
        let edited = cell.get(&Key::new(kind, "default", "web")).map(|it| it.spec_stamp().revision());
        placed(cell, "") == replicas.unwrap_or(node_count)
            && own(cell, kind::POD).all(|it| Some(it.created().revision()) > edited)
    };
    case(before, run(format!("rollout restart {kind}/web")), is_done)
}

/// Ten bare pods arrive for each Deployment that could adopt them, and none does.
fn adoption(shapes: &Shapes, owners: usize) -> Case {
    let before = vec![nodes(owners / 5), each(owners, |it| deployment(shapes.small(&format!("app-{it}")), 0))];
    let pods = each(10 * owners, |it| pod(&format!("p{it}"), shapes.small("bare")));
    case(before, Apply(pods), move |cell| placed(cell, "p") == 10 * owners)
}

/// Each of as many Deployments as nodes prefers one pool, and prefers its replicas apart.
fn preferred_terms(shapes: &Shapes, count: usize) -> Case {
    let deployments = each(count, |it| {
        let (app, preferred) = (format!("app-{it}"), "preferredDuringSchedulingIgnoredDuringExecution");
        let pool = json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": [format!("p{}", it % 5)]}]});
        let apart = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": app}}});
        let affinity = json!({
            "nodeAffinity": {preferred: [{"weight": 10, "preference": pool}]},
            "podAntiAffinity": {preferred: [{"weight": 50, "podAffinityTerm": apart}]},
        });
        deployment(with(shapes.small(&app), "spec.affinity", affinity), 5)
    });
    placing(count, deployments, 5 * count)
}

fn orphan(shapes: &Shapes, pods: usize) -> Case {
    let before = vec![nodes(pods / 50), vec![workload("ReplicaSet", shapes.small("web"), Some(pods))]];
    let is_done = move |cell: &CellState| own(cell, kind::POD).filter(|pod| pod.owner().is_none()).count() == pods;
    case(before, run("delete replicaset web --cascade=orphan"), is_done)
}

fn jobs(shapes: &Shapes, count: usize) -> Case {
    let jobs = each(count, |it| job(&format!("j{it}"), ending_after(shapes.small("j"), 0), 1));
    let is_done = move |cell: &CellState| (0..count).all(|it| status(cell, "Job", &format!("j{it}"))["succeeded"] == 1);
    case(vec![nodes(100)], Apply(jobs), is_done)
}

fn completions(shapes: &Shapes, count: usize) -> Case {
    let job = with(job("j", ending_after(shapes.small("j"), 0), count), "spec.parallelism", 1000);
    case(vec![nodes(100)], Apply(vec![job]), move |cell| status(cell, "Job", "j")["succeeded"] == count)
}

fn deployments(shapes: &Shapes, count: usize) -> Case {
    placing(count / 10, each(count, |it| deployment(shapes.small(&format!("app-{it}")), 3)), 3 * count)
}

fn delete_namespace(shapes: &Shapes, pods: usize) -> Case {
    let web = with(deployment(shapes.small("web"), pods), "metadata.namespace", "gone");
    let before = vec![nodes(pods / 50), vec![object("v1", "Namespace", "gone", Value::Null), web]];
    case(before, run("delete namespace gone --wait=false"), |cell| {
        cell.get(&Key::new(kind::NAMESPACE, "", "gone")).is_none()
    })
}

/// One command reads a cell at rest, in which one pod is `placed` and one is `waiting` besides the others.
fn asking(shapes: &Shapes, pods: usize, line: &str) -> Case {
    let mut objects = each(pods.div_ceil(1000), |it| deployment(shapes.small(&format!("app-{it}")), pods.min(1000)));
    objects
        .extend([pod("placed", shapes.small("placed")), pod("waiting", shapes.template("waiting", 2000 * NODE_CPUS))]);
    let mut case = case(vec![nodes(pods / 40), objects], run(line), move |cell| placed(cell, "") > pods);
    case.measured.truncate(1);
    case
}
