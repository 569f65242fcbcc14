//! What the agent says about its machine, and the writes that make its Node say the same.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, UdpSocket};
use std::path::PathBuf;

use omega_core::{Draft, Group, Key, Object, Resources, UNENFORCED_LIMITS_TAINT, format_quantity};
use serde_json::{Value, json};

use crate::cgroup::CgroupTree;
use crate::container::find_runc;
use crate::decide::Shortage;
use crate::gpus::Inventory;
use crate::options::valid_name;
use crate::{AgentOptions, gauges};

/// The kubelet's default.
const DEFAULT_MAX_PODS: u64 = 110;
/// This address is set aside for documentation, so the route to it is the default one. Nothing is sent there.
const ANY_FAR_ADDRESS: &str = "192.0.2.1:9";
pub const UNENFORCED_LIMITS_HINT: &str = "Pods with a limit on CPU or memory stay off this node, unless its agent has \
                                          --allow-unenforced-limits";
const GPUS_READY: &str = "GpusReady";

/// What the agent reports about its machine in the Node object.
pub struct Description {
    pub name: String,
    labels: Vec<(String, String)>,
    capacity: Resources,
    pub allocatable: Resources,
    pub reserve: Resources,
    pub address: String,
    pub shortage: Option<Shortage>,
    /// Why the pods' network is not as it should be.
    pub network_problem: Option<(&'static str, String)>,
    conditions: [Value; 2],
    refuses_limits: bool,
    info: Value,
    cdi_folders: Vec<PathBuf>,
    data_folder: PathBuf,
    gpu_counts: BTreeMap<String, usize>,
    gpu_problem: Option<String>,
}

impl Description {
    pub fn of_this_machine(options: &AgentOptions, cgroups: &CgroupTree, agent_id: &str) -> Description {
        let mut capacity = measure(options);
        let (reserve, mut allocatable) = (gauges::reserve(&options.reserve, &capacity), capacity.clone());
        reserve
            .iter()
            .for_each(|(resource, amount)| allocatable.set(resource, capacity.get(resource).saturating_sub(amount)));
        allocatable.cpu = allocatable.cpu.min(cgroups.ceiling.cpu_millis.unwrap_or(u64::MAX));
        allocatable.memory = allocatable.memory.min(cgroups.ceiling.memory_bytes.unwrap_or(u64::MAX));
        for (resource, amount) in options.allocatable.iter() {
            allocatable.set(resource, amount);
            capacity.set(resource, amount.max(capacity.get(resource)));
        }

        let standard = [
            ("kubernetes.io/hostname".into(), valid_name(&options.node_name)),
            ("kubernetes.io/os".into(), "linux".into()),
            ("kubernetes.io/arch".into(), architecture().into()),
        ];
        let without_containers = find_runc(&options.runc, cgroups.root.is_some()).err();
        if let Some(why) = &without_containers {
            tracing::warn!("pods with an image will wait: {why}");
        }
        let refuses_limits = !cgroups.enforces_limits() && !options.allow_unenforced_limits;
        let (reason, shortfall) = match &cgroups.shortfall {
            Some(why) if refuses_limits => ("PodsWithLimitsRefused", Some(format!("{why}. {UNENFORCED_LIMITS_HINT}"))),
            shortfall => ("CgroupsUnavailable", shortfall.clone()),
        };
        if let Some(why) = &shortfall {
            tracing::warn!("{why}");
        }
        let conditions = [
            condition("LimitsEnforced", ["CgroupsWritable", reason], shortfall.as_deref()),
            condition("ContainersRunnable", ["RuntimeFound", "RuntimeUnavailable"], without_containers.as_deref()),
        ];
        let info = json!({
            "agentID": agent_id,
            "agentVersion": env!("CARGO_PKG_VERSION"),
            "architecture": architecture(),
            "kernelVersion": rustix::system::uname().release().to_string_lossy(),
            "operatingSystem": "linux",
        });
        let labels = standard.into_iter().chain(options.labels.clone()).collect();
        let (name, address) =
            (options.node_name.clone(), options.address.map_or_else(own_address, |it| it.to_string()));
        let mut description = Description {
            name,
            labels,
            capacity,
            allocatable,
            reserve,
            address,
            shortage: None,
            network_problem: None,
            conditions,
            refuses_limits,
            info,
            cdi_folders: options.cdi_folders.clone(),
            data_folder: options.data_folder.clone(),
            gpu_counts: BTreeMap::new(),
            gpu_problem: None,
        };
        description.refresh_gpus();
        description
    }

