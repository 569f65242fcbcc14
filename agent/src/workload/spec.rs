//! The fields of a pod's spec that the agent reads, under Kubernetes' names.

use std::path::PathBuf;

use omega_images::PullPolicy;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::RestartPolicy;
use super::names::DnsPolicy;

/// With this flattened into it, a struct is read only from a map. serde would also take a list of its fields in order,
/// in which the store's check for host access finds nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Others {}

/// Every field may be missing, and a pod's record keeps them as they were read.
macro_rules! fields {
    ($($(#[$about:meta])* $name:ident { $($(#[$rename:meta])* $field:ident: $type:ty),+ $(,)? })+) => {$(
        $(#[$about])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {
            $($(#[$rename])* pub $field: $type,)+
            #[serde(flatten)]
            _others: Others,
        }
    )+};
}

fields! {
    PodSpec {
        init_containers: Vec<ContainerSpec>,
        containers: Vec<ContainerSpec>,
        restart_policy: RestartPolicy,
        termination_grace_period_seconds: Option<u64>,
        active_deadline_seconds: Option<u64>,
        resources: Value,
        volumes: Vec<Volume>,
        image_pull_secrets: Vec<Reference>,
        service_account_name: String,
        service_account: String,
        automount_service_account_token: Option<bool>,
        security_context: SecurityContext,
        hostname: String,
        subdomain: String,
        #[serde(rename = "setHostnameAsFQDN")] set_hostname_as_fqdn: bool,
        host_network: bool,
        dns_policy: DnsPolicy,
        dns_config: DnsConfig,
        enable_service_links: Option<bool>,
        host_aliases: Vec<HostAlias>,
        #[serde(rename = "hostPID")] host_pid: bool,
        #[serde(rename = "hostIPC")] host_ipc: bool,
    }
    HostAlias { ip: String, hostnames: Vec<String> }
    DnsConfig { nameservers: Vec<String>, searches: Vec<String>, options: Vec<DnsOption> }
    DnsOption { name: String, value: String }
    ContainerSpec {
        name: String,
        image: String,
        image_pull_policy: Option<PullPolicy>,
        command: Vec<String>,
        args: Vec<String>,
        env: Vec<Variable>,
        env_from: Vec<VariableSet>,
        working_dir: Option<PathBuf>,
        resources: Value,
        ports: Vec<Port>,
        volume_mounts: Vec<VolumeMount>,
        restart_policy: Option<RestartPolicy>,
        security_context: SecurityContext,
        lifecycle: Lifecycle,
        startup_probe: Option<Probe>,
        liveness_probe: Option<Probe>,
        readiness_probe: Option<Probe>,
    }
    Port { name: String, container_port: u16, host_port: u16, #[serde(rename = "hostIP")] host_ip: String, protocol: String }

    Variable { name: String, value: String, value_from: Option<ValueSource> }
    VariableSet { prefix: String, config_map_ref: Option<Reference>, secret_ref: Option<Reference> }
    /// A file of a `downwardAPI` volume has the same sources, and a path.
    ValueSource {
        config_map_key_ref: Option<Reference>,
        secret_key_ref: Option<Reference>,
        field_ref: Option<FieldReference>,
        resource_field_ref: Option<ResourceReference>,
        path: String,
        mode: Option<u32>,
    }
    FieldReference { field_path: String }
    ResourceReference { container_name: String, resource: String, divisor: Value }
    /// To a ConfigMap or a Secret: one of its keys, some as files, or all.
    Reference {
        #[serde(alias = "secretName")] name: String,
        optional: bool,
        key: String,
        items: Vec<KeyPath>,
        default_mode: Option<u32>,
    }
    KeyPath { key: String, path: String, mode: Option<u32> }

    VolumeMount { name: String, mount_path: String, read_only: bool, sub_path: String, sub_path_expr: String }
    /// A source of a projected volume has the same form.
    Volume {
        name: String,
        empty_dir: Option<EmptyDir>,
        host_path: Option<HostPath>,
        persistent_volume_claim: Option<Claim>,
        config_map: Option<Reference>,
        secret: Option<Reference>,
        #[serde(rename = "downwardAPI")] downward_api: Option<Downward>,
        projected: Option<Projected>,
    }
    EmptyDir { medium: String, size_limit: Value }
    HostPath { path: PathBuf, #[serde(rename = "type")] kind: String }
    Claim { claim_name: String, read_only: bool }
    Downward { items: Vec<ValueSource>, default_mode: Option<u32> }
    Projected { sources: Vec<Volume>, default_mode: Option<u32> }

    /// Of a pod or of a container.
    SecurityContext {
        run_as_user: Option<u32>,
        run_as_group: Option<u32>,
        run_as_non_root: Option<bool>,
        seccomp_profile: Option<Profile>,
        fs_group: Option<u32>,
        supplemental_groups: Vec<u32>,
        capabilities: Capabilities,
        privileged: bool,
        allow_privilege_escalation: Option<bool>,
        read_only_root_filesystem: bool,
    }
    Profile { #[serde(rename = "type")] kind: String }
    Capabilities { add: Vec<String>, drop: Vec<String> }

    Lifecycle { post_start: Option<Probe>, pre_stop: Option<Probe>, stop_signal: String }
    /// A hook has only the handler.
    Probe {
        exec: Option<Exec>,
        http_get: Option<Endpoint>,
        tcp_socket: Option<Endpoint>,
        grpc: Option<Endpoint>,
        sleep: Option<Sleep>,
        initial_delay_seconds: u32,
        period_seconds: u32,
        timeout_seconds: u32,
        success_threshold: u32,
        failure_threshold: u32,
        termination_grace_period_seconds: Option<u32>,
    }
    Exec { command: Vec<String> }
    Sleep { seconds: u32 }
    Endpoint { host: String, port: Value, path: String, scheme: String, http_headers: Vec<Header>, service: String }
    Header { name: String, value: String }
}

impl PodSpec {
    pub fn read(spec: &Value) -> Result<PodSpec, String> {
        let mut spec = spec.clone();
        drop_nulls(&mut spec);
        serde_path_to_error::deserialize(spec).map_err(|error| format!("in spec: {error}"))
    }

    pub fn account(&self) -> &str {
        [&self.service_account_name, &self.service_account]
            .into_iter()
            .find(|it| !it.is_empty())
            .map_or("default", |it| it)
    }
}

/// To Kubernetes, a field that is null is not there.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}
