//! `omega apply`.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use clap::Args;
use omega_client::apply::{self, Applied, Part};
use omega_client::{Client, Draft, Key, Object, Refusal, Role, kind};
use serde_json::json;

use super::files::{FileArgs, Input};
use super::race::{self, Races};
use super::selection::{DEFAULT_NAMESPACE, Selection};
use super::{forecast, report};
use crate::connect;
use crate::output::{self, Encoding};

#[derive(Args)]
pub struct Apply {
    #[command(flatten)]
    files: FileArgs,
    /// Write nothing, and show the placements, evictions and waiting pods that would follow
    #[arg(long, value_name = "MODE", num_args = 0..=1, require_equals = true, default_missing_value = "server")]
    #[arg(value_parser = ["server", "client", "none"])]
    dry_run: Option<String>,
    /// Print the results in this form
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

impl Apply {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        let mut inputs = self.files.read()?;
        let client = connect(config).await?;
        if self.dry_run.is_some_and(|mode| mode != "none") {
            inputs.extend(missing_namespaces(&client, &Vec::from_iter(&inputs)).await?);
            return dry_run(&client, &Vec::from_iter(&inputs), self.output).await;
        }
        let mut done = Vec::new();
        let outcome = commit(&client, &inputs, &mut done).await;
        if outcome.is_ok() || !done.is_empty() {
            done.sort_by_key(|object| object.index);
            report::print(done.iter().map(|object| (&object.key, object.action)), self.output)?;
        }
        if outcome.is_err() && !done.is_empty() {
            output::warning(format!("only the {} objects listed, of {}, were applied", done.len(), inputs.len()));
        }
        outcome
    }
}

/// Commits the inputs, and adds each to `done` once it is durable.
async fn commit(client: &Client, inputs: &[Input], done: &mut Vec<Applied>) -> Result<()> {
    let mut races = Races::default();
    'plan: loop {
        let mut is_done = vec![false; inputs.len()];
        done.iter().for_each(|object| is_done[object.index] = true);
        let (indexes, mut left): (Vec<usize>, Vec<&Input>) =
            inputs.iter().enumerate().filter(|(at, _)| !is_done[*at]).unzip();

        let revision = client.revision().await?;
        let namespaces = missing_namespaces(client, &left).await?;
        left.extend(&namespaces);
        let named = left.iter().filter(|input| !input.draft.generate_name).map(|input| input.draft.key.clone());
        let found = Selection::of_keys(named).fetch(client).await?.objects;
        let existing: HashMap<&Key, &Object> = found.iter().map(|object| (object.key(), object)).collect();
        let parts = plan(&left, |key| existing.get(key).copied())?;
        if parts.len() > 1 {
            // A refusal in a later part could not take the earlier ones back.
            rehearse(client, &left).await?;
            output::note(format!("this is more than one transaction holds, so it goes in {} parts", parts.len()));
        }
        for mut part in parts {
            match race::commit(client, revision, std::mem::take(&mut part.group)).await? {
                Ok(committed) => {
                    for mut object in part.committed(committed) {
                        let Some(index) = indexes.get(object.index) else {
                            output::note(format!("{} did not exist, and has been created", object.key));
                            continue;
                        };
                        object.index = *index;
                        done.push(object);
                    }
                }
                Err(refusal) if races.may_retry(&refusal).await => continue 'plan,
                Err(refusal) => return Err(refused(&left, &refusal)),
            }
        }
        return Ok(());
    }
}

/// The Namespaces that the inputs are in, and that neither they nor the cell have.
pub async fn missing_namespaces(client: &Client, inputs: &[&Input]) -> Result<Vec<Input>> {
    // A namespace needs no object, and only these roles could write one.
    if !matches!(client.role(), Role::Admin | Role::Controller) {
        return Ok(Vec::new());
    }
    let key = |input: &Input| Key::new(kind::NAMESPACE, "", &input.draft.key.namespace);
    let mut used: BTreeMap<Key, &str> = inputs.iter().rev().map(|input| (key(input), input.origin.as_str())).collect();
    used.retain(|key, _| !key.name.is_empty() && key.name != DEFAULT_NAMESPACE);
    let found = Selection::of_keys(used.keys().cloned()).fetch(client).await?;
    if let Some(doomed) = found.objects.iter().find(|namespace| namespace.is_being_emptied()) {
        bail!("{}: metadata.namespace: {} is being deleted; wait until it has gone", used[doomed.key()], doomed.key());
    }
    inputs.iter().for_each(|input| _ = used.remove(&input.draft.key));
    let input = |key: Key| {
        Some(Input { origin: used.get(&key)?.to_string(), draft: Draft::new(key, json!({"apiVersion": "v1"})) })
    };
    Ok(found.missing.into_iter().filter_map(input).collect())
}

/// Fails if the rules would refuse the inputs, judged on a copy of the cell.
async fn rehearse(client: &Client, inputs: &[&Input]) -> Result<()> {
    let mirror = client.mirror().await?;
    let parts = plan(inputs, |key| mirror.cell().get(key))?;
    apply::rehearse(mirror.cell(), &parts).map_err(|refusal| refused(inputs, &refusal))
}

async fn dry_run(client: &Client, inputs: &[&Input], encoding: Option<Encoding>) -> Result<()> {
    let mirror = client.mirror().await?;
    let parts = plan(inputs, |key| mirror.cell().get(key))?;
    super::warn_of_partial_view(client);
    let forecast = forecast::make(mirror.cell(), &parts).map_err(|refusal| refused(inputs, &refusal))?;
    let caveats = forecast::caveats(&forecast, mirror.cell());
    let mut objects: Vec<&Applied> = parts.iter().flat_map(|part| &part.objects).collect();
    objects.sort_by_key(|object| object.index);
    let results = objects.iter().map(|object| (&object.key, format!("{} (dry run)", object.action)));
    output::print(match encoding {
        None => report::text(results) + &forecast::text(&forecast),
        Some(encoding) => {
            let mut list = report::to_json(results);
            list["forecast"] = json!(forecast);
            list["forecast"]["caveats"] = json!(caveats);
            encoding.encode(&list)
        }
    })?;
    caveats.iter().for_each(output::warning);
    Ok(())
}

pub fn plan<'a>(inputs: &[&Input], existing: impl Fn(&Key) -> Option<&'a Object>) -> Result<Vec<Part>> {
    let drafts: Vec<&Draft> = inputs.iter().map(|input| &input.draft).collect();
    apply::plan(&drafts, existing).map_err(|forbidden| anyhow!("{}: {forbidden}", inputs[forbidden.index].origin))
}

pub fn refused(inputs: &[&Input], refusal: &Refusal) -> anyhow::Error {
    match inputs.iter().find(|input| refusal.object() == Some(&input.draft.key)) {
        Some(input) => anyhow!("{}: refused by rule {refusal}", input.origin),
        None => anyhow!("refused by rule {refusal}"),
    }
}
