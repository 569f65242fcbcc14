//! `omega top`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, bail};
use clap::Args;
use omega_api::model::PodSpec;
use omega_api::usage_curve::{Use, fake_usage};
use omega_core::usage::{ContainerUsage, NodeUsage};
use omega_core::{CellState, Client, FAKE_ANNOTATION, Name, Object, Query, Timestamp, kind, now, parse_quantity};
use omega_inspect::why::cell_with_stand_ins;
use serde_json::{Value, json};

use super::selection::SelectionArgs;
use crate::connect;
use crate::output::text::{counted, plain};
use crate::output::{self, Encoding, Table};
use crate::usage::usage;

const SILENT: &str = "its agent has sent none in the last 10 seconds";
const FAKE: &str = "the node is fake, so nothing runs";

#[derive(Args)]
#[command(override_usage = "omega top [OPTIONS] node|pod [NAME...]")]
pub struct Top {
    #[command(flatten)]
    objects: SelectionArgs,
    /// A row for each container of the pods
    #[arg(long)]
    containers: bool,
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

/// The usage reports, by node name.
type Answers = BTreeMap<Name, Answer>;

struct Answer {
    is_fake: bool,
    usage: Option<NodeUsage>,
}

#[derive(Clone, Copy, Default)]
struct Used {
    cpu_millis: u64,
    memory_bytes: u64,
}

/// What one node or pod uses.
struct Reading<'a> {
    object: &'a Object,
    used: Result<Used, &'a str>,
    containers: Vec<(&'a str, Used)>,
}

impl Top {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        let selection = self.objects.parse()?;
        let of_pods = selection.is_only_of(kind::POD);
        if !of_pods && !selection.is_only_of(kind::NODE) {
            return Err(usage("write `omega top node` or `omega top pod`"));
        }
        if !of_pods && self.containers {
            return Err(usage("--containers is for `omega top pod`"));
        }
        let client = connect(config).await?;
        let selection = selection.resolve(&client, false).await?;
        let mut found = selection.fetch(&client).await?;
        found.check()?;
        found.objects.retain(|object| !of_pods || selection.is_by_name() || object.may_be_running());
        let answers = ask(&client, &found.objects).await?;
        let readings = Vec::from_iter(found.objects.iter().map(|object| read(object, &answers)));

        if let ([Reading { object, used: Err(why), .. }], true) = (&readings[..], selection.is_by_name()) {
            bail!("{} has no figures: {why}", object.key());
        }
        warn_of_gaps(&answers);
        match self.output {
            Some(encoding) => output::print(encoding.encode(&output::list_of(readings.iter().map(to_json)))),
            None if readings.is_empty() => {
                output::note(selection.nothing_found().replacen("no pods", "no running pods", 1));
                Ok(())
            }
            None if of_pods => output::print(pod_table(&readings, self.objects.spans_namespaces(), self.containers)),
            None => output::print(node_table(&readings)),
        }
    }
}

/// Returns the name of the node itself, or of the node that a pod runs on.
fn node_of(object: &Object) -> Option<&Name> {
    match object.placement() {
        Some(placement) => object.may_be_running().then_some(&placement.node_name),
        None => (!object.is_pod()).then(|| object.name()),
    }
}

async fn ask(client: &Client, objects: &[Object]) -> Result<Answers> {
    let (nodes, _) = client.list(Query::kind(kind::NODE)).await?;
    let is_fake = |node: &&Object| node.annotations().get(FAKE_ANNOTATION) == Some("true");
    let fakes: BTreeSet<&Name> = nodes.iter().filter(is_fake).map(Object::name).collect();
    let names: BTreeSet<&Name> = objects.iter().filter_map(node_of).collect();
    let mut measured =
        omega_core::usage::of_nodes(client, names.first().filter(|_| names.len() == 1).map(|only| only.as_str()))
            .await?;
    let cell = if names.is_disjoint(&fakes) { None } else { Some(cell_with_stand_ins(client, None, &[]).await?) };
    let of_nodes = objects.iter().any(|object| !object.is_pod());
    let answer = |name: &Name| match &cell {
        // A user cannot see the curves of other namespaces' pods, and the sum of the rest would pass for the node's
        // total.
        Some(cell) if fakes.contains(name) && of_nodes && has_stand_ins(cell, name) => {
            Answer { is_fake: true, usage: None }
        }
        Some(cell) if fakes.contains(name) => Answer { is_fake: true, usage: fake_node_usage(cell, name, now()) },
        _ => Answer { is_fake: false, usage: measured.remove(name) },
    };
    Ok(names.iter().copied().cloned().zip(names.iter().copied().map(answer)).collect())
}

