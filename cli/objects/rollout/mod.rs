//! `omega rollout`.

mod progress;
mod resize;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{ArgAction, Args, Subcommand};
use omega_api::kinds::{DEPLOYMENT, has_rollouts};
use omega_api::model::ObjectTemplate;
use omega_api::workload::{CAUSE_ANNOTATION, history, revision_of, template_at, without_hash};
use omega_api::{apply, manifest};
use omega_core::{CellState, Client, Draft, Key, Mirror, Object, format_time, now};
use serde_json::{Map, Value, json};

use super::edit::{self, edit_spec};
use super::selection::SelectionArgs;
use crate::connect;
use crate::output::text::age;
use crate::output::{self, Encoding, Table};
use crate::usage::duration;

const RESTART_ANNOTATION: &str = "kubectl.kubernetes.io/restartedAt";

#[derive(Subcommand)]
pub enum Rollout {
    /// Wait until the latest template has been rolled out
    Status {
        #[command(flatten)]
        selection: SelectionArgs,
        /// With false, print how it stands and return
        #[arg(short, long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
        #[arg(default_value_t = true, default_missing_value = "true")]
        watch: bool,
        /// Give up after this long [default: never]
        #[arg(long, value_parser = duration)]
        timeout: Option<Duration>,
    },
    /// List the templates that it has had
    History {
        #[command(flatten)]
        workloads: Workloads,
        /// Print the template of this revision
        #[arg(long, value_name = "NUMBER")]
        revision: Option<u64>,
    },
    /// Go back to an earlier template
    Undo {
        #[command(flatten)]
        workloads: Workloads,
        /// As `rollout history` numbers them [default: the one before the present]
        #[arg(long, value_name = "NUMBER")]
        to_revision: Option<u64>,
    },
    /// Replace its pods by a rollout of the same template
    Restart(Workloads),
    /// Roll out the requests that `describe` recommends, with limits in proportion
    Resize(Workloads),
    /// Keep a Deployment from acting on changes to its template
    Pause(Workloads),
    /// Let a paused Deployment go on
    Resume(Workloads),
}

#[derive(Args)]
pub struct Workloads {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Print the results in this form
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

impl Rollout {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        match self {
            Rollout::Status { selection, watch, timeout } => {
                let (client, mut mirror, workloads) = find(config, &selection).await?;
                for workload in workloads {
                    let time_limit = timeout.filter(|it| !it.is_zero()).unwrap_or(Duration::MAX);
                    progress::follow(&client, &mut mirror, &workload, watch, time_limit).await?;
                }
                Ok(())
            }
            Rollout::History { workloads: Workloads { selection, output }, revision } => {
                let (_, mirror, workloads) = find(config, &selection).await?;
                workloads.iter().try_for_each(|workload| print_history(mirror.cell(), workload, revision, output))
            }
            Rollout::Undo { workloads, to_revision } => {
                let (_, mirror, _) = find(config, &workloads.selection).await?;
                workloads.edit(config, |draft| undo(mirror.cell(), draft, to_revision.filter(|it| *it > 0))).await
            }
            Rollout::Restart(workloads) => workloads.edit(config, restart).await,
            Rollout::Resize(workloads) => {
                let (_, mirror, _) = find(config, &workloads.selection).await?;
                workloads.edit(config, |draft| resize::to_recommendation(mirror.cell(), draft)).await
            }
            Rollout::Pause(workloads) => workloads.edit(config, |draft| set_paused(draft, true)).await,
            Rollout::Resume(workloads) => workloads.edit(config, |draft| set_paused(draft, false)).await,
        }
    }
}

impl Workloads {
    async fn edit(&self, config: Option<&Path>, change: impl Fn(&mut Draft) -> Result<&'static str>) -> Result<()> {
        let checked = |draft: &mut Draft| check_kind(&draft.key).and_then(|()| change(draft));
        edit::run(config, self.selection.parse()?, self.output, &checked).await
    }
}

fn check_kind(key: &Key) -> Result<()> {
    if !has_rollouts(&key.kind) {
        bail!("a {} has no rollouts; name a Deployment, a StatefulSet or a DaemonSet", key.kind);
    }
    Ok(())
}

async fn find(config: Option<&Path>, selection: &SelectionArgs) -> Result<(Client, Mirror, Vec<Object>)> {
    let (selection, client) = (selection.parse()?, connect(config).await?);
    let (selection, mirror) = (selection.resolve(&client, false).await?, client.mirror().await?);
    let found = selection.find_in(mirror.cell());
    found.check()?;
    found.objects.iter().try_for_each(|workload| check_kind(workload.key()))?;
    if found.objects.is_empty() {
        bail!(selection.nothing_found());
    }
    Ok((client, mirror, found.objects))
}

