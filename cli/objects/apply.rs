//! `omega apply`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::Args;
use omega_client::apply::{self, Applied, Part};
use omega_client::{Client, Committed, Draft, Key, Object, Refusal, Transaction};

use super::files::{self, Input};
use super::report;
use super::selection::Selection;
use crate::connect;
use crate::output::{self, Encoding};

/// Some writer wins every race, so losing this many in a row takes a loop that never rests.
const MAX_LOST_RACES: u32 = 30;
/// Each lost race widens the random pause by this much, so that rivals fall out of step.
const PAUSE_STEP: Duration = Duration::from_millis(10);

#[derive(Args)]
pub struct Apply {
    /// A manifest, a folder of them, or - for standard input; may be repeated
    #[arg(short, long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The namespace of objects that name none [default: default]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Check everything against the cell, and write nothing
    #[arg(long, value_name = "MODE", num_args = 0..=1, require_equals = true, default_missing_value = "server")]
    #[arg(value_parser = ["server", "client", "none"], hide_possible_values = true)]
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
        let is_dry = self.dry_run.is_some_and(|mode| mode != "none");
        let mut done = Vec::new();
        let outcome = match is_dry {
            true => rehearse(&client, &inputs.iter().collect::<Vec<_>>()).await.map(|objects| done = objects),
            false => commit(&client, &inputs, &mut done).await,
        };
        if outcome.is_ok() || !done.is_empty() {
            done.sort_by_key(|object| object.index);
            let suffix = if is_dry { " (dry run)" } else { "" };
            report::print(done.iter().map(|object| (&object.key, format!("{}{suffix}", object.action))), self.output)?;
        }
        if outcome.is_err() && !done.is_empty() {
            output::warning(format!("only the {} objects listed, of {}, were applied", done.len(), inputs.len()));
        }
        outcome
    }
}

/// Commits the inputs, and adds each to `done` once it is durable.
async fn commit(client: &Client, inputs: &[Input], done: &mut Vec<Applied>) -> Result<()> {
    let mut lost_races = 0;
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
            let group = std::mem::take(&mut part.group);
            let verdict = match group.is_empty() {
                true => Some(Ok(Committed::default())),
                false => client.commit(Transaction::new(revision, vec![group])).await?.verdicts.pop(),
            };
            match verdict {
                Some(Ok(committed)) => done.extend(part.committed(committed).into_iter().map(|mut object| {
                    object.index = indexes[object.index];
                    object
                })),
                Some(Err(refusal)) if apply::lost_a_race(&refusal) && lost_races < MAX_LOST_RACES => {
                    lost_races += 1;
                    tokio::time::sleep((PAUSE_STEP * lost_races).mul_f64(fastrand::f64())).await;
                    continue 'plan;
                }
                Some(Err(refusal)) => return Err(refused(&left, &refusal)),
                None => bail!("the store's answer has no verdict; see `omega txn list`"),
            }
        }
        return Ok(());
    }
}

/// What committing would do, judged by the rules on a copy of the cell.
async fn rehearse(client: &Client, inputs: &[&Input]) -> Result<Vec<Applied>> {
    let mirror = client.mirror().await?;
    let parts = plan(inputs, |key| mirror.cell().get(key))?;
    apply::rehearse(mirror.cell(), &parts).map_err(|refusal| refused(inputs, &refusal))?;
    Ok(parts.into_iter().flat_map(|part| part.objects).collect())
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
