//! Removes the old values of Secrets from a backup.
//!
//! A snapshot for another member keeps them, since watchers resume from its journal. No watcher can resume after a
//! restore.

use std::borrow::Cow;
use std::io::Result;

use omega_cell::kind;
use omega_wire::FOUNDER;

use crate::access::Grant;
use crate::format::stored::{Head, HeadExtension, Packed};
use crate::{database, format, journal};

/// kubectl keeps a whole manifest in this annotation. It goes stale when anything else changes the Secret.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Whether the bytes contain the word `Secret`. Kinds are stored as text, so this test lets nearly all rows and entries
/// pass without being decoded.
fn may_hold_a_secret(bytes: &[u8]) -> bool {
    bytes.windows(kind::SECRET.len()).any(|word| word.eq_ignore_ascii_case(kind::SECRET.as_bytes()))
}

/// Returns a journal entry as an admin sees it, which is without the values of Secrets.
pub fn journal_entry(entry: &[u8]) -> Result<Cow<'_, [u8]>> {
    if !may_hold_a_secret(entry) {
        return Ok(entry.into());
    }
    let shown = Grant::of_admin(FOUNDER).show(journal::decode_entry(entry)?).expect("an admin sees every entry");
    journal::with_record(entry, &shown).map(Cow::Owned)
}

/// Returns a row of the state. If the row is a Secret's, kubectl's copy of the manifest is removed.
pub fn row<'a>(key: &[u8], value: &'a [u8]) -> Result<Cow<'a, [u8]>> {
    if !database::is_head_row(key) || !may_hold_a_secret(value) {
        return Ok(value.into());
    }
    let (Packed(mut shared, head), extension) = format::decode_extended::<Packed<Head>, HeadExtension>(value)?;
    if head.key.0 == kind::SECRET {
        shared.labels.iter_mut().for_each(|pairs| pairs.retain(|(name, _)| *name != LAST_APPLIED));
    }
    let mut row = Vec::new();
    format::encode_extended_into(&mut row, &Packed(shared, head), extension.as_ref());
    Ok(row.into())
}
