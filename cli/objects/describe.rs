//! `omega describe`.

use std::path::Path;

use anyhow::Result;
use clap::Args;
use omega_client::{CellState, Node, Object, Timestamp, manifest, now};
use serde_json::{Value, json};

use super::columns::{Layout, Rows, pairs};
use super::selection::SelectionArgs;
use super::status::{self, because, items};
use crate::connect;
use crate::output::text::{self, age, plain, shortened, written};
use crate::output::{self, Encoding, Sheet, Table};

/// A workload can have a million pods. `get pods` lists them all.
const MAX_PODS_SHOWN: usize = 30;
const MAX_ANNOTATION_CHARS: usize = 200;

#[derive(Args)]
pub struct Describe {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Print the objects in this form, each with a `description`
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

impl Describe {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        let selection = self.selection.parse()?;
        let client = connect(config).await?;
        let selection = selection.resolve(&client, false).await?;
        let mirror = client.mirror().await?;
        let (cell, found) = (mirror.cell(), selection.find_in(mirror.cell()));
        let described = found.objects.iter().map(|object| described_json(object, cell));
        output::print(match self.output {
            Some(encoding) if selection.is_single() => described.map(|object| encoding.encode(&object)).collect(),
            Some(encoding) => encoding.encode(&output::list_of(described)),
            None => found.objects.iter().map(|object| page(object, cell, now())).collect::<Vec<_>>().join("\n"),
        })?;
        if found.objects.is_empty() && !selection.is_by_name() {
            output::note(selection.nothing_found());
        }
        found.check()
    }
}

/// The pods on a node, or those of a workload, with the unfinished ones first.
fn pods_of<'a>(object: &Object, cell: &'a CellState) -> Vec<&'a Object> {
    let children = cell.children(object.uid()).all().filter_map(|child| cell.object(child));
    let mut pods: Vec<&Object> = children.filter(|child| child.is_pod()).chain(cell.pods_on(object.uid())).collect();
    pods.sort_by_key(|pod| (pod.phase().is_finished(), pod.key()));
    pods
}

/// Why a pod waits, or why the first waiting pod of a workload does.
fn why_waiting(object: &Object, pods: &[&Object], cell: &CellState) -> Option<String> {
    status::why_waiting(object, cell).or_else(|| {
        let waiting: Vec<_> = pods.iter().filter(|pod| pod.is_waiting()).collect();
        let why = status::why_waiting(waiting.first()?, cell)?;
        Some(format!("{}; for {}, {why}", text::counted(waiting.len(), "pod"), waiting[0].name()))
    })
}

fn described_json(object: &Object, cell: &CellState) -> Value {
    let (mut manifest, pods) = (status::to_json(object, cell), pods_of(object, cell));
    let keys: Vec<_> = pods.iter().map(|pod| pod.key()).collect();
    manifest["description"] = json!({"waiting": why_waiting(object, &pods, cell), "pods": keys});
    manifest
}

fn page(object: &Object, cell: &CellState, now: Timestamp) -> String {
    let (mut sheet, manifest, pods) = (Sheet::default(), status::to_json(object, cell), pods_of(object, cell));
    let (spec, status) = (&manifest["spec"], &manifest["status"]);
    envelope(&mut sheet, object, now);
    match (object.key().kind.as_str(), cell.node(object.uid())) {
        (_, Some(node)) => node_facts(&mut sheet, node, status),
        ("Pod", _) => pod_facts(&mut sheet, object, cell, &manifest),
        ("Job", _) => job_facts(&mut sheet, spec, status),
        ("Deployment", _) => deployment_facts(&mut sheet, spec, status),
        // As with kubectl, a glance at a Secret does not put its values on the screen.
        ("Secret", _) => {
            let maps = ["data", "stringData"].into_iter().filter_map(|field| manifest[field].as_object());
            sheet.facts("Keys", maps.flat_map(|map| map.keys()));
        }
        _ if object.body().is_empty() => {}
        _ => sheet.section("Content", &manifest::to_yaml(&object.body().to_value())),
    }
    sheet.fact("Waiting", why_waiting(object, &pods, cell).unwrap_or_default());
    containers(&mut sheet, &manifest, object.is_pod());
    let condition = |it: &Value| format!("{}={}{}", plain(&it["type"]), plain(&it["status"]), because(it));
    sheet.facts("Conditions", items(&status["conditions"]).map(condition));

    let mut rows = Rows::new(Layout { namespace: object.key().namespace.is_empty(), wide: true, ..Layout::default() });
    pods.iter().take(MAX_PODS_SHOWN).for_each(|pod| rows.add(None, pod, cell, now));
    sheet.section("Pods", &rows.take());
    if pods.len() > MAX_PODS_SHOWN {
        sheet.line(format!("  and {} more", pods.len() - MAX_PODS_SHOWN));
    }
    sheet.finish()
}

fn envelope(sheet: &mut Sheet, object: &Object, now: Timestamp) {
    let (key, created) = (object.key(), object.created());
    sheet.fact("Name", &key.name);
    sheet.fact("Kind", &key.kind);
    sheet.fact("Namespace", &key.namespace);
    sheet.facts("Labels", pairs(object.labels()));
    sheet.facts("Annotations", pairs(object.annotations()).map(|pair| shortened(&pair, MAX_ANNOTATION_CHARS)));
    sheet.facts("Owner", object.owner().map(|owner| format!("{}/{}", owner.kind.to_lowercase(), owner.name)));
    sheet.fact("Created", format!("{} ago, {}", age(now.since(created.time())), written(created)));
    if object.spec_stamp().revision() != created.revision() {
        sheet.fact("Changed", written(object.spec_stamp()));
    }
}

