//! Turns a container's user and group into numbers, by its image's own lists.

use std::fs::File;
use std::io::Read;

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use crate::workload::Security;

const MAX_LIST_BYTES: u64 = 4 << 20;

#[derive(Debug, PartialEq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: String,
}

pub fn look_up(root: &File, security: &Security) -> Result<User, String> {
    let read = |path: &str| {
        // The image chooses what is there, which may be a link to anywhere, or a FIFO.
        let (flags, resolve) = (OFlags::NONBLOCK | OFlags::CLOEXEC, ResolveFlags::IN_ROOT | ResolveFlags::NO_XDEV);
        let file = File::from(openat2(root, path, flags, Mode::empty(), resolve).ok()?);
        let mut bytes = Vec::new();
        file.take(MAX_LIST_BYTES).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    };
    resolve(security, &read("etc/passwd").unwrap_or_default(), &read("etc/group").unwrap_or_default())
}

/// Returns the id and all the fields of each well-formed line of `/etc/passwd` or `/etc/group`.
fn entries(list: &str) -> impl Iterator<Item = (u32, Vec<&str>)> {
    let lines = list.lines().map(|line| Vec::from_iter(line.split(':')));
    lines.filter(|fields| fields.len() >= 4).filter_map(|fields| Some((fields[2].parse().ok()?, fields)))
}

/// Looks up a user or a group by name or number. A number is accepted even if `list` lacks it.
fn find<'a>(list: &'a str, wanted: &str, what: &str) -> Result<(u32, Vec<&'a str>), String> {
    match wanted.parse() {
        Ok(id) => Ok(entries(list).find(|(it, _)| *it == id).unwrap_or((id, Vec::new()))),
        Err(_) => (entries(list).find(|(_, fields)| fields[0] == wanted))
            .ok_or_else(|| format!("the image has no {what} {wanted:?}; set runAsUser and runAsGroup")),
    }
}

fn resolve(security: &Security, users: &str, groups: &str) -> Result<User, String> {
    let (uid, fields) = find(users, &security.user, "user")?;
    let gid = match security.group.as_str() {
        "" => fields.get(3).and_then(|gid| gid.parse().ok()).unwrap_or(0),
        group => find(groups, group, "group")?.0,
    };
    let joined = entries(groups).filter(|(_, group)| group[3].split(',').any(|member| Some(&member) == fields.first()));
    let mut groups = Vec::from_iter(joined.map(|(id, _)| id).chain([gid]).chain(security.more_groups.iter().copied()));
    groups.sort_unstable();
    groups.dedup();
    Ok(User { uid, gid, groups, home: fields.get(5).copied().filter(|home| !home.is_empty()).unwrap_or("/").into() })
}

#[test]
fn a_user_gets_the_images_groups_and_home() {
    let (users, groups) = ("junk\nroot:x:0:0::/root:\nwww:x:33:34::/var/www:", "web:x:34:\nlogs:x:4:ann,www");
    for (user, group, expected) in [
        ("0", "", Some("0 0 [0, 9] /root")),
        ("www", "", Some("33 34 [4, 9, 34] /var/www")),
        ("33", "logs", Some("33 4 [4, 9] /var/www")),
        ("1000", "", Some("1000 0 [0, 9] /")),
        ("nobody", "", None),
        ("0", "none", None),
    ] {
        let security = Security { user: user.into(), group: group.into(), more_groups: vec![9], ..Security::default() };
        let found =
            resolve(&security, users, groups).map(|it| format!("{} {} {:?} {}", it.uid, it.gid, it.groups, it.home));
        assert_eq!(found.ok().as_deref(), expected);
    }
}
