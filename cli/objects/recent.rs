//! An object's latest transactions, with which `describe` ends.

use anyhow::Result;
use omega_core::{Client, Entry, JournalQuery, Object, Revision, kind};
use serde_json::Value;

use crate::output::Sheet;
use crate::txn::{Listing, latest};

const MAX_ENTRIES: u64 = 10;

pub struct Recent {
    entries: Vec<Entry>,
    listing: Listing,
    /// The flags with which `omega txn list` shows the rest, if there is more.
    rest: Option<String>,
}

impl Recent {
    /// Reads the object's transactions up to `revision`. For a node, they include those of the pods on it.
    pub async fn of(object: &Object, client: &Client, revision: Revision) -> Result<Recent> {
        let (key, query) = (object.key(), JournalQuery::default().last(revision));
        let (query, subject, flags) = match key.kind.as_str() {
            kind::NODE => (query.node(&key.name), None, format!("--node {}", key.name)),
            _ => (query.object(key), Some(key.clone()), format!("--object {key}")),
        };
        let (mut entries, earlier) = match latest(client, query, MAX_ENTRIES).await {
            // The state just before the journal's oldest entry can be described, and has no history.
            Err(error) if matches!(error.downcast_ref(), Some(omega_core::Error::OutOfRange(_))) => Default::default(),
            read => read?,
        };
        // Transactions before the object's creation are about an earlier object of the same name.
        let is_its_own = |revision: &Revision| *revision >= object.created().revision();
        entries.retain(|entry| is_its_own(&entry.stamp().revision()));
        Ok(Recent { entries, listing: Listing::new(subject), rest: earlier.filter(is_its_own).map(|_| flags) })
    }

    pub fn to_json(&self) -> Value {
        self.entries.iter().map(|entry| self.listing.json(entry)).collect()
    }

    pub fn text(mut self) -> String {
        let mut sheet = Sheet::default();
        let rest = self.rest.map(|flags| format!("`omega txn list {flags}` shows earlier ones")).unwrap_or_default();
        sheet.section("History", &(self.listing.rows(&self.entries) + &rest));
        sheet.finish()
    }
}
