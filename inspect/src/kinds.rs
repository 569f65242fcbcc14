//! Finds the kind that a typed word means in one cell, which may have kinds of its own.

use omega_api::kinds::{self, defined_by, normalised, singulars, well_known};
use omega_core::{Client, Error, JournalQuery, Key, Query, Result, Role};

/// The kind that `word` means, if it is well known, has or had objects in the cell, or is defined there.
pub async fn find(client: &Client, word: &str) -> Result<Option<String>> {
    let (typed, word) = (word, normalised(word));
    if let Some(kind) = well_known(&word) {
        return Ok(Some(kind.into()));
    }
    for singular in singulars(&word) {
        let (objects, _) = client.list(Query::kind(&singular)).await?;
        // Two kinds may differ only in case, and then the one that was typed is meant.
        let as_typed = objects.iter().find(|object| typed.starts_with(object.key().kind.as_str()));
        if let Some(object) = as_typed.or(objects.first()) {
            return Ok(Some(object.key().kind.to_string()));
        }
    }
    let (definitions, _) = client.list(Query::kind("CustomResourceDefinition")).await?;
    match definitions.iter().find_map(|definition| defined_by(definition, &word)) {
        None if client.role() != Role::Agent => find_in_journal(client, &word).await,
        defined => Ok(defined),
    }
}

/// For a kind whose objects have all been deleted.
async fn find_in_journal(client: &Client, word: &str) -> Result<Option<String>> {
    for singular in singulars(word) {
        let query = JournalQuery::default().object(&Key::new(&singular, "", "")).committed().newest_first().limit(1);
        if let Some(entry) = client.journal(query).await?.next().await? {
            let mut keys = entry.groups().flat_map(|group| group.steps()).filter_map(|step| step.object);
            return Ok(keys.find(|key| key.kind.eq_ignore_ascii_case(&singular)).map(|key| key.kind.to_string()));
        }
    }
    Ok(None)
}

/// Says that [`find`] found nothing.
pub fn unknown(word: &str) -> Error {
    Error::Rejected(kinds::unknown(word))
}
