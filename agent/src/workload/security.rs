//! Who a container runs as, and what it may do.

use std::collections::BTreeSet;

use omega_api::model::{DEFAULT_CAPABILITIES, SecurityContext};
use omega_images::Image;
use serde::{Deserialize, Serialize};

/// The names of all capabilities, in the order of the kernel's numbers.
pub const ALL_CAPABILITIES: &str = "CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP \
    LINUX_IMMUTABLE NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO \
    SYS_CHROOT SYS_PTRACE SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG MKNOD LEASE \
    AUDIT_WRITE AUDIT_CONTROL SETFCAP MAC_OVERRIDE MAC_ADMIN SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ \
    PERFMON BPF CHECKPOINT_RESTORE";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Security {
    /// The user, as a number or as a name in the image.
    pub user: String,
    /// The group, as a number or a name. If it is empty, the user's group in the image applies.
    pub group: String,
    pub more_groups: Vec<u32>,
    /// The names of the capabilities, without `CAP_`.
    pub capabilities: BTreeSet<String>,
    pub is_privileged: bool,
    pub may_gain_privileges: bool,
    pub has_seccomp: bool,
    pub has_read_only_root: bool,
}

impl Security {
    pub fn of(pod: &SecurityContext, own: &SecurityContext, image: &Image) -> Result<Security, String> {
        let (image_user, image_group) = image.user.split_once(':').unwrap_or((&image.user, ""));
        let (user, image_group) = match own.run_as_user.or(pod.run_as_user) {
            Some(user) => (user.to_string(), ""),
            None => (if image_user.is_empty() { "0" } else { image_user }.to_owned(), image_group),
        };
        if own.run_as_non_root.or(pod.run_as_non_root) == Some(true) && !user.parse().is_ok_and(|id: u32| id > 0) {
            return Err(format!("it has runAsNonRoot and would run as {user:?}; set runAsUser to a number above 0"));
        }
        let profile = own.seccomp_profile.as_ref().or(pod.seccomp_profile.as_ref());
        Ok(Security {
            user,
            group: own.run_as_group.or(pod.run_as_group).map_or(image_group.into(), |group| group.to_string()),
            more_groups: pod.supplemental_groups.iter().copied().chain(pod.fs_group).collect(),
            capabilities: capabilities(own)?,
            is_privileged: own.privileged,
            may_gain_privileges: own.allow_privilege_escalation != Some(false),
            has_seccomp: !own.privileged && profile.is_none_or(|profile| profile.kind != "Unconfined"),
            has_read_only_root: own.read_only_root_filesystem,
        })
    }
}

/// Returns a container's capabilities. `ALL` is applied first, and then the single names. A drop wins over an addition.
fn capabilities(context: &SecurityContext) -> Result<BTreeSet<String>, String> {
    let (added, dropped) = (context.capabilities.added(), context.capabilities.dropped());
    let is_known = |name: &&String| *name == "ALL" || ALL_CAPABILITIES.split(' ').any(|known| known == *name);
    if let Some(unknown) = added.iter().chain(&dropped).find(|name| !is_known(name)) {
        return Err(format!("{unknown:?} is not a capability, such as NET_ADMIN"));
    }
    let has = |names: &[String], name: &str| names.iter().any(|it| it == name);
    let by_default = |name: &str| has(&added, "ALL") || DEFAULT_CAPABILITIES.contains(&name);
    let is_kept = |name: &&str| {
        context.privileged
            || (!has(&dropped, name) && (has(&added, name) || (!has(&dropped, "ALL") && by_default(name))))
    };
    Ok(ALL_CAPABILITIES.split(' ').filter(is_kept).map(String::from).collect())
}
