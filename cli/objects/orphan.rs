//! `omega delete --cascade=orphan`.
//!
//! Invariant: while an owner has released only some of its children, no controller acts on it. It would adopt them again
//! or replace them. So a small owner goes in the group that releases its children, and a large one is marked first.

use std::collections::HashSet;

use anyhow::{Result, bail};
use omega_api::apply::{Load, lost_a_race};
use omega_api::workload::{ORPHANING_ANNOTATION, is_orphaning, without_owners};
use omega_core::{Client, Draft, Group, Object, Uid};

use super::bulk::commit_each;
use super::race::Races;
use crate::output;

/// A group that loses a race is journalled whole, and one with more children would lose too often.
const MAX_CHILDREN_IN_A_GROUP: usize = 1000;

/// Deletes the owners and leaves their children. Each one that has gone is added to `deleted`.
pub async fn delete_owners(client: &Client, owners: &[&Object], deleted: &mut HashSet<Uid>) -> Result<()> {
    let mut marked = HashSet::new();
    let outcome = release_and_delete(client, owners, deleted, &mut marked).await;
    for owner in owners.iter().filter(|owner| marked.contains(&owner.uid()) && !deleted.contains(&owner.uid())) {
        output::warning(format!("no controller acts on {} until you run this command again", owner.key()));
    }
    outcome
}

async fn release_and_delete(
    client: &Client,
    owners: &[&Object],
    deleted: &mut HashSet<Uid>,
    marked: &mut HashSet<Uid>,
) -> Result<()> {
    let (mut mirror, mut races) = (client.mirror().await?, Races::default());
    loop {
        let cell = mirror.cell();
        // For each group, `purposes` has its owner and whether the group deletes that owner.
        let (mut groups, mut purposes) = (Vec::new(), Vec::new());
        for uid in owners.iter().map(|owner| owner.uid()) {
            let Some(owner) = cell.object(uid).filter(|_| !deleted.contains(&uid)) else {
                deleted.insert(uid);
                continue;
            };
            let children: Vec<&Object> =
                cell.children(uid).all().chain(cell.dependents(uid)).filter_map(|child| cell.object(child)).collect();
            if let Some(group) = at_once(owner, &children).filter(|_| children.is_empty() || !marked.contains(&uid)) {
                groups.push(group);
                purposes.push((uid, true));
            } else {
                marked.insert(uid);
                groups.extend(next_steps(owner, &children));
                purposes.resize(groups.len(), (uid, false));
            }
        }
        if groups.is_empty() {
            return Ok(());
        }

        let (mut has_progressed, mut lost_race) = (false, None);
        let visible_at = commit_each(client, cell.revision(), groups, |index, verdict| {
            let (owner, is_deletion) = purposes[index];
            match verdict {
                Ok(_) => {
                    has_progressed = true;
                    deleted.extend(is_deletion.then_some(owner));
                }
                Err(refusal) if refusal.is_out_of_steps() && !marked.contains(&owner) => {
                    marked.insert(owner);
                }
                Err(refusal) if lost_a_race(&refusal) => lost_race = Some(refusal),
                Err(refusal) => bail!("refused by rule {refusal}"),
            }
            Ok(())
        })
        .await?;
        if let Some(refusal) = lost_race.filter(|_| !has_progressed)
            && !races.may_retry(&refusal).await
        {
            bail!("refused by rule {refusal}");
        }
        mirror.reach(visible_at).await?;
    }
}

fn release(group: Group, child: &Object, owner: &Object) -> Group {
    group.if_spec_unchanged(child).update(child.uid(), without_owners(child, |uid| uid == owner.uid()))
}

/// Returns the group that releases the children and deletes their owner, unless it would be too large.
fn at_once(owner: &Object, children: &[&Object]) -> Option<Group> {
    if children.len() > MAX_CHILDREN_IN_A_GROUP {
        return None;
    }
    // A controller that makes a child writes the owner's status, so this guard ensures that no child is missed.
    let group = children
        .iter()
        .copied()
        .fold(Group::new().if_status_unchanged(owner), |group, child| release(group, child, owner))
        .delete(owner.uid());
    let mut load = Load::default();
    load.add(&group);
    (!load.is_past_a_limit()).then_some(group)
}

/// Returns the group that marks the owner or, once that is done, a group for each child.
fn next_steps(owner: &Object, children: &[&Object]) -> Vec<Group> {
    if is_orphaning(owner) {
        return children.iter().map(|child| release(Group::new(), child, owner)).collect();
    }
    let mut draft = Draft::from(owner);
    draft.annotations = draft.annotations.with(ORPHANING_ANNOTATION, "true");
    vec![Group::new().if_spec_unchanged(owner).update(owner.uid(), draft)]
}
