//! An agent offers the GPUs in its CDI files.

use serde_json::json;

use crate::harness::manifests::{pod, script};
use crate::harness::{Cell, assert_says, eventually};

#[test]
fn a_node_offers_its_gpus_once_their_cdi_file_is_mended() {
    let cell = Cell::without_agent();
    std::fs::create_dir(cell.path("cdi")).unwrap();
    cell.write("cdi/nvidia.yaml", "kind: nvidia.com/gpu\ndevices: 2\n");
    let _agent = cell.serve("agent --stop-pods --data agent --name n1 --cdi-folders cdi --max-processes 77");
    assert_says(&cell.ok("describe node n1"), &["GpusReady", "cdi/nvidia.yaml:2: devices", "nvidia-ctk cdi generate"]);

    let text = format!("echo $CUDA_VISIBLE_DEVICES > {}", cell.path("told").display());
    let mut spec = script(&cell.write("train.sh", &text), 100);
    spec["containers"][0]["resources"]["limits"] = json!({"nvidia.com/gpu": 1});
    cell.apply(&[pod("train", spec)]);

    let devices = ["0", "GPU-a", "all"]
        .map(|name| json!({"name": name, "containerEdits": {"deviceNodes": [{"path": "/dev/null"}]}}));
    cell.write("cdi/nvidia.yaml", &json!({"kind": "nvidia.com/gpu", "devices": devices}).to_string());
    eventually("the pod has its GPU", || (cell.read("told") == "GPU-a\n").then_some(()));
    assert_eq!(cell.real_node()["status"]["allocatable"]["nvidia.com/gpu"], "1");
}
