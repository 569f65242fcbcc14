//! The default seccomp profile. It refuses the calls that reach past a container or that open up much of the kernel.

use std::collections::BTreeSet;

use serde_json::{Value, json};

/// Each row has some capabilities, and the system calls that are refused unless the container has one of them.
const REFUSED: [(&str, &str); 13] = [
    ("", "add_key keyctl request_key io_uring_enter io_uring_register io_uring_setup userfaultfd uselib ustat sysfs"),
    ("", "_sysctl create_module get_kernel_syms nfsservctl query_module vm86 vm86old kexec_file_load kexec_load"),
    ("SYS_ADMIN", "fsconfig fsmount fsopen fspick mount mount_setattr move_mount open_tree pivot_root umount umount2"),
    ("SYS_ADMIN", "fanotify_init lookup_dcookie quotactl quotactl_fd setns swapoff swapon unshare"),
    ("SYS_ADMIN BPF", "bpf"),
    ("SYS_ADMIN PERFMON", "perf_event_open"),
    ("SYS_MODULE", "delete_module finit_module init_module"),
    ("SYS_TIME", "clock_settime clock_settime64 settimeofday stime"),
    ("SYS_RAWIO", "ioperm iopl"),
    ("SYS_BOOT", "reboot"),
    ("SYS_PACCT", "acct"),
    ("SYSLOG", "syslog"),
    ("DAC_READ_SEARCH", "open_by_handle_at"),
];

pub fn profile(capabilities: &BTreeSet<String>) -> Value {
    let refuse = |names: Vec<&str>, error: i32, args: Value| json!({"names": names, "action": "SCMP_ACT_ERRNO", "errnoRet": error, "args": args});
    let refused = REFUSED.iter().filter(|(allowing, _)| !allowing.split(' ').any(|it| capabilities.contains(it)));
    let mut rules = vec![refuse(refused.flat_map(|(_, names)| names.split(' ')).collect(), libc::EPERM, json!([]))];
    if !capabilities.contains("SYS_ADMIN") {
        // In a new user namespace, a process would have every capability.
        let flag = libc::CLONE_NEWUSER;
        let has_flag = json!([{"index": 0, "value": flag, "valueTwo": flag, "op": "SCMP_CMP_MASKED_EQ"}]);
        // The flags of clone3 cannot be seen, and this error makes C libraries fall back on clone.
        rules.extend([refuse(vec!["clone"], libc::EPERM, has_flag), refuse(vec!["clone3"], libc::ENOSYS, json!([]))]);
    }
    // A call by the convention of any other architecture ends the process.
    let architectures: &[&str] = match std::env::consts::ARCH {
        "x86_64" => &["SCMP_ARCH_X86_64", "SCMP_ARCH_X86"],
        "aarch64" => &["SCMP_ARCH_AARCH64", "SCMP_ARCH_ARM"],
        _ => &[],
    };
    json!({"defaultAction": "SCMP_ACT_ALLOW", "architectures": architectures, "syscalls": rules})
}

#[test]
fn an_added_capability_allows_its_own_calls() {
    for (capability, expected) in
        [("CHOWN", ""), ("BPF", "bpf"), ("PERFMON", "perf_event_open"), ("SYS_ADMIN", "bpf perf_event_open mount")]
    {
        let profile = profile(&BTreeSet::from([capability.into()]));
        let refused = profile["syscalls"][0]["names"].as_array().unwrap();
        let allowed =
            ["bpf", "perf_event_open", "mount", "keyctl"].into_iter().filter(|it| !refused.contains(&json!(it)));
        assert_eq!(Vec::from_iter(allowed).join(" "), expected, "{capability}");
    }
}
