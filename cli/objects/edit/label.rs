//! `omega label`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};
use clap::Args;
use omega_core::Draft;

use crate::objects::selection::SelectionArgs;
use crate::output::Encoding;
use crate::usage::usage;

#[derive(Args)]
#[command(override_usage = "omega label [OPTIONS] OBJECTS KEY=VALUE|KEY-...")]
pub struct Label {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Every object of the kind
    #[arg(long)]
    all: bool,
    /// Allow a label that exists to get another value
    #[arg(long, value_name = "BOOL", action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value_t = false, default_missing_value = "true")]
    overwrite: bool,
    /// Print the results in this form
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

/// Each key with its new value, or with none to remove it.
type Changes<'a> = BTreeMap<&'a str, Option<&'a str>>;

impl Label {
    pub async fn run(mut self, config: Option<&Path>) -> Result<()> {
        let is_change = |word: &str| word.contains('=') || word.ends_with('-');
        let words = super::split_changes(&mut self.selection.words, is_change, "omega label node n1 disk=ssd old-")?;
        let (changes, selection) = (read(&words)?, self.selection.parse_explicit(self.all)?);
        super::run(config, selection, self.output, &|draft| relabel(draft, &changes, self.overwrite)).await
    }
}

fn read(words: &[String]) -> Result<Changes<'_>> {
    let mut changes = Changes::new();
    for word in words {
        let removal = || (word.strip_suffix('-').unwrap_or(word), None);
        let (key, value) = word.split_once('=').map_or_else(removal, |(key, value)| (key, Some(value)));
        if key.is_empty() {
            return Err(usage(format!("{word:?} has no key; write KEY=VALUE, or KEY- to remove a label")));
        }
        if changes.insert(key, value).is_some_and(|earlier| earlier != value) {
            return Err(usage(format!("the label {key} is changed in two ways; keep one")));
        }
    }
    Ok(changes)
}

fn relabel(draft: &mut Draft, changes: &Changes, may_overwrite: bool) -> Result<&'static str> {
    let before = draft.labels.clone();
    for (key, value) in changes {
        draft.labels = match (before.get(key), *value) {
            (Some(old), Some(new)) if old != new && !may_overwrite => {
                bail!("the label {key} already has the value {old:?}; --overwrite replaces it")
            }
            (_, Some(new)) => draft.labels.with(key, new),
            (_, None) => draft.labels.without(key),
        };
    }
    Ok(if draft.labels == before {
        "not labeled"
    } else if changes.values().all(Option::is_none) {
        "unlabeled"
    } else {
        "labeled"
    })
}
