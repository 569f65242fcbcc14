//! `omega describe`.

use std::path::Path;

use anyhow::Result;
use clap::Args;
use omega_api::apply::stated_annotations;
use omega_api::kinds;
use omega_api::model::{
    CommonStatus, Condition, ContainerRole, ContainerState, ObjectTemplate, PodScheduling, PodSpec, PodStatus,
};
use omega_api::reservation::LENDABLE;
use omega_api::{manifest, workload};
use omega_core::{CellState, Node, Object, Resources, Timestamp, format_quantity, format_time, is_gpu, kind, now};
use omega_inspect::why::{Explainer, pods_behind};
use serde_json::{Value, json};

use super::columns::{Layout, Rows, pairs};
use super::recent::Recent;
use super::schedulers::Schedulers;
use super::selection::SelectionArgs;
use super::why::waiting;
use super::{autoscalers, policies, status, storage, workloads};
use crate::connect;
use crate::moment::{Moment, When};
use crate::output::text::{self, age, plain, shortened, written};
use crate::output::{self, Encoding, Sheet, Table};
use crate::scheduler::show;

/// A workload can have a million pods. `get pods` lists them all.
const MAX_PODS_SHOWN: usize = 30;
const MAX_ANNOTATION_CHARS: usize = 200;

#[derive(Args)]
pub struct Describe {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Show them as they were at this revision or time: 42, 10m (ago), 14:05, or RFC 3339
    #[arg(long, value_name = "REV|TIME")]
    at: Option<Moment>,
    /// Print the objects in this form, each with a `description`
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

impl Describe {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        let selection = self.selection.parse()?;
        let client = connect(config).await?;
        // `false` makes an unknown kind an error.
        let selection = selection.resolve(&client, false).await?;
        if let Some(schedulers) = Schedulers::chosen_by(&selection, &client, self.at).await? {
            let pages = || schedulers.standings.iter().map(|it| show::page(it, now())).collect::<Vec<_>>().join("\n");
            output::print(self.output.map_or_else(pages, |encoding| schedulers.encode(encoding, &selection)))?;
            if schedulers.standings.is_empty() && !selection.is_by_name() {
                output::note(selection.nothing_found());
            }
            return schedulers.found.check();
        }
        let when = When::of(self.at, &client).await?;
        let cell = &when.cell(&client, selection.single()).await?;
        let found = policies::find_in(&selection, cell);
        let (why, mut described) = (&mut Explainer::new(cell), Vec::new());
        for (index, object) in found.objects.iter().enumerate() {
            let recent = Recent::of(object, &client, cell.revision()).await?;
            if self.output.is_some() {
                described.push(described_json(object, cell, why, &recent));
            } else if !output::page(
                &[["", "\n"][index.min(1)], &page(object, cell, why, when.time), &recent.text()].concat(),
            )? {
                return Ok(());
            }
        }
        match self.output {
            Some(encoding) if selection.is_single() => {
                described.iter().try_for_each(|it| output::print(encoding.encode(it)))?
            }
            Some(encoding) => output::print(encoding.encode(&output::list_of(described)))?,
            None => {}
        }
        if found.objects.is_empty() && !selection.is_by_name() {
            output::note(selection.nothing_found());
        }
        found.check()
    }
}

/// Returns the pods on a node, or those of a workload or gang, with the unfinished ones first.
fn pods_of<'a>(object: &Object, cell: &'a CellState) -> Vec<&'a Object> {
    if policies::is_built_in(object) {
        return Vec::new();
    }
    let gang = cell.gang_named(object.key());
    let members = gang.placed().chain(gang.waiting()).filter_map(|member| cell.object(member));
    let mut pods = Vec::from_iter(workload::pods(cell, object.uid()).chain(members).chain(cell.pods_on(object.uid())));
    if let Some(queue) = cell.cluster_queue(object.name()).filter(|_| object.key().kind == kind::CLUSTER_QUEUE) {
        let waiting = queue.local_queues().flat_map(|local| local.waiting()).filter_map(|pod| cell.object(pod));
        pods.extend(queue.admitted().chain(waiting));
    }
    pods.retain(|pod| !pod.key().is_hidden());
    pods.sort_by_key(|pod| (pod.phase().is_finished(), pod.key()));
    pods.dedup_by_key(|pod| pod.uid());
    pods
}

