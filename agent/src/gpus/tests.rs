use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

/// A machine with two folders of CDI files. Its device nodes have their numbers in the files, and need not exist.
struct Machine(TempDir);

impl Machine {
    fn new() -> Machine {
        let machine = Machine(tempfile::tempdir().unwrap());
        machine.folders().iter().for_each(|folder| fs::create_dir(folder).unwrap());
        machine
    }

    fn folders(&self) -> [PathBuf; 2] {
        ["etc", "run"].map(|name| self.0.path().join(name))
    }

    fn write(&self, file: &str, text: impl ToString) -> Inventory {
        fs::write(self.0.path().join(file), text.to_string()).unwrap();
        Inventory::discover(&self.folders(), self.0.path())
    }
}

/// Each word is `NAME=NODE,NODE`.
fn spec(kind: &str, devices: &str) -> Value {
    let node = |name: &str| json!({"path": format!("/dev/{name}"), "type": "c", "major": 60});
    let device = |word: &str| {
        let (name, nodes) = word.split_once('=').unwrap();
        json!({"name": name, "containerEdits": {"deviceNodes": Vec::from_iter(nodes.split(',').map(node))}})
    };
    json!({"cdiVersion": "0.6.0", "kind": kind, "devices": Vec::from_iter(devices.split(' ').map(device))})
}

/// Each offered device as `NAME=NODE,NODE`, or `-` for a gap.
fn offered(inventory: &Inventory, resource: &str) -> String {
    let describe = |gpu: &Result<Gpu, String>| {
        let Ok(gpu) = gpu else { return "-".to_owned() };
        let nodes = gpu.edits.device_nodes.iter().map(|node| node.host_path().file_name().unwrap().to_str().unwrap());
        format!("{}={}", gpu.vendor_name, Vec::from_iter(nodes).join(","))
    };
    Vec::from_iter(inventory.gpus[resource].iter().take(inventory.counts()[resource]).map(describe)).join(" ")
}

#[test]
fn a_gpu_counts_once_under_all_its_names() {
    for (devices, expected) in [
        ("0=n2 1=n0 GPU-a=n2 GPU-b=n0 all=n0,n2", "GPU-a=n2 GPU-b=n0"),
        ("all=kfd,r128 0=kfd,r128", "0=kfd,r128"),
        ("0=kfd,r128 10=kfd,r130 2=kfd,r129 all=kfd,r128,r129,r130", "0=kfd,r128 2=kfd,r129 10=kfd,r130"),
        ("gpu0=n0 gpu1=n1 mig1:0=n1,c1 mig1:1=n1,c2 MIG-a=n1,c1", "0=n0 MIG-a=n1,c1 1:1=n1,c2"),
        ("all=dxg", "0=dxg"),
    ] {
        let inventory = Machine::new().write("etc/a.json", spec(NVIDIA, devices));
        assert_eq!((offered(&inventory, NVIDIA).as_str(), inventory.problem()), (expected, None));
    }
}

#[test]
fn a_gpu_keeps_its_number_when_its_file_changes() {
    let machine = Machine::new();
    for (devices, expected) in [
        ("0=n0 1=n1 2=n2", "0=n0 1=n1 2=n2"),
        ("0=n2 1=n1 2=n0 GPU-a=n0 GPU-b=n1 GPU-c=n2", "GPU-a=n0 GPU-b=n1 GPU-c=n2"),
        ("GPU-c=n0 GPU-a=n1", "GPU-a=n1 - GPU-c=n0"),
        ("GPU-a=n1", "GPU-a=n1"),
        ("GPU-d=n3 GPU-c=n2 GPU-a=n0 GPU-e=n4", "GPU-a=n0 GPU-d=n3 GPU-c=n2 GPU-e=n4"),
    ] {
        let inventory = machine.write("etc/a.json", spec(NVIDIA, devices));
        assert_eq!(offered(&inventory, NVIDIA), expected);
        let is_reported = inventory.problem().is_some_and(|it| it.contains("device 1 of nvidia.com/gpu is no longer"));
        assert_eq!(is_reported, !expected.contains("GPU-d") && expected.starts_with("GPU-a=n1"), "{devices}");
    }
    let inventory = machine.write(NUMBERS_FILE, "{");
    assert!(inventory.counts()[NVIDIA] == 0 && inventory.problem().unwrap().contains("gpus.json"));
}

