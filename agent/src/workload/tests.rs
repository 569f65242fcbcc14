use omega_core::Labels;
use omega_images::Image;
use serde_json::json;

use super::*;
use crate::process::Process;
use crate::tests::cell::{config_map, objects, secret};

fn read(mut pod: Value, mut container: Value) -> Workload {
    container["name"] = "c".into();
    if container.get("image").is_none() {
        container.as_object_mut().unwrap().entry("command").or_insert(json!(["true"]));
    }
    pod["containers"] = json!([container]);
    let identity =
        Identity { namespace: "default".into(), name: "p".into(), address: "::1".into(), ..Default::default() };
    Workload::read(identity, &pod, ResourceAmounts::default())
}

fn with_reader<T>(workload: &Workload, look: impl FnOnce(Reader) -> T) -> T {
    let odd = config_map("odd", json!({"../../escape": "x"}));
    let objects =
        objects([config_map("map", json!({"a": "1", "b": "$(A)"})), secret("key", json!({"k": "c2ho"})), odd]);
    let inputs = PodInputs { labels: Labels::from_iter([("app", "web")]), objects, ..PodInputs::default() };
    look(Reader { workload, inputs: &inputs, allocatable: &ResourceAmounts::of([("cpu", 3500)]) })
}

fn process(container: Value, image: &Image) -> Result<Process, String> {
    let workload = read(json!({}), container);
    with_reader(&workload, |reader| reader.process(&workload.containers[0], image, Vec::new()))
}

#[test]
fn what_cannot_run_as_asked_waits_and_names_the_field() {
    let mounting = || json!({"image": "a", "volumeMounts": [{"name": "v"}]});
    let token = json!({"name": "v", "projected": {"sources": [{"serviceAccountToken": {}}]}});
    for (pod, container, expected) in [
        (json!({"runtimeClassName": "gvisor"}), json!({}), "spec.runtimeClassName is not"),
        (json!({"securityContext": {"runAsUser": 0}}), json!({}), "spec.securityContext.runAsUser is not"),
        (json!({}), json!({"securityContext": {"runAsNonRoot": true}}), "[0].securityContext.runAsNonRoot"),
        (json!({}), json!({"volumeMounts": [{}]}), "spec.containers[0].volumeMounts is not supported for a host"),
        (json!({"volumes": [{"name": "v", "nfs": {}}]}), mounting(), "volumes[0]: nfs is not"),
        (
            json!({"volumes": [{"name": "v", "emptyDir": {"medium": "HugePages"}}]}),
            mounting(),
            "emptyDir.medium is not",
        ),
        (
            json!({"resources": {"limits": {"a.b/gpu": 1}}}),
            json!({}),
            "spec.resources.limits.a.b/gpu is supported only",
        ),
        (json!({"resources": {"limits": {"cpu": "lots"}}}), json!({}), "resources.limits.cpu"),
        (json!({"volumes": [token]}), mounting(), "serviceAccountToken is not"),
        (json!({}), json!({"image": "a", "securityContext": {"seccompProfile": {"type": "Localhost"}}}), "Localhost"),
        (
            json!({}),
            json!({"image": "a", "securityContext": {"capabilities": [["SYS_ADMIN"]]}}),
            "invalid type: sequence",
        ),
        (json!({"volumes": [["v", null, {"path": "/"}]]}), mounting(), "invalid type: sequence"),
        (json!({}), json!({"command": []}), "neither a command nor an image"),
        (json!({}), json!({"args": [1]}), "containers[0].args[0]"),
        (json!({}), json!({"resources": {"limits": {"memory": "lots"}}}), "resources.limits.memory"),
        (json!({}), json!({"livenessProbe": {"tcpSocket": {"port": "web"}}}), "livenessProbe names the port \"web\""),
        (json!({}), json!({"lifecycle": {"preStop": {}}}), "preStop has no handler"),
        (json!({"restartPolicy": "Sometimes"}), json!({}), "restartPolicy"),
    ] {
        let message =
            read(pod, container).waiting_reason.map(|waiting_reason| waiting_reason.message).unwrap_or_default();
        assert!(message.contains(expected), "{expected:?} is not in {message:?}");
    }
    assert!(
        Workload::read(Identity::default(), &json!("nonsense"), ResourceAmounts::default()).waiting_reason.is_some()
    );
}

#[test]
fn empty_fields_ask_for_nothing() {
    let context = json!({"runAsNonRoot": false});
    let container =
        json!({"image": "", "command": ["a"], "args": null, "volumeMounts": [], "securityContext": context});
    let pod = json!({"initContainers": [], "securityContext": {}, "volumes": [{"name": "unused", "nfs": {}}]});
    assert_eq!(read(pod, container).waiting_reason, None);
}

