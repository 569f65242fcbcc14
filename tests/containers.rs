//! Images from a registry on loopback, run by a real agent with runc.

mod data;
mod restarts;

use std::fs;
use std::net::TcpListener;
use std::time::Duration;

use omega_images::testing::{Registry, TestImage};
use serde_json::{Value, json};

use crate::harness::machine::{cgroups_made_for, descendants};
use crate::harness::tools::http;
use crate::harness::{Cell, Process, assert_says, eventually, name, skip};

const AGENT: &str = "agent --stop-pods --data agent --name n1";

/// A cell with its agent apart, and an image that has a shell. `None` if the test has to be skipped.
fn cell_with(flags: &str) -> Option<(Cell, Process, TestImage)> {
    let cell = Cell::without_agent();
    let agent = cell.serve(&format!("{AGENT} {flags}"));
    let conditions = cell.real_node()["status"]["conditions"].take();
    let lack =
        conditions.as_array().unwrap().iter().find(|it| it["type"] == "ContainersRunnable" && it["status"] != "True");
    let image = lack.map_or_else(TestImage::busybox, |lack| Err(lack["message"].to_string()));
    image.inspect_err(|why| skip(why)).ok().map(|image| (cell, agent, image))
}

fn object(kind: &str, name: &str, mut fields: Value) -> Value {
    fields["apiVersion"] =
        json!([("Deployment", "apps/v1"), ("Job", "batch/v1")].iter().find(|it| it.0 == kind).map_or("v1", |it| it.1));
    (fields["kind"], fields["metadata"]) = (json!(kind), json!({"name": name}));
    fields
}

/// It runs a script once, with these volumes under their names in `/`.
fn once(image: &str, script: &str, volumes: Value) -> Value {
    let mount =
        |volume: &Value| json!({"name": volume["name"], "mountPath": format!("/{}", volume["name"].as_str().unwrap())});
    let mounts = Vec::from_iter(volumes.as_array().unwrap().iter().map(mount));
    let container = json!({"name": "main", "image": image, "command": ["sh", "-c", script], "volumeMounts": mounts});
    json!({"restartPolicy": "Never", "terminationGracePeriodSeconds": 0, "containers": [container], "volumes": volumes})
}

fn pod(name: &str, spec: Value) -> Value {
    object("Pod", name, json!({"spec": spec}))
}

#[test]
fn a_deployment_rolls_out_by_its_readiness_probe_and_is_restarted_by_its_liveness_probe() {
    let Some((cell, _agent, image)) = cell_with("") else { return };
    let (registry, host) = (Registry::start(None), format!("127.9.{}.{}", fastrand::u8(..), fastrand::u8(1..255)));
    let ports = [(); 2].map(|()| TcpListener::bind((&*host, 0)).unwrap()).map(|it| it.local_addr().unwrap().port());
    let version = |number: usize| {
        let config = json!({"Entrypoint": ["httpd", "-f"], "WorkingDir": "/www"});
        let image = image.clone().with_file("www/alive", &format!("version {number}")).with_config(config);
        let probe = |path| json!({"httpGet": {"host": host, "port": "web", "path": path}, "periodSeconds": 1, "timeoutSeconds": 30});
        let mut container = json!({
            "name": "web",
            "image": registry.push("web", &number.to_string(), &image),
            "args": ["-p", format!("{host}:{}", ports[number])],
            "ports": [{"name": "web", "containerPort": ports[number]}],
            "startupProbe": probe("/alive"), "livenessProbe": probe("/alive"), "readinessProbe": probe("/ready"),
        });
        container["startupProbe"]["failureThreshold"] = 60.into();
        let labels = json!({"app": "web"});
        let template = json!({"metadata": {"labels": labels}, "spec": {"terminationGracePeriodSeconds": 0, "containers": [container]}});
        object("Deployment", "web", json!({"spec": {"selector": {"matchLabels": labels}, "template": template}}))
    };
    let mut pods = Vec::new();
    for (number, port) in ports.into_iter().enumerate() {
        cell.apply(&[version(number)]);
        let is_unready = |pod: &Value| pod["status"].to_string().contains("readiness probe failed: the answer was 404");
        let new = eventually("a pod serves and is not ready", || cell.list("get pods").into_iter().find(is_unready));
        assert_eq!(http(&format!("{host}:{port}"), "GET /alive", "").2, format!("version {number}"));
        assert_eq!(cell.list("get pods").len(), number + 1, "the old pod stays until the new one is ready");
        cell.ok(&format!("exec {} -- touch ready", name(&new)));
        cell.ok("rollout status deployment/web");
        pods.push(name(&new).to_owned());
    }
    cell.ok(&format!("wait pod/{} --for=delete", pods[0]));

    cell.ok("exec deployment/web -- rm alive");
    cell.ok(&format!("wait pod/{} --for=jsonpath={{.status.containerStatuses[0].restartCount}}=1", pods[1]));
    assert_says(
        &cell.json(&format!("get pod {}", pods[1])).to_string(),
        &["the liveness probe failed: the answer was 404"],
    );
    let of_the_host = cell.write("of-the-host", "");
    assert_eq!(cell.run(&format!("exec {} -- ls {of_the_host}", pods[1])).code, Some(1), "the host's files are hidden");
}

