//! Images made in memory, and a registry on loopback to serve them. Misuse panics.

mod image;
mod layer;
mod mounts;
mod registry;

pub use image::TestImage;
pub use layer::TestLayer;
pub use mounts::keep_mounts_private;
pub use registry::Registry;

/// Returns the digest of `bytes`, as `sha256:...`.
pub fn digest(bytes: &[u8]) -> String {
    crate::digest::Digest::of(bytes).to_string()
}