/// Says why a pod waits, or why the first waiting pod of a workload does.
fn why_waiting(object: &Object, pods: &[&Object], why: &mut Explainer) -> Option<String> {
    if object.is_pod() {
        return why.waiting(object.uid()).map(|explanation| explanation.to_string());
    }
    let waiting: Vec<_> = pods.iter().filter(|pod| pod.is_waiting()).collect();
    let explanation = why.waiting(waiting.first()?.uid())?;
    Some(format!("{}; for {}, {explanation}", text::counted(waiting.len(), "pod"), waiting[0].name()))
}

fn described_json(object: &Object, cell: &CellState, why: &mut Explainer, recent: &Recent) -> Value {
    let (mut manifest, pods) = (status::to_json(object, cell), pods_of(object, cell));
    let keys: Vec<_> = pods.iter().map(|pod| pod.key()).collect();
    manifest["description"] =
        json!({"waiting": why_waiting(object, &pods, why), "pods": keys, "history": recent.to_json()});
    if let Some(recommendation) = autoscalers::recommendation_json(object, cell) {
        manifest["description"]["recommendation"] = recommendation;
    }
    manifest
}

fn page(object: &Object, cell: &CellState, why: &mut Explainer, now: Timestamp) -> String {
    let (mut sheet, manifest, pods) = (Sheet::default(), status::to_json(object, cell), pods_of(object, cell));
    let (spec, status) = (&manifest["spec"], &manifest["status"]);
    envelope(&mut sheet, object, now);
    match (object.key().kind.as_str(), cell.node(object.uid())) {
        ("Node", Some(node)) => node_facts(&mut sheet, node, cell, status),
        ("Pod", _) => pod_facts(&mut sheet, object, cell),
        (kind, _) if kinds::is_workload(kind) => workloads::facts(&mut sheet, object, cell),
        (kind, _) if autoscalers::KINDS.contains(&kind) => autoscalers::facts(&mut sheet, object, &manifest),
        // As with kubectl, a glance at a Secret does not put its values on the screen.
        ("Secret", _) => {
            let maps = ["data", "stringData"].into_iter().filter_map(|field| manifest[field].as_object());
            sheet.facts("Keys", maps.flat_map(|map| map.keys()));
        }
        ("PersistentVolumeClaim", _) => {
            sheet.fact("Status", status::claim_word(object, status));
            sheet.facts(
                "Deleted",
                object.stop().map(|stop| format!("{}; it goes with its last pod", written(&stop.stamp))),
            );
            let users = workload::claim_users(cell, &[object.key()].into());
            sheet.facts("Used by", users.iter().take(MAX_PODS_SHOWN).map(|pod| pod.key()));
            let remark = |node: &str| if cell.node_named(node).is_some() { "" } else { " (deleted)" };
            sheet.facts("Node", status["node"].as_str().map(|node| format!("{node}{}", remark(node))));
            sheet.facts("Volume", object.volume_source().map(|source| source.volume_name));
            sheet.facts("Access", object.is_read_only_claim().then_some("read-only"));
            sheet.section("Content", &manifest::to_yaml(&object.body().to_value()));
        }
        ("PersistentVolume", _) => {
            storage::volume_facts(&mut sheet, object, spec, status);
            sheet.section("Content", &manifest::to_yaml(&object.body().to_value()));
        }
        _ if object.body().is_empty() => {}
        _ => sheet.section("Content", &manifest::to_yaml(&object.body().to_value())),
    }
    // Nothing else here knows what the status of a custom kind means.
    let is_custom = kinds::well_known(&object.key().kind).is_none() && !object.status().is_empty();
    let whole_status = policies::status(object, cell).or_else(|| is_custom.then(|| status.clone()));
    sheet.section("Status", &whole_status.map(|it| manifest::to_yaml(&it)).unwrap_or_default());
    match why.waiting(object.uid()).filter(|_| object.is_pod()) {
        Some(explanation) => waiting::facts(&mut sheet, &explanation, object.template().scheduler()),
        None => sheet.facts("Waiting", why_waiting(object, &pods, why)),
    }
    if object.is_pod() {
        containers(&mut sheet, &PodSpec::of(object), &PodStatus::of(object));
    } else {
        // A custom kind may have a pod template too, where the built-in workloads have theirs.
        let template = ObjectTemplate { json: spec["template"].clone() };
        containers(&mut sheet, &template.pod_spec(), &PodStatus::default());
    }
    if kinds::is_workload(&object.key().kind) {
        autoscalers::workload_facts(&mut sheet, object, cell, now);
    }
    let condition = |it: &Condition| format!("{}={}{}", it.kind, it.status, it.because());
    sheet.facts("Conditions", CommonStatus::from_json(status).conditions.iter().map(condition));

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
    let annotations = stated_annotations(object.annotations());
    if key.kind == "Secret" {
        // kubectl keeps a copy of the whole manifest in an annotation.
        sheet.facts("Annotations", annotations.iter().map(|(name, _)| format!("{name}=(hidden)")));
    } else {
        sheet.facts("Annotations", pairs(&annotations).map(|pair| shortened(&pair, MAX_ANNOTATION_CHARS)));
    }
    sheet.facts("Owner", object.owners().map(|owner| format!("{}/{}", owner.kind.to_lowercase(), owner.name)));
    sheet.facts("Finalizers", object.finalizers().iter().map(ToString::to_string));
    if object.submitter() != created.author() {
        sheet.fact("Submitted by", object.submitter().to_string());
    }
    if !policies::is_built_in(object) {
        sheet.fact("Created", format!("{} ago, {}", age(now.since(created.time())), written(created)));
    }
    if object.spec_stamp().revision() != created.revision() {
        sheet.fact("Changed", written(object.spec_stamp()));
    }
}