    /// Reads the CDI files again, and says whether the node has to change.
    pub fn refresh_gpus(&mut self) -> bool {
        let inventory = Inventory::discover(&self.cdi_folders, &self.data_folder);
        let (counts, problem) = (inventory.counts(), inventory.problem());
        if counts == self.gpu_counts && problem == self.gpu_problem {
            return false;
        }
        if let Some(why) = &problem {
            tracing::warn!("some GPUs may be unusable: {why}");
        }
        (self.gpu_counts, self.gpu_problem) = (counts, problem);
        true
    }

    /// Returns the node as it is first created. Later only the controllers may change its taints, going by its
    /// conditions.
    pub fn draft(&self) -> Draft {
        let mut body = json!({"apiVersion": "v1"});
        if self.refuses_limits {
            body["spec"]["taints"] = json!([{"key": UNENFORCED_LIMITS_TAINT, "effect": "NoSchedule"}]);
        }
        let mut draft = self.labelled(Draft::new(Key::node(self.name.as_str()), body));
        draft.status = self.status_over(json!({})).into();
        draft
    }

    /// Returns the group that brings the node up to date, which is empty if there is nothing to change. Labels are set
    /// only with `relabel`, so that the agent does not undo a user's edit as soon as it is made.
    pub fn registration(&self, node: Option<&Object>, relabel: bool) -> Group {
        let mut group = Group::new();
        let Some(node) = node else { return group.create(self.draft()) };
        let draft = self.labelled(Draft::from(node));
        if relabel && draft.labels != *node.labels() {
            group = group.if_spec_unchanged(node).update(node.uid(), draft);
        }
        let status = self.status_over(node.status().to_value());
        if status != node.status().to_value() {
            group = group.if_status_unchanged(node).set_status(node.uid(), status);
        }
        group
    }

    fn labelled(&self, mut draft: Draft) -> Draft {
        draft.labels = self.labels.iter().fold(draft.labels, |labels, (key, value)| labels.with(key, value));
        draft
    }

    /// Returns the node's status, written over `existing`. It keeps what others have added, such as a count of
    /// licences.
    fn status_over(&self, existing: Value) -> Value {
        let mut status = if existing.is_object() { existing } else { json!({}) };
        for (field, resources) in [("capacity", &self.capacity), ("allocatable", &self.allocatable)] {
            let mut amounts = status[field].as_object().cloned().unwrap_or_default();
            // An amount that the operator has given comes later, and wins.
            amounts.extend(self.gpu_counts.iter().map(|(name, count)| (name.clone(), count.to_string().into())));
            amounts.extend(resources.iter().map(|(name, amount)| (name.into(), format_quantity(name, amount).into())));
            status[field] = amounts.into();
        }
        let mut conditions = status["conditions"].as_array().cloned().unwrap_or_default();
        let pressures = [("MemoryPressure", Shortage::Memory), ("DiskPressure", Shortage::Disk)].map(
            |(kind, it)| json!({"type": kind, "status": if self.shortage == Some(it) { "True" } else { "False" }}),
        );
        let (reason, message) = self.network_problem.as_ref().map(|(reason, why)| (*reason, why.as_str())).unzip();
        let network = condition("PodNetworkReady", ["BridgeReady", reason.unwrap_or_default()], message);
        let gpus = (!self.gpu_counts.is_empty() || self.gpu_problem.is_some())
            .then(|| condition(GPUS_READY, ["CdiFilesValid", "CdiFileUnusable"], self.gpu_problem.as_deref()));
        conditions.retain(|condition| gpus.is_some() || condition["type"] != GPUS_READY);
        for own in self.conditions.iter().cloned().chain([network]).chain(pressures).chain(gpus) {
            match conditions.iter_mut().find(|condition| condition["type"] == own["type"]) {
                Some(condition) => *condition = own,
                None => conditions.push(own),
            }
        }
        status["addresses"] = json!([{"type": "InternalIP", "address": self.address}]);
        status["conditions"] = conditions.into();
        status["nodeInfo"] = self.info.clone();
        status
    }
}

/// Returns a condition that is true with the reason `good`, or false with the reason `bad` if there is a problem.
fn condition(kind: &str, [good, bad]: [&str; 2], problem: Option<&str>) -> Value {
    match problem {
        None => json!({"type": kind, "status": "True", "reason": good}),
        Some(message) => json!({"type": kind, "status": "False", "reason": bad, "message": message}),
    }
}

pub fn is_own_address(address: Ipv4Addr) -> bool {
    !(address.is_unspecified() || address.is_multicast() || address.is_broadcast())
        && UdpSocket::bind((address, 0)).is_ok()
}

fn own_address() -> String {
    let routed =
        UdpSocket::bind("0.0.0.0:0").and_then(|socket| socket.connect(ANY_FAR_ADDRESS).and(socket.local_addr()));
    routed.map_or("127.0.0.1".into(), |address| address.ip().to_string())
}

pub fn machine_memory_bytes() -> u64 {
    let system = rustix::system::sysinfo();
    (system.totalram as u64).saturating_mul(system.mem_unit.into())
}

fn measure(options: &AgentOptions) -> Resources {
    let disk = rustix::fs::statvfs(&options.data_folder);
    let mut capacity = Resources::default();
    capacity.cpu = 1000 * u64::from(rustix::thread::sched_getaffinity(None).map_or(1, |cpus| cpus.count()));
    capacity.memory = machine_memory_bytes();
    capacity.pods = DEFAULT_MAX_PODS;
    capacity.set("ephemeral-storage", disk.map_or(0, |disk| disk.f_blocks.saturating_mul(disk.f_frsize)));
    capacity
}

/// Returns the machine's architecture by its name in Go, as Kubernetes does.
fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        "powerpc64" => "ppc64le",
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::cell::TestCell;

