//! `omega apply`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use clap::Args;
use omega_client::apply::{self, Applied, Part};
use omega_client::{Client, Draft, Key, Object, Refusal};
use serde_json::json;

use super::files::{self, Input};
use super::race::{self, Races};
use super::selection::Selection;
use super::{forecast, report};
use crate::connect;
use crate::output::{self, Encoding};

#[derive(Args)]
pub struct Apply {
    /// A manifest, a folder of them, or - for standard input; may be repeated
    #[arg(short, long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The namespace of objects that name none [default: default]
    #[arg(short, long)]
    namespace: Option<String>,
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
        let (inputs, warnings) = files::read(&self.files, self.namespace.as_deref())?;
        warnings.iter().for_each(output::warning);
        let client = connect(config).await?;
        if self.dry_run.is_some_and(|mode| mode != "none") {
            return dry_run(&client, &inputs.iter().collect::<Vec<_>>(), self.output).await;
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
        let (indexes, left): (Vec<usize>, Vec<&Input>) =
            inputs.iter().enumerate().filter(|(at, _)| !is_done[*at]).unzip();

        let revision = client.revision().await?;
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
                Ok(committed) => done.extend(part.committed(committed).into_iter().map(|mut object| {
                    object.index = indexes[object.index];
                    object
                })),
                Err(refusal) if races.may_retry(&refusal).await => continue 'plan,
                Err(refusal) => return Err(refused(&left, &refusal)),
            }
        }
        return Ok(());
    }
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

fn plan<'a>(inputs: &[&Input], existing: impl Fn(&Key) -> Option<&'a Object>) -> Result<Vec<Part>> {
    let drafts: Vec<&Draft> = inputs.iter().map(|input| &input.draft).collect();
    apply::plan(&drafts, existing).map_err(|forbidden| anyhow!("{}: {forbidden}", inputs[forbidden.index].origin))
}

fn refused(inputs: &[&Input], refusal: &Refusal) -> anyhow::Error {
    match inputs.iter().find(|input| refusal.object() == Some(&input.draft.key)) {
        Some(input) => anyhow!("{}: refused by rule {refusal}", input.origin),
        None => anyhow!("refused by rule {refusal}"),
    }
}
