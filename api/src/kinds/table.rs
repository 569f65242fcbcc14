//! The rows of the registry.

use omega_cell::kind;

use super::{
    CONTROLLER_REVISION, CRON_JOB, DAEMON_SET, DEPLOYMENT, JOB, Kind, REPLICA_SET, REPLICATION_CONTROLLER,
    STATEFUL_SET, Writer,
};
use crate::autoscaling::recommendation::RECOMMENDATION;
use crate::autoscaling::{HORIZONTAL, VERTICAL};
use crate::manifest::schema::{Type, kinds as schema};
use crate::network::{CLUSTER_IP, CLUSTER_NODE_PORT, SERVICE};

const CORE: &[&str] = &["v1"];
const OMEGA: &[&str] = &["omega/v1"];
const APPS: &[&str] = &["apps/v1"];
const OLD_APPS: &[&str] = &["extensions/v1beta1", "apps/v1beta1", "apps/v1beta2"];
const BATCH: &[&str] = &["batch/v1"];
const ADMISSION: &[&str] = &["admissionregistration.k8s.io/v1"];
const KUEUE: &[&str] = &["kueue.x-k8s.io/v1beta2", "kueue.x-k8s.io/v1beta1"];
const NETWORKING: &[&str] = &["networking.k8s.io/v1"];
const NETWORK_POLICIES: &[&str] = &["policy.networking.k8s.io/v1alpha1"];
const RBAC: &[&str] = &["rbac.authorization.k8s.io/v1"];
const STORAGE: &[&str] = &["storage.k8s.io/v1"];
const POD_GROUPS: &[&str] =
    &["scheduling.x-k8s.io/v1alpha1", "scheduling.sigs.k8s.io/v1alpha1", "scheduling.volcano.sh/v1beta1"];

const TEMPLATE: &str = "/spec/template";
const OPEN_NETWORK: &str = "every pod can reach every other";

