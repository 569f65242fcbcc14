//! What the agent says about its machine, and the writes that make its Node say the same.

use std::net::{Ipv4Addr, UdpSocket};

use omega_client::{Draft, Group, Key, Object, Resources, format_quantity};
use serde_json::{Value, json};

use crate::AgentOptions;
use crate::cgroup::CgroupTree;
use crate::container::find_runc;
use crate::decide::Shortage;
use crate::gauges;
use crate::options::valid_name;

/// The kubelet's default.
const DEFAULT_MAX_PODS: u64 = 110;
/// It is set aside for documentation, so the route to it is the default one. Nothing is sent there.
const ANY_FAR_ADDRESS: &str = "192.0.2.1:9";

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
    info: Value,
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
        without_containers.iter().for_each(|why| tracing::warn!("pods with an image will wait: {why}"));
        let conditions = [
            condition("LimitsEnforced", ["CgroupsWritable", "CgroupsUnavailable"], cgroups.shortfall.as_deref()),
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
        Description {
            name,
            labels,
            capacity,
            allocatable,
            reserve,
            address,
            shortage: None,
            network_problem: None,
            conditions,
            info,
        }
    }

    /// The node as it is first created.
    pub fn draft(&self) -> Draft {
        let mut draft = self.labelled(Draft::new(Key::node(self.name.as_str()), json!({"apiVersion": "v1"})));
        draft.status = self.status_over(json!({})).into();
        draft
    }

    /// The group that brings the node up to date; it is empty if there is nothing to change. Labels are set only with
    /// `relabel`, so that the agent does not undo a user's edit as soon as it is made.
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

    /// Keeps what others have added, such as a count of GPUs.
    fn status_over(&self, existing: Value) -> Value {
        let mut status = if existing.is_object() { existing } else { json!({}) };
        for (field, resources) in [("capacity", &self.capacity), ("allocatable", &self.allocatable)] {
            let mut amounts = status[field].as_object().cloned().unwrap_or_default();
            amounts.extend(resources.iter().map(|(name, amount)| (name.into(), format_quantity(name, amount).into())));
            status[field] = amounts.into();
        }
        let mut conditions = status["conditions"].as_array().cloned().unwrap_or_default();
        let pressures = [("MemoryPressure", Shortage::Memory), ("DiskPressure", Shortage::Disk)].map(
            |(kind, it)| json!({"type": kind, "status": if self.shortage == Some(it) { "True" } else { "False" }}),
        );
        let (reason, message) = self.network_problem.as_ref().map(|(reason, why)| (*reason, why.as_str())).unzip();
        let network = condition("PodNetworkReady", ["BridgeReady", reason.unwrap_or_default()], message);
        for own in self.conditions.iter().cloned().chain([network]).chain(pressures) {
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

/// With the reasons for it to hold and not to.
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

fn measure(options: &AgentOptions) -> Resources {
    let system = rustix::system::sysinfo();
    let disk = rustix::fs::statvfs(&options.data_folder);
    let mut capacity = Resources::default();
    capacity.cpu = 1000 * u64::from(rustix::thread::sched_getaffinity(None).map_or(1, |cpus| cpus.count()));
    capacity.memory = (system.totalram as u64).saturating_mul(system.mem_unit.into());
    capacity.pods = DEFAULT_MAX_PODS;
    capacity.set("ephemeral-storage", disk.map_or(0, |disk| disk.f_blocks.saturating_mul(disk.f_frsize)));
    capacity
}

/// Kubernetes uses Go's names.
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
    fn registering_again_keeps_what_users_have_set() {
        let mut options = AgentOptions::new(std::env::temp_dir(), Vec::new());
        options.node_name = "n".into();
        options.labels.insert("zone".into(), "a".into());
        options.allocatable.cpu = 1_000_000;
        let mut cgroups = CgroupTree::unavailable("read-only");
        cgroups.ceiling.memory_bytes = Some(1 << 20);
        let description = Description::of_this_machine(&options, &cgroups, "1");
        let (mut cell, key) = (TestCell::default(), Key::node("n"));
        cell.commit(description.registration(None, true));
        let node = cell.get(&key);
        assert!(description.registration(Some(&node), true).is_empty());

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