fn pod_facts(sheet: &mut Sheet, pod: &Object, cell: &CellState) {
    let status = &PodStatus::of(pod);
    sheet.fact("Status", status::pod_word(pod, status));
    sheet.fact("Message", status.message.as_deref().unwrap_or_default());
    sheet.fact("Scheduler", pod.template().scheduler());
    let class = PodScheduling::of(pod).priority_class_name.map(|name| format!(" ({name})")).unwrap_or_default();
    let policy = if pod.priority().may_preempt { "" } else { ", never preempts" };
    sheet.fact("Priority", format!("{}{class}{policy}", pod.priority().value));
    if let Some(member) = cell.pod(pod.uid())
        && let Some(gang) = cell.gang(member.class())
    {
        let size = gang.min_member().map_or("does not exist".into(), |size| format!("needs {size}"));
        let (placed, waiting) = (gang.placed().len(), gang.waiting().len());
        sheet.fact("Gang", format!("{} ({size}; {placed} placed, {waiting} waiting)", gang.key()));
    }
    if let Some((node, hold)) = pod.held_node().and_then(|node| cell.node(node)).zip(pod.hold()) {
        sheet.fact("Hold", format!("on {} until {}, {}", node.name(), format_time(hold.until), written(&hold.stamp)));
        sheet.facts("Held from", hold.start.map(format_time));
        sheet.facts("Expected start", hold.expected.map(format_time));
    }
    sheet.facts("ClusterQueue", super::queues::of_pod(pod, cell));
    sheet.fact("Requests", text::requests(pod.requests()));
    sheet.facts("Claims", pod.claims_used().map(|claim| claim.name));
    sheet.fact("Restart", format!("{:?}", PodSpec::of(pod).restart_policy));
    if let Some(placement) = pod.placement() {
        let remark = match cell.node(placement.node) {
            None => " (deleted)",
            Some(node) if node.is_fake() => " (fake: nothing runs there)",
            Some(node) if !node.is_ready() => " (not ready)",
            Some(_) => "",
        };
        sheet.fact("Node", format!("{}{remark}", placement.node_name));
        sheet.fact("Placed", written(&placement.stamp));
        sheet.facts("Devices", text::devices(&placement.devices));
    }
    if let Some(stop) = pod.stop() {
        let (reason, grace) = (stop.reason.as_str(), age(stop.grace));
        sheet.fact("Stopping", format!("{reason} {}, with {grace} of grace", written(&stop.stamp)));
        sheet.facts("Beneficiary", &stop.beneficiary);
    }
}