/// A lookup goes through the rows in order, so pods come first.
#[rustfmt::skip]
pub(super) static KINDS: &[Kind] = &[
    namespaced(kind::POD, CORE).schema(schema::POD).short(&["po"]).in_all(),
    cell_wide(kind::NODE, CORE).schema(schema::NODE).short(&["no"]),
    cell_wide(kind::NAMESPACE, CORE).schema(schema::NAMESPACE).short(&["ns"]),

    // These are the workloads. A Job's counts, or a set's claim to its pods, would mean nothing if the immutable fields
    // changed.
    namespaced(JOB, BATCH).schema(schema::JOB).workload(TEMPLATE).immutable(&[
        "template", "completions", "completionMode", "podFailurePolicy", "successPolicy", "backoffLimitPerIndex",
        "managedBy",
    ]),
    namespaced(DEPLOYMENT, APPS).formerly(OLD_APPS).schema(schema::DEPLOYMENT).short(&["deploy"])
        .workload(TEMPLATE).with_replicas().with_rollouts().immutable(&["selector"]),
    namespaced(STATEFUL_SET, APPS).formerly(OLD_APPS).schema(schema::STATEFUL_SET).short(&["sts"])
        .workload(TEMPLATE).with_replicas().with_rollouts()
        .immutable(&["selector", "serviceName", "podManagementPolicy", "volumeClaimTemplates"]),
    namespaced(DAEMON_SET, APPS).formerly(OLD_APPS).schema(schema::DAEMON_SET).short(&["ds"])
        .workload(TEMPLATE).with_rollouts().immutable(&["selector"]),
    namespaced(CRON_JOB, BATCH).formerly(&["batch/v1beta1"]).schema(schema::CRON_JOB).short(&["cj"])
        .workload("/spec/jobTemplate/spec/template"),
    namespaced(REPLICA_SET, APPS).formerly(OLD_APPS).schema(schema::REPLICA_SET).short(&["rs"])
        .workload(TEMPLATE).with_replicas().immutable(&["selector"]),
    namespaced(REPLICATION_CONTROLLER, CORE).schema(schema::REPLICATION_CONTROLLER).short(&["rc"])
        .workload(TEMPLATE).with_replicas(),

    // Omega acts on these too.
    namespaced(SERVICE, CORE).schema(schema::SERVICE).short(&["svc"]).in_all(),
    namespaced(HORIZONTAL, &["autoscaling/v2", "autoscaling/v1"]).formerly(&["autoscaling/v2beta2"])
        .schema(schema::HORIZONTAL_AUTOSCALER).short(&["hpa"]),
    namespaced(VERTICAL, &["autoscaling.k8s.io/v1"]).formerly(&["autoscaling.k8s.io/v1beta2"])
        .schema(schema::VERTICAL_AUTOSCALER).short(&["vpa"]),
    namespaced(kind::CONFIG_MAP, CORE).schema(schema::CONFIG_MAP).short(&["cm"]),
    namespaced(kind::SECRET, CORE).schema(schema::SECRET),
    namespaced(kind::VOLUME_CLAIM, CORE).schema(schema::VOLUME_CLAIM).short(&["pvc"]),
    cell_wide(kind::VOLUME, CORE).schema(schema::PERSISTENT_VOLUME).short(&["pv"]),
    cell_wide(kind::STORAGE_CLASS, STORAGE).formerly(&["storage.k8s.io/v1beta1"])
        .schema(schema::STORAGE_CLASS).short(&["sc"]),
    namespaced("ServiceAccount", CORE).schema(schema::SERVICE_ACCOUNT).short(&["sa"]),
    cell_wide(kind::PRIORITY_CLASS, &["scheduling.k8s.io/v1"]).formerly(&["scheduling.k8s.io/v1beta1"])
        .schema(schema::PRIORITY_CLASS).short(&["pc"]),
    namespaced(kind::DISRUPTION_BUDGET, &["policy/v1"]).formerly(&["policy/v1beta1"])
        .schema(schema::DISRUPTION_BUDGET).short(&["pdb"]),
    namespaced(kind::RESOURCE_QUOTA, CORE).schema(schema::RESOURCE_QUOTA).short(&["quota"]).written_by(Writer::Admins),
    namespaced(kind::LIMIT_RANGE, CORE).schema(schema::LIMIT_RANGE).short(&["limits"]).written_by(Writer::Admins),
    namespaced(kind::POD_GROUP, POD_GROUPS).schema(schema::POD_GROUP).short(&["pg"]),
    cell_wide(kind::TOPOLOGY, KUEUE).schema(schema::TOPOLOGY).not_well_known(),
    cell_wide(kind::CLUSTER_QUEUE, KUEUE).schema(schema::CLUSTER_QUEUE).short(&["cq"]).not_well_known(),
    namespaced(kind::LOCAL_QUEUE, KUEUE).schema(schema::LOCAL_QUEUE).short(&["lq"]).not_well_known()
        .written_by(Writer::Admins),
    cell_wide(kind::COHORT, KUEUE).schema(schema::COHORT).not_well_known(),
    cell_wide(kind::RESOURCE_FLAVOR, KUEUE).schema(schema::RESOURCE_FLAVOR).short(&["rf"]).not_well_known(),
    cell_wide(kind::WORKLOAD_PRIORITY_CLASS, KUEUE).schema(schema::WORKLOAD_PRIORITY_CLASS).not_well_known(),
    cell_wide(kind::SCHEDULER, OMEGA).schema(schema::SCHEDULER),
    cell_wide(kind::CELL_CONFIG, OMEGA).schema(schema::CELL_CONFIG),

    // Omega's own parts write these. Users may also write those that only concern their own workloads and elections.
    namespaced(CONTROLLER_REVISION, APPS),
    namespaced(RECOMMENDATION, OMEGA),
    cell_wide(kind::LEASE, &["coordination.k8s.io/v1"]).written_by(Writer::Users),
    namespaced(kind::ENDPOINT_LIST, OMEGA).written_by(Writer::Controllers),
    cell_wide(CLUSTER_IP, OMEGA).written_by(Writer::Controllers),
    cell_wide(CLUSTER_NODE_PORT, OMEGA).written_by(Writer::Controllers),
    cell_wide(kind::NODE_SUBNET, OMEGA).written_by(Writer::Controllers),
    cell_wide(kind::CELL_HEALTH, OMEGA).written_by(Writer::Controllers),
    cell_wide(kind::USAGE_RECORD, OMEGA).not_well_known().written_by(Writer::Controllers),
    namespaced(kind::SCHEDULER_NOTES, OMEGA).not_well_known().written_by(Writer::Schedulers),
    cell_wide(kind::SCHEDULER_STATE, OMEGA).not_well_known().written_by(Writer::Schedulers),
    namespaced(kind::SUCCESSOR_HOLD, OMEGA).written_by(Writer::Store),
    cell_wide(kind::CELL_CLOCK, OMEGA).written_by(Writer::Store),
    cell_wide(kind::CREDENTIAL, OMEGA).written_by(Writer::Store),
    cell_wide(kind::RULES_VERSION, OMEGA).written_by(Writer::Store),

    // These are only stored.
    cell_wide(kind::DEFINITION, &["apiextensions.k8s.io/v1"]).short(&["crd"]).immutable(&["group", "scope", "names.kind"]),
    namespaced("Endpoints", CORE).short(&["ep"]),
    namespaced("Gateway", &["gateway.networking.k8s.io/v1"]).short(&["gtw"]),
    namespaced("Ingress", NETWORKING).short(&["ing"]),
    namespaced("Role", RBAC),
    namespaced("RoleBinding", RBAC),
    cell_wide("ClusterRole", RBAC),
    cell_wide("ClusterRoleBinding", RBAC),
    cell_wide("APIService", &["apiregistration.k8s.io/v1"]).not_well_known(),
    cell_wide("CSIDriver", STORAGE).not_well_known(),
    cell_wide("IngressClass", NETWORKING).not_well_known(),
    cell_wide("MutatingWebhookConfiguration", ADMISSION).not_well_known(),
    cell_wide("RuntimeClass", &["node.k8s.io/v1"]).not_well_known(),

    // These are refused.
    namespaced("NetworkPolicy", NETWORKING).short(&["netpol"]).refused(OPEN_NETWORK),
    namespaced("AdminNetworkPolicy", NETWORK_POLICIES).not_well_known().refused(OPEN_NETWORK),
    namespaced("BaselineAdminNetworkPolicy", NETWORK_POLICIES).not_well_known().refused(OPEN_NETWORK),
    namespaced("PodSecurityPolicy", &["policy/v1beta1"]).not_well_known()
        .refused("only credentials with --allow-host can reach into a node"),
    namespaced("ValidatingAdmissionPolicyBinding", ADMISSION).not_well_known()
        .refused("no admission policy is evaluated"),
    cell_wide("ValidatingWebhookConfiguration", ADMISSION).not_well_known().refused("no webhook is called"),
];