fn has_stand_ins(cell: &CellState, node: &str) -> bool {
    cell.node_named(node).is_some_and(|node| cell.pods_on(node.id()).any(|pod| pod.key().is_hidden()))
}

/// Returns what the pods of a fake node use by their curves, if any has one.
fn fake_node_usage(cell: &CellState, node: &str, now: Timestamp) -> Option<NodeUsage> {
    let mut usage = NodeUsage::default();
    for pod in cell.pods_on(cell.node_named(node)?.id()) {
        let Some(Use { cpu_millis, memory_bytes, .. }) = fake_usage(cell, pod, now) else { continue };
        let container = PodSpec::of(pod).first_container_name().to_owned();
        usage.containers.push(ContainerUsage { pod: pod.uid(), container, cpu_millis, memory_bytes });
        usage.cpu_millis = usage.cpu_millis.saturating_add(cpu_millis);
        usage.memory_bytes = usage.memory_bytes.saturating_add(memory_bytes);
    }
    (!usage.containers.is_empty()).then_some(usage)
}

fn read<'a>(object: &'a Object, answers: &'a Answers) -> Reading<'a> {
    let without = |why| Reading { object, used: Err(why), containers: Vec::new() };
    let Some(Answer { is_fake, usage }) = node_of(object).and_then(|node| answers.get(node)) else {
        return without("it does not run");
    };
    let Some(node) = usage else { return without(if *is_fake { FAKE } else { SILENT }) };
    if !object.is_pod() {
        let used = Used { cpu_millis: node.cpu_millis, memory_bytes: node.memory_bytes };
        return Reading { object, used: Ok(used), containers: Vec::new() };
    }
    let own = node.containers.iter().filter(|container| container.pod == object.uid());
    let own = own.map(|it| (it.container.as_str(), Used { cpu_millis: it.cpu_millis, memory_bytes: it.memory_bytes }));
    let containers = Vec::from_iter(own);
    let total = containers.iter().map(|(_, used)| *used).reduce(|a, b| Used {
        cpu_millis: a.cpu_millis.saturating_add(b.cpu_millis),
        memory_bytes: a.memory_bytes.saturating_add(b.memory_bytes),
    });
    let why = if *is_fake { FAKE } else { "none of its containers has been measured yet" };
    Reading { object, used: total.ok_or(why), containers }
}

/// Warns of nodes without figures. Fake nodes get one note in all, since a cell may have thousands and their rows say
/// what they are.
fn warn_of_gaps(answers: &Answers) {
    let gaps = answers.iter().filter(|(_, answer)| answer.usage.is_none());
    let (fake, silent): (Vec<_>, Vec<_>) = gaps.partition(|(_, answer)| answer.is_fake);
    silent.iter().for_each(|(node, _)| output::warning(format!("node/{node} has no figures: {SILENT}")));
    if let Some((first, _)) = fake.first() {
        let others = if fake.len() > 1 { format!(" and {}", counted(fake.len() - 1, "other")) } else { String::new() };
        output::note(format!("nothing runs on the fake node {first}{others}"));
    }
}

fn figures(used: Result<Used, &str>) -> [String; 2] {
    match used {
        Ok(used) => [format!("{}m", used.cpu_millis), format!("{}Mi", used.memory_bytes.div_ceil(1 << 20))],
        Err(why) => [(); 2].map(|()| if why == FAKE { "<fake>" } else { "<unknown>" }.to_owned()),
    }
}

fn node_table(readings: &[Reading]) -> String {
    let mut table = Table::default();
    table.row(["NAME", "CPU(cores)", "CPU(%)", "MEMORY(bytes)", "MEMORY(%)"]);
    for Reading { object, used, .. } in readings {
        let status = object.status().to_value();
        let share = |resource: &str, amount: fn(Used) -> u64| {
            let allocatable = parse_quantity(resource, &plain(&status["allocatable"][resource])).ok()?;
            Some(format!("{}%", amount(used.ok()?).saturating_mul(100).checked_div(allocatable)?))
        };
        let [cpu_share, memory_share] = [share("cpu", |it| it.cpu_millis), share("memory", |it| it.memory_bytes)]
            .map(|share| share.unwrap_or_else(|| "-".into()));
        let [cpu, memory] = figures(*used);
        table.row([object.name().to_string(), cpu, cpu_share, memory, memory_share]);
    }
    table.take()
}

