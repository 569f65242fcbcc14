//! `omega apply`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use clap::Args;
use omega_api::apply::{self, Action, Applied, Autoscalers, File, Part, Version};
use omega_api::autoscaling::HORIZONTAL;
use omega_api::kinds::is_workload;
use omega_core::{CellState, Client, Draft, Key, Object, Query, Refusal, Role, kind};
use omega_inspect::why::cell_with_stand_ins;
use omega_inspect::why::needs_stand_ins;
use serde_json::json;

use super::bulk::{PartSender, Sent};
use super::files::{FileArgs, Input};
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
        let manifests = self.files.read()?;
        let client = connect(config).await?;
        let mut inputs = manifests.for_cell(&client).await?;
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
    let (mut sender, mut is_checked) = (PartSender::default(), false);
    'plan: loop {
        let mut is_done = vec![false; inputs.len()];
        done.iter().for_each(|object| is_done[object.index] = true);
        let (indexes, mut left): (Vec<usize>, Vec<&Input>) =
            inputs.iter().enumerate().filter(|(at, _)| !is_done[*at]).unzip();

        let revision = client.revision().await?;
        let namespaces = missing_namespaces(client, &left).await?;
        left.extend(&namespaces);
        sender.plan(revision, plan_from_store(client, &left).await?);
        if sender.is_split() && !is_checked {
            // A refusal in a later part could not take the earlier ones back.
            let mirror = client.mirror().await?;
            sender.plan(mirror.cell().revision(), plan_checked(&left, mirror.cell())?);
            is_checked = true;
            output::note("this is more than one transaction can do, so it goes in parts");
        }
        while let Some(sent) = sender.send(client).await? {
            match sent {
                Sent::Committed(objects) => {
                    warn_of_notices(&left, &objects);
                    for mut object in objects {
                        let Some(index) = indexes.get(object.index) else {
                            output::note(format!("{} did not exist, and has been created", object.key));
                            continue;
                        };
                        object.index = *index;
                        done.push(object);
                    }
                }
                Sent::Split if is_checked => {}
                Sent::Split | Sent::Stale => continue 'plan,
                Sent::Refused(refusal) => return Err(refused(&left, &refusal)),
            }
        }
        return Ok(());
    }
}

/// Reads only the objects that the inputs name, their owners, and the autoscalers if they could matter.
async fn plan_from_store(client: &Client, inputs: &[&Input]) -> Result<Vec<Part>> {
    let named = inputs.iter().filter(|input| !input.draft.generate_name).map(|input| input.draft.key.clone());
    let owners = inputs.iter().flat_map(|input| {
        input.owner_references.iter().flatten().flat_map(|owner| owner.possible_keys(&input.draft.key.namespace))
    });
    let owners: BTreeSet<Key> = owners.collect();
    let found = Selection::of_keys(named.chain(owners)).fetch(client).await?.objects;
    let has_workloads = found.iter().any(|object| is_workload(&object.key().kind));
    let autoscalers = if has_workloads { client.list(Query::kind(HORIZONTAL)).await?.0 } else { Vec::new() };
    let existing: HashMap<&Key, &Object> = found.iter().map(|object| (object.key(), object)).collect();
    plan(inputs, autoscalers.iter(), |key| existing.get(key).copied())
}

/// Prints a warning for each object that will not be as its file says.
pub fn warn_of_notices<'a>(inputs: &[&Input], objects: impl IntoIterator<Item = &'a Applied>) {
    for Applied { index, notice, .. } in objects {
        if let Some(notice) = notice {
            output::warning(format!("{}: {notice}", inputs[*index].origin));
        }
    }
}

/// Returns the Namespaces that the inputs are in, and that neither the inputs nor the cell have.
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
    for input in inputs {
        used.remove(&input.draft.key);
    }
    let input = |key: Key| {
        let origin = used.get(&key)?.to_string();
        Some(Input {
            draft: Draft::new(key, json!({"apiVersion": "v1"})),
            version: Version::ANY,
            owner_references: None,
            origin,
        })
    };
    Ok(found.missing.into_iter().filter_map(input).collect())
}

/// Plans the inputs on a copy of the cell, and fails if the rules would refuse them there.
pub fn plan_checked(inputs: &[&Input], cell: &CellState) -> Result<Vec<Part>> {
    let parts = plan(inputs, cell.unordered(HORIZONTAL), |key| cell.get(key))?;
    apply::dry_run(cell, &parts).map_err(|refusal| refused(inputs, &refusal))
}

async fn dry_run(client: &Client, inputs: &[&Input], encoding: Option<Encoding>) -> Result<()> {
    let mut written = Vec::new();
    if needs_stand_ins(client) {
        let objects = plan_from_store(client, inputs).await?.into_iter().flat_map(|part| part.objects);
        written.extend(objects.filter(|it| it.action != Action::Unchanged).map(|it| &inputs[it.index].draft));
    }
    let cell = &cell_with_stand_ins(client, None, &written).await?;
    let parts = plan(inputs, cell.unordered(HORIZONTAL), |key| cell.get(key))?;
    let forecast = forecast::make(cell, &parts).map_err(|refusal| refused(inputs, &refusal))?;
    let caveats = forecast::caveats(&forecast, cell);
    warn_of_notices(inputs, parts.iter().flat_map(|part| &part.objects));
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

fn plan<'a>(
    inputs: &[&'a Input],
    autoscalers: impl Iterator<Item = &'a Object>,
    existing: impl Fn(&Key) -> Option<&'a Object>,
) -> Result<Vec<Part>> {
    let files: Vec<File> = inputs
        .iter()
        .map(|input| File {
            draft: &input.draft,
            version: &input.version,
            owner_references: input.owner_references.as_deref(),
        })
        .collect();
    let in_files = inputs.iter().map(|input| (&input.draft.key, &input.draft.body));
    let autoscalers = Autoscalers::among(autoscalers.map(|it| (it.key(), it.body())).chain(in_files));
    apply::plan_files(&files, &autoscalers, existing)
        .map_err(|forbidden| anyhow!("{}: {forbidden}", inputs[forbidden.index].origin))
}

pub fn refused(inputs: &[&Input], refusal: &Refusal) -> anyhow::Error {
    match inputs.iter().find(|input| refusal.object() == Some(&input.draft.key)) {
        Some(input) => anyhow!("{}: refused by rule {refusal}", input.origin),
        None => anyhow!("refused by rule {refusal}"),
    }
}
