//! What the rules need from a pod's spec and status.

use std::fmt;
use std::time::Duration;

use serde_json::Value;

use crate::affinity::{Constraint, constraints};
use crate::fields::{Checked, Invalid, choice, count, each, field, text};
use crate::labels::check_name;
use crate::lists::items;
use crate::node_filter::{NodeConstraints, NodeTerm, preferred_terms};
use crate::pod_resources::PodResources;
use crate::ports::host_ports;
use crate::priority::AskedPriority;
use crate::uses::Uses;
use crate::{GpuRequest, HostPort, Name, Node, Resources, Taint};

/// The scheduler of pods that name none, or name `default-scheduler`.
pub const DEFAULT_SCHEDULER: &str = "service";
const DEFAULT_GRACE_SECONDS: u64 = 30;

/// What the rules and the policies read in a pod's spec. Two templates are equal if they differ in nothing that matters
/// to a placement.
///
/// ```
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// let a = cell.add_node("n1 taint=gpu").add_pod("a scheduler=mine cpu=2 port=80 tolerate=gpu").pod("a");
/// let template = a.template();
/// assert_eq!((template.scheduler(), template.requests().cpu, template.grace().as_secs()), ("mine", 2000, 30));
/// assert_eq!((template.host_ports()[0].port, template.gpu()), (80, None));
/// let n1 = &cell.state().nodes()[0];
/// assert!(template.selects(n1) && template.tolerates(&n1.taints()[0]));
/// assert_eq!(template.stay_under(&n1.taints()[0]), None);
/// assert!(template.restarts_always() && !template.has_preferences());
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Template {
    scheduler: Name,
    pub(crate) resources: PodResources,
    grace: Duration,
    gpu: Option<GpuRequest>,
    host_ports: Vec<HostPort>,
    restarts_always: bool,
    /// Whether it has an `activeDeadlineSeconds`.
    pub(crate) has_deadline: bool,
    /// Its `activeDeadlineSeconds`, if that is a number.
    limit: Option<Duration>,
    pub(crate) scheduling_gates: Vec<Name>,
    readiness_gates: Vec<Name>,
    pub(crate) priority: AskedPriority,
    pub(crate) nodes: NodeConstraints,
    pub(crate) preferred_nodes: Vec<(u32, NodeTerm)>,
    pub(crate) constraints: Vec<Constraint>,
    pub(crate) uses: Uses,
}

/// Checks all that placement reads in a pod's spec. The error's field path starts inside the spec.
pub fn check_pod_spec(spec: &Value) -> Result<(), Invalid> {
    Template::read(spec).map(drop)
}

impl Template {
    pub(crate) fn from_body(body: &Value) -> Checked<Template> {
        field(body, "spec", |spec| {
            if !field(spec, "nodeName", text)?.is_empty() {
                let remedy = "give the node beside the body, where it counts as a placement";
                return Err(Invalid::new("is not part of a template", remedy).under("nodeName"));
            }
            Template::read(spec)
        })
    }

    fn read(spec: &Value) -> Checked<Template> {
        let scheduler = field(spec, "schedulerName", |name| match text(name)? {
            "" | "default-scheduler" => Ok(DEFAULT_SCHEDULER),
            name => check_name(name).map(|()| name),
        })?;
        let grace_seconds = field(spec, "terminationGracePeriodSeconds", count)?.unwrap_or(DEFAULT_GRACE_SECONDS);
        let resources = PodResources::read(spec)?;
        let nodes = NodeConstraints::read(spec, &resources.limits)?;
        Ok(Template {
            scheduler: scheduler.into(),
            grace: Duration::from_secs(grace_seconds.min(u32::MAX.into())),
            gpu: GpuRequest::among(&resources.requests).map_err(|invalid| invalid.under("containers"))?,
            host_ports: host_ports(spec)?,
            restarts_always: matches!(field(spec, "restartPolicy", text)?, "" | "Always"),
            priority: AskedPriority::read(spec)?,
            preferred_nodes: preferred_terms(spec)?,
            constraints: constraints(spec, &nodes)?,
            uses: Uses::read(spec)?,
            has_deadline: !spec["activeDeadlineSeconds"].is_null(),
            limit: spec["activeDeadlineSeconds"].as_u64().map(|it| Duration::from_secs(it.min(u32::MAX.into()))),
            scheduling_gates: gates(&spec["schedulingGates"], "name"),
            readiness_gates: gates(&spec["readinessGates"], "conditionType"),
            resources,
            nodes,
        })
    }

    /// Returns the scheduler that may place these pods.
    pub fn scheduler(&self) -> &str {
        &self.scheduler
    }

    /// Returns the room that one pod takes, init containers and overhead included.
    pub fn requests(&self) -> &Resources {
        &self.resources.requests
    }

    /// Returns how long a pod gets to stop.
    pub fn grace(&self) -> Duration {
        self.grace
    }

    /// Returns the pods' `activeDeadlineSeconds`, after which their node stops them.
    pub fn limit(&self) -> Option<Duration> {
        self.limit
    }