const fn namespaced(name: &'static str, api_versions: &'static [&'static str]) -> Kind {
    Kind {
        name,
        api_versions,
        removed_versions: &[],
        short_names: &[],
        is_namespaced: true,
        is_in_all: false,
        is_well_known: true,
        writer: Writer::Users,
        pod_template: None,
        has_replicas: false,
        has_rollouts: false,
        immutable_fields: &[],
        refusal: None,
        schema: None,
    }
}

const fn cell_wide(name: &'static str, api_versions: &'static [&'static str]) -> Kind {
    Kind { is_namespaced: false, writer: Writer::Admins, ..namespaced(name, api_versions) }
}

impl Kind {
    const fn formerly(self, removed_versions: &'static [&'static str]) -> Kind {
        Kind { removed_versions, ..self }
    }

    const fn schema(self, schema: Type) -> Kind {
        Kind { schema: Some(schema), ..self }
    }

    const fn short(self, short_names: &'static [&'static str]) -> Kind {
        Kind { short_names, ..self }
    }

    const fn in_all(self) -> Kind {
        Kind { is_in_all: true, ..self }
    }

    const fn not_well_known(self) -> Kind {
        Kind { is_well_known: false, ..self }
    }

    const fn written_by(self, writer: Writer) -> Kind {
        Kind { writer, ..self }
    }

    const fn workload(self, pod_template: &'static str) -> Kind {
        Kind { pod_template: Some(pod_template), ..self.in_all() }
    }

    const fn with_replicas(self) -> Kind {
        Kind { has_replicas: true, ..self }
    }

    const fn with_rollouts(self) -> Kind {
        Kind { has_rollouts: true, ..self }
    }

    const fn immutable(self, immutable_fields: &'static [&'static str]) -> Kind {
        Kind { immutable_fields, ..self }
    }

    const fn refused(self, instead: &'static str) -> Kind {
        Kind { refusal: Some(instead), ..self }
    }
}
