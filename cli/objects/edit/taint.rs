//! `omega taint`.

use std::path::Path;

use anyhow::{Result, bail};
use clap::Args;
use omega_api::json::items;
use omega_core::{Draft, kind};
use serde_json::{Value, json};

use crate::objects::selection::SelectionArgs;
use crate::output::Encoding;
use crate::usage::usage;

const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];
const EXAMPLE: &str = "omega taint node n1 dedicated=gpu:NoSchedule";

#[derive(Args)]
#[command(override_usage = "omega taint [OPTIONS] node NAME... KEY[=VALUE]:EFFECT|KEY[:EFFECT]-...")]
pub struct Taint {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Every node
    #[arg(long)]
    all: bool,
    /// Allow a taint to replace one with the same key and effect
    #[arg(long, value_name = "BOOL", action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value_t = false, default_missing_value = "true")]
    overwrite: bool,
    /// Print the results in this form
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

struct Change<'a> {
    key: &'a str,
    value: &'a str,
    /// The taint's effect. A removal without one applies to every effect.
    effect: Option<&'a str>,
    is_removal: bool,
}

impl Taint {
    pub async fn run(mut self, config: Option<&Path>) -> Result<()> {
        let is_change = |word: &str| word.contains(['=', ':']) || word.ends_with('-');
        let words = super::split_changes(&mut self.selection.words, is_change, EXAMPLE)?;
        let (changes, selection) = (read(&words)?, self.selection.parse_explicit(self.all)?);
        if !selection.is_only_of(kind::NODE) {
            return Err(usage(format!("only nodes have taints; write it like `{EXAMPLE}`")));
        }
        super::run(config, selection, self.output, &|draft| retaint(draft, &changes, self.overwrite)).await
    }
}

fn read(words: &[String]) -> Result<Vec<Change<'_>>> {
    let mut changes: Vec<Change> = Vec::new();
    for word in words {
        let (taint, is_removal) = word.strip_suffix('-').map_or((word.as_str(), false), |taint| (taint, true));
        let (pair, effect) = taint.split_once(':').map_or((taint, None), |(pair, effect)| (pair, Some(effect)));
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        if key.is_empty() || effect.map_or(!is_removal, |effect| !EFFECTS.contains(&effect)) {
            let effects = EFFECTS.join(", ");
            return Err(usage(format!("{word:?} is not a taint; write KEY[=VALUE]:EFFECT with one of {effects}")));
        }
        if changes.iter().any(|it| it.key == key && it.effect.zip(effect).is_none_or(|(one, other)| one == other)) {
            return Err(usage(format!("the taint {key} is changed twice; keep one")));
        }
        changes.push(Change { key, value, effect, is_removal });
    }
    Ok(changes)
}

fn retaint(draft: &mut Draft, changes: &[Change], may_overwrite: bool) -> Result<&'static str> {
    super::edit_spec(draft, |spec| {
        let mut taints: Vec<Value> = items(&spec.remove("taints").unwrap_or_default()).cloned().collect();
        let mut words = "untainted";
        for Change { key, value, effect, is_removal } in changes {
            let is_meant = |taint: &Value| taint["key"] == *key && effect.is_none_or(|it| taint["effect"] == it);
            let name = effect.map_or(key.to_string(), |effect| format!("{key}:{effect}"));
            let mut taint = json!({"key": key, "effect": effect});
            if !value.is_empty() {
                taint["value"] = json!(value);
            }
            match (taints.iter().position(is_meant), is_removal) {
                (None, true) => bail!("the taint {name} was not found"),
                (Some(_), true) => taints.retain(|taint| !is_meant(taint)),
                (Some(_), false) if !may_overwrite => bail!("it already has the taint {name}; --overwrite replaces it"),
                (Some(index), false) => (taints[index], words) = (taint, "modified"),
                (None, false) => {
                    taints.push(taint);
                    words = "tainted";
                }
            }
        }
        spec.extend((!taints.is_empty()).then(|| ("taints".into(), taints.into())));
        Ok(words)
    })
}
