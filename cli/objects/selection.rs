//! Which objects a command is about: `KIND[,KIND] [NAME...]` or `KIND/NAME...`, a namespace and a selector.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Result, bail};
use clap::Args;
use omega_api::kinds::{StoredKind, names_in_all, well_known};
use omega_core::{CellState, Client, Key, Name, Object, Query, Revision, Selector, kind};
use omega_inspect::kinds;

use crate::output;
use crate::output::text::plural;
use crate::usage::usage;

pub const DEFAULT_NAMESPACE: &str = "default";
/// Up to this many objects of a kind are asked for one by one. For more, one list of the kind is quicker.
const MAX_SINGLE_READS: usize = 16;

#[derive(Args)]
pub struct SelectionArgs {
    /// KIND[,KIND] [NAME...], or KIND/NAME...
    #[allow(rustdoc::broken_intra_doc_links, reason = "the comment is the text of --help")]
    #[arg(value_name = "OBJECTS")]
    pub words: Vec<String>,
    /// The namespace [default: default]
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Only objects whose labels match, such as app=web,tier!=cache
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
}

impl SelectionArgs {
    /// Builds the selection for a command that is about nodes, and so needs no word for the kind.
    pub fn of_nodes(words: &[String], selector: Option<Selector>) -> Result<SelectionArgs> {
        let names = words.iter().map(|word| Ok(Target::of_known_kind(kind::NODE, word, "")?.name.to_string()));
        let words = [Ok(kind::NODE.to_owned())].into_iter().chain(names).collect::<Result<_>>()?;
        Ok(SelectionArgs { words, namespace: None, all_namespaces: false, selector })
    }

    /// Like [`Self::parse`], but requires a name, a selector or `--all`, so that a command never takes every object of
    /// a kind by accident.
    pub fn parse_explicit(&self, all: bool) -> Result<Selection> {
        let selection = self.parse()?;
        match (selection.is_by_name(), all) {
            (true, true) => Err(usage("give names or --all, not both")),
            (false, false) if selection.selector.is_empty() => Err(usage("give a name, a selector (-l) or --all")),
            _ => Ok(selection),
        }
    }

    pub fn parse(&self) -> Result<Selection> {
        let namespace = self.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
        if namespace.is_empty() {
            return Err(usage("the namespace is empty; name one, or use -A for all"));
        }
        let namespace = if self.all_namespaces { "" } else { namespace };
        let targets = match &self.words[..] {
            [] => return Err(usage("say which objects, like `pods`, `pod web` or `job/report`")),
            [first, ..] if first.contains('/') => {
                self.words.iter().map(|word| Target::named(word, namespace)).collect::<Result<_>>()?
            }
            [kinds, names @ ..] => targets_of(kinds, names, namespace)?,
        };
        let selection = Selection { targets, selector: self.selector.clone().unwrap_or_default() };
        if selection.is_by_name() && (self.selector.is_some() || self.all_namespaces) {
            return Err(usage("a name picks one object in one namespace, so it cannot go with -l or -A"));
        }
        Ok(selection)
    }

    pub fn spans_namespaces(&self) -> bool {
        self.all_namespaces
    }
}

fn targets_of(kinds: &str, names: &[String], namespace: &str) -> Result<Vec<Target>> {
    if names.iter().any(|name| name.is_empty() || name.contains('/')) || kinds.split(',').any(str::is_empty) {
        return Err(usage("write KIND[,KIND] [NAME...], or KIND/NAME for every object"));
    }
    let kinds = kinds.split(',').flat_map(|word| if word == "all" { names_in_all() } else { vec![word] });
    let names = if names.is_empty() { &[String::new()] } else { names };
    Ok(kinds.flat_map(|kind| names.iter().map(move |name| Target(Key::new(kind, namespace, name)))).collect())
}

/// A key whose empty namespace or name matches every one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target(Key);

impl Target {
    /// Reads `KIND/NAME`, or `KIND/NAMESPACE/NAME` as messages write it.
    pub fn named(word: &str, namespace: &str) -> Result<Target> {
        match word.split('/').collect::<Vec<_>>()[..] {
            ref parts if parts.contains(&"") => {}
            [kind, name] => return Ok(Target(Key::new(kind, namespace, name))),
            [kind, namespace, name] => return Ok(Target(Key::new(kind, namespace, name))),
            _ => {}
        }
        Err(usage(format!("{word:?} is not of the form KIND/NAME")))
    }

    /// Like [`Target::named`], but also accepts a kind alone.
    pub fn named_or_kind(word: &str, namespace: &str) -> Result<Target> {
        let is_kind = !word.is_empty() && !word.contains('/');
        if is_kind { Ok(Target(Key::new(word, namespace, ""))) } else { Target::named(word, namespace) }
    }