    /// Whether the pods tolerate `taint`.
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.nodes.tolerates(taint)
    }

    /// Returns how long the pods may stay on a node with this `NoExecute` taint, or `None` if it is for ever.
    pub fn stay_under(&self, taint: &Taint) -> Option<Duration> {
        self.nodes.stay_under(taint)
    }

    /// Whether `node` meets the pods' node selector and required node affinity.
    pub fn selects(&self, node: &Node) -> bool {
        self.nodes.selector.matches(node.labels()) && self.nodes.affinity_admits(node)
    }

    /// Returns the GPUs among the requests.
    pub fn gpu(&self) -> Option<&GpuRequest> {
        self.gpu.as_ref()
    }

    /// Returns the ports that one pod takes on its node.
    pub fn host_ports(&self) -> &[HostPort] {
        &self.host_ports
    }

    /// Whether the `restartPolicy` is `Always`, so that a pod never ends by itself.
    pub fn restarts_always(&self) -> bool {
        self.restarts_always
    }

    /// Returns the types of the conditions that must be true in a pod's status for it to be ready.
    pub fn readiness_gates(&self) -> &[Name] {
        &self.readiness_gates
    }

    /// Whether the pods have any pod affinity, anti-affinity or topology spread, required or preferred.
    pub fn has_terms(&self) -> bool {
        !self.constraints.is_empty()
    }

    /// Whether the pods have a preferred affinity or a `ScheduleAnyway` spread.
    pub fn has_preferences(&self) -> bool {
        !self.preferred_nodes.is_empty() || self.constraints.iter().any(|constraint| !constraint.demand.is_hard())
    }
}

/// Reads the names of a list of gates. A gate whose name cannot be read is still a gate, and has the empty name.
fn gates(list: &Value, name_field: &str) -> Vec<Name> {
    items(list).map(|gate| gate[name_field].as_str().unwrap_or_default().into()).collect()
}

/// Where a pod is in its life.
///
/// ```
/// use omega_client::Phase;
/// use omega_client::testing::TestCell;
///
/// let phase = TestCell::new().add_node("n1").add_pod("a node=n1").finish("a").pod("a").phase();
/// assert!(phase == Phase::Succeeded && phase.is_finished());
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Waiting for a node, or placed and not started.
    #[default]
    Pending,
    /// Started on its node.
    Running,
    /// Every container ended successfully.
    Succeeded,
    /// The pod ended unsuccessfully.
    Failed,
}

impl Phase {
    /// Whether the pod has ended. That is irreversible.
    pub fn is_finished(self) -> bool {
        matches!(self, Phase::Succeeded | Phase::Failed)
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PodStatus {
    pub(crate) phase: Phase,
    pub(crate) ready: bool,
}

impl PodStatus {
    pub(crate) fn read(status: &Value) -> Checked<PodStatus> {
        let phases = [
            ("", Phase::Pending),
            ("Pending", Phase::Pending),
            ("Running", Phase::Running),
            ("Succeeded", Phase::Succeeded),
            ("Failed", Phase::Failed),
        ];
        let phase = field(status, "phase", |phase| choice(phase, &phases))?;
        let ready = each(status, "conditions", |it| Ok(it["type"] == "Ready" && it["status"] == "True"))?;
        Ok(PodStatus { phase, ready: phase == Phase::Running && ready.contains(&true) })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn asking(cpu: &str) -> Value {
        json!({"resources": {"requests": {"cpu": cpu}}})
    }

    #[test]
    fn sums_requests_as_kubernetes_does() {
        let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": 2}}});
        let limited = json!({"resources": {"limits": {"cpu": 2, "memory": "1Gi"}, "requests": {"cpu": 0}}});
        for (spec, expected) in [
            (json!({"containers": [{}]}), "pods=1"),
            (json!({"containers": [asking("1"), asking("500m")]}), "cpu=1500m pods=1"),
            (json!({"containers": [limited]}), "memory=1Gi pods=1"),
            (json!({"containers": [asking("1")], "initContainers": [asking("3"), asking("2")]}), "cpu=3 pods=1"),
            (json!({"containers": [asking("1")], "initContainers": [sidecar, asking("3")]}), "cpu=5 pods=1"),
            (json!({"containers": [asking("2")], "initContainers": [asking("3"), sidecar]}), "cpu=4 pods=1"),
            (json!({"containers": [asking("1")], "overhead": {"cpu": "250m"}}), "cpu=1250m pods=1"),
            (json!({"containers": [asking("1")], "resources": {"requests": {"cpu": 4}}}), "cpu=4 pods=1"),
            (json!({"containers": [asking("1")], "resources": {"limits": {"cpu": 4}}}), "cpu=1 pods=1"),
            (json!({"containers": [{}], "resources": {"limits": {"cpu": 4}}}), "cpu=4 pods=1"),
        ] {
            assert_eq!(Template::read(&spec).unwrap().requests().to_string(), expected, "{spec}");
        }
    }

    #[test]
    fn names_the_field_at_fault() {
        let with = |resources: Value| json!({"containers": [{}, {"resources": resources}]});
        for (spec, expected) in [
            (json!({}), "containers"),
            (json!({"containers": [7]}), "containers[0]"),
            (with(json!({"requests": {"cpu": "1x"}})), "containers[1].resources.requests.cpu"),
            (with(json!({"limits": {"gpu": 1}})), "containers[1].resources.limits.gpu"),
            (with(json!({"requests": {"cpu": 2}, "limits": {"cpu": 1}})), "containers[1].resources.requests.cpu"),
            (json!({"containers": [{}], "tolerations": [{"value": "x"}]}), "tolerations[0].key"),
            (json!({"containers": [{}], "nodeSelector": {"disk": true}}), "nodeSelector.disk"),
        ] {
            assert_eq!(check_pod_spec(&spec).unwrap_err().field, expected);
        }
    }
}
