//! `omega delete`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::{ArgAction, Args, ValueEnum};
use omega_client::limits::MAX_OPERATIONS;
use omega_client::{CellState, Client, Draft, Group, Object, Revision, Rule, Transaction, kind, workload};

use super::goal::Goal;
use super::race::{self, Races};
use super::selection::{Selection, SelectionArgs};
use super::wait::Vigil;
use super::{files, report};
use crate::connect;
use crate::output::text::{age, counted};
use crate::output::{self, Encoding};
use crate::usage::duration;

/// What a node gets, after the grace period, to kill a pod and report it.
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
    /// Remove pods without waiting for their nodes to confirm; their processes may outlive them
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
            let selection = self.selection_in_files()?;
            (connect(config).await?, selection)
        };
        let planned_on = client.revision().await?;
        let found = selection.fetch(&client).await?;
        let mut visible_at = Revision::default();
        let mut awaited = found.objects.clone();
        match self.cascade {
            Cascade::Background => {}
            Cascade::Foreground => {
                let mirror = client.mirror().await?;
                awaited.extend(found.objects.iter().flat_map(|it| workload::pods(mirror.cell(), it.uid())).cloned());
            }
            Cascade::Orphan => delete_alone(&client, &found.objects).await?,
        }
        for objects in found.objects.chunks(MAX_OPERATIONS) {
            let is_left = |it: &&Object| self.cascade != Cascade::Orphan || it.is_pod();
            let groups: Vec<Group> = objects.iter().filter(is_left).map(|object| self.group(object)).collect();
            if groups.is_empty() {
                continue;
            }
            let receipt = client.commit(Transaction::new(planned_on, groups)).await?;
            visible_at = receipt.visible_at;
            // An object that somebody else deleted first is just as gone.
            let mut refusals = receipt.verdicts.into_iter().filter_map(Result::err);
            refusals.find(|refusal| refusal.rule() != Rule::Missing).map_or(Ok(()), Err)?;
        }
        report::print(found.objects.iter().map(|object| (object.key(), "deleted")), self.output)?;
        if found.objects.is_empty() && !selection.is_by_name() {
            output::note(selection.nothing_found());
        }
        if self.force && found.objects.iter().any(Object::may_be_running) {
            output::warning("no node has confirmed that a forced pod has stopped, so its processes may still run");
        }
        // Only these outlive their deletion.
        if self.wait && awaited.iter().any(|it| it.is_pod() || it.key().kind == kind::NAMESPACE) {
            self.await_removal(&client, &awaited, visible_at).await?;
        }
        if self.ignore_not_found { Ok(()) } else { found.check() }
    }

    fn selection_in_files(&self) -> Result<Selection> {
        let (inputs, _) = files::read(&self.files, self.recursive, self.selection.namespace.as_deref())?;
        let (generated, named): (Vec<_>, Vec<_>) = inputs.into_iter().partition(|input| input.draft.generate_name);
        for input in generated {
            output::warning(format!("{}: an object with a generateName is skipped; delete it by name", input.origin));
        }
        Ok(Selection::of_keys(named.into_iter().map(|input| input.draft.key)))
    }

    /// As with kubectl, a negative period means the pod's own.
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
        let namespaces = Vec::from_iter(objects.iter().filter(|it| it.key().kind == kind::NAMESPACE).map(Object::name));
        let inside = mirror.cell().unordered(kind::POD).filter(|pod| namespaces.contains(&&pod.key().namespace));
        let pods = Vec::from_iter(objects.iter().filter(|it| it.is_pod()).chain(inside).cloned());
        let grace = self.grace().or(pods.iter().map(|pod| pod.template().grace()).max()).unwrap_or_default();
        let patience = self.timeout.filter(|it| !it.is_zero()).unwrap_or(grace.saturating_add(CLEAN_UP_TIME));
        let mut vigil = Vigil::new(Goal::Delete, objects);
        if patience > QUIET_TIME {
            if vigil.keep(&mut mirror, QUIET_TIME).await.is_ok() {
                return Ok(());
            }
            let left = pods.iter().filter(|object| mirror.cell().object(object.uid()).is_some()).count();
            let (pods, patience) = (counted(left, "pod"), age(patience));
            output::note(format!("waiting up to {patience} for {pods} to stop; --wait=false does not wait"));
        }
        vigil.keep(&mut mirror, patience).await.map_err(|error| {
            anyhow!(
                "{error}\nthe deletion stands: a pod goes once its node has confirmed and its Job has counted it, so \
                 check that the agent and the controllers run; --force does without the node"
            )
        })
    }
}

/// Deletes each object that is not a pod in the group that releases its children, so that it cannot adopt them again.
async fn delete_alone(client: &Client, objects: &[Object]) -> Result<()> {
    let mut mirror = client.mirror().await?;
    for object in objects.iter().filter(|object| !object.is_pod()) {
        let mut races = Races::default();
        while let Some(group) = mirror.cell().object(object.uid()).map(|it| releasing(it, mirror.cell())) {
            match race::commit(client, mirror.cell().revision(), group).await? {
                Ok(_) => break,
                Err(refusal) if races.may_retry(&refusal).await => mirror.reach(client.revision().await?).await?,
                Err(refusal) => bail!("refused by rule {refusal}"),
            }
        }
    }
    Ok(())
}

fn releasing(owner: &Object, cell: &CellState) -> Group {
    let children = cell.children(owner.uid()).all().filter_map(|child| cell.object(child));
    // A controller that makes a child writes the status, so none can be missed.
    let group = children.fold(Group::new().if_status_unchanged(owner), |group, child| {
        let mut draft = Draft::from(child);
        draft.owner = None;
        group.if_spec_unchanged(child).update(child.uid(), draft)
    });
    group.delete(owner.uid())
}
