//! The table that each kind is shown in.

use omega_api::json::items;
use omega_api::kinds::is_workload;
use omega_api::model::{CommonStatus, ObjectTemplate, PodSpec, PodStatus};
use omega_core::{CellState, Labels, Node, Object, Resources, Timestamp, is_gpu};
use serde_json::Value;

use super::{autoscalers, policies, status, storage, workloads};
use crate::output::Table;
use crate::output::text::{self, age, kind_and_name, plain};

/// A heading, with one object's cell under it.
pub type Column = (&'static str, String);

/// Which optional columns a table has.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    pub namespace: bool,
    /// Names are written `kind/name`, because several kinds are shown.
    pub kind: bool,
    pub wide: bool,
    pub labels: bool,
    pub no_headers: bool,
}

/// The rows of one kind.
pub struct Rows {
    layout: Layout,
    needs_headers: bool,
    /// The columns of nodes that no node has anything in. The first row decides them for all.
    unused: Option<Vec<&'static str>>,
    table: Table,
}

impl Rows {
    pub fn new(layout: Layout) -> Rows {
        Rows { layout, needs_headers: !layout.no_headers, unused: None, table: Table::default() }
    }

    /// Adds an object's row, after the `event` that a watch saw, if any. Only some kinds need `cell`.
    pub fn add(&mut self, event: Option<&str>, object: &Object, cell: &CellState, now: Timestamp) {
        let event = event.map(|event| ("EVENT", event.to_owned()));
        let mut columns: Vec<Column> = event.into_iter().chain(columns(object, cell, self.layout, now)).collect();
        let unused = self.unused.get_or_insert_with(|| unused_columns(cell.nodes()));
        columns.retain(|(heading, _)| !unused.contains(heading));
        if std::mem::take(&mut self.needs_headers) {
            self.table.row(columns.iter().map(|(heading, _)| heading));
        }
        self.table.row(columns.iter().map(|(_, cell)| cell));
    }

    /// Returns how many rows have yet to be taken.
    pub fn pending(&self) -> usize {
        self.table.pending()
    }

    /// Returns the rows added since the last call.
    pub fn take(&mut self) -> String {
        self.table.take()
    }
}

/// Returns the usual columns of an object's kind, and those that only the wide table has.
fn columns_of_kind(object: &Object, cell: &CellState, now: Timestamp) -> (Vec<Column>, Vec<Column>) {
    let kind = object.key().kind.as_str();
    if object.is_pod() {
        return pod(object);
    }
    if is_workload(kind) {
        let template = ObjectTemplate::of_pods(object).unwrap_or_default();
        return (workloads::columns(object, now), containers(&template.pod_spec()));
    }
    let (body, status) = (object.body().to_value(), object.status().to_value());
    let spec = &body["spec"];
    match kind {
        "Node" => node(cell.node(object.uid()), &CommonStatus::from_json(&status)),
        kind if autoscalers::KINDS.contains(&kind) => (autoscalers::columns(object, &body, &status), Vec::new()),
        "CellHealth" => (vec![("STATUS", plain(&status["conditions"][0]["message"]))], Vec::new()),
        "Namespace" => (vec![("STATUS", status["phase"].as_str().unwrap_or("Active").into())], Vec::new()),
        "Service" => service(spec, &status),
        "EndpointList" => (endpoints(spec), Vec::new()),
        "NodeSubnet" => {
            let fields = [("NODE", "node"), ("SUBNET", "subnet"), ("VIA", "nodeAddress")];
            (fields.map(|(heading, field)| (heading, plain(&spec[field]))).into(), Vec::new())
        }
        "ClusterIP" | "ClusterNodePort" => {
            (vec![("SERVICE", format!("{}/{}", plain(&spec["namespace"]), plain(&spec["service"])))], Vec::new())
        }
        kind if storage::KINDS.contains(&kind) => storage::columns(object, &body, &status),
        kind if super::queues::KINDS.contains(&kind) => super::queues::columns(object, &body, &status, cell),
        "ConfigMap" | "Secret" => (vec![("DATA", entries(&body).to_string())], Vec::new()),
        _ => (policies::columns(object, &body, cell), Vec::new()),
    }
}

fn columns(object: &Object, cell: &CellState, layout: Layout, now: Timestamp) -> Vec<Column> {
    let key = object.key();
    let (usual, wide) = columns_of_kind(object, cell, now);
    let mut columns = Vec::new();
    if layout.namespace && !key.namespace.is_empty() {
        columns.push(("NAMESPACE", key.namespace.to_string()));
    }
    columns.push(("NAME", if layout.kind { kind_and_name(key) } else { key.name.to_string() }));
    columns.extend(usual);
    let age = if policies::is_built_in(object) { "built-in".into() } else { age(now.since(object.created().time())) };
    columns.push(("AGE", age));
    if object.is_pod() {
        columns.push(("NODE", object.placement().map(|it| it.node_name.to_string()).unwrap_or_default()));
        columns.push(("SCHEDULER", object.template().scheduler().into()));
    }
    if layout.wide {
        columns.extend(wide);
    }
    if layout.labels {
        columns.push(("LABELS", joined(pairs(object.labels()))));
    }
    columns
}

pub fn pairs(labels: &Labels) -> impl Iterator<Item = String> {
    labels.iter().map(|(key, value)| format!("{key}={value}"))
}

fn joined(words: impl Iterator<Item = String>) -> String {
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(",")
}

