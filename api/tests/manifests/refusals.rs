//! What is refused, and how the message points to it.

use omega_api::manifest;
use serde_json::json;

use crate::fixture::{DEPLOYMENT, accepted, pod, read, refusal, v1, widget};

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
        (pod("volumeMounts: [{name: v, mountPath: /v, bindMountOptions: [noexec]}]", ""), "bindMountOptions"),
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
