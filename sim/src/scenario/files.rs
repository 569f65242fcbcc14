//! The traces and manifests that a scenario names. Each is read once, however many cases use it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use omega_api::manifest;
use omega_cell::{Draft, Invalid};

use super::spec::Spec;
use crate::trace::{Text, alibaba, jobs, openb, swf};
use crate::{Error, Result};

/// The contents of the files, by their paths as the scenario writes them.
#[derive(Default)]
pub struct Files {
    folder: PathBuf,
    pub nodes: BTreeMap<PathBuf, Vec<Draft>>,
    pub openb: BTreeMap<PathBuf, Vec<openb::Task>>,
    pub alibaba: BTreeMap<PathBuf, Vec<alibaba::Task>>,
    pub csv: BTreeMap<PathBuf, Vec<jobs::Job>>,
    pub swf: BTreeMap<PathBuf, swf::Log>,
    /// The key also has the namespace for the objects that name none.
    pub manifests: BTreeMap<(PathBuf, String), Vec<Draft>>,
    pub queues: BTreeMap<PathBuf, Vec<Draft>>,
    pub warnings: Vec<String>,
}

fn load<K: Ord, T>(known: &mut BTreeMap<K, T>, key: K, read: impl FnOnce() -> Result<T>) -> Result<()> {
    if let std::collections::btree_map::Entry::Vacant(entry) = known.entry(key) {
        entry.insert(read()?);
    }
    Ok(())
}

impl Files {
    pub fn beside(scenario: &Path) -> Files {
        Files { folder: scenario.parent().unwrap_or(scenario).into(), ..Files::default() }
    }

    pub fn load(&mut self, spec: &Spec, blame: impl Fn(Invalid) -> Error) -> Result<()> {
        let Files { folder, nodes, openb, alibaba, csv, swf, manifests, queues, warnings } = self;
        let text = |path: &Path, field: String| match [&folder.join(path), path].into_iter().find(|it| it.exists()) {
            Some(found) => Text::read(found),
            None => {
                let remedy = "put it beside the scenario or in the working directory, or give its whole path";
                Err(blame(Invalid::new(format!("there is no file {}", path.display()), remedy).under(&field)))
            }
        };
        for (index, path) in spec.nodes.iter().enumerate().filter_map(|(index, it)| Some((index, it.openb.as_ref()?))) {
            load(nodes, path.clone(), || openb::nodes(&text(path, format!("nodes[{index}].openb"))?))?;
        }
        if let Some(path) = &spec.queues {
            load(queues, path.clone(), || crate::objects::read_queues(&text(path, "queues".into())?, warnings))?;
        }
        for (index, workload) in spec.workloads.iter().enumerate() {
            let text = |path: &Path, format: &str| text(path, format!("workloads[{index}].{format}"));
            if let Some(path) = &workload.openb {
                load(openb, path.clone(), || openb::tasks(&text(path, "openb")?, true))?;
            }
            if let Some(path) = &workload.alibaba {
                load(alibaba, path.clone(), || alibaba::tasks(&text(path, "alibaba")?))?;
            }
            if let Some(path) = &workload.csv {
                load(csv, path.clone(), || jobs::read(&text(path, "csv")?, warnings))?;
            }
            if let Some(path) = &workload.swf {
                load(swf, path.clone(), || {
                    swf::read(&text(path, "swf")?).inspect(|log| warnings.extend(log.warnings.clone()))
                })?;
            }
            if let Some(path) = &workload.manifests {
                let namespace = workload.namespace.as_deref().unwrap_or("default");
                load(manifests, (path.clone(), namespace.into()), || {
                    let Text { file, content } = text(path, "manifests")?;
                    let read = manifest::read(&file, content.as_bytes(), namespace)?;
                    warnings.extend(read.warnings.iter().map(ToString::to_string));
                    Ok(read.documents.into_iter().map(|document| document.draft).collect())
                })?;
            }
        }
        Ok(())
    }
}