fn pod(pod: &Object) -> (Vec<Column>, Vec<Column>) {
    let status = &PodStatus::of(pod);
    let usual = vec![
        ("READY", status::readiness(pod, status)),
        ("STATUS", status::pod_word(pod, status)),
        ("RESTARTS", status::restarts(status).to_string()),
    ];
    let owner = pod.owner().map(|owner| format!("{}/{}", owner.kind.to_lowercase(), owner.name));
    let wide = vec![
        ("REQUESTS", text::requests(pod.requests()).replace(' ', ",")),
        ("PRIORITY", pod.priority().value.to_string()),
        ("OWNER", owner.unwrap_or_default()),
        ("PLACED-AT", pod.placement().map(|it| it.stamp.revision().to_string()).unwrap_or_default()),
        ("IP", status.pod_ip.clone().unwrap_or_default()),
    ];
    (usual, wide)
}

/// Returns a node's usual and wide columns. `node` is `None` for one that a watch saw deleted.
fn node(node: Option<&Node>, status: &CommonStatus) -> (Vec<Column>, Vec<Column>) {
    let of_node = |cell: &dyn Fn(&Node) -> String| node.map(cell).unwrap_or_default();
    let usual = vec![
        ("STATUS", of_node(&|node| status::node_word(node, status))),
        ("CPU", of_node(&|node| usage(node, "cpu"))),
        ("MEMORY", of_node(&|node| usage(node, "memory"))),
        ("PODS", of_node(&|node| usage(node, "pods"))),
        (
            "GPU",
            of_node(&|node| [node.used(), node.allocatable()].map(|it| text::amount("any/gpu", gpus(it))).join("/")),
        ),
        ("MAINTENANCE", of_node(&|node| node.maintenance().map(|window| window.to_string()).unwrap_or_default())),
    ];
    let others = |node: &Node| {
        let names = node.allocatable().iter().filter(|(name, _)| !matches!(*name, "cpu" | "memory" | "pods"));
        joined(names.map(|(name, _)| format!("{name}={}", usage(node, name))))
    };
    let taints = |node: &Node| joined(node.taints().iter().map(ToString::to_string));
    (usual, vec![("OTHER", of_node(&others)), ("TAINTS", of_node(&taints))])
}

fn unused_columns(nodes: &[Node]) -> Vec<&'static str> {
    let is_used = [
        ("GPU", nodes.iter().any(|node| gpus(node.allocatable()) > 0)),
        ("MAINTENANCE", nodes.iter().any(|node| node.maintenance().is_some())),
    ];
    is_used.into_iter().filter(|(_, is_used)| !is_used).map(|(heading, _)| heading).collect()
}

/// Returns the GPUs of all vendors together. The wide table tells them apart.
fn gpus(amounts: &Resources) -> u64 {
    amounts.iter().filter(|(resource, _)| is_gpu(resource)).map(|(_, amount)| amount).sum()
}

/// Formats a resource as `used/allocatable`.
fn usage(node: &Node, resource: &str) -> String {
    [node.used(), node.allocatable()].map(|amounts| text::amount(resource, amounts.get(resource))).join("/")
}

fn containers(spec: &PodSpec) -> Vec<Column> {
    let names = joined(spec.containers.iter().map(|container| container.name.clone()));
    let images = joined(spec.containers.iter().map(|container| container.image.clone()));
    vec![("CONTAINERS", names), ("IMAGES", images)]
}

fn service(spec: &Value, status: &Value) -> (Vec<Column>, Vec<Column>) {
    let address = match spec["type"].as_str() {
        Some("ExternalName") => plain(&spec["externalName"]),
        _ if spec["clusterIP"] == "None" || spec["clusterIPs"][0] == "None" => "None".into(),
        _ if status["clusterIP"].is_null() => "<pending>".into(),
        _ => plain(&status["clusterIP"]),
    };
    let port = |port: &Value| {
        let node_port = port["nodePort"].as_u64().filter(|_| status["ports"].is_array());
        let node_port = node_port.map(|number| format!(":{number}")).unwrap_or_default();
        format!("{}{node_port}/{}", plain(&port["port"]), port["protocol"].as_str().unwrap_or("TCP"))
    };
    let ports = if status["ports"].is_array() { &status["ports"] } else { &spec["ports"] };
    let usual = vec![
        ("TYPE", spec["type"].as_str().unwrap_or("ClusterIP").into()),
        ("CLUSTER-IP", address),
        ("PORTS", joined(items(ports).map(port))),
        ("ENDPOINTS", plain(&status["endpoints"])),
        ("PROBLEM", plain(&status["conditions"][0]["reason"])),
    ];
    let labels = spec["selector"].as_object().into_iter().flatten();
    (usual, vec![("SELECTOR", joined(labels.map(|(key, value)| format!("{key}={}", plain(value)))))])
}

fn endpoints(list: &Value) -> Vec<Column> {
    const MAX_SHOWN: usize = 3;
    let shown = joined(items(&list["endpoints"]).take(MAX_SHOWN).map(|endpoint| plain(&endpoint["address"])));
    let more = items(&list["endpoints"]).skip(MAX_SHOWN).count();
    vec![("ENDPOINTS", if more == 0 { shown } else { format!("{shown} and {more} more") })]
}

fn entries(body: &Value) -> usize {
    ["data", "binaryData", "stringData"].iter().filter_map(|field| body[field].as_object()).map(|map| map.len()).sum()
}
