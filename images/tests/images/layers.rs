//! What a layer's entries become.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use omega_images::testing::{TestImage, TestLayer};
use ruzstd::encoding::{CompressionLevel, compress_to_vec};

use crate::rig::{Mount, Rig, assert_fails, small, walk};

fn attribute(path: &Path, name: &str) -> Option<Vec<u8>> {
    let mut value = [0u8; 64];
    let length = rustix::fs::lgetxattr(path, name, &mut value).ok()?;
    Some(value[..length].to_vec())
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn every_compression_is_read() {
    let zstd = |bytes: &[u8]| compress_to_vec(bytes, CompressionLevel::Fastest);
    let skippable = vec![0x50, 0x2a, 0x4d, 0x18, 2, 0, 0, 0, 7, 7];
    let content = "0123456789".repeat(30_001);
    let tar = TestLayer::default().file("file", 0o644, &content).tar();
    let (start, end) = tar.split_at(1000);
    let unpadded = &tar[..512 + content.len()];
    for (case, blob, tar) in [
        ("gzip", gzip(&tar), &tar[..]),
        ("gzip in two members", [gzip(start), gzip(end)].concat(), &tar[..]),
        ("zstd", zstd(&tar), &tar[..]),
        ("zstd in frames", [skippable.clone(), zstd(start), zstd(end), skippable].concat(), &tar[..]),
        ("an archive without padding", unpadded.to_vec(), unpadded),
    ] {
        let Some(rig) = Rig::new() else { return };
        let image = rig.pull(&TestImage::default().with_blob(&blob, tar)).await.expect(case);
        assert!(fs::read_to_string(image.layers[0].join("file")).unwrap() == content, "{case}");
    }
}

#[tokio::test]
async fn owners_modes_times_and_capabilities_are_kept() {
    let Some(rig) = Rig::new() else { return };
    // CAP_DAC_OVERRIDE and CAP_FOWNER, which together make the byte of a newline.
    let capabilities = [&[1, 0, 0, 2, b'\n'][..], &[0; 15]].concat();
    let long = format!("bin/{}", "n".repeat(200));
    let layer = TestLayer::default()
        .owner(1234)
        .folder("./", 0o751)
        .folder("bin/", 0o2550)
        .records(&[("SCHILY.xattr.security.capability", &capabilities)])
        .file("bin/tool", 0o4711, "tool")
        .hard_link("bin/same", "bin/tool")
        .symlink("bin/link", "/nowhere")
        .special("bin/pipe", b'6')
        .file(&long, 0o600, "")
        .file("bin/implied/file", 0o644, "");
    let root = rig.unpack(layer).await.unwrap();
    let stat = |path: &str| fs::symlink_metadata(root.join(path)).unwrap();

    let modes = [("", 0o751), ("bin", 0o2550), ("bin/tool", 0o4711), ("bin/link", 0o777), ("bin/pipe", 0o644)];
    for (path, mode) in modes.into_iter().chain([(long.as_str(), 0o600)]) {
        let found = (stat(path).mode() & 0o7777, stat(path).uid(), stat(path).gid(), stat(path).mtime());
        assert_eq!(found, (mode, 1234, 1234, TestLayer::MTIME), "{path}");
    }
    assert_eq!(stat("bin/implied").mode() & 0o7777, 0o755);
    assert_eq!(stat("bin/same").ino(), stat("bin/tool").ino());
    assert!(stat("bin/pipe").file_type().is_fifo());
    assert_eq!(fs::read_link(root.join("bin/link")).unwrap(), Path::new("/nowhere"));
    assert_eq!(attribute(&root.join("bin/tool"), "security.capability"), Some(capabilities));
}

#[tokio::test]
async fn devices_and_overlay_attributes_are_left_out() {
    let Some(rig) = Rig::new() else { return };
    let layer = TestLayer::default()
        .special("character", b'3')
        .special("block", b'4')
        .records(&[("SCHILY.xattr.trusted.overlay.opaque", b"y"), ("SCHILY.xattr.trusted.overlay.redirect", b"/etc")])
        .folder("folder", 0o755);
    let root = rig.unpack(layer).await.unwrap();
    assert_eq!(walk(&root), ["folder"]);
    for name in ["trusted.overlay.opaque", "trusted.overlay.redirect"] {
        assert_eq!(attribute(&root.join("folder"), name), None);
    }
}

#[tokio::test]
async fn whiteouts_hide_lower_layers_and_nothing_of_their_own() {
    let Some(rig) = Rig::new() else { return };
    let layer = |paths: &[&str]| paths.iter().fold(TestLayer::default(), |layer, path| layer.file(path, 0o644, ""));
    let lower = layer(&["kept", "gone", "tree/old", "opaque/old", "before/old", "after/old", "merged/old"]);
    let upper = layer(&[
        ".wh.gone",
        ".wh.tree",
        "opaque/new",
        "opaque/.wh..wh..opq",
        ".wh.before",
        "before/new",
        "after/new",
        ".wh.after",
        "merged/new",
        "own",
        ".wh.own",
    ]);
    let image = rig.pull(&TestImage::default().with_layer(lower).with_layer(upper)).await.unwrap();
    let Some(merged) = Mount::overlay(&rig, &image) else { return };
    assert_eq!(
        walk(&merged.path).join(" "),
        "after after/new before before/new kept merged merged/new merged/old opaque opaque/new own"
    );
}

#[tokio::test]
async fn an_implied_folder_keeps_the_attributes_of_each_images_lower_layers() {
    let new = TestLayer::default;
    let seed = || new().file("tmp/seed", 0o644, "").file("home/ann/seed", 0o644, "").file("anew/seed", 0o644, "");
    let base = |mode| {
        let layer = new().records(&[("SCHILY.xattr.user.note", b"kept")]).folder("tmp", mode).folder("anew", 0o700);
        layer.folder("home", 0o711).owner(7).folder("home/ann", 0o700)
    };
    let middle = || new().file(".wh.anew", 0o644, "").file("tmp/middle", 0o644, "").folder("home", 0o755);
    let Some(rig) = Rig::new() else { return };
    let mut shared = Vec::new();
    for mode in [0o1777, 0o750] {
        let image = TestImage::default().with_layer(base(mode)).with_layer(middle()).with_layer(seed());
        let image = rig.pull(&image).await.unwrap();
        rig.images.collect(&[image.id.clone()].into(), Duration::ZERO).unwrap();
        let Some(merged) = Mount::overlay(&rig, &image) else { return };
        let stat = |path| fs::metadata(merged.path.join(path)).map(|it| (it.mode() & 0o7777, it.uid())).unwrap();
        assert_eq!(["tmp", "home", "home/ann", "anew"].map(stat), [(mode, 0), (0o755, 0), (0o700, 7), (0o755, 0)]);
        assert_eq!(
            attribute(&merged.path.join("tmp"), "user.note"),
            attribute(&image.layers[3].join("tmp"), "user.note")
        );
        assert_eq!(walk(&merged.path.join("tmp")), ["middle", "seed"]);
        shared.push(image.layers[1].clone());
        drop(merged);
        fs::remove_dir(rig.scratch.path().join("merged")).unwrap();
    }
    assert_eq!(shared[0], shared[1], "the layer that implies the folders is stored once");
}

#[tokio::test]
async fn the_layers_are_always_fit_to_mount() {
    let Some(rig) = Rig::new() else { return };
    let contents = async |image: TestImage| {
        let layers = rig.pull(&image).await.unwrap().layers;
        assert!(layers.iter().all(|layer| layer.is_dir()));
        layers.iter().map(|layer| fs::read_to_string(layer.join("file")).unwrap_or_default()).collect::<Vec<_>>()
    };
    assert_eq!(contents(TestImage::default()).await, [""]);
    assert_eq!(contents(small("a").with_file("file", "b").with_file("file", "a")).await, ["a", "b"]);
    let opaque_root = TestLayer::default().file(".wh..wh..opq", 0o644, "").file("file", 0o644, "b");
    assert_eq!(contents(small("a").with_layer(opaque_root).with_file("file", "c")).await, ["c", "b"]);
}

#[tokio::test]
async fn a_malformed_archive_is_refused() {
    let Some(rig) = Rig::new() else { return };
    let new = TestLayer::default;
    for (tar, words) in [
        (vec![b'?'; 2000], "cannot be unpacked"),
        (new().file("a", 0o644, [0; 2000]).tar()[..1500].to_vec(), "ends inside a file"),
        (new().records(&[("comment", &vec![b'x'; 2 << 20])]).file("a", 0o644, "").tar(), "headers have more than"),
        (new().records(&[("GNU.sparse.major", b"1")]).file("a", 0o644, "").tar(), "sparse"),
        (new().file(&"a/".repeat(300), 0o644, "").tar(), "folders deep"),
        (new().file(&"a".repeat(300), 0o644, "").tar(), "too long"),
        (new().symlink("a", "a").file("a/b", 0o644, "").tar(), "more than 40 links"),
        (new().file("a", 0o644, "").file("a/b", 0o644, "").tar(), "through a file, at \"a/b\""),
        (new().special("a", b'Z').tar(), "unknown type"),
    ] {
        assert_fails(rig.pull(&TestImage::default().with_blob(&tar, &tar)).await, words, false);
        rig.assert_empty();
    }
}
