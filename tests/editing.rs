//! `label`, `taint`, `cordon`, `uncordon` and `scale`.

use std::thread;

use serde_json::json;

use crate::harness::manifests::{config_map, deployment, fake_node, idle, job, pod, with};
use crate::harness::{Cell, play};

#[test]
fn labels_are_set_and_removed_as_with_kubectl() {
    let cell = Cell::store_only();
    cell.apply(&[fake_node("n1", 4), fake_node("n2", 4), pod("p", with(idle(1), "nodeName", "n1"))]);
    play(
        &cell,
        &[
            ("label node n1 disk=ssd example.com/rack=7", 0, "node/n1 labeled"),
            ("label node/n1 disk=ssd", 0, "node/n1 not labeled"),
            ("label nodes --all disk=hdd", 1, "node/n1: the label disk already has the value \"ssd\"; --overwrite"),
            ("label nodes -l pool=fake disk=hdd --overwrite", 0, "node/n1 labeled node/n2 labeled"),
            ("label no n2 disk- -o json", 0, "\"result\": \"unlabeled\""),
            ("label pod p tier=", 0, "pod/p labeled"),
            ("label node n1 nosuch a=b", 1, "node/nosuch not found"),
            ("label nodes -l no=match a=b", 1, "no nodes match"),
            ("label node n1 a=b/c", 1, "metadata.labels"),
            ("label node n1 a=b a-", 2, "two ways"),
            ("label node n1", 2, "say what to change"),
            ("label node a=b n1", 2, "name the objects first"),
            ("label nodes a=b", 2, "--all"),
        ],
    );
    let labels = |object| cell.json(&format!("get {object}"))["metadata"]["labels"].take();
    assert_eq!((&labels("node/n1")["disk"], &labels("node/n2")["disk"]), (&json!("hdd"), &json!(null)));
    assert_eq!(labels("pod/p"), json!({"tier": ""}));
}

#[test]
fn taints_and_cordons_keep_pods_away_until_they_are_lifted() {
    let cell = Cell::up("--without agent,controllers");
    cell.apply(&[fake_node("n1", 4)]);
    play(
        &cell,
        &[
            ("taint nodes n1 team=a:NoSchedule", 0, "node/n1 tainted"),
            ("taint nodes n1 team=b:NoSchedule", 1, "--overwrite"),
            ("taint nodes --all team=b:NoSchedule --overwrite", 0, "node/n1 modified"),
            ("taint node/n1 team:NoExecute spare:NoSchedule", 0, "node/n1 tainted"),
            ("taint node n1 spare:PreferNoSchedule-", 1, "spare:PreferNoSchedule was not found"),
            ("taint node n1 spare:NoSchedule-", 0, "node/n1 untainted"),
            ("get nodes -o wide", 0, "team=b:NoSchedule,team:NoExecute"),
            ("taint node n1 team=a", 2, "is not a taint"),
            ("taint node n1 team:Never", 2, "NoSchedule, PreferNoSchedule, NoExecute"),
            ("taint node n1 a/b/c:NoSchedule", 1, "spec.taints"),
            ("taint pod p a:NoSchedule", 2, "only nodes"),
            ("cordon n1", 0, "node/n1 cordoned"),
            ("cordon node/n1", 0, "node/n1 already cordoned"),
            ("cordon", 2, "give a name"),
            ("cordon pod/p", 2, "is not a node"),
            ("run p --image idle", 0, "created"),
            ("why p", 0, "untolerated taint team=b:NoSchedule"),
            ("taint node n1 team-", 0, "node/n1 untainted"),
            ("why p", 0, "every node that could take it is cordoned or not ready: n1"),
            ("uncordon -l pool=fake", 0, "node/n1 uncordoned"),
            ("uncordon n1", 0, "already uncordoned"),
            ("wait pod/p --for=placed", 0, "condition met"),
        ],
    );
}

#[test]
fn scale_takes_whatever_has_replicas_and_a_jobs_parallelism() {
    let cell = Cell::store_only();
    let widget = json!({"apiVersion": "x/v1", "kind": "Widget", "metadata": {"name": "w"}, "spec": {"replicas": 2}});
    let template = job("once", 1, 1, idle(1))["spec"]["template"].take();
    let single = with(job("once", 1, 1, idle(1)), "spec", json!({"template": template}));
    cell.apply(&[deployment("web", 1, idle(1)), job("j", 9, 1, idle(1)), single, widget, config_map("c", "")]);
    play(
        &cell,
        &[
            ("scale deploy/web job/j widget/w --replicas=3", 0, "deployment/web scaled job/j scaled widget/w scaled"),
            ("scale deploy web --replicas 5 --current-replicas 2", 1, "spec.replicas is 3, not the 2"),
            ("scale deploy --all --replicas 0 --current-replicas 3", 0, "deployment/web scaled"),
            ("scale cm c --replicas 2", 1, "no spec.replicas"),
            ("scale job once --replicas 2", 1, "a single pod"),
            ("scale deploy web --replicas 1000001", 2, "1000000"),
            ("scale deploy web --replicas -1", 2, "--replicas"),
        ],
    );
    let specs = cell.list("get deploy/web job/j widget/w");
    assert_eq!(
        [&specs[0]["spec"]["replicas"], &specs[1]["spec"]["parallelism"], &specs[2]["spec"]["replicas"]],
        [0, 3, 3]
    );
}

#[test]
fn rivals_lose_no_edit_and_only_one_meets_a_condition() {
    let cell = &Cell::store_only();
    cell.apply(&[deployment("web", 1, idle(1))]);
    let scaled = thread::scope(|scope| {
        let rival = |index: u32| {
            move || {
                cell.ok(&format!("label deploy web rival-{index}=here"));
                cell.run(&format!("scale deploy web --current-replicas 1 --replicas {index}")).code == Some(0)
            }
        };
        let rivals: Vec<_> = (2..10).map(|index| scope.spawn(rival(index))).collect();
        rivals.into_iter().map(|rival| rival.join().unwrap()).filter(|has_scaled| *has_scaled).count()
    });
    assert_eq!((scaled, cell.json("get deploy web")["metadata"]["labels"].as_object().unwrap().len()), (1, 8));
}