    #[test]
    fn the_node_follows_its_cdi_files() {
        let folder = tempfile::tempdir().unwrap();
        let mut options = AgentOptions::new(folder.path(), Vec::new());
        (options.node_name, options.cdi_folders) = ("n".into(), vec![folder.path().join("cdi")]);
        std::fs::create_dir(&options.cdi_folders[0]).unwrap();
        let mut description = Description::of_this_machine(&options, &CgroupTree::unavailable("read-only"), "1");
        let (mut cell, key) = (TestCell::default(), Key::node("n"));
        cell.commit(description.registration(None, true));
        assert!(!cell.get(&key).status().to_value().to_string().contains(GPUS_READY));

        let good = "{kind: a.b/gpu, devices: [{name: '0', containerEdits: {deviceNodes: [{path: /dev/null}]}}]}";
        for (text, count, is_ready) in [(good, "1", "True"), ("kind: [", "0", "False"), (good, "1", "True")] {
            std::fs::write(options.cdi_folders[0].join("a.yaml"), text).unwrap();
            assert!(description.refresh_gpus() && !description.refresh_gpus());
            cell.commit(description.registration(Some(&cell.get(&key)), false));
            let status = cell.get(&key).status().to_value();
            let condition = omega_api::json::items(&status["conditions"]).find(|it| it["type"] == GPUS_READY).unwrap();
            assert_eq!((&status["allocatable"]["a.b/gpu"], &condition["status"]), (&json!(count), &json!(is_ready)));
            assert_eq!(condition["message"].to_string().contains("a.yaml:1"), is_ready == "False");
        }
    }

    #[test]
    fn registering_again_keeps_what_users_have_set() {
        let mut options = AgentOptions::new(std::env::temp_dir(), Vec::new());
        options.node_name = "n".into();
        options.cdi_folders.clear();
        options.labels.insert("zone".into(), "a".into());
        options.allocatable.cpu = 1_000_000;
        let mut cgroups = CgroupTree::unavailable("read-only");
        cgroups.ceiling.memory_bytes = Some(1 << 20);
        let description = Description::of_this_machine(&options, &cgroups, "1");
        let (mut cell, key) = (TestCell::default(), Key::node("n"));
        cell.commit(description.registration(None, true));
        let node = cell.get(&key);
        assert!(description.registration(Some(&node), true).is_empty());
        assert_eq!(node.body().to_value()["spec"]["taints"][0]["key"], UNENFORCED_LIMITS_TAINT);

        let spec = json!({"spec": {"unschedulable": true, "taints": [{"key": "k", "effect": "NoSchedule"}]}});
        let mut edit = Draft::new(key.clone(), spec.clone());
        edit.labels = node.labels().with("zone", "b").with("disk", "ssd");
        let gpus = json!({"allocatable": {"example.com/gpu": "2"}});
        cell.commit(Group::new().update(node.uid(), edit).set_status(node.uid(), gpus));
        for (relabel, zone) in [(false, "b"), (true, "a")] {
            cell.commit(description.registration(Some(&cell.get(&key)), relabel));
            assert_eq!(cell.get(&key).labels().get("zone"), Some(zone));
        }

        let node = cell.get(&key);
        assert_eq!((node.body().to_value(), node.labels().get("disk")), (spec, Some("ssd")));
        let status = node.status().to_value();
        for (resource, amount) in [("cpu", "1000"), ("memory", "1Mi"), ("pods", "110"), ("example.com/gpu", "2")] {
            assert_eq!(status["allocatable"][resource], amount);
        }
        assert_eq!(status["conditions"][0]["status"], "False");
    }
}
