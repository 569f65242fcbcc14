//! No entry reaches outside its layer. Each one aims at a folder of the test's own, beside the cache.

use std::fs;
use std::os::unix::fs::MetadataExt;

use omega_images::testing::TestLayer;

use crate::rig::{Rig, assert_fails, walk};

enum Outcome {
    Refused(&'static str),
    /// The layer has something at this path.
    Inside(String),
}

#[tokio::test]
async fn no_entry_changes_anything_outside_its_layer() {
    use Outcome::{Inside, Refused};

    let Some(rig) = Rig::new() else { return };
    let outside = rig.scratch.path().join("outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("victim"), "untouched").unwrap();
    // Any change to a file, a new link or attribute included, moves its ctime.
    let state = || {
        let stats = [rig.scratch.path(), &outside, &outside.join("victim")].map(|path| fs::metadata(path).unwrap());
        let stats =
            stats.map(|it| (it.ctime(), it.ctime_nsec(), it.mtime(), it.mode(), it.uid(), it.nlink(), it.len()));
        (walk(&outside), stats)
    };
    let before = state();

    // A layer is unpacked in cache/tmp/NAME.
    let (up, out) = ("../../../outside", outside.to_str().unwrap());
    let (victim, inside) = (format!("{out}/victim"), |name: &str| Inside(format!("{}/{name}", &out[1..])));
    let new = || TestLayer::default().owner(1234);
    let door = |target: &str| new().symlink("door", target);
    let cases = [
        ("dots", new().file(&format!("{up}/victim"), 0o777, "x"), Refused("\"..\"")),
        ("dots in a folder", new().folder(&format!("a/../{up}"), 0o777), Refused("\"..\"")),
        ("absolute", new().file(&victim, 0o777, "x"), inside("victim")),
        ("absolute link", door(out).file("door/victim", 0o777, "x"), inside("victim")),
        ("relative link", door(up).file("door/victim", 0o777, "x"), Inside("outside/victim".into())),
        ("two links", door(out).symlink("hall", "door/.").file("hall/new", 0o777, "x"), inside("new")),
        ("file over a link", door(&victim).file("door", 0o777, "x"), Inside("door".into())),
        ("folder over a link", door(out).folder("door", 0o777).file("door/a", 0o777, ""), Inside("door/a".into())),
        ("link over a folder", new().folder("door", 0o777).symlink("door", out), Inside("door".into())),
        ("link as the root", new().symlink(".", out).file("victim", 0o777, "x"), Refused("root is not a folder")),
        (
            "link's attributes",
            new().records(&[("SCHILY.xattr.user.a", b"1")]).symlink("a", &victim),
            Inside("a".into()),
        ),
        ("hard link by dots", new().hard_link("a", &format!("{up}/victim")), Refused("\"..\"")),
        ("absolute hard link", new().hard_link("a", &victim), Refused("no file in its own layer")),
        ("hard link through a link", door(out).hard_link("a", "door/victim"), Refused("no file in its own layer")),
        ("hard link to a link", door(&victim).hard_link("a", "door").file("a", 0o777, "x"), Inside("a".into())),
        ("whiteout by dots", new().file(&format!("{up}/.wh.victim"), 0, ""), Refused("\"..\"")),
        ("absolute whiteout", new().file(&format!("{out}/.wh.victim"), 0, ""), inside("victim")),
        ("whiteout through a link", door(out).file("door/.wh.victim", 0, ""), inside("victim")),
        ("whiteout of the parent", new().file(".wh...", 0, ""), Refused("names no file")),
        ("whiteout of nothing", new().file(".wh.", 0, ""), Refused("names no file")),
        ("opaque by dots", new().file(&format!("{up}/.wh..wh..opq"), 0, ""), Refused("\"..\"")),
        ("opaque through a link", door(out).file("door/.wh..wh..opq", 0, ""), inside("")),
    ];
    for (case, layer, expected) in cases {
        let unpacked = rig.unpack(layer).await;
        assert_eq!(state(), before, "{case}");
        assert_eq!(rig.count("tmp"), 0, "{case}");
        match expected {
            Refused(words) => assert_fails(unpacked, words, false),
            Inside(path) => assert!(fs::symlink_metadata(unpacked.expect(case).join(path)).is_ok(), "{case}"),
        }
    }
    rig.images.collect(&Default::default(), Default::default()).unwrap();
    rig.assert_empty();
    assert_eq!(state(), before, "collecting follows no link");
}