fn pod_facts(sheet: &mut Sheet, pod: &Object, cell: &CellState, manifest: &Value) {
    let status = &manifest["status"];
    sheet.fact("Status", status::pod_word(pod, status));
    sheet.fact("Message", plain(&status["message"]));
    sheet.fact("Scheduler", pod.template().scheduler());
    sheet.fact("Requests", text::requests(pod.requests()));
    sheet.fact("Restart", manifest["spec"]["restartPolicy"].as_str().unwrap_or("Always"));
    if let Some(placement) = pod.placement() {
        let remark = match cell.node(placement.node) {
            None => " (deleted)",
            Some(node) if node.is_fake() => " (fake: nothing runs there)",
            Some(node) if !node.is_ready() => " (not ready)",
            Some(_) => "",
        };
        sheet.fact("Node", format!("{}{remark}", placement.node_name));
        sheet.fact("Placed", written(&placement.stamp));
    }
    if let Some(stop) = pod.stop() {
        let (reason, grace) = (stop.reason.as_str(), age(stop.grace));
        sheet.fact("Stopping", format!("{reason} {}, with {grace} of grace", written(&stop.stamp)));
    }
}

fn node_facts(sheet: &mut Sheet, node: &Node, status: &Value) {
    sheet.fact("Status", status::node_word(node, status));
    sheet.facts("Taints", node.taints());
    let info = status["nodeInfo"].as_object().into_iter().flatten();
    sheet.facts("System", info.map(|(name, value)| format!("{name}={}", plain(value))));
    let mut table = Table::default();
    table.row(["RESOURCE", "USED", "FREE", "ALLOCATABLE"]);
    for (resource, _) in node.allocatable().iter() {
        let amounts = [node.used(), node.free(), node.allocatable()].map(|it| text::amount(resource, it.get(resource)));
        table.row([resource.to_owned()].into_iter().chain(amounts));
    }
    sheet.section("Resources", &table.take());
}

/// `2 active, 0 failed`, from pairs of a field and the word for it.
fn counts(status: &Value, fields: &[(&str, &str)]) -> String {
    let count = |(field, word): &(&str, &str)| format!("{} {word}", status[field].as_u64().unwrap_or(0));
    fields.iter().map(count).collect::<Vec<_>>().join(", ")
}

fn job_facts(sheet: &mut Sheet, spec: &Value, status: &Value) {
    sheet.fact("Status", status::job_word(status));
    sheet.fact("Completions", plain(&spec["completions"]));
    sheet.fact("Parallelism", plain(&spec["parallelism"]));
    sheet.fact("Backoff limit", plain(&spec["backoffLimit"]));
    sheet.fact("Counts", counts(status, &[("active", "active"), ("succeeded", "succeeded"), ("failed", "failed")]));
    sheet.fact("Started", plain(&status["startTime"]));
    sheet.fact("Completed", plain(&status["completionTime"]));
}

fn deployment_facts(sheet: &mut Sheet, spec: &Value, status: &Value) {
    let fields = [
        ("replicas", "total"),
        ("updatedReplicas", "up to date"),
        ("readyReplicas", "ready"),
        ("availableReplicas", "available"),
    ];
    sheet.fact("Replicas", format!("{} desired, {}", spec["replicas"].as_u64().unwrap_or(1), counts(status, &fields)));
}

/// A pod's containers with their states, or those of a workload's template.
fn containers(sheet: &mut Sheet, manifest: &Value, is_pod: bool) {
    let spec = if is_pod { &manifest["spec"] } else { &manifest["spec"]["template"]["spec"] };
    for container in items(&spec["initContainers"]).chain(items(&spec["containers"])) {
        let mut facts = Sheet::default();
        facts.fact("Image", container["image"].as_str().unwrap_or("none: a host process"));
        let words = items(&container["command"]).chain(items(&container["args"])).map(plain);
        let quoted = |word: String| if word.is_empty() || word.contains(' ') { format!("{word:?}") } else { word };
        facts.fact("Command", words.map(quoted).collect::<Vec<_>>().join(" "));
        for (label, field) in [("Requests", "requests"), ("Limits", "limits")] {
            let amounts = container["resources"][field].as_object().into_iter().flatten();
            facts.fact(label, amounts.map(|(name, it)| format!("{name}={}", plain(it))).collect::<Vec<_>>().join(" "));
        }
        if let Some(own) = items(&manifest["status"]["containerStatuses"]).find(|it| it["name"] == container["name"]) {
            facts.fact("State", state(&own["state"]));
            facts.fact("Last state", state(&own["lastState"]));
            facts.fact("Restarts", plain(&own["restartCount"]));
        }
        sheet.section(&format!("Container {}", plain(&container["name"])), &facts.finish());
    }
}

fn state(state: &Value) -> String {
    let at = |word: &str, time: &Value| time.as_str().map(|time| format!(" {word} {time}")).unwrap_or_default();
    if let Some(ended) = state.get("terminated") {
        format!("Terminated{} with exit code {}{}", because(ended), ended["exitCode"], at("at", &ended["finishedAt"]))
    } else if let Some(running) = state.get("running") {
        format!("Running{}", at("since", &running["startedAt"]))
    } else {
        state.get("waiting").map(|waiting| format!("Waiting{}", because(waiting))).unwrap_or_default()
    }
}
