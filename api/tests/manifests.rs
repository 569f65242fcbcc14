//! The manifest reader, through its public API.

use std::path::{Path, PathBuf};

use omega_api::manifest::{self, Manifest, ManifestError};
use serde_json::{Value, json};

const DEPLOYMENT: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
      - name: main
        image: nginx
        resources:
          requests:
            cpu: 1
";

fn read(text: &str) -> Result<Manifest, ManifestError> {
    manifest::read("f", text.as_bytes(), "default")
}

fn accepted(text: &str) -> Manifest {
    read(text).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn refusal(text: &str) -> String {
    read(text).expect_err(text).to_string()
}

fn body(text: &str) -> Value {
    accepted(text).documents[0].draft.body.to_value()
}

fn warnings(text: &str) -> Vec<String> {
    accepted(text).warnings.iter().map(ToString::to_string).collect()
}

fn keys(text: &str) -> String {
    let documents = accepted(text).documents;
    documents.iter().map(|each| format!("{}@{}", each.draft.key, each.line)).collect::<Vec<_>>().join(" ")
}

/// A pod on one line, with further fields for its container and its spec.
fn pod(container: &str, spec: &str) -> String {
    let spec = format!("{{containers: [{{name: c, image: i, {container}}}], {spec}}}");
    format!("{{apiVersion: v1, kind: Pod, metadata: {{name: p}}, spec: {spec}}}")
}

/// An object of the core group, on one line.
fn v1(kind: &str, fields: &str) -> String {
    format!("{{apiVersion: v1, kind: {kind}, metadata: {{name: a}}, {fields}}}")
}

/// An object of a kind with no schema, whose `spec` starts on line 4.
fn widget(spec: &str) -> String {
    format!("apiVersion: example.com/v1\nkind: Widget\nmetadata: {{name: w}}\nspec: {spec}\n")
}

#[test]
fn the_field_decides_a_scalars_type() {
    for (written, pointer, expected) in [
        ("args: [yes, 010, 1.10, true, 0x1F]", "/args", json!(["yes", "010", "1.10", "true", "0x1F"])),
        ("env: [{name: PORT, value: 8080}]", "/env/0/value", json!("8080")),
        ("env: [{name: EMPTY, value: }]", "/env/0", json!({"name": "EMPTY"})),
        ("resources: {limits: {cpu: .5, memory: 1e9}}", "/resources/limits", json!({"cpu": "500m", "memory": "1G"})),
        ("resources: {limits: {cpu: 1, memory: ~}}", "/resources/limits", json!({"cpu": "1"})),
        ("tty: yes", "/tty", json!(true)),
        ("ports: [{containerPort: 0755, protocol: ''}]", "/ports/0", json!({"containerPort": 493})),
        ("ports: [{containerPort: 80.0}]", "/ports/0/containerPort", json!(80)),
        ("livenessProbe: {tcpSocket: {port: 80}}", "/livenessProbe/tcpSocket/port", json!(80)),
        ("livenessProbe: {tcpSocket: {port: http}}", "/livenessProbe/tcpSocket/port", json!("http")),
        ("workingDir: !!str null", "/workingDir", json!("null")),
        ("workingDir: null", "", json!({"name": "c", "image": "i"})),
    ] {
        assert_eq!(body(&pod(written, ""))["spec"]["containers"][0].pointer(pointer), Some(&expected), "{written}");
    }
    assert_eq!(body(&pod("", "nodeSelector: {role: , gone: null}"))["spec"]["nodeSelector"], json!({"role": ""}));
}

#[test]
fn reads_yaml_where_there_is_no_schema() {
    for (written, expected) in [
        ("[yes, true, 0755, 089, 1.5, '1', ~, .inf]", json!(["yes", true, 493, "089", 1.5, "1", null, ".inf"])),
        ("[123456789012345678901234567890]", json!(["123456789012345678901234567890"])),
        ("{a: &x [1], b: *x}", json!({"a": [1], "b": [1]})),
        ("[&x {a: 1, b: 1}, {b: 2, <<: *x}]", json!([{"a": 1, "b": 1}, {"a": 1, "b": 2}])),
        ("{<<: [{a: 1}, {a: 2, b: 2}], '<<': 3}", json!({"a": 1, "b": 2, "<<": 3})),
        ("|\n  echo $(HOME)\n  # kept", json!("echo $(HOME)\n# kept\n")),
    ] {
        assert_eq!(body(&widget(written))["spec"], expected, "{written}");
    }
}

#[test]
fn every_encoding_and_syntax_gives_the_same_draft() {
    let draft = |bytes: &[u8]| manifest::read("f", bytes, "default").map(|mut read| read.documents.remove(0).draft);
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
    let marked = format!("\u{feff}{DEPLOYMENT}");
    let mut value = body(DEPLOYMENT);
    value["kind"] = json!("Deployment");
    value["metadata"] = json!({"name": "web"});
    for (case, bytes) in [
        ("byte-order mark", marked.clone().into_bytes()),
        ("mark from a joined file", format!("# first\n---\n{marked}").into_bytes()),
        ("CRLF", DEPLOYMENT.replace('\n', "\r\n").into_bytes()),
        ("UTF-16LE", utf16(&marked, u16::to_le_bytes)),
        ("UTF-16BE", utf16(&marked, u16::to_be_bytes)),
        ("empty documents", format!("# c\n---\n---\n{DEPLOYMENT}...\n---\n# c\n").into_bytes()),
        ("compact JSON", value.to_string().into_bytes()),
        ("JSON with tabs", format!("\t{value:#}").replace("  ", "\t").replace(": ", ":\t").into_bytes()),
        ("own YAML", manifest::to_yaml(&value).into_bytes()),
    ] {
        assert_eq!(draft(&bytes), draft(DEPLOYMENT.as_bytes()), "{case}");
    }
}

#[test]
fn finds_every_object_and_its_line() {
    let namespace = |name: &str| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    let (a, b) = (namespace("a"), namespace("b"));
    let generated = "{apiVersion: v1, kind: Secret, metadata: {generateName: s-}}";
    for (text, expected) in [
        (format!("{a}\n---\n{b}"), "namespace/a@1 namespace/b@3"),
        (format!("\n{a}\n\n{b}\n"), "namespace/a@2 namespace/b@4"),
        (format!("apiVersion: v1\nitems:\n- {a}\n- {b}\nkind: List"), "namespace/a@3 namespace/b@4"),
        (json!({"items": [a]}).to_string(), "namespace/a@1"),
        (json!({"items": []}).to_string(), ""),
        ("{apiVersion: v1, kind: SecretList, items: [{metadata: {name: s, namespace: x}}]}".into(), "secret/x/s@1"),
        (format!("{generated}\n---\n{generated}"), "secret/s-@1 secret/s-@3"),
        ("{apiVersion: a.io/v1, kind: AllowList, metadata: {name: l}, items: [1]}".into(), "allowlist/l@1"),
        ("{apiVersion: batch.volcano.sh/v1alpha1, kind: Job, metadata: {name: j}}".into(), "volcanojob/j@1"),
    ] {
        assert_eq!(keys(&text), expected, "{text}");
    }
}

#[test]
fn takes_the_envelope_apart() {
    let text = "\
apiVersion: v1
kind: Pod
metadata: {name: p, namespace: shop, uid: 7, resourceVersion: '9', ownerReferences: [{}], labels: {v: 1}}
spec: {nodeName: n1, containers: [{name: c, command: [date]}]}
status: {phase: Running}
---
apiVersion: v1
kind: Node
metadata: {name: n1, namespace: shop, annotations: {omega/fake: true}}
status: {allocatable: {cpu: 4}}
";
    let Manifest { documents, warnings, .. } = accepted(text);
    let [pod, node] = &documents[..] else { panic!("{documents:?}") };
    assert_eq!(pod.draft.body.json(), r#"{"apiVersion":"v1","spec":{"containers":[{"command":["date"],"name":"c"}]}}"#);
    assert_eq!((pod.draft.node.as_deref(), pod.draft.labels.get("v")), (Some("n1"), Some("1")));
    assert!(pod.namespace_given && pod.draft.status.is_empty());
    assert_eq!(node.draft.status.json(), r#"{"allocatable":{"cpu":"4"}}"#);
    assert_eq!(node.draft.annotations.get("omega/fake"), Some("true"));
    assert!(!node.namespace_given && node.draft.key.namespace.is_empty());
    assert_eq!(warnings, []);
}

#[test]
fn a_removed_version_is_read_as_the_current_one() {
    let old =
        DEPLOYMENT.replace("apps/v1", "extensions/v1beta1").replace("  selector:\n    matchLabels: {app: web}\n", "");
    assert_eq!(body(&old), body(DEPLOYMENT));
    assert!(warnings(&old)[0].starts_with("f:1: apiVersion: Kubernetes has removed extensions/v1beta1"));
}

#[test]
fn a_refusal_gives_line_field_and_remedy() {
    // `@` stands for the path of the first container.
    for (from, to, expected) in [
        ("cpu: 1", "cpu: 1x", r#"f:18: @.resources.requests.cpu: "1x" is not a quantity; write it like"#),
        ("cpu: 1", "cpu: 2\n          limits: {cpu: 1}", "f:18: @.resources.requests.cpu: is more than the limit"),
        ("cpu: 1", "a.io/gpu: 2\n          limits: {a.io/gpu: 1}", "f:18: @.resources.requests.a.io/gpu: is more"),
        ("replicas", "replcias", "f:6: spec.replcias: unknown field; did you mean replicas?"),
        ("replicas: 2", "containers: []", "f:6: spec.containers: unknown field; it belongs under template.spec"),
        ("image: nginx", "nodeName: n", "f:15: @.nodeName: unknown field; it belongs one level further out"),
        ("replicas: 2", "replicas: '2'", r#"f:6: spec.replicas: expected a whole number, found the text "2"; remove"#),
        ("replicas: 2", "replicas: 1.5", "f:6: spec.replicas: expected a whole number"),
        ("replicas: 2", "replicas: 1000001", "f:6: spec.replicas: 1000001 is out of range; use 0 to 1000000"),
        ("replicas: 2", "replicas: 2\n  replicas: 3", "f:7: replicas: this key is given twice, on lines 6 and 7"),
        ("replicas: 2", "replicas: {{ .Values.n }}", "f:6: a key here is a list or a mapping; if this is a {{"),
        ("replicas: 2", "replicas: !Ref n", "f:6: a word that starts with ! is a YAML tag"),
        ("replicas: 2", "replicas: *n", "f:6: not valid YAML or JSON at column 13"),
        ("  replicas", "\treplicas", "f:6: not valid YAML or JSON"),
        ("replicas: 2", "replicas: 2\0", "f:6: this is neither UTF-8 text nor UTF-16"),
        ("image: nginx", "command: date", r#"f:15: @.command: expected a list, found "date""#),
        ("image: nginx", "command: [ls, ~]", "f:15: @.command[1]: this item is empty or null"),
        ("image: nginx", "args: [a]", "f:14: @: this container has neither image nor command"),
        ("name: main", "name: ../x", r#"f:14: @.name: "../x" is not a valid name"#),
        ("name: main", "tty: true", "f:14: @.name: this field is missing"),
        ("nginx", "nginx\n        env: [{name: A=1}]", r#"f:16: @.env[0].name: "A=1" is not a variable's name"#),
        ("nginx", "nginx\n      - name: main", "f:16: spec.template.spec.containers[1].name: two containers"),
        ("Labels: {app: web}", "Labels: {app: api}", "f:7: spec.selector: it does not match the template's labels"),
        ("Labels: {app: web}", "Labels: {}", "f:7: spec.selector: this field is missing or empty"),
        (" labels: {app: web}", " labels: {app: web, a: b c}", "f:11: spec.template.metadata.labels.a: "),
        ("    spec:", "    spec:\n      restartPolicy: Never", "f:13: spec.template.spec.restartPolicy: this kind"),
        ("    spec:", "    spec:\n      restartPolicy: always", "f:13: spec.template.spec.restartPolicy: \"always\""),
        ("    spec:", "    spec:\n      nodeName: N_1", "f:13: spec.template.spec.nodeName: \"N_1\" is not"),
        ("name: web", "name: Web", r#"f:4: metadata.name: "Web" is not a valid name"#),
        ("name: web", "namespace: a", "f:3: metadata.name: this field is missing"),
        ("kind: Deployment", "kind: Deploymnet", r#"f:2: kind: "Deploymnet" is not a kind; did you mean Deployment?"#),
        ("kind: Deployment\n", "", "f:1: kind: this field is missing"),
        ("apps/v1", "v1", r#"f:1: apiVersion: "v1" has no Deployment; write apps/v1"#),
    ] {
        let message = refusal(&DEPLOYMENT.replacen(from, to, 1));
        let expected = expected.replace('@', "spec.template.spec.containers[0]");
        assert!(message.starts_with(&expected) && message.lines().count() == 1, "{to}: {message}");
    }
}

#[test]
fn a_service_that_could_not_work_is_refused() {
    for (spec, expected) in [
        ("selector: {a: b}", "spec.ports: a Service with an address needs a port"),
        ("ports: [{port: 80}, {port: 81}]", "spec.ports[0].name: each of several ports needs a name"),
        ("ports: [{port: 80, name: a}, {port: 81, name: a}]", "spec.ports[1].name: an earlier port has this name"),
        ("ports: [{port: 80, name: a}, {port: 80, name: b}]", "spec.ports[1].port: an earlier port has this number"),
        ("ports: [{port: 80, name: A_}]", "spec.ports[0].name: \"A_\" is not a valid name"),
        ("ports: [{port: 80, targetPort: '80'}]", "spec.ports[0].targetPort: a number in quotes"),
        ("ports: [{port: 80, targetPort: 70000}]", "spec.ports[0].targetPort: is not a port; use 1 to 65535"),
        ("ports: [{port: 80, nodePort: 30000}]", "spec.ports[0].nodePort: this type of Service has no node ports"),
        ("ports: [{port: 80}], clusterIP: 10.96.0", "spec.clusterIP: \"10.96.0\" is not an IPv4 address"),
        ("ports: [{port: 80}], clusterIP: None, type: NodePort", "spec.clusterIP: a headless Service cannot"),
        ("ports: [{port: 80}], selector: {a: 'b c'}", "spec.selector.a: "),
        ("type: ExternalName, externalName: 'http://a'", "spec.externalName: \"http://a\" is not a DNS name"),
        (
            "clusterIP: None, sessionAffinity: ClientIP, sessionAffinityConfig: {clientIP: {timeoutSeconds: 0}}",
            "timeoutSeconds: is out of range; use 1 to 86400",
        ),
    ] {
        let message = refusal(&v1("Service", &format!("spec: {{{spec}}}")));
        assert!(message.contains(expected), "{message}");
    }
    let dotted = refusal("{apiVersion: v1, kind: Service, metadata: {name: a.b}, spec: {clusterIP: None}}");
    assert!(dotted.contains("metadata.name: \"a.b\" cannot be part of a DNS name"), "{dotted}");
}

#[test]
fn refuses_whole_files_that_make_no_sense() {
    let job = DEPLOYMENT.replace("apps/v1", "batch/v1").replace("Deployment", "Job").replace("replicas", "completions");
    for (text, expected) in [
        (job, "f:12: spec.template.spec.restartPolicy: a Job's pods must be able to finish"),
        (
            format!("{DEPLOYMENT}---\n{DEPLOYMENT}"),
            "f:20: metadata.name: deployment/web is defined twice, on lines 1 and",
        ),
        ("# nothing\n---\n".into(), "f: there is no object in this file"),
        ("hello".into(), r#"f:1: expected an object, found "hello""#),
        ("[{}]".into(), "f:1: expected an object, found a list"),
        ("{kind: List, item: []}".into(), "f:1: item: this is not part of a list"),
        ("{\"items\": []}\n{\"kind\": }}".into(), "f:2: not valid YAML or JSON"),
        ("{kind: Node, status: {allocateable: {}}}".into(), "f:1: status.allocateable: unknown field; did you mean"),
    ] {
        let message = refusal(&text);
        assert!(message.starts_with(expected), "{text}: {message}");
    }
}

#[test]
fn a_syntax_error_names_its_likely_cause() {
    for (text, remedy) in [
        (format!("```yaml\n{DEPLOYMENT}```"), "remove the Markdown fence"),
        (DEPLOYMENT.replacen(": ", ":\u{a0}", 1), "replace the non-breaking spaces here or on the line above"),
        ("{\n  // note\n  \"kind\": \"Pod\"\n}".into(), "start a comment with #"),
        (DEPLOYMENT.replace("  name", "\tname"), "indent with spaces, not tabs"),
        (DEPLOYMENT.replace("nginx", "echo a: b"), "quote a value that holds \": \""),
    ] {
        let message = refusal(&text);
        assert!(message.ends_with(remedy), "{message}");
    }
}

#[test]
fn reports_many_problems_but_not_without_end() {
    let two = DEPLOYMENT.replace("replicas", "replica").replace("cpu: 1", "cpu: x");
    let lines: Vec<_> = read(&two).unwrap_err().problems().iter().map(|problem| problem.line).collect();
    assert_eq!(lines, [6, 18]);
    let many = read(&format!("{two}---\n").repeat(1000)).unwrap_err();
    assert_eq!(many.problems().len(), 50);
    assert!(many.to_string().ends_with("f: stopped after 50 problems"));
}

#[test]
fn messages_are_safe_to_print() {
    let hostile = format!("\"\\e[2J\\n\\u202e{}\"", "x".repeat(900));
    for text in [
        pod(&format!("{hostile}: 1"), ""),
        pod(&format!("tty: {hostile}"), ""),
        pod(&format!("resources: {{limits: {{{hostile}: {hostile}}}}}"), ""),
        format!("{{kind: {hostile}, metadata: {{name: a}}}}"),
    ] {
        let message = manifest::read("\u{1b}f", text.as_bytes(), "default").unwrap_err().to_string();
        assert!(message.len() < 500 && message.chars().all(|each| matches!(each, ' '..='~')), "{message:?}");
    }
}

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

#[test]
fn refuses_what_is_past_a_limit() {
    let nested = |levels: usize| format!("{}{}", "[".repeat(levels), "]".repeat(levels));
    let tenfold = |level: usize| format!("\n  a{level}: &a{level} [{}]", format!("*a{},", level - 1).repeat(10));
    let bomb = format!("\n  a0: &a0 x{}", (1..30).map(tenfold).collect::<String>());
    let large = json!({"kind": "Widget", "metadata": {"name": "w"}, "spec": "x".repeat(500_000)});
    accepted(&widget(&nested(63)));
    accepted(&format!("items: [{{kind: Widget, metadata: {{name: w}}, spec: {}}}]", nested(63)));
    for (case, text, expected) in [
        ("deep", widget(&nested(64)), "limit of 64 levels"),
        ("very deep", widget(&nested(100_000)), "limit of 64 levels"),
        ("deep by alias", widget(&format!("[&a {}, [*a]]", nested(62))), "limit of 64 levels"),
        ("alias bomb", widget(&bomb), "limit of 1 MiB"),
        ("many aliases", format!("items: [&a {large}, {}]", "*a,".repeat(1000)), "limit of 16 MiB"),
        ("alias in itself", widget("&a [*a]"), "inside the value that it names"),
        ("large object", widget(&"x".repeat(1 << 20)), "1 MiB"),
    ] {
        let message = read(&text).map(drop).expect_err(case).to_string();
        assert!(message.contains(expected), "{case}: {message}");
    }
    let endless = manifest::read_from("stdin", std::io::repeat(b'#'), "default").unwrap_err();
    assert_eq!(endless.to_string(), "stdin: the file is larger than the limit of 64 MiB; split it into several");
    assert!(manifest::read_file("no/such.yaml", "default").unwrap_err().to_string().ends_with("check the path"));
}

/// Pieces that mean something to YAML.
const FRAGMENTS: &[&str] = &[
    "",
    " ",
    "\n",
    "\t",
    "\r",
    "-",
    "- ",
    ":",
    ": ",
    "? ",
    "#",
    " #",
    "&a ",
    "*a",
    "<<",
    "!",
    "|",
    ">",
    "'",
    "\"",
    "\\",
    "{",
    "}",
    "[",
    "]",
    ",",
    "%",
    "---",
    "...",
    "~",
    "null",
    "yes",
    "0",
    "07",
    "1e3",
    "5m",
    ".5",
    "a",
    "/",
    "items",
    "\u{e9}",
    "\u{1b}",
    "\u{85}",
    "\u{a0}",
    "\u{2028}",
    "\u{feff}",
    "\u{1f600}",
];

fn fragments(random: &mut fastrand::Rng) -> String {
    (0..random.usize(1..4)).map(|_| FRAGMENTS[random.usize(..FRAGMENTS.len())]).collect()
}

fn arbitrary(random: &mut fastrand::Rng, depth: usize) -> Value {
    match random.usize(..if depth == 0 { 6 } else { 10 }) {
        0 => {
            [json!(null), json!(true), json!(u64::MAX), json!(-7), json!(1.0), json!(1e300)][random.usize(..6)].clone()
        }
        1 => format!("a{}\n{}", fragments(random), fragments(random)).into(),
        2..6 => fragments(random).into(),
        6..8 => (0..random.usize(..4)).map(|_| arbitrary(random, depth - 1)).collect(),
        _ => (0..random.usize(..4)).map(|_| (fragments(random), arbitrary(random, depth - 1))).collect(),
    }
}

#[test]
fn printed_yaml_reads_back_as_the_same_value() {
    let long_key = json!({"k".repeat(2000): {"a": [1]}, "l".repeat(2000): [1]});
    let generated = (0..3000).map(|seed| arbitrary(&mut fastrand::Rng::with_seed(seed), 3));
    for value in generated.chain([long_key]) {
        let text = manifest::to_yaml(&json!({"kind": "Widget", "metadata": {"name": "w"}, "spec": [value]}));
        assert_eq!(body(&text)["spec"][0], value, "{text}");
    }
}

#[test]
fn no_mutation_causes_a_panic() {
    let samples = [
        DEPLOYMENT.to_owned(),
        pod("env: [{name: A, value: b}], resources: &r {limits: {memory: 1Gi}}", "resources: {<<: *r}"),
        json!({"kind": "NodeList", "items": [{"metadata": {"name": "n"}, "status": {"capacity": {"cpu": 1}}}]})
            .to_string(),
    ];
    for seed in 0..10_000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = samples[random.usize(..samples.len())].clone().into_bytes();
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..=bytes.len());
            let end = bytes.len().min(start + random.usize(..12));
            let insert = if random.u8(..10) == 0 { vec![random.u8(..)] } else { fragments(&mut random).into_bytes() };
            bytes.splice(start..end, insert);
        }
        assert!(std::panic::catch_unwind(|| manifest::read("f", &bytes, "default")).is_ok(), "seed {seed}");
    }
}

fn manifests_under(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let is_manifest =
        |path: &PathBuf| path.extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json");
    paths.flat_map(|path| if path.is_dir() { manifests_under(&path) } else { vec![path] }).filter(is_manifest).collect()
}

#[test]
fn real_manifests_are_accepted_unless_invalid_or_beyond_what_omega_enforces() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/manifests");
    if !folder.is_dir() {
        assert!(std::env::var_os("OMEGA_NO_SKIP").is_none(), "{} is missing", folder.display());
        return eprintln!("skipped: {} is missing", folder.display());
    }
    let mut paths = manifests_under(&folder);
    paths.sort();
    assert_eq!(paths.len(), 83);
    let errors = paths.iter().filter_map(|path| manifest::read_file(path, "default").err());
    let refusals: Vec<String> = errors
        .flat_map(|error| error.problems().to_vec())
        .map(|each| format!("{}:{}: {}", each.file.rsplit('/').next().unwrap(), each.line, each.field))
        .collect();
    assert_eq!(
        refusals,
        [
            "etcd-discovery-controller.yaml:12: selector",
            "nfs-pv.yaml:13: spec.mountOptions",
            "sample-dra-rct-job.yaml:29: spec.template.spec.containers[0].resources.claims",
            "sample-dra-rct-job.yaml:34: spec.template.spec.resourceClaims",
        ]
    );
}

#[test]
fn refuses_a_restriction_that_it_cannot_enforce() {
    let named = |version: &str, kind: &str, metadata: &str| {
        format!("{{apiVersion: {version}, kind: {kind}, metadata: {{name: x, {metadata}}}}}")
    };
    let armoured = "annotations: {container.apparmor.security.beta.kubernetes.io/c: localhost/strict}, name: p";
    for (text, field) in [
        (pod("", "runtimeClassName: gvisor"), "spec.runtimeClassName"),
        (pod("", "hostUsers: false"), "spec.hostUsers"),
        (pod("", "os: {name: windows}"), "spec.os.name"),
        (pod("", "securityContext: {seccompProfile: {type: Localhost}}"), "seccompProfile.type"),
        (pod("", "securityContext: {supplementalGroupsPolicy: Strict}"), "supplementalGroupsPolicy"),
        (pod("", "securityContext: {sysctls: [{name: a, value: b}]}"), "sysctls"),
        (pod("securityContext: {appArmorProfile: {type: RuntimeDefault}}", ""), "appArmorProfile.type"),
        (pod("securityContext: {seLinuxOptions: {level: s0}}", ""), "seLinuxOptions"),
        (pod("restartPolicy: Never", ""), "containers[0].restartPolicy"),
        (pod("", "").replace("name: p", armoured), "kubernetes.io/c"),
        (v1("PersistentVolumeClaim", "spec: {volumeMode: Block}"), "spec.volumeMode"),
        (v1("PersistentVolumeClaim", "spec: {dataSource: {kind: VolumeSnapshot, name: s}}"), "spec.dataSource"),
        (v1("Service", "spec: {ports: [{port: 80}], loadBalancerSourceRanges: [10.0.0.0/8]}"), "SourceRanges"),
        (v1("Service", "spec: {ports: [{port: 80}], ipFamilies: [IPv4, IPv6]}"), "spec.ipFamilies"),
        (named("v1", "Namespace", "labels: {pod-security.kubernetes.io/enforce: restricted}"), "/enforce"),
        (named("example.org/v1", "Widget", "finalizers: [example.org/keep]"), "metadata.finalizers"),
        (named("networking.k8s.io/v1", "NetworkPolicy", ""), "kind"),
    ] {
        let refusal = refusal(&text);
        assert!(
            refusal.starts_with("f:1: ") && refusal.contains(&format!("{field}: Omega cannot enforce this")),
            "{refusal}"
        );
    }
}

#[test]
fn a_mistake_in_a_secret_is_reported_without_its_values() {
    for rest in [
        "stringData: password=hunter2",
        "stringData: {password:hunter2}",
        "stringData: {password=hunter2}",
        "stringData: {password: !hunter2 }",
        "stringData: {password: *hunter2 }",
        "stringData: {password: [hunter2]}",
        "stringData: {password: \"hunter2}",
        "stringdata: {password: hunter2}",
        "immutable: hunter2",
        "data: {password: hunter2}",
        "  annotations: '{\"password\": \"hunter2\"}'",
    ] {
        let text = format!("apiVersion: v1\nkind: Secret\nmetadata:\n  name: s\n{rest}\n");
        let error = omega_api::manifest::read("f", text.as_bytes(), "default").unwrap_err().to_string();
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn takes_the_names_and_groups_that_kubernetes_takes() {
    let object = |version: &str, kind: &str, name: &str| {
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "annotations": {"Example.COM/a": ""}}})
            .to_string()
    };
    for (version, kind, name, stored) in [
        ("rbac.authorization.k8s.io/v1", "RoleBinding", "ann@example.com", "RoleBinding"),
        ("acid.zalan.do/v1", "postgresql", "main", "postgresql"),
        ("apiregistration.k8s.io/v1", "APIService", "v1.", "APIService"),
        ("gateway.networking.k8s.io/v1", "Gateway", "front", "Gateway"),
        ("networking.istio.io/v1", "Gateway", "front", "IstioGateway"),
    ] {
        assert_eq!(accepted(&object(version, kind, name)).documents[0].draft.key.kind, stored);
    }
    assert!(refusal(&object("rbac.authorization.k8s.io/v1", "Role", "a/b")).contains("not a valid name"));
}

#[test]
fn a_secret_keeps_all_its_values_in_base64_under_data() {
    let secret = v1("Secret", r#"data: {a: b2xk, b: "aGVs\nbG9=\n"}, stringData: {a: new, c: ""}"#);
    assert_eq!(body(&secret), json!({"apiVersion": "v1", "data": {"a": "bmV3", "b": "aGVsbG8=", "c": ""}}));
    assert_eq!(body(&v1("Secret", "stringData: {.a: new}"))["data"], json!({".a": "bmV3"}));
}

#[test]
fn refuses_keys_and_values_that_kubernetes_would() {
    let set = |templates: &str| {
        DEPLOYMENT.replace("Deployment", "StatefulSet") + &format!("  volumeClaimTemplates: [{templates}]")
    };
    for (text, expected) in [
        (v1("ConfigMap", "data: {a/b: x}"), "data.a/b: this is not a valid key"),
        (v1("ConfigMap", "data: {..data: x}"), "this is not a valid key"),
        (v1("ConfigMap", &format!("data: {{{}: x}}", "k".repeat(254))), "this is not a valid key"),
        (v1("Secret", "stringData: {.: x}"), "this is not a valid key"),
        (v1("ConfigMap", "data: {a: x}, binaryData: {a: eA==}"), "binaryData.a: this key is in data too"),
        (v1("ConfigMap", "binaryData: {a: eA}"), "binaryData.a: this value is not base64"),
        (v1("Secret", "data: {a: 'no!!'}"), "data.a: this value is not base64"),
        (pod("", "volumes: [{name: v, persistentVolumeClaim: {claimName: A}}]"), "claimName: \"A\" is not a valid"),
        (set("{spec: {}}"), "spec.volumeClaimTemplates[0].metadata.name: \"\" is not a valid name"),
        (set("{metadata: {name: a}}, {metadata: {name: a}}"), "[1].metadata.name: two templates are named"),
    ] {
        assert!(refusal(&text).contains(expected), "{text}: {}", refusal(&text));
    }
}
