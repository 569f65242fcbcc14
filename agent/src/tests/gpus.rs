//! GPUs from CDI files, over device nodes that no driver answers.

use std::fs;
use std::sync::Arc;

use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use serde_json::{Value, json};

use super::rig::{Rig, boxed, key};
use crate::claims::Gpus;

const NVIDIA: &str = "nvidia.com/gpu";
/// It is set aside for experiments, so opening such a device gives "No such device or address" where it is allowed.
const MAJOR: u32 = 60;

/// Laid out as by `nvidia-ctk`, for a machine whose GPU 0 is `/dev/nvidia1`. `TOP` stands for the test's folder.
const CDI_FILE: &str = r#"---
cdiVersion: 0.7.0
containerEdits:
  deviceNodes:
  - {path: /dev/nvidiactl, hostPath: TOP/nvidia255}
  env:
  - NVIDIA_VISIBLE_DEVICES=void
  - DRIVER=550
  hooks:
  - args: [sh, -c, echo created >>TOP/hooks]
    hookName: createContainer
    path: /bin/sh
  - {hookName: poststop, path: /bin/sh, args: [sh, -c, echo $WORD >>TOP/hooks], env: [WORD=stopped], timeout: 100}
  mounts:
  - containerPath: /usr/lib/libcuda.so.550
    hostPath: TOP/libcuda
    options: [ro, nosuid, nodev, bind]
devices:
- containerEdits: &first
    additionalGids: [44, 0]
    deviceNodes:
    - {path: /dev/nvidia1, hostPath: TOP/nvidia1}
  name: "0"
- containerEdits: &second
    deviceNodes:
    - {path: /dev/nvidia0, hostPath: TOP/nvidia0}
  name: "1"
- {containerEdits: *first, name: GPU-a}
- {containerEdits: *second, name: GPU-b}
- containerEdits:
    deviceNodes:
    - {path: /dev/nvidia0, hostPath: TOP/nvidia0}
    - {path: /dev/nvidia1, hostPath: TOP/nvidia1}
  name: all
kind: nvidia.com/gpu
"#;

fn install_driver(rig: &Rig) {
    for minor in [0, 1, 255] {
        let path = rig.scratch(&format!("nvidia{minor}"));
        mknodat(CWD, path, FileType::CharacterDevice, Mode::RUSR | Mode::WUSR, makedev(MAJOR, minor)).unwrap();
    }
    fs::write(rig.scratch("libcuda"), "driver\n").unwrap();
    fs::create_dir_all(rig.scratch("cdi")).unwrap();
    fs::write(rig.scratch("cdi/nvidia.yaml"), CDI_FILE.replace("TOP", rig.folder.path().to_str().unwrap())).unwrap();
}

fn assign_with_gpus(rig: &mut Rig, name: &str, spec: Value, devices: &[u16]) {
    rig.assign(name, spec);
    let workload = Arc::make_mut(&mut rig.assigned.get_mut(&key(name)).unwrap().workload);
    workload.gpus = Some(Gpus { resource: NVIDIA.into(), devices: devices.into() });
}

fn asking(image: &str, text: &str, gpus: u32) -> Value {
    boxed(image, text, json!({"resources": {"limits": {NVIDIA: gpus}}}))
}

#[tokio::test]
async fn each_container_gets_its_own_gpus_with_the_driver() {
    let Some((mut rig, image)) = Rig::with_image() else { return };
    install_driver(&rig);
    let look = "cd /dev; echo $OMEGA_GPU_DEVICES $DRIVER $NVIDIA_VISIBLE_DEVICES $(id -G) $(cat /usr/lib/libcuda* 2>&-)
        for node in $(ls | grep nvidia); do echo $node $(stat -c %T $node) $(cat $node 2>&1 | cut -d: -f3); done";
    let container = |name: &str, gpus: u32| {
        let mut container = asking(&image, look, gpus)["containers"][0].take();
        container["name"] = name.into();
        container["env"] = json!([{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]);
        container["securityContext"] = json!({"runAsUser": 7, "runAsGroup": 7, "readOnlyRootFilesystem": true});
        container
    };
    let containers = [container("first", 1), container("none", 0), container("second", 1)];
    assign_with_gpus(&mut rig, "a", json!({"restartPolicy": "Never", "containers": containers}), &[0, 1]);
    assert_eq!(rig.outcome("a").await, "Succeeded Completed 0");
    let control = "nvidiactl ff No such device or address\n";
    for (name, expected) in [
        ("first", format!("0 550 void 7 44 driver\nnvidia1 1 No such device or address\n{control}")),
        ("none", "void 7\n".into()),
        ("second", format!("1 550 void 7 driver\nnvidia0 0 No such device or address\n{control}")),
    ] {
        assert_eq!(rig.log_of("a", Some(name), false).unwrap(), expected, "{name}");
    }
    let hooks = fs::read_to_string(rig.scratch("hooks")).unwrap();
    assert_eq!(["created", "stopped"].map(|word| hooks.matches(word).count()), [2, 2]);

    assign_with_gpus(&mut rig, "host", asking("", "echo $OMEGA_GPU_DEVICES $CUDA_VISIBLE_DEVICES", 1), &[1]);
    assert_eq!((rig.outcome("host").await.as_str(), rig.log("host").as_str()), ("Succeeded Completed 0", "1 GPU-b\n"));
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn a_pod_waits_for_a_cdi_file_that_fits_the_driver() {
    let Some((mut rig, image)) = Rig::with_image() else { return };
    install_driver(&rig);
    fs::rename(rig.scratch("libcuda"), rig.scratch("upgraded")).unwrap();
    assign_with_gpus(&mut rig, "a", asking(&image, "test -c /dev/nvidia1", 1), &[0]);
    let waiting = |rig: &Rig| rig.status("a")["containerStatuses"][0]["state"]["waiting"].to_string();
    rig.until("it says why", |rig| waiting(rig).contains("CreateContainerError")).await;
    for part in ["cdi/nvidia.yaml", "libcuda: No such file", "nvidia-ctk cdi generate"] {
        assert!(waiting(&rig).contains(part), "{}", waiting(&rig));
    }
    fs::rename(rig.scratch("upgraded"), rig.scratch("libcuda")).unwrap();
    rig.restart_agent();
    assert_eq!(rig.outcome("a").await, "Succeeded Completed 0");
    rig.leaves_nothing().await;
}
