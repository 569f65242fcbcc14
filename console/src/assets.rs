//! The pages' files. They hold nothing of the cell, so they need no token.

const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/assets.rs"));

/// Returns the media type and the content of the file at `path`. Every view is the same page, which reads its own URL.
pub fn find(path: &str) -> Option<(&'static str, &'static [u8])> {
    let path = if path.starts_with("/assets/") { path } else { "/assets/index.html" };
    let media_type = match path.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => return None,
    };
    FILES.iter().find(|(own, _)| *own == path).map(|(_, content)| (media_type, *content))
}
