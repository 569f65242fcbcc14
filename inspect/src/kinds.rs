//! Finds the kind that a typed word means in one cell, which may have kinds of its own.

use omega_api::kinds::{
    self, Definitions, StoredKind, normalised, noun_and_group, singulars, stored_with_group, well_known,
};
use omega_core::{Client, Error, JournalQuery, Key, Query, Result, Role, kind};

/// Returns the kind that `word` means, if it is well known, is defined in the cell, or has or had objects there.
pub async fn find(client: &Client, word: &str) -> Result<Option<StoredKind>> {
    if let Some(kind) = well_known(word) {
        return Ok(Some(StoredKind::named(kind)));
    }
    let lower_case = word.to_lowercase();
    let (noun, group) = noun_and_group(&lower_case);
    let mut names = singulars(&normalised(word));
    if !group.is_empty() {
        if let Some(defined) = definitions(client).await?.find(noun, group) {
            return Ok(Some(defined));
        }
        names.splice(..0, singulars(noun).iter().map(|singular| format!("{singular}.{group}")));
    }
    for name in &names {
        let (objects, _) = client.list(Query::kind(name)).await?;
        // Two kinds may differ only in case, and then the one that was typed is meant.
        let as_typed = objects.iter().find(|object| word.starts_with(object.key().kind.as_str()));
        if let Some(object) = as_typed.or(objects.first()) {
            return Ok(Some(StoredKind::of(object.key())));
        }
    }
    if let Some(kind) = stored_with_group(noun, group) {
        return Ok(Some(StoredKind::named(kind)));
    }
    match definitions(client).await?.find(noun, group) {
        None if client.role() != Role::Agent => find_in_journal(client, &names).await,
        defined => Ok(defined),
    }
}

/// Reads the cell's CustomResourceDefinitions.
pub async fn definitions(client: &Client) -> Result<Definitions> {
    Ok(Definitions::of(&client.list(Query::kind(kind::DEFINITION)).await?.0))
}

/// Finds a kind with one of these names whose objects have all been deleted.
async fn find_in_journal(client: &Client, names: &[String]) -> Result<Option<StoredKind>> {
    for name in names {
        let query = JournalQuery::default().object(&Key::new(name, "", "")).committed().newest_first().limit(1);
        if let Some(entry) = client.journal(query).await?.next().await? {
            let mut keys = entry.groups().flat_map(|group| group.steps()).filter_map(|step| step.object);
            return Ok(keys.find(|key| key.kind.eq_ignore_ascii_case(name)).map(StoredKind::of));
        }
    }
    Ok(None)
}

/// Returns the error for a word for which [`find`] found nothing.
pub fn unknown(word: &str) -> Error {
    Error::Rejected(kinds::unknown(word))
}