    /// Reads `NAME`, or `KIND/NAME` where the kind can only be `kind`.
    pub fn of_known_kind(kind: &str, word: &str, namespace: &str) -> Result<Key> {
        let target =
            Target::named(&if word.contains('/') { word.into() } else { format!("{kind}/{word}") }, namespace)?;
        if well_known(&target.0.kind) != Some(kind) {
            return Err(usage(format!("{word:?} is not a {}", kind.to_lowercase())));
        }
        Ok(target.of_kind(&StoredKind::named(kind)).0)
    }

    /// Resolves the typed kind to the stored kind, and returns the key. An unknown kind is an error.
    pub async fn resolve(self, client: &Client) -> Result<Key> {
        let kind = kinds::find(client, &self.0.kind).await?.ok_or_else(|| kinds::unknown(&self.0.kind))?;
        Ok(self.of_kind(&kind).0)
    }

    /// Like [`Target::resolve`], but only warns of an unknown kind, which may be right and have no objects now.
    pub async fn resolve_or_warn(self, client: &Client) -> Result<Key> {
        Ok(self.of_kind(&kind_or_guess(client, &self.0.kind).await?).0)
    }

    fn of_kind(&self, kind: &StoredKind) -> Target {
        Target(Key::new(&kind.name, if kind.is_namespaced { &self.0.namespace } else { "" }, &self.0.name))
    }

    fn matches(&self, key: &Key) -> bool {
        let Key { kind, namespace, name, .. } = &self.0;
        (name.is_empty() || *name == key.name)
            && (namespace.is_empty() || *namespace == key.namespace)
            && kind.eq_ignore_ascii_case(&key.kind)
    }
}

async fn kind_or_guess(client: &Client, word: &str) -> Result<StoredKind> {
    Ok(kinds::find(client, word).await?.unwrap_or_else(|| {
        output::warning(kinds::unknown(word));
        let mut kind = word.to_owned();
        if let Some(first) = kind.get_mut(..1) {
            first.make_ascii_uppercase();
        }
        StoredKind::named(&kind)
    }))
}

/// The objects that a command is about. Either every target has a name, or none has.
pub struct Selection {
    targets: Vec<Target>,
    selector: Selector,
}

/// The objects that a selection found, and the names that it did not.
#[derive(Default)]
pub struct Found {
    pub objects: Vec<Object>,
    pub missing: Vec<Key>,
}

impl Found {
    /// Fails if a name was not found.
    pub fn check(&self) -> Result<()> {
        if !self.missing.is_empty() {
            bail!(self.missing.iter().map(not_found).collect::<Vec<_>>().join("\n"));
        }
        Ok(())
    }
}

pub fn not_found(key: &Key) -> String {
    format!("{} not found{}", output::text::kind_and_name(key), in_namespace(key))
}

fn in_namespace(key: &Key) -> String {
    if key.namespace.is_empty() { String::new() } else { format!(" in namespace {}", key.namespace) }
}

impl Selection {
    pub fn of_keys(keys: impl IntoIterator<Item = Key>) -> Selection {
        Selection { targets: keys.into_iter().map(Target).collect(), selector: Selector::default() }
    }

    /// Resolves the typed kinds to stored kinds. An unknown kind is an error, unless its objects `may_be_absent`.
    pub async fn resolve(mut self, client: &Client, may_be_absent: bool) -> Result<Selection> {
        let words: Vec<String> = self.kinds().into_iter().map(String::from).collect();
        for word in words {
            let kind = match may_be_absent {
                true => kind_or_guess(client, &word).await?,
                false => kinds::find(client, &word).await?.ok_or_else(|| kinds::unknown(&word))?,
            };
            self.targets.iter_mut().filter(|it| it.0.kind == *word).for_each(|it| *it = it.of_kind(&kind));
        }
        let mut seen = HashSet::new();
        self.targets.retain(|target| seen.insert(target.clone()));
        Ok(self)
    }

    pub fn is_by_name(&self) -> bool {
        self.targets.iter().all(|target| !target.0.name.is_empty())
    }

