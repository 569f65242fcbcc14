//! Reads the manifests that `-f` names.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail};
use omega_client::manifest::{self, Document, Warning};
use omega_client::{Draft, Key};

use super::selection::DEFAULT_NAMESPACE;

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// An object from a file.
pub struct Input {
    pub draft: Draft,
    /// `file:line`.
    pub origin: String,
}

/// Reads every file, so that a failure lists all that is wrong with them.
pub fn read(paths: &[PathBuf], namespace: Option<&str>) -> Result<(Vec<Input>, Vec<Warning>)> {
    let (mut inputs, mut warnings, mut problems) = (Vec::new(), Vec::new(), Vec::new());
    let default_namespace = namespace.unwrap_or(DEFAULT_NAMESPACE);
    for path in paths.iter().map(|path| files_at(path)).collect::<Result<Vec<_>>>()?.concat() {
        let (source, manifest) = match path.to_str() {
            Some("-") => ("<stdin>".into(), manifest::read_from("<stdin>", io::stdin().lock(), default_namespace)),
            _ => (path.to_string_lossy(), manifest::read_file(&path, default_namespace)),
        };
        let Ok(manifest) = manifest.map_err(|error| problems.push(error.to_string())) else { continue };
        warnings.extend(manifest.warnings);
        for Document { draft, line, namespace_given, .. } in manifest.documents {
            let (origin, own) = (format!("{source}:{line}"), &draft.key.namespace);
            if let Some(asked) = namespace.filter(|asked| namespace_given && own != asked) {
                problems.push(format!("{origin}: metadata.namespace: it is {own}, and -n says {asked}; drop one"));
            }
            inputs.push(Input { draft, origin });
        }
    }
    problems.extend(duplicates(&inputs));
    if !problems.is_empty() {
        bail!(problems.join("\n"));
    }
    Ok((inputs, warnings))
}

/// The file itself, or a folder's manifests in order of name.
fn files_at(path: &Path) -> Result<Vec<PathBuf>> {
    if path == "-" || !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.with_context(|| format!("{}: cannot be read", path.display()))?;
    files.retain(|file| !file.is_dir() && file.extension().is_some_and(|it| EXTENSIONS.iter().any(|end| it == *end)));
    if files.is_empty() {
        bail!("{}: there is no .yaml, .yml or .json file in this folder; check the path", path.display());
    }
    files.sort();
    Ok(files)
}

fn duplicates(inputs: &[Input]) -> impl Iterator<Item = String> {
    let mut origins: HashMap<&Key, &str> = HashMap::new();
    inputs.iter().filter(|input| !input.draft.generate_name).filter_map(move |Input { draft, origin }| {
        let first = origins.insert(&draft.key, origin)?;
        Some(format!("{origin}: metadata.name: {} is also defined at {first}; rename or remove one", draft.key))
    })
}
