//! A data folder of format 2, whose pod has ended its init container and runs its main one.
//!
//! Each line of `folder-2.jsonl` is a file's path and contents. It never changes: an upgraded agent must adopt this pod.

use std::fs;

use serde::Serialize;
use serde_json::{Value, json};

use crate::logs::LogReader;
use crate::machine::DataFolder;

const FILES: &str = include_str!("folder-2.jsonl");

/// Records may gain fields. One that is renamed would be read as its default, without an error.
fn keeps(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| keeps(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| keeps(now, then))
        }
        _ => now == then,
    }
}

#[track_caller]
fn assert_whole(name: &str, read: impl Serialize) {
    let (_, written) = files().find(|(path, _)| path.ends_with(name)).unwrap();
    assert!(keeps(&json!(read), &written), "{name} was written as {written} and is read as {}", json!(read));
}

fn files() -> impl Iterator<Item = (String, Value)> {
    FILES.lines().map(|line| serde_json::from_str(line).unwrap())
}

#[test]
fn a_folder_of_format_2_is_read_whole() {
    let top = tempfile::tempdir().unwrap();
    for (path, contents) in files() {
        let path = top.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents.as_str().map_or_else(|| contents.to_string(), String::from)).unwrap();
    }
    let data = DataFolder::open_existing(top.path()).unwrap();
    assert_whole("agent.json", json!({"format": 2, "id": data.agent_id(), "cgroup_roots": data.cgroup_roots()}));

    let [key] = &data.pods().unwrap()[..] else { panic!("there is one pod") };
    let pod = data.pod(key);
    assert_whole("pod.json", pod.record().unwrap());
    assert_eq!(fs::read_to_string(pod.claims().join("7-1798584933490/file")).unwrap(), "kept\n");
    for container in 0..2 {
        let run = pod.run(container, 0);
        assert!(pod.attempts(container) == [0] && run.is_claimed());
        assert_whole(&format!("run-{container}-0/run.json"), run.spec().unwrap());
        assert_whole(&format!("run-{container}-0/start.json"), run.start());
    }
    assert_whole("run-0-0/exit.json", pod.run(0, 0).exit());
    assert_whole("run-1-0/health.json", pod.run(1, 0).health());
    assert_eq!(LogReader::open(pod.run(0, 0).path(), None).unwrap().read().unwrap(), b"prepared\n");
}