    /// Returns the keys of the named objects, if the selection is by name.
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.targets.iter().map(|target| &target.0)
    }

    pub fn has_selector(&self) -> bool {
        !self.selector.is_empty()
    }

    /// Whether every word for a kind means this well-known one.
    pub fn is_only_of(&self, kind: &str) -> bool {
        self.kinds().into_iter().all(|word| well_known(word) == Some(kind))
    }

    /// Whether it names one object, which is then printed by itself and not in a list.
    pub fn is_single(&self) -> bool {
        self.targets.len() == 1 && self.is_by_name()
    }

    pub fn single(&self) -> Option<&Key> {
        self.keys().next().filter(|_| self.is_single())
    }

    /// Returns the selection's kinds, in the order given.
    pub fn kinds(&self) -> Vec<&str> {
        let mut seen = HashSet::new();
        self.targets.iter().map(|target| target.0.kind.as_str()).filter(|kind| seen.insert(*kind)).collect()
    }

    pub fn matches(&self, object: &Object) -> bool {
        self.targets.iter().any(|target| target.matches(object.key())) && self.selector.matches(object.labels())
    }

    /// Returns a message like "no pods match app=web in namespace default".
    pub fn nothing_found(&self) -> String {
        let noun = |kind: &str| kind.split_once('.').map_or(kind, |(noun, _group)| noun).to_lowercase();
        let kinds: Vec<String> = self.kinds().iter().map(|kind| plural(&noun(kind))).collect();
        let verb = if self.selector.is_empty() { "found".into() } else { format!("match {}", self.selector) };
        let place = self.targets.iter().map(|target| in_namespace(&target.0)).max().unwrap_or_default();
        format!("no {} {verb}{place}", kinds.join(" or "))
    }

    /// Finds the objects in a copy of the cell.
    pub fn find_in(&self, cell: &CellState) -> Found {
        self.find_among(&[cell])
    }

    pub fn find_among(&self, cells: &[&CellState]) -> Found {
        let is_wanted = |kind: &&Name| self.kinds().iter().any(|it| it.eq_ignore_ascii_case(kind));
        let objects =
            cells.iter().flat_map(|cell| cell.kinds().into_iter().filter(is_wanted).flat_map(|it| cell.list(it)));
        self.choose(objects.cloned().collect())
    }

    /// Asks the store for the objects, which spares a copy of the whole cell.
    pub async fn fetch(&self, client: &Client) -> Result<Found> {
        self.fetch_at(client, None).await
    }

    pub async fn fetch_at(&self, client: &Client, revision: Option<Revision>) -> Result<Found> {
        let mut candidates = Vec::new();
        for kind in self.kinds() {
            for query in self.queries(kind, revision) {
                candidates.append(&mut client.list(query).await?.0);
            }
        }
        Ok(self.choose(candidates))
    }

    /// Returns queries that find at least the selected objects of one kind, and without names exactly those.
    pub fn queries(&self, kind: &str, revision: Option<Revision>) -> Vec<Query> {
        let keys = self.keys().filter(|key| key.kind == kind);
        let mut queries = Vec::from_iter(keys.map(|key| Query::kind(kind).namespace(&key.namespace).name(&key.name)));
        if queries.len() > MAX_SINGLE_READS {
            queries = vec![Query::kind(kind)];
        }
        queries.into_iter().map(|query| revision.into_iter().fold(query.selector(&self.selector), Query::at)).collect()
    }

    /// Picks the selected objects from the candidates. Named objects come in the order given, and others by kind,
    /// namespace and name.
    fn choose(&self, mut candidates: Vec<Object>) -> Found {
        let mut found = Found { objects: Vec::new(), missing: Vec::new() };
        candidates.retain(|object| !object.key().is_hidden());
        candidates.sort_unstable_by(|a, b| a.key().cmp(b.key()));
        let kinds: BTreeSet<&Name> = candidates.iter().map(|object| &object.key().kind).collect();
        for target in &self.targets {
            // A kind that had no objects when it was resolved may have been given the wrong case.
            let in_any_case = || kinds.iter().find(|kind| kind.eq_ignore_ascii_case(&target.0.kind));
            let kind = kinds.get(&target.0.kind).or_else(in_any_case).copied().unwrap_or(&target.0.kind);
            let key = Key::new(kind, &target.0.namespace, &target.0.name);
            if target.0.name.is_empty() {
                let is_chosen = |it: &&Object| {
                    it.key().kind == *kind && target.matches(it.key()) && self.selector.matches(it.labels())
                };
                found.objects.extend(candidates.iter().filter(is_chosen).cloned());
            } else if let Ok(index) = candidates.binary_search_by(|object| object.key().cmp(&key)) {
                found.objects.push(candidates[index].clone());
            } else {
                found.missing.push(target.0.clone());
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_both_forms_and_refuses_a_mixture() {
        for (line, expected) in [
            ("pods,jobs", Some("pods/ jobs/")),
            ("pod a b", Some("pod/a pod/b")),
            ("pod/a job/shop/b", Some("pod/a job/shop/b")),
            ("pod/a b", None),
            ("pod job/b", None),
            ("pod/", None),
            ("pods,", None),
            ("", None),
        ] {
            let words = line.split_whitespace().map(String::from).collect();
            let parsed = SelectionArgs { words, namespace: None, all_namespaces: false, selector: None }.parse();
            let keys = parsed.ok().map(|it| it.targets.iter().map(|it| it.0.to_string()).collect::<Vec<_>>().join(" "));
            assert_eq!(keys.as_deref(), expected, "{line}");
        }
    }
}