fn pod_table(readings: &[Reading], with_namespaces: bool, by_container: bool) -> String {
    let mut table = Table::default();
    let mut row = |namespace: &str, pod: &str, container: &str, [cpu, memory]: [String; 2]| {
        let names = [with_namespaces.then_some(namespace), Some(pod), by_container.then_some(container)];
        table.row(names.into_iter().flatten().chain([cpu.as_str(), memory.as_str()]));
    };
    row("NAMESPACE", if by_container { "POD" } else { "NAME" }, "NAME", ["CPU(cores)".into(), "MEMORY(bytes)".into()]);
    for Reading { object, used, containers } in readings {
        let (namespace, pod) = (object.key().namespace.as_str(), object.name().as_str());
        if by_container && used.is_ok() {
            containers.iter().for_each(|(name, used)| row(namespace, pod, name, figures(Ok(*used))));
        } else {
            row(namespace, pod, "-", figures(*used));
        }
    }
    table.take()
}

fn to_json(Reading { object, used, containers }: &Reading) -> Value {
    let as_json = |used: &Used| json!({"cpuMillis": used.cpu_millis, "memoryBytes": used.memory_bytes});
    let mut item = json!({"metadata": {"name": object.name()}});
    match used {
        Ok(used) => item["usage"] = as_json(used),
        Err(why) => item["problem"] = json!(why),
    }
    if object.is_pod() {
        item["metadata"]["namespace"] = json!(object.key().namespace);
        item["nodeName"] = json!(node_of(object));
        item["containers"] = containers.iter().map(|(name, it)| json!({"name": name, "usage": as_json(it)})).collect();
    }
    item
}

#[cfg(test)]
mod tests {
    use omega_core::testing::TestCell;

    use super::*;

    #[test]
    fn adds_up_containers_and_keeps_a_row_for_what_has_no_figures() {
        let mut cell = TestCell::new();
        cell.add_node("busy cpu=2 memory=1Gi").add_node("fake").add_node("silent");
        cell.add_pod("a node=busy").add_pod("new node=busy").add_pod("b node=fake").add_pod("c node=silent");
        let container = |name: &str| ContainerUsage {
            pod: cell.object("Pod", "a").uid(),
            container: name.into(),
            cpu_millis: 200,
            memory_bytes: 3 << 20,
        };
        let containers = vec![container("main"), container("side")];
        let usage = Some(NodeUsage { cpu_millis: 500, memory_bytes: 512 << 20, containers });
        let fake_node_usage = Answers::from([("busy".into(), Answer { is_fake: true, usage: usage.clone() })]);
        assert_eq!(figures(read(cell.object("Pod", "new"), &fake_node_usage).used), ["<fake>", "<fake>"]);
        let answers = Answers::from([
            ("busy".into(), Answer { is_fake: false, usage }),
            ("fake".into(), Answer { is_fake: true, usage: None }),
            ("silent".into(), Answer { is_fake: false, usage: None }),
        ]);
        let [nodes, pods] = ["Node", "Pod"]
            .map(|kind| Vec::from_iter(cell.state().list(kind).into_iter().map(|object| read(object, &answers))));
        let unknown = "<unknown> <unknown>";
        for (table, expected) in [
            (
                node_table(&nodes),
                "busy 500m 25% 512Mi 50%; fake <fake> - <fake> -; silent <unknown> - <unknown> -".into(),
            ),
            (pod_table(&pods, false, false), format!("a 400m 6Mi; new {unknown}; b <fake> <fake>; c {unknown}")),
            (pod_table(&pods[..1], true, true), "default a main 200m 3Mi; default a side 200m 3Mi".into()),
        ] {
            let rows = table.lines().skip(1).map(|row| Vec::from_iter(row.split_whitespace()).join(" "));
            assert_eq!(Vec::from_iter(rows).join("; "), expected);
        }
    }
}
