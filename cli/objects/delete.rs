//! `omega delete`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::{ArgAction, Args, ValueEnum};
use omega_api::workload;
use omega_core::{CellState, Client, Group, Object, Query, Revision, Rule, Uid, kind};
use tokio::time::timeout;

use super::bulk::commit_each;
use super::goal::Goal;
use super::selection::{Selection, SelectionArgs};
use super::wait::Waiter;
use super::{files, orphan, report};
use crate::connect;
use crate::output::text::{age, counted};
use crate::output::{self, Encoding};
use crate::usage::duration;

/// The time that a node gets, after the grace period, to kill a pod and report it.
const CLEAN_UP_TIME: Duration = Duration::from_secs(30);
/// A wait that is over sooner than this needs no explaining.
const QUIET_TIME: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Delete {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Delete the objects in this manifest, folder, or - for standard input; may be repeated
    #[arg(short, long = "filename", value_name = "FILE", conflicts_with_all = ["words", "selector", "all", "all_namespaces"])]
    files: Vec<PathBuf>,
    /// Read the folders inside folders too
    #[arg(short = 'R', long, requires = "files")]
    recursive: bool,
    /// What becomes of the objects that they own: deleted later, deleted before this returns, or left
    #[arg(long, value_name = "MODE", default_value = "background")]
    cascade: Cascade,
    /// Every object of the kind
    #[arg(long)]
    all: bool,
    /// Remove pods without waiting for their nodes to confirm; their processes may outlive them. Also delete a
    /// CellConfig under running pods
    #[arg(long)]
    force: bool,
    /// Seconds that pods get to stop, instead of their own grace period
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true)]
    grace_period: Option<i64>,
    /// A name that is not found is no error
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value_t = false, default_missing_value = "true")]
    ignore_not_found: bool,
    /// Return only when the objects are gone
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value_t = true, default_missing_value = "true")]
    wait: bool,
    /// Stop waiting after this long [default: the grace period and 30s]
    #[arg(long, value_parser = duration)]
    timeout: Option<Duration>,
    /// Print the results in this form
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Cascade {
    Background,
    Foreground,
    Orphan,
}