#[test]
fn a_limit_without_a_request_sets_the_weight_too() {
    let workload = read(json!({}), json!({"resources": {"limits": {"cpu": 0.5, "memory": "1Ki"}}}));
    let expected =
        Limits { cpu_request_millis: 500, cpu_limit_millis: Some(500), memory_bytes: Some(1024), processes: None };
    assert_eq!(workload.containers[0].limits, expected);
}

#[test]
fn a_probe_finds_a_named_port_at_the_pods_address() {
    let probe = json!({"httpGet": {"port": "web", "path": "/up?a=b"}});
    let workload = read(json!({}), json!({"ports": [{"name": "web", "containerPort": 80}], "readinessProbe": probe}));
    let check = workload.containers[0].checks.readiness.clone().unwrap();
    assert_eq!(check.handler, Handler::Http { url: "http://[::1]:80/up?a=b".into(), headers: Vec::new() });
    assert_eq!((check.period.as_secs(), check.timeout.as_secs(), check.successes, check.failures), (10, 1, 1, 3));
}

#[test]
fn a_probes_command_is_expanded_and_a_hooks_is_not() {
    let exec = json!({"exec": {"command": ["id", "$(U)", "$$(U)", "$(NONE)"]}});
    let env = json!([{"name": "N", "value": "1"}, {"name": "U", "value": "user$(N)"}]);
    let workload = read(json!({}), json!({"env": env, "livenessProbe": exec, "lifecycle": {"preStop": exec}}));
    let Checks { liveness, pre_stop, .. } = workload.containers[0].checks.clone();
    let command = |text: &str| Handler::Exec(text.split(' ').map(String::from).collect());
    assert_eq!(liveness.unwrap().handler, command("id user1 $(U) $(NONE)"));
    assert_eq!(pre_stop.unwrap(), command("id $(U) $$(U) $(NONE)"));
}

#[test]
fn a_command_replaces_the_entrypoint_and_arguments_replace_the_images() {
    let (entrypoint, cmd, env) = (vec!["entry".into()], vec!["$(A)".into()], vec!["A=image".into(), "B=b".into()]);
    let image = Image { entrypoint, cmd, env, working_dir: "/image".into(), ..Image::default() };
    for (command, args, expected) in [
        (json!([]), json!([]), "entry $(A)"),
        (json!([]), json!(["$(A)", "$(B)"]), "entry own $(B)"),
        (json!(["run"]), json!([]), "run"),
        (json!(["run"]), json!(["it"]), "run it"),
    ] {
        let container = json!({"image": "a", "command": command, "args": args, "env": [{"name": "A", "value": "own"}]});
        let Process { argv, env, working_dir } = process(container, &image).unwrap();
        assert_eq!((argv.join(" ").as_str(), &*env["A"], &*env["B"]), (expected, "own", "b"));
        assert_eq!(working_dir.to_str(), Some("/image"));
    }
    assert!(process(json!({"image": "a"}), &Image::default()).unwrap_err().contains("nor its image has a command"));
}

#[test]
fn variables_come_from_the_cell() {
    let resources = json!({"requests": {"memory": "1500Ki"}});
    for (source, expected) in [
        (json!({"configMapKeyRef": {"name": "map", "key": "b"}}), Ok(Some("$(A)"))),
        (json!({"secretKeyRef": {"name": "key", "key": "k"}}), Ok(Some("shh"))),
        (json!({"secretKeyRef": {"name": "none", "key": "k", "optional": true}}), Ok(None)),
        (json!({"fieldRef": {"fieldPath": "metadata.labels['app']"}}), Ok(Some("web"))),
        (json!({"fieldRef": {"fieldPath": "status.podIP"}}), Ok(Some("::1"))),
        (json!({"resourceFieldRef": {"resource": "limits.cpu"}}), Ok(Some("4"))),
        (json!({"resourceFieldRef": {"resource": "requests.memory", "divisor": "1Mi"}}), Ok(Some("2"))),
        (json!({"configMapKeyRef": {"name": "none", "key": "a"}}), Err("there is no configmap/none")),
        (json!({"configMapKeyRef": {"name": "map", "key": "z"}}), Err("has no key \"z\"")),
        (json!({"fieldRef": {"fieldPath": "spec"}}), Err("is not a field")),
    ] {
        let (env, sets) =
            (json!([{"name": "V", "valueFrom": source}]), json!([{"prefix": "M_", "configMapRef": {"name": "map"}}]));
        match (process(json!({"env": env, "envFrom": sets, "resources": resources}), &Image::default()), expected) {
            (Ok(it), Ok(value)) => assert_eq!((it.env.get("V").map(String::as_str), &*it.env["M_a"]), (value, "1")),
            (outcome, expected) => assert!(outcome.unwrap_err().contains(expected.unwrap_err()), "{source}"),
        }
    }
    let doubling: Vec<Value> = (0..40).map(|_| json!({"name": "A", "value": "$(A)$(A)"})).collect();
    for (env, expected) in [(json!(doubling), "expand to more than"), (json!([{"name": "A=B"}]), "cannot name an")] {
        assert!(process(json!({"env": env}), &Image::default()).unwrap_err().contains(expected));
    }
}