fn node_facts(sheet: &mut Sheet, node: &Node, cell: &CellState, status: &Value) {
    sheet.fact("Status", status::node_word(node, &CommonStatus::from_json(status)));
    if let Some(health) = cell.get(&workload::cell_health()).filter(|_| !node.is_ready()) {
        sheet.fact("Its pods", plain(&health.status().to_value()["conditions"][0]["message"]));
    }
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
    if node.lends_after().is_some() || node.borrowed() != Resources::default() {
        let mut table = Table::default();
        table.row(["RESOURCE", "RECLAIMED", "BORROWED", "LENDABLE"]);
        for resource in LENDABLE {
            let amounts =
                [node.reclaimed(), node.borrowed(), node.lendable()].map(|it| text::amount(resource, it.get(resource)));
            table.row([resource.to_owned()].into_iter().chain(amounts));
        }
        sheet.section("Lending", &table.take());
    }
    let free_of = |(resource, _): (&str, u64)| {
        let devices = node.free_devices(resource).enumerate();
        let each = devices.map(|(device, free)| format!(" {device}={}", format_quantity(resource, free)));
        format!("{resource}:{}", each.collect::<String>())
    };
    sheet.facts("Free by device", node.allocatable().iter().filter(|(resource, _)| is_gpu(resource)).map(free_of));
    let hold = |pod: &Object| {
        let (from, until) = (pod.hold()?.start.map(|it| format!(" from {}", format_time(it))), pod.hold()?.until);
        let requests = text::requests(pod.requests());
        Some(format!("{requests} for {}{} until {}", pod.key(), from.unwrap_or_default(), format_time(until)))
    };
    let for_successors = (cell.successor_holds_on(node.id()))
        .map(|hold| format!("{} for the pod that replaces {}", text::requests(&hold.requests), hold.predecessor));
    let hidden = cell.pods_on(node.id()).filter(|pod| pod.key().is_hidden() && pod.is_active());
    let hidden = hidden.map(|pod| pods_behind(pod) as usize).reduce(usize::saturating_add);
    sheet.facts("Also runs", hidden.map(|pods| format!("{} of other namespaces", text::counted(pods, "pod"))));
    sheet.facts("Holds", node.holders().filter_map(|holder| hold(cell.object(holder)?)).chain(for_successors));
    sheet.facts("Maintenance", node.maintenance());
}

/// Shows the containers of a pod with their states, or those of a workload's template.
fn containers(sheet: &mut Sheet, spec: &PodSpec, status: &PodStatus) {
    for (role, container) in spec.containers_with_roles() {
        let mut facts = Sheet::default();
        facts.fact("Image", if container.is_host_process() { "none: a host process" } else { &container.image });
        let quoted =
            |word: &String| if word.is_empty() || word.contains(' ') { format!("{word:?}") } else { word.clone() };
        facts
            .fact("Command", container.command.iter().chain(&container.args).map(quoted).collect::<Vec<_>>().join(" "));
        facts.fact("Requests", amounts(container.resources.written_requests()));
        facts.fact("Limits", amounts(container.resources.written_limits()));
        if let Some(own) = status.container(&container.name) {
            facts.fact("State", state(&own.state));
            facts.fact("Last state", state(&own.last_state));
            facts.fact("Restarts", own.restart_count);
        }
        let heading = match role {
            ContainerRole::Init => "Init container",
            ContainerRole::Sidecar => "Sidecar",
            ContainerRole::Main => "Container",
        };
        sheet.section(&format!("{heading} {}", container.name), &facts.finish());
    }
}

fn amounts(written: Vec<(&str, String)>) -> String {
    written.iter().map(|(resource, amount)| format!("{resource}={amount}")).collect::<Vec<_>>().join(" ")
}

fn state(state: &ContainerState) -> String {
    let at =
        |word: &str, time: &Option<String>| time.as_ref().map(|time| format!(" {word} {time}")).unwrap_or_default();
    if let Some(ended) = &state.terminated {
        let code = ended.exit_code.map(|code| format!(" with exit code {code}")).unwrap_or_default();
        format!("Terminated{}{code}{}", ended.because(), at("at", &ended.finished_at))
    } else if let Some(running) = &state.running {
        format!("Running{}", at("since", &running.started_at))
    } else {
        state.waiting.as_ref().map(|waiting| format!("Waiting{}", waiting.because())).unwrap_or_default()
    }
}
