//! The commands that change one thing about existing objects.
//!
//! Invariant: an edit commits only on the spec that it was made from. After a lost race it is made again from the new
//! one, so it never undoes another writer's, and its own conditions are checked afresh.

mod cordon;
mod label;
mod scale;
mod taint;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use omega_api::apply;
use omega_core::{Client, Draft, Key, Object};
use serde_json::{Map, Value};

pub use self::cordon::Cordon;
pub(super) use self::cordon::set_cordoned;
pub use self::label::Label;
pub use self::scale::Scale;
pub use self::taint::Taint;
use super::bulk::{PartSender, Sent};
use super::report;
use super::selection::Selection;
use crate::connect;
use crate::output::{self, Encoding};
use crate::usage::usage;

/// A function that changes the draft of an object, and returns the words for what it did.
type Edit<'a> = &'a dyn Fn(&mut Draft) -> Result<&'static str>;

/// Edits the selected objects. If one is missing or cannot be edited, none is.
pub(super) async fn run(
    config: Option<&Path>,
    selection: Selection,
    encoding: Option<Encoding>,
    edit: Edit<'_>,
) -> Result<()> {
    let client = connect(config).await?;
    let (selection, mut done) = (selection.resolve(&client, false).await?, Vec::new());
    let outcome = commit(&client, &selection, edit, &mut done).await;
    if !done.is_empty() {
        report::print(done.iter().map(|(key, words)| (key, words)), encoding)?;
    }
    match outcome {
        Ok(()) if done.is_empty() => bail!(selection.nothing_found()),
        Err(_) if !done.is_empty() => output::warning("only the objects listed were changed"),
        _ => {}
    }
    outcome
}

async fn commit(client: &Client, selection: &Selection, edit: Edit<'_>, done: &mut Vec<(Key, &str)>) -> Result<()> {
    let mut sender = PartSender::default();
    'plan: loop {
        let revision = client.revision().await?;
        let mut found = selection.fetch(client).await?;
        found.check()?;
        let is_done: HashSet<&Key> = done.iter().map(|(key, _)| key).collect();
        // A selector should not fail over a pod that is on its way out.
        found.objects.retain(|it| !is_done.contains(it.key()) && (selection.is_by_name() || it.stop().is_none()));
        let edited = found.objects.iter().map(|object| edited(object, edit)).collect::<Result<Vec<_>>>()?;
        let existing: HashMap<&Key, &Object> = found.objects.iter().map(|object| (object.key(), object)).collect();
        let drafts: Vec<Draft> = edited.iter().map(|(draft, _)| draft.clone()).collect();
        sender.plan(revision, apply::plan_replacements(&drafts, |key| existing.get(key).copied())?);
        while let Some(sent) = sender.send(client).await? {
            match sent {
                Sent::Committed(objects) => done.extend(objects.into_iter().map(|it| (it.key, edited[it.index].1))),
                Sent::Split => {}
                Sent::Stale => continue 'plan,
                Sent::Refused(refusal) => bail!("refused by rule {refusal}"),
            }
        }
        return Ok(());
    }
}

fn edited(object: &Object, edit: Edit) -> Result<(Draft, &'static str)> {
    let mut draft = Draft::from(object);
    let words = edit(&mut draft).map_err(|error| error.context(object.key().to_string()))?;
    draft.check().map_err(|invalid| anyhow!("{}: {invalid}", object.key()))?;
    Ok((draft, words))
}

/// Lets `edit` change the draft's `spec`. A body whose spec stays the same is left exactly as it was.
pub(super) fn edit_spec<T>(draft: &mut Draft, edit: impl FnOnce(&mut Map<String, Value>) -> Result<T>) -> Result<T> {
    let mut body: Map<String, Value> = draft.body.parse().unwrap_or_default();
    let before = body.get("spec").and_then(Value::as_object).cloned().unwrap_or_default();
    let mut spec = before.clone();
    let outcome = edit(&mut spec)?;
    if spec != before {
        body.insert("spec".into(), spec.into());
        draft.body = Value::from(body).into();
    }
    Ok(outcome)
}

/// Takes the changes off the end of the words, which leaves those that name objects.
fn split_changes(words: &mut Vec<String>, is_change: impl Fn(&str) -> bool, example: &str) -> Result<Vec<String>> {
    let changes = words.split_off(words.iter().position(|word| is_change(word)).unwrap_or(words.len()));
    match changes.iter().find(|word| !is_change(word)) {
        Some(word) => Err(usage(format!("{word:?} is not a change; name the objects first, like `{example}`"))),
        None if changes.is_empty() => Err(usage(format!("say what to change, like `{example}`"))),
        None => Ok(changes),
    }
}