#[test]
fn no_key_or_path_leaves_its_volume() {
    let item = |path: &str| json!({"configMap": {"name": "map", "items": [{"key": "a", "path": path}]}});
    let paths = |volume: Value| {
        let workload = read(json!({"volumes": [volume]}), json!({}));
        let files = with_reader(&workload, |reader| reader.files(&workload.spec.volumes[0]));
        files.map(|files| Vec::from_iter(files.keys().map(|path| path.display().to_string())).join(" "))
    };
    assert_eq!(paths(item("./deep/..a")).unwrap(), "deep/..a");
    let both = json!([{"configMap": {"name": "map"}}, {"secret": {"name": "key"}}]);
    assert_eq!(paths(json!({"projected": {"sources": both}})).unwrap(), "a b k");
    let bad = ["/etc/a", "../a", "a/../../b", "..data", "./..data/a", "", "."].map(item);
    for volume in bad.into_iter().chain([json!({"configMap": {"name": "odd"}})]) {
        assert!(paths(volume.clone()).is_err(), "{volume}");
    }
    for mount in [json!({"subPath": "../a"}), json!({"subPathExpr": "$(UP)/a"}), json!({"subPathExpr": "$(NONE)"})] {
        let workload =
            read(json!({}), json!({"image": "a", "volumeMounts": [mount], "env": [{"name": "UP", "value": ".."}]}));
        assert!(with_reader(&workload, |reader| reader.sub_paths(&workload.containers[0])).is_err(), "{mount}");
    }
}

#[test]
fn a_containers_security_context_comes_before_the_pods_and_the_images() {
    let security = |pod: Value, own: Value, user: &str| {
        let workload = read(json!({"securityContext": pod}), json!({"image": "a", "securityContext": own}));
        let image = Image { user: user.into(), ..Image::default() };
        Security::of(&workload.spec.security_context, &workload.containers[0].spec.security_context, &image)
    };
    for (pod, own, image, expected) in [
        (json!({}), json!({}), "", Some("0:")),
        (json!({}), json!({}), "www:web", Some("www:web")),
        (json!({"runAsUser": 1, "runAsGroup": 2}), json!({"runAsUser": 3}), "www:web", Some("3:2")),
        (json!({"runAsNonRoot": true}), json!({}), "7", Some("7:")),
        (json!({"runAsNonRoot": true}), json!({}), "", None),
        (json!({"runAsNonRoot": true}), json!({}), "www", None),
        (json!({}), json!({"capabilities": {"add": ["FLY"]}}), "", None),
    ] {
        assert_eq!(security(pod, own, image).ok().map(|it| format!("{}:{}", it.user, it.group)).as_deref(), expected);
    }
    for (own, count) in [
        (json!({}), 12),
        (json!({"capabilities": {"drop": ["ALL"], "add": ["net_admin"]}}), 1),
        (json!({"capabilities": {"add": ["ALL"], "drop": ["CAP_CHOWN"]}}), 40),
        (json!({"privileged": true}), 41),
    ] {
        assert_eq!(security(json!({}), own, "").unwrap().capabilities.len(), count);
    }
}

#[test]
fn a_stop_signal_is_a_name_or_a_number() {
    for (written, expected) in
        [("", Some(15)), ("SIGQUIT", Some(3)), ("9", Some(9)), ("SIGRTMAX-1", Some(63)), ("99", None)]
    {
        let image = Image { stop_signal: written.into(), ..Image::default() };
        assert_eq!(stop_signal(&Container::default(), &image).ok(), expected, "{written}");
    }
}

#[test]
fn the_narrowest_storage_limit_that_is_passed_is_named() {
    const KIB: u64 = 1024;
    let volumes = json!([
        {"name": "disk", "emptyDir": {"sizeLimit": "8Ki"}},
        {"name": "memory", "emptyDir": {"medium": "Memory"}},
    ]);
    let container = json!({"image": "a", "resources": {"limits": {"ephemeral-storage": "10Ki"}}});
    let workload = read(json!({"volumes": volumes}), container);
    for (volumes, container, rest, expected) in [
        ([0, 99], 10, 0, None),
        ([8, 0], 1, 1, None),
        ([9, 0], 11, 0, Some("its volume disk used 9Ki of ephemeral-storage, which is over its sizeLimit of 8Ki")),
        ([0, 0], 11, 1, Some("its container c used 11Ki of ephemeral-storage, which is over its limit of 10Ki")),
        ([8, 0], 2, 1, Some("this pod used 11Ki of ephemeral-storage, which is over its containers' limit of 10Ki")),
    ] {
        let volumes = volumes.map(|size| size * KIB).into();
        let counted = StorageUse { volumes, containers: vec![container * KIB], rest: rest * KIB };
        assert_eq!(workload.overrun(&workload.storage_limits().unwrap(), &counted).as_deref(), expected, "{counted:?}");
    }
}
