//! What is accepted with a warning.

use crate::fixture::{DEPLOYMENT, pod, v1, warnings, widget};

#[test]
fn warns_once_of_all_that_has_no_effect() {
    const LIMITS: &str = "spec.containers[0].resources.limits";
    const STORED: &str = "stored and not enforced";
    let probe = "livenessProbe: {exec: {command: [x]}}";
    let service = |fields: &str| v1("Service", &format!("spec: {{ports: [{{port: 80}}], {fields}}}"));
    for (text, expected) in [
        (DEPLOYMENT.into(), vec![]),
        (pod("ports: [{containerPort: 80, name: http}], securityContext: {}", "tolerations: [{key: a}]"), vec![]),
        (
            pod(&format!("{probe}, env: [{{name: A, valueFrom: {{fieldRef: {{fieldPath: x}}}}}}]"), "hostPID: true"),
            vec![],
        ),
        (
            pod(
                "tty: true, securityContext: {runAsUser: 1, procMount: Default}",
                "dnsPolicy: Default, hostnameOverride: r",
            ),
            vec![format!("f:1: tty, securityContext.procMount, hostnameOverride: {STORED}")],
        ),
        (
            pod("", "volumes: [{name: a, emptyDir: {medium: Memory, sizeLimit: 1Gi}}, {name: b, nfs: {path: /}}]"),
            vec![format!("f:1: volumes.nfs: {STORED}")],
        ),
        (
            pod("", "volumes: [{name: a, projected: {sources: [{secret: {name: s}}, {podCertificate: {a: b}}]}}]"),
            vec![format!("f:1: sources.podCertificate: {STORED}")],
        ),
        (pod("securityContext: {seccompProfile: {type: RuntimeDefault}}", ""), vec![]),
        (
            [pod("tty: true", ""), pod("tty: true", "hostnameOverride: r").replacen("name: ", "name: other-", 1)]
                .join("\n---\n"),
            vec![format!("f:1: tty, hostnameOverride (line 3): {STORED}")],
        ),
        (v1("ConfigMap", "data: {a: b}"), vec![]),
        (v1("Secret", "stringData: {a: b}"), vec![]),
        (v1("ServiceAccount", ""), vec![]),
        (v1("PersistentVolumeClaim", "spec: {volumeMode: Filesystem, resources: {requests: {storage: 1Gi}}}"), vec![]),
        (
            v1("PersistentVolume", "spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteMany], nfs: {path: /}}"),
            vec!["f:1: nfs: stored, and no claim is bound to it; mount it on the nodes".into()],
        ),
        (pod("", "schedulingGates: [{name: g}], readinessGates: [{conditionType: g}], os: {name: linux}"), vec![]),
        (pod("securityContext: {seLinuxOptions: {}}", "hostUsers: True, securityContext: {sysctls: []}"), vec![]),
        (v1("ResourceQuota", "spec: {hard: {cpu: 1, limits.cpu: 2}, scopes: [NotBestEffort]}"), vec![]),
        (v1("LimitRange", "spec: {limits: [{type: Container, maxLimitRequestRatio: {memory: 1.5}}]}"), vec![]),
        (pod("", &format!("initContainers: [{{name: i, image: i, restartPolicy: Always, {probe}}}]")), vec![]),
        (
            pod("resources: {limits: {memory: 256m}}", ""),
            vec![format!("f:1: {LIMITS}.memory: \"256m\" is in thousandths of a byte; did you mean 256Mi?")],
        ),
        (service("selector: {a: b}, ipFamilies: [IPv4], ipFamilyPolicy: SingleStack"), vec![]),
        (service("selector: {a: b}, type: LoadBalancer"), vec!["f:1: spec.type: Omega makes no load balancer".into()]),
        (service("clusterIP: None"), vec!["f:1: spec.selector: a Service without a selector has no endpoints".into()]),
        (widget("{}"), vec!["f:2: kind: Widget objects are stored".into()]),
        (DEPLOYMENT.replace("apiVersion: apps/v1\n", ""), vec!["f:1: apiVersion: a Deployment without".into()]),
    ] {
        let given = warnings(&text);
        let agree = given.iter().zip(&expected).all(|(given, expected): (_, &String)| given.starts_with(expected));
        assert!(agree && given.len() == expected.len(), "{text}: {given:#?}");
    }
}