impl Delete {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        let (client, selection) = if self.files.is_empty() {
            let selection = self.selection.parse_explicit(self.all)?;
            let client = connect(config).await?;
            let selection = selection.resolve(&client, self.ignore_not_found).await?;
            (client, selection)
        } else {
            let (manifests, _) = files::read(&self.files, self.recursive, self.selection.namespace.as_deref())?;
            let client = connect(config).await?;
            let selection = selection_of(manifests.for_cell(&client).await?);
            (client, selection)
        };
        let planned_on = client.revision().await?;
        let found = selection.fetch(&client).await?;
        self.check_settings(&client, &found.objects).await?;
        let mut awaited = found.objects.clone();
        if self.cascade == Cascade::Foreground {
            let mirror = client.mirror().await?;
            awaited.extend(found.objects.iter().flat_map(|it| workload::pods(mirror.cell(), it.uid())).cloned());
        }
        let mut deleted = HashSet::new();
        let outcome = self.delete(&client, planned_on, &found.objects, &mut deleted).await;
        if outcome.is_ok() || !deleted.is_empty() {
            let done = found.objects.iter().filter(|object| deleted.contains(&object.uid()));
            report::print(done.map(|object| (object.key(), "deleted")), self.output)?;
        }
        if outcome.is_err() && !deleted.is_empty() {
            let (done, all) = (deleted.len(), found.objects.len());
            output::warning(format!("only the {done} objects listed, of {all}, were deleted"));
        }
        let visible_at = outcome?;
        if found.objects.is_empty() && !selection.is_by_name() {
            output::note(selection.nothing_found());
        }
        if self.force && found.objects.iter().any(Object::may_be_running) {
            output::warning("no node has confirmed that a forced pod has stopped, so its processes may still run");
        }
        // Only these objects can outlive their deletion.
        let may_linger = |it: &Object| {
            [kind::POD, kind::NAMESPACE, kind::VOLUME_CLAIM, kind::VOLUME].contains(&it.key().kind.as_str())
                || !it.finalizers().is_empty()
        };
        if self.wait && awaited.iter().any(may_linger) {
            self.await_removal(&client, &awaited, visible_at).await?;
        }
        if self.ignore_not_found { Ok(()) } else { found.check() }
    }

    /// Adds each object to `deleted` once that is durable, and returns a revision at which a mirror shows it all.
    async fn delete(
        &self,
        client: &Client,
        planned_on: Revision,
        objects: &[Object],
        deleted: &mut HashSet<Uid>,
    ) -> Result<Revision> {
        let (owners, plain): (Vec<&Object>, Vec<&Object>) =
            objects.iter().partition(|object| self.cascade == Cascade::Orphan && !object.is_pod());
        if !owners.is_empty() {
            orphan::delete_owners(client, &owners, deleted).await?;
        }
        let (groups, mut first_refusal) = (plain.iter().map(|object| self.group(object)).collect(), None);
        let visible_at = commit_each(client, planned_on, groups, |index, verdict| {
            match verdict {
                // An object that somebody else deleted first is just as gone.
                Err(refusal) if refusal.rule() != Rule::Missing => {
                    first_refusal.get_or_insert(refusal);
                }
                _ => {
                    deleted.insert(plain[index].uid());
                }
            }
            Ok(())
        })
        .await?;
        first_refusal.map_or(Ok(visible_at), |refusal| Err(refusal.into()))
    }

    /// Guards the deletion of a CellConfig. Without it a cell goes back to the default settings, and running pods would
    /// lose their network.
    async fn check_settings(&self, client: &Client, objects: &[Object]) -> Result<()> {
        let Some(config) = objects.iter().find(|object| object.key().kind == kind::CELL_CONFIG) else { return Ok(()) };
        let body = config.body().to_value();
        let settings: Vec<String> =
            body["spec"].as_object().into_iter().flatten().map(|(field, _)| format!("spec.{field}")).collect();
        if settings.is_empty() {
            return Ok(());
        }
        let loss = format!("without {}, the cell goes back to the defaults for {}", config.key(), settings.join(", "));
        let running = client.list(Query::kind(kind::POD)).await?.0.iter().filter(|pod| pod.may_be_running()).count();
        if running > 0 && !self.force {
            let pods = counted(running, "running pod");
            bail!("{loss}, under {pods}; apply the values that you want instead, or delete it alone with --force");
        }
        output::warning(loss);
        Ok(())
    }

    /// Returns the `--grace-period`. As with kubectl, a negative period means the pod's own.
    fn grace(&self) -> Option<Duration> {
        self.grace_period.and_then(|seconds| u64::try_from(seconds).ok()).map(Duration::from_secs)
    }

    fn group(&self, object: &Object) -> Group {
        match self.grace() {
            _ if self.force && object.is_pod() => Group::new().force_delete(object.uid()),
            Some(grace) => Group::new().delete_within(object.uid(), grace),
            None => Group::new().delete(object.uid()),
        }
    }

    async fn await_removal(&self, client: &Client, objects: &[Object], deleted_at: Revision) -> Result<()> {
        let mut mirror = client.mirror().await?;
        mirror.reach(deleted_at).await?;
        let namespaces =
            HashSet::<_>::from_iter(objects.iter().filter(|it| it.key().kind == kind::NAMESPACE).map(Object::name));
        let inside = mirror.cell().unordered(kind::POD).filter(|pod| namespaces.contains(&pod.key().namespace));
        let claims = HashSet::from_iter(objects.iter().map(Object::key).filter(|key| key.kind == kind::VOLUME_CLAIM));
        let users = workload::claim_users(mirror.cell(), &claims);
        let mut pods = Vec::from_iter(objects.iter().filter(|it| it.is_pod()).chain(inside).chain(users).cloned());
        pods.sort_unstable_by_key(Object::uid);
        pods.dedup_by_key(|pod| pod.uid());
        let grace = self.grace().or(pods.iter().map(|pod| pod.template().grace()).max()).unwrap_or_default();
        let time_limit = self.timeout.filter(|it| !it.is_zero()).unwrap_or(grace.saturating_add(CLEAN_UP_TIME));
        let mut waiter = Waiter::new(Goal::Delete, objects);
        if time_limit > QUIET_TIME {
            if timeout(QUIET_TIME, waiter.follow(client, &mut mirror)).await.is_ok_and(|gone| gone.is_ok()) {
                return Ok(());
            }
            let left = pods.iter().filter(|object| mirror.cell().object(object.uid()).is_some()).count();
            let (pods, time_limit) = (counted(left, "pod"), age(time_limit));
            let awaited = match held_by_finalizer(mirror.cell(), objects).filter(|_| left == 0) {
                Some(object) => format!("the finalizers of {}", object.key()),
                None => format!("{pods} to stop"),
            };
            output::note(format!("waiting up to {time_limit} for {awaited}; --wait=false does not wait"));
        }
        waiter.wait_up_to(client, &mut mirror, time_limit).await.map_err(|error| {
            if let Some(object) = held_by_finalizer(mirror.cell(), objects) {
                let (key, finalizers) = (object.key(), object.finalizers().join(", "));
                return anyhow!(
                    "{error}\nthe deletion stands: {key} goes once its finalizers ({finalizers}) have been removed; if \
                     no controller will do that, apply it with `finalizers: []`"
                );
            }
            if objects.iter().any(|it| it.key().kind == kind::VOLUME && mirror.cell().object(it.uid()).is_some()) {
                return anyhow!(
                    "{error}\nthe deletion stands: a volume goes with its claim, which `omega get pv` names"
                );
            }
            if claims.iter().any(|claim| mirror.cell().get(claim).is_some()) {
                return anyhow!(
                    "{error}\nthe deletion stands: a claim goes with the last pod that uses it, so delete those"
                );
            }
            anyhow!(
                "{error}\nthe deletion stands: a pod goes once its node has confirmed and its Job has counted it, so \
                 check that the agent and the controllers run; --force does without the node"
            )
        })
    }
}

fn selection_of(inputs: Vec<files::Input>) -> Selection {
    let (generated, named): (Vec<_>, Vec<_>) = inputs.into_iter().partition(|input| input.draft.generate_name);
    for input in generated {
        output::warning(format!("{}: an object with a generateName is skipped; delete it by name", input.origin));
    }
    Selection::of_keys(named.into_iter().map(|input| input.draft.key))
}

/// Returns the first of the deleted `objects` that a finalizer still keeps in the cell.
fn held_by_finalizer<'a>(cell: &'a CellState, objects: &[Object]) -> Option<&'a Object> {
    objects.iter().filter_map(|object| cell.object(object.uid())).find(|object| !object.finalizers().is_empty())
}
