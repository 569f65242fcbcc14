//! A real agent falls silent.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::machine::is_running;
use crate::harness::manifests::{deployment, script, with};
use crate::harness::{Cell, assert_says, eventually, name};

#[test]
fn its_pod_is_replaced_elsewhere_and_stopped_when_it_returns() {
    let cell = Cell::without_agent();
    let mut silent = cell.serve("agent --stop-pods --data a --name a");
    let path = cell.write("serve.sh", &format!("echo $$ >> {}; exec sleep 600", cell.path("pids").display()));
    let impatient = json!([{"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0}]);
    let spec = with(with(script(&path, 10), "restartPolicy", "Always"), "tolerations", impatient);
    cell.apply(&[deployment("web", 1, spec)]);
    let pid = |index| eventually("the pod starts", || cell.read("pids").lines().nth(index)?.parse::<u32>().ok());
    let (first, lost) = (pid(0), cell.list("get pods").remove(0));

    let _other = cell.serve("agent --stop-pods --data b --name b");
    silent.signal(Signal::STOP);
    let second = pid(1);
    assert_says(&cell.ok(&format!("why {}", name(&lost))), &["lost", "node-controller"]);
    assert!(is_running(first));

    silent.signal(Signal::CONT);
    cell.ok(&format!("wait pod/{} --for=delete --timeout 50s", name(&lost)));
    assert_eq!((is_running(first), is_running(second)), (false, true));
    assert_eq!(cell.list("get pods")[0]["spec"]["nodeName"], "b");
}
