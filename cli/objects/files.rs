//! Reads the manifests that `-f` names.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail};
use clap::Args;
use omega_api::apply::Version;
use omega_api::manifest::{self, Document, Warning};
use omega_core::{Draft, Key};

use super::selection::DEFAULT_NAMESPACE;

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

#[derive(Args)]
pub struct FileArgs {
    /// A manifest, a folder of them, or - for standard input; may be repeated
    #[arg(short, long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Read the folders inside folders too
    #[arg(short = 'R', long)]
    recursive: bool,
    /// The namespace of objects that name none [default: default]
    #[arg(short, long)]
    namespace: Option<String>,
}

impl FileArgs {
    /// Prints the warnings.
    pub fn read(&self) -> Result<Vec<Input>> {
        let (inputs, warnings) = read(&self.files, self.recursive, self.namespace.as_deref())?;
        warnings.iter().for_each(crate::output::warning);
        Ok(inputs)
    }
}

/// An object from a file.
pub struct Input {
    pub draft: Draft,
    pub version: Version,
    /// `file:line`.
    pub origin: String,
}

/// Reads every file, so that a failure lists all that is wrong with them.
pub fn read(paths: &[PathBuf], is_recursive: bool, namespace: Option<&str>) -> Result<(Vec<Input>, Vec<Warning>)> {
    let (mut inputs, mut warnings, mut problems) = (Vec::new(), Vec::new(), Vec::new());
    let default_namespace = namespace.unwrap_or(DEFAULT_NAMESPACE);
    for path in paths.iter().map(|path| files_at(path, is_recursive)).collect::<Result<Vec<_>>>()?.concat() {
        let (source, manifest) = match path.to_str() {
            Some("-") => ("<stdin>".into(), manifest::read_from("<stdin>", io::stdin().lock(), default_namespace)),
            _ => (path.to_string_lossy(), manifest::read_file(&path, default_namespace)),
        };
        let Ok(manifest) = manifest.map_err(|error| problems.push(error.to_string())) else { continue };
        warnings.extend(manifest.warnings);
        for Document { draft, line, namespace_given, resource_version, uid, .. } in manifest.documents {
            let (origin, own) = (format!("{source}:{line}"), &draft.key.namespace);
            if let Some(asked) = namespace.filter(|asked| namespace_given && own != asked) {
                problems.push(format!("{origin}: metadata.namespace: it is {own}, and -n says {asked}; drop one"));
            }
            inputs.push(Input { draft, version: Version { resource_version, uid }, origin });
        }
    }
    problems.extend(duplicates(&inputs));
    if !problems.is_empty() {
        bail!(problems.join("\n"));
    }
    // What is said of a kind is true of it in every file.
    let mut said = HashSet::new();
    warnings.retain(|warning: &Warning| warning.field != "kind" || said.insert(warning.problem.clone()));
    Ok((inputs, warnings))
}

/// The file itself, or a folder's manifests in order of name.
fn files_at(path: &Path, is_recursive: bool) -> Result<Vec<PathBuf>> {
    if path == "-" || !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let (mut files, mut folders, mut seen) = (Vec::new(), vec![path.to_owned()], HashSet::new());
    while let Some(folder) = folders.pop() {
        let unreadable = || format!("{}: cannot be read", folder.display());
        // A link may lead in a circle.
        if !seen.insert(folder.canonicalize().with_context(unreadable)?) {
            continue;
        }
        for entry in fs::read_dir(&folder).with_context(unreadable)? {
            let entry = entry.with_context(unreadable)?.path();
            if entry.is_dir() {
                folders.extend(is_recursive.then_some(entry));
            } else if entry.extension().is_some_and(|it| EXTENSIONS.iter().any(|end| it == *end)) {
                files.push(entry);
            }
        }
    }
    if files.is_empty() {
        let remedy = if is_recursive { "check the path" } else { "check the path, or add -R for the folders inside" };
        bail!("{}: there is no .yaml, .yml or .json file in this folder; {remedy}", path.display());
    }
    files.sort();
    Ok(files)
}

fn duplicates(inputs: &[Input]) -> impl Iterator<Item = String> {
    let mut origins: HashMap<&Key, &str> = HashMap::new();
    inputs.iter().filter(|input| !input.draft.generate_name).filter_map(move |Input { draft, origin, .. }| {
        let first = origins.insert(&draft.key, origin)?;
        Some(format!("{origin}: metadata.name: {} is also defined at {first}; rename or remove one", draft.key))
    })
}
