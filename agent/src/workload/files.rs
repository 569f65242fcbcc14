//! What a volume of ConfigMaps, Secrets or the pod's own fields holds.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use omega_api::model::{Volume, defaults};

use super::Reader;
use super::inputs::{CONFIG_MAP, SECRET, missing_key};

const MAX_VOLUME_BYTES: usize = 64 << 20;

/// The content and the mode of each file, by a path that stays inside the volume.
pub type Files = BTreeMap<PathBuf, (Vec<u8>, u32)>;

/// Checks that a path stays inside its volume. At the volume's top, names that start with two dots are reserved.
pub fn relative_path(text: &str) -> Result<PathBuf, String> {
    let parts = Path::new(text).components().filter(|part| *part != Component::CurDir);
    let path = PathBuf::from_iter(parts.clone());
    let is_inside = parts.into_iter().all(|part| matches!(part, Component::Normal(_)));
    if !is_inside || text.contains('\0') || path.as_os_str().as_encoded_bytes().starts_with(b"..") {
        return Err(format!("the path {text:?} leaves its volume; write a relative one without .."));
    }
    Ok(path)
}

impl Reader<'_> {
    pub fn files(&self, volume: &Volume) -> Result<Files, String> {
        let (mut files, mut bytes) = (Files::new(), 0);
        let (sources, volume_mode) = match &volume.projected {
            Some(projected) => (&projected.sources[..], projected.default_mode),
            None => (std::slice::from_ref(volume), None),
        };
        let mut add = |path: &str, content: Vec<u8>, mode: Option<u32>| {
            let path = Some(relative_path(path)?).filter(|path| path.file_name().is_some()).ok_or("a path is empty")?;
            bytes += content.len();
            if bytes > MAX_VOLUME_BYTES {
                return Err(format!("its files take more than {MAX_VOLUME_BYTES} bytes"));
            }
            files.insert(path, (content, mode.or(volume_mode).unwrap_or(defaults::FILE_MODE) & 0o777));
            Ok(())
        };
        for source in sources {
            for (kind, reference) in [(CONFIG_MAP, &source.config_map), (SECRET, &source.secret)] {
                let Some(reference) = reference else { continue };
                let data = self.data(kind, reference)?;
                for item in &reference.items {
                    match data.get(&item.key) {
                        Some(content) => add(&item.path, content.clone(), item.mode.or(reference.default_mode))?,
                        None if reference.optional => {}
                        None => return Err(missing_key(kind, reference, &item.key)),
                    }
                }
                for (key, content) in data.into_iter().filter(|_| reference.items.is_empty()) {
                    add(&key, content, reference.default_mode)?;
                }
            }
            let Some(downward) = &source.downward_api else { continue };
            for item in &downward.items {
                add(&item.path, self.value(item, None)?.unwrap_or_default(), item.mode.or(downward.default_mode))?;
            }
        }
        Ok(files)
    }
}
