//! The fields of a container.

use super::Type::{self, *};
use super::common::*;
use super::{Field, field, refused, required, stored};

/// The schema of a container, given the values of `restartPolicy` that are honoured.
macro_rules! container {
    ($restart_policies:expr) => {
        Object(&[
            required("name", Text),
            field("image", Text),
            field("command", TEXTS),
            field("args", TEXTS),
            field("workingDir", Text),
            field("env", List(&ENV_VAR)),
            field("resources", RESOURCES),
            field("ports", List(&CONTAINER_PORT)),
            field("envFrom", List(&ENV_SOURCE)),
            field("imagePullPolicy", OneOf(&["Always", "IfNotPresent", "Never"])),
            field("lifecycle", LIFECYCLE),
            field("livenessProbe", PROBE),
            field("readinessProbe", PROBE),
            field("startupProbe", PROBE),
            stored("resizePolicy", List(&Object(&[field("resourceName", Text), field("restartPolicy", Text)]))),
            refused("restartPolicy", RESTART_POLICY, RESTARTS_BY_POD).unless($restart_policies),
            refused("restartPolicyRules", Any, RESTARTS_BY_POD),
            field("securityContext", SECURITY_CONTEXT),
            stored("stdin", Bool),
            stored("stdinOnce", Bool),
            stored("tty", Bool),
            stored("terminationMessagePath", Text),
            stored("terminationMessagePolicy", OneOf(&["File", "FallbackToLogsOnError"])),
            stored("volumeDevices", List(&Object(&[required("name", Text), required("devicePath", Text)]))),
            field("volumeMounts", List(&VOLUME_MOUNT)),
        ])
    };
}

pub const CONTAINER: Type = container!(&[]);
pub const INIT_CONTAINER: Type = container!(&["Always"]);

const RESTARTS_BY_POD: &str = "containers restart by the restartPolicy of their pod";
pub const NO_DEVICE_CLAIMS: &str = "it gives out devices by resources such as nvidia.com/gpu, and not by claims";

pub const RESTART_POLICY: Type = OneOf(&["Always", "OnFailure", "Never"]);

pub const RESOURCES: Type = Object(&[
    field("requests", QUANTITIES),
    field("limits", QUANTITIES),
    refused("claims", List(&Object(&[required("name", Text), field("request", Text)])), NO_DEVICE_CLAIMS),
]);

const CONTAINER_PORT: Type = Object(&[
    required("containerPort", PORT),
    field("name", Text),
    field("protocol", PROTOCOL),
    field("hostPort", OPTIONAL_PORT),
    field("hostIP", Text),
]);

const ENV_VAR: Type = Object(&[required("name", Text), field("value", Text), field("valueFrom", VALUE_SOURCE)]);

const VALUE_SOURCE: Type = Object(&[
    field("configMapKeyRef", KEY_REFERENCE),
    field("secretKeyRef", KEY_REFERENCE),
    FIELD_REF,
    RESOURCE_FIELD_REF,
    stored("fileKeyRef", Any),
]);

pub const FIELD_REF: Field = field("fieldRef", Object(&[field("apiVersion", Text), required("fieldPath", Text)]));
pub const RESOURCE_FIELD_REF: Field = field(
    "resourceFieldRef",
    Object(&[field("containerName", Text), required("resource", Text), field("divisor", Text)]),
);

const KEY_REFERENCE: Type = Object(&[field("name", Text), required("key", Text), field("optional", Bool)]);
const REFERENCE: Type = Object(&[field("name", Text), field("optional", Bool)]);
const ENV_SOURCE: Type =
    Object(&[field("prefix", Text), field("configMapRef", REFERENCE), field("secretRef", REFERENCE)]);

const VOLUME_MOUNT: Type = Object(&[
    required("name", Text),
    required("mountPath", Text),
    stored("mountPropagation", OneOf(&["None", "HostToContainer", "Bidirectional"])),
    field("readOnly", Bool),
    refused("recursiveReadOnly", Text, "mounts below a read-only one stay writable")
        .unless(&["Disabled", "IfPossible"]),
    refused("bindMountOptions", TEXTS, "it takes no options for a mount"),
    field("subPath", Text),
    field("subPathExpr", Text),
]);

const EXEC: Type = Object(&[field("command", TEXTS)]);
const TCP_SOCKET: Type = Object(&[required("port", IntOrText), field("host", Text)]);
const HTTP_GET: Type = Object(&[
    required("port", IntOrText),
    field("host", Text),
    field("path", Text),
    stored("protocol", Text),
    field("scheme", OneOf(&["HTTP", "HTTPS"])),
    field("httpHeaders", List(&Object(&[required("name", Text), field("value", Text)]))),
]);

const PROBE: Type = Object(&[
    field("exec", EXEC),
    field("httpGet", HTTP_GET),
    field("tcpSocket", TCP_SOCKET),
    field(
        "grpc",
        Object(&[required("port", PORT), field("service", Text), stored("mode", Text).unless(&["Plaintext"])]),
    ),
    field("initialDelaySeconds", COUNT),
    field("periodSeconds", COUNT),
    field("timeoutSeconds", COUNT),
    field("successThreshold", COUNT),
    field("failureThreshold", COUNT),
    field("terminationGracePeriodSeconds", SECONDS),
]);

const LIFECYCLE: Type = Object(&[field("postStart", HOOK), field("preStop", HOOK), field("stopSignal", Text)]);
const HOOK: Type = Object(&[
    field("exec", EXEC),
    field("httpGet", HTTP_GET),
    stored("tcpSocket", TCP_SOCKET),
    field("sleep", Object(&[required("seconds", SECONDS)])),
]);

const PROFILE_TYPE: Type = OneOf(&["RuntimeDefault", "Unconfined", "Localhost"]);
const NO_APP_ARMOR: &str = "it loads no AppArmor profile";
const ONE_SECCOMP_PROFILE: &str = "it has only its default seccomp profile";

pub const APP_ARMOR_PROFILE: Field = field(
    "appArmorProfile",
    Object(&[
        refused("type", PROFILE_TYPE, NO_APP_ARMOR).unless(&["Unconfined"]).and_required(),
        refused("localhostProfile", Text, NO_APP_ARMOR),
    ]),
);
pub const SECCOMP_PROFILE: Type = Object(&[
    refused("type", PROFILE_TYPE, ONE_SECCOMP_PROFILE).unless(&["RuntimeDefault", "Unconfined"]).and_required(),
    refused("localhostProfile", Text, ONE_SECCOMP_PROFILE),
]);
pub const SE_LINUX_OPTIONS: Field = refused(
    "seLinuxOptions",
    Object(&[field("user", Text), field("role", Text), field("type", Text), field("level", Text)]),
    "it gives containers no SELinux label",
);

const SECURITY_CONTEXT: Type = Object(&[
    field("allowPrivilegeEscalation", Bool),
    APP_ARMOR_PROFILE,
    field("capabilities", Object(&[field("add", TEXTS), field("drop", TEXTS)])),
    field("privileged", Bool),
    stored("procMount", Text),
    field("readOnlyRootFilesystem", Bool),
    field("runAsGroup", COUNT),
    field("runAsNonRoot", Bool),
    field("runAsUser", COUNT),
    SE_LINUX_OPTIONS,
    field("seccompProfile", SECCOMP_PROFILE),
    stored("windowsOptions", Any),
]);