#[test]
fn the_later_folder_wins_and_other_kinds_are_passed_over() {
    let machine = Machine::new();
    machine.write("run/new.json", spec(NVIDIA, "0=n0,card1"));
    machine.write("run/again.json", spec("management.nvidia.com/gpu", "all=n0"));
    machine.write("etc/card.yaml", "{kind: example.com/net, containerEdits: {netDevices: []}}");
    machine.write("etc/notes.txt", "[");
    machine.write("etc/amd.json", spec(AMD, "0=kfd,r128"));
    let inventory = machine.write("etc/old.json", spec(NVIDIA, "0=n0,card0 1=n1"));
    assert_eq!(inventory.counts(), BTreeMap::from([(AMD.into(), 1), (NVIDIA.into(), 1)]));
    assert_eq!((offered(&inventory, NVIDIA).as_str(), inventory.problem()), ("0=n0,card1", None));
}

#[test]
fn a_bad_file_is_named_with_its_cause_and_remedy() {
    let with = |edits: &str| format!("kind: {NVIDIA}\ndevices:\n- name: 0\n  containerEdits:\n    {edits}\n");
    for (text, expected) in [
        ("kind: [".into(), "a.yaml:1: "),
        (String::new(), "the file is empty"),
        ("devices: []".into(), "missing field `kind`"),
        ("{kind: a b/gpu, devices: []}".into(), "a.yaml:1: kind: \"a b/gpu\" cannot name a resource; write it like"),
        (with("env: [A]"), "a.yaml:5: devices[0].containerEdits.env[0]: \"A\" is not of the form NAME=VALUE; generate"),
        (with("intelRdt: {}"), "unknown field `intelRdt`"),
        (with("hooks: [{hookName: later, path: /}]"), "unknown variant `later`"),
        (with("hooks: [{hookName: prestart, path: /no/hook}]"), "the hook /no/hook: No such file"),
        (with("deviceNodes: [{path: /no/node}]"), "device \"0\": the device node /no/node: No such file"),
        (with("deviceNodes: [{path: /}]"), "/ is not a device node"),
        (with("deviceNodes: [{path: /dev/null, permissions: x}]"), "are not made of r, w and m"),
        (with("mounts: [{hostPath: /no/lib, containerPath: /a, options: [bind]}]"), "the mount /no/lib: No such"),
        (spec(NVIDIA, "0=n0 0=n1").to_string(), "devices[1].name: the device \"0\" is already in"),
    ] {
        let inventory = Machine::new().write("etc/a.yaml", &text);
        let problem = inventory.problem().unwrap_or_default();
        assert!(problem.contains("etc/a.yaml") && problem.contains(expected) && problem.contains("; "), "{problem}");
        assert_eq!(inventory.counts().get(NVIDIA).copied().unwrap_or(0), 0, "{text}");
        assert_eq!(inventory.container_edits(NVIDIA, &[0]), Err(problem));
    }
}

#[test]
fn a_host_process_is_told_the_vendors_names_for_its_gpus() {
    let told = |inventory: &Inventory, resource| {
        Vec::from_iter(inventory.host_variables(resource, &[1]).unwrap().into_iter().map(String::from)).join(" ")
    };
    let listed = Machine::new().write("etc/a.json", spec(NVIDIA, "0=n2 1=n0 GPU-b=n0"));
    assert_eq!(told(&listed, NVIDIA), "OMEGA_GPU_DEVICES=1 CUDA_VISIBLE_DEVICES=GPU-b CUDA_DEVICE_ORDER=PCI_BUS_ID");
    assert_eq!(told(&listed, AMD), "OMEGA_GPU_DEVICES=1 ROCR_VISIBLE_DEVICES=1");
    assert!(listed.container_edits(AMD, &[1]).unwrap_err().starts_with("no CDI file on this node lists device 1"));
    assert_eq!(listed.container_edits("example.com/gpu", &[1]).unwrap().env, [variable("OMEGA_GPU_DEVICES", &[1])]);
}