#[test]
fn a_job_reads_a_config_map_and_writes_to_a_claim_where_the_next_pod_finds_it() {
    let Some((cell, _agent, image)) = cell_with("") else { return };
    let registry = Registry::start(Some(("ann", "sesame")));
    let image = registry.push("tools", "1", &image);
    let claim = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
    let mut spec = once(
        &image,
        "cp /settings/greeting /data",
        json!([claim, {"name": "settings", "configMap": {"name": "settings"}}]),
    );
    spec["imagePullSecrets"] = json!([{"name": "login"}]);
    let login = |password: &str| {
        let file = json!({"auths": {registry.address(): {"username": "ann", "password": password}}}).to_string();
        object(
            "Secret",
            "login",
            json!({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": file}}),
        )
    };
    let size = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    let job = object("Job", "write", json!({"spec": {"template": {"spec": spec}}}));
    cell.apply(&[login("wrong"), object("PersistentVolumeClaim", "data", json!({"spec": size})), job]);
    let shows = |words: &str| eventually(words, || cell.ok("get pods").contains(words).then_some(()));
    eventually("the login is refused", || cell.ok("get pods").contains("ImagePull").then_some(()));
    cell.apply(&[login("sesame")]);
    shows("FailedMount");
    cell.apply(&[object("ConfigMap", "settings", json!({"data": {"greeting": "hello"}}))]);
    cell.ok("wait job/write --for=condition=Complete");
    cell.ok("delete job write");

    let mut spec = once(&image, "cat /data/greeting", json!([claim]));
    spec["imagePullSecrets"] = json!([{"name": "login"}]);
    cell.apply(&[pod("read", spec)]);
    assert_eq!(cell.ok("logs -f read"), "hello");
    assert_says(&cell.ok("get pvc"), &["Bound", "n1"]);
}

#[test]
fn the_benchmark_of_containers_passes_its_audit() {
    let Some((cell, _, _)) = cell_with("") else { return };
    let report = cell.json("bench containers --pods 2 --seconds 1");
    assert!(
        report["valid"] == true && report["helpers"] == 2 && report["runc_p50_ms"].as_f64() > Some(0.0),
        "{report}"
    );
}

#[test]
fn short_of_memory_the_agent_evicts_the_lowest_priority_and_says_why() {
    let Some((cell, _agent, image)) = cell_with("--allocatable memory=100Mi") else { return };
    let image = image.write_layout(&cell.path("layout"), "1");
    for (name, class, mebibytes) in [("high", None, 70), ("low", Some("best-effort"), 40)] {
        let mut spec =
            once(&image, &format!("head -c {mebibytes}m /dev/zero >/dev/shm/a; echo full; sleep 600"), json!([]));
        class.into_iter().for_each(|class| spec["priorityClassName"] = class.into());
        cell.apply(&[pod(name, spec)]);
        // The second may be evicted before it has said so.
        if name == "high" {
            eventually("it has its memory", || cell.run(&format!("logs {name}")).stdout.contains("full").then_some(()));
        }
    }
    let why = || cell.ok("txn list --object pod/low -o json");
    eventually("the journal says why", || why().contains("this pod had the lowest priority, -1000").then_some(()));
    assert_says(&why(), &["pressure", "short of memory"]);
    eventually("the pressure is over", || {
        let conditions = cell.json("get node n1")["status"]["conditions"].take();
        conditions.as_array()?.contains(&json!({"type": "MemoryPressure", "status": "False"})).then_some(())
    });
    assert_says(&cell.ok("get pods"), &["high 1/1 Running 0"]);
    assert_says(&cell.ok("top pod"), &["high"]);
}

#[test]
fn fifty_kills_of_the_agent_under_churn_restart_nothing_repeat_nothing_and_leave_nothing() {
    const KILLS: usize = 50;
    let Some((cell, agent, image)) = cell_with("") else { return };
    let (image, tally, mut random) =
        (image.write_layout(&cell.path("layout"), "1"), cell.path("tally"), fastrand::Rng::with_seed(9));
    fs::create_dir(&tally).unwrap();
    let counted = |name: &str, is_boxed: bool, then: &str| match is_boxed {
        true => {
            let volume = json!([{"name": "tally", "hostPath": {"path": tally}}]);
            pod(name, once(&image, &format!("echo >>/tally/{name}; {then}"), volume))
        }
        false => {
            let mut spec = once("", &format!("echo >>{}/{name}; {then}", tally.display()), json!([]));
            spec["containers"][0].as_object_mut().unwrap().remove("image");
            pod(name, spec)
        }
    };
    let mut steady = [counted("steady-0", true, "exec sleep 600"), counted("steady-1", false, "exec sleep 600")];
    steady.iter_mut().for_each(|pod| pod["spec"]["restartPolicy"] = "Always".into());
    cell.apply(&steady);
    cell.ok("wait pod/steady-0 pod/steady-1 --for=condition=Ready");
    let cgroups = Vec::from_iter(descendants(agent.id()).into_iter().flat_map(cgroups_made_for));
    assert!(!cgroups.is_empty());

    // A child that was being started holds the dead agent's lock for a moment.
    let start = || {
        eventually("an agent starts", || {
            Some(cell.spawn(AGENT)).and_then(|mut it| it.prints_line("ready").then_some(it))
        })
    };
    let mut agent = agent;
    for kill in 0..KILLS {
        cell.apply(&[
            counted(&format!("short-{kill}"), kill % 4 > 0, "true"),
            counted(&format!("long-{kill}"), true, "exec sleep 600"),
        ]);
        if let Some(earlier) = kill.checked_sub(3) {
            cell.ok(&format!("delete pod long-{earlier} --wait=false"));
        }
        std::thread::sleep(Duration::from_millis(random.u64(..150)));
        agent.kill();
        agent = start();
    }
    let phase_of =
        |pod: &Value| format!("{} {}", pod["status"]["phase"], pod["status"]["containerStatuses"][0]["restartCount"]);
    eventually("every pod is as it should be", || {
        let pods = cell.list("get pods");
        let is_right =
            |pod| phase_of(pod) == if name(pod).starts_with("short") { r#""Succeeded" 0"# } else { r#""Running" 0"# };
        (pods.len() == KILLS + 3 + 2 && pods.iter().all(is_right)).then_some(())
    });
    let runs = Vec::from_iter(
        tally.read_dir().unwrap().map(|it| it.unwrap()).map(|it| (it.file_name(), it.metadata().unwrap().len())),
    );
    assert!(runs.len() >= KILLS + 2 && runs.iter().all(|(_, count)| *count <= 1), "{runs:?}");

    cell.ok("delete pods --all");
    eventually("the pods' folders are gone", || {
        (cell.path("agent/pods").read_dir().unwrap().count() == 0).then_some(())
    });
    drop(agent);
    assert_eq!(cgroups.iter().find(|cgroup| cgroup.exists()), None);
    let folder = cell.path("agent").display().to_string();
    for process in fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()) {
        for file in ["cmdline", "mountinfo"] {
            let text = fs::read(process.join(file)).unwrap_or_default();
            assert!(!String::from_utf8_lossy(&text).contains(&folder), "{process:?} {file}");
        }
    }
}