fn numbered<'a>(entries: &[&'a Object], number: u64) -> Result<&'a Object> {
    entries.iter().copied().find(|entry| revision_of(entry) == number).with_context(|| {
        let kept = Vec::from_iter(entries.iter().map(|entry| revision_of(entry).to_string())).join(", ");
        format!("it has no revision {number}; its history holds {}", if kept.is_empty() { "none" } else { &kept })
    })
}

fn print_history(cell: &CellState, workload: &Object, only: Option<u64>, encoding: Option<Encoding>) -> Result<()> {
    let entries = history(cell, workload.uid());
    if let Some(number) = only.filter(|number| *number > 0) {
        let template = template_at(numbered(&entries, number).with_context(|| workload.key().to_string())?);
        return output::print(encoding.map_or_else(|| manifest::to_yaml(&template), |it| it.encode(&template)));
    }
    let (mut table, mut list) = (Table::default(), Vec::new());
    table.row(["REVISION", "AGE", "IMAGES", "CHANGE-CAUSE"]);
    for entry in entries {
        let (template, cause) =
            (ObjectTemplate { json: template_at(entry) }, entry.annotations().get(CAUSE_ANNOTATION));
        let images = Vec::from_iter(template.pod_spec().containers.into_iter().map(|it| it.image)).join(",");
        let (number, created) = (revision_of(entry), entry.created().time());
        table.row([number.to_string(), age(now().since(created)), images, cause.unwrap_or_default().into()]);
        list.push(
            json!({"revision": number, "created": format_time(created), "changeCause": cause, "template": template}),
        );
    }
    match encoding {
        Some(encoding) => output::print(encoding.encode(&output::list_of(list))),
        None => output::page(&format!("{}\n{}", workload.key(), table.take())).map(drop),
    }
}

fn check_not_paused(spec: &Map<String, Value>) -> Result<()> {
    if spec.get("paused") == Some(&json!(true)) {
        bail!("it is paused; run `omega rollout resume` first");
    }
    Ok(())
}

fn undo(cell: &CellState, draft: &mut Draft, number: Option<u64>) -> Result<&'static str> {
    let entries = cell.get(&draft.key).map(|workload| history(cell, workload.uid())).unwrap_or_default();
    let present = without_hash(draft.body.to_value()["spec"]["template"].clone());
    // The controller may not have seen the present template yet, so its place in the history says nothing.
    let previous = entries.iter().copied().rfind(|entry| template_at(entry) != present);
    let entry = match number {
        Some(number) => numbered(&entries, number)?,
        None => previous.context("it has no earlier revision")?,
    };
    if template_at(entry) == present {
        return Ok("has that template already");
    }
    let before = draft.clone();
    draft.annotations = match entry.annotations().get(CAUSE_ANNOTATION) {
        Some(cause) => draft.annotations.with(CAUSE_ANNOTATION, cause),
        None => draft.annotations.without(CAUSE_ANNOTATION),
    };
    edit_spec(draft, |spec| {
        check_not_paused(spec)?;
        spec.insert("template".into(), template_at(entry));
        Ok(())
    })?;
    apply::record_rollback(&before, draft);
    Ok("rolled back")
}

fn restart(draft: &mut Draft) -> Result<&'static str> {
    edit_spec(draft, |spec| {
        check_not_paused(spec)?;
        let annotations = ["template", "metadata", "annotations"].into_iter().try_fold(spec, |parent, field| {
            parent
                .entry(field)
                .or_insert_with(|| json!({}))
                .as_object_mut()
                .with_context(|| format!("its {field} is not a map"))
        })?;
        // The time has fractions of a second, so that each restart is a change.
        annotations.insert(RESTART_ANNOTATION.into(), json!(jiff::Timestamp::now().to_string()));
        Ok("restarted")
    })
}

fn set_paused(draft: &mut Draft, is_paused: bool) -> Result<&'static str> {
    if draft.key.kind != DEPLOYMENT {
        bail!("only a Deployment can be paused");
    }
    edit_spec(draft, |spec| {
        let was_paused = spec.remove("paused") == Some(json!(true));
        spec.extend(is_paused.then(|| ("paused".into(), json!(true))));
        Ok(match (was_paused, is_paused) {
            (true, true) => "already paused",
            (false, true) => "paused",
            (true, false) => "resumed",
            (false, false) => "not paused",
        })
    })
}
