//! Reads the manifests that `-f` names.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail};
use clap::Args;
use omega_api::apply::Version;
use omega_api::kinds::Definitions;
use omega_api::manifest::{self, Document, OwnerReference, Warning};
use omega_core::{Client, Draft, Key};
use omega_inspect::kinds;

use super::selection::DEFAULT_NAMESPACE;
use crate::output;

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
    /// Reads the files, and prints their warnings.
    pub fn read(&self) -> Result<Manifests> {
        let (manifests, warnings) = read(&self.files, self.recursive, self.namespace.as_deref())?;
        warnings.iter().for_each(output::warning);
        Ok(manifests)
    }
}

/// An object from a file, with the key that it has in the cell.
pub struct Input {
    pub draft: Draft,
    pub version: Version,
    pub owner_references: Option<Vec<OwnerReference>>,
    /// Where the object is written, as `file:line`.
    pub origin: String,
}

/// The objects in some files, each with its place as `file:line`.
pub struct Manifests(Vec<(Document, String)>);

impl Manifests {
    /// Gives the objects of custom kinds their keys, which depend on the definitions in the cell.
    pub async fn for_cell(mut self, client: &Client) -> Result<Vec<Input>> {
        if self.0.iter().any(|(document, _)| Definitions::can_affect(&document.draft)) {
            kinds::definitions(client).await?.assign_keys(self.0.iter_mut().map(|(document, _)| document));
            let problems = self.duplicates(|_| String::new());
            if !problems.is_empty() {
                bail!(problems.join("\n"));
            }
        }
        let input = |(Document { draft, resource_version, uid, owner_references, .. }, origin)| Input {
            draft,
            version: Version { resource_version, uid },
            owner_references,
            origin,
        };
        Ok(self.0.into_iter().map(input).collect())
    }

    /// Returns a problem for each object that has the key and the group of an earlier one.
    fn duplicates(&self, group_of: impl Fn(&Document) -> String) -> Vec<String> {
        let mut origins: HashMap<(&Key, String), &str> = HashMap::new();
        let mut problems = Vec::new();
        for (document, origin) in self.0.iter().filter(|(document, _)| !document.draft.generate_name) {
            let key = &document.draft.key;
            if let Some(first) = origins.insert((key, group_of(document)), origin) {
                problems
                    .push(format!("{origin}: metadata.name: {key} is also defined at {first}; rename or remove one"));
            }
        }
        problems
    }
}

/// Reads every file, so that a failure lists all that is wrong with them.
pub fn read(paths: &[PathBuf], is_recursive: bool, namespace: Option<&str>) -> Result<(Manifests, Vec<Warning>)> {
    let (mut manifests, mut warnings, mut problems) = (Manifests(Vec::new()), Vec::new(), Vec::new());
    let default_namespace = namespace.unwrap_or(DEFAULT_NAMESPACE);
    for path in paths.iter().map(|path| files_at(path, is_recursive)).collect::<Result<Vec<_>>>()?.concat() {
        let (source, manifest) = match path.to_str() {
            Some("-") => ("<stdin>".into(), manifest::read_from("<stdin>", io::stdin().lock(), default_namespace)),
            _ => (path.to_string_lossy(), manifest::read_file(&path, default_namespace)),
        };
        let manifest = match manifest {
            Ok(manifest) => manifest,
            Err(error) => {
                problems.push(error.to_string());
                continue;
            }
        };
        warnings.extend(manifest.warnings);
        for document in manifest.documents {
            let (origin, own) = (format!("{source}:{}", document.line), &document.draft.key.namespace);
            if let Some(asked) = namespace.filter(|asked| document.namespace_given && own != asked) {
                problems.push(format!("{origin}: metadata.namespace: it is {own}, and -n says {asked}; drop one"));
            }
            manifests.0.push((document, origin));
        }
    }
    problems.extend(manifests.duplicates(Document::custom_group));
    if !problems.is_empty() {
        bail!(problems.join("\n"));
    }
    // A warning about a kind is printed once, however many files have that kind.
    let mut said = HashSet::new();
    warnings.retain(|warning: &Warning| warning.field != "kind" || said.insert(warning.problem.clone()));
    Ok((manifests, warnings))
}

/// Returns the file itself, or a folder's manifests in order of name.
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
