//! `omega scale`.

use std::path::Path;

use anyhow::{Result, bail};
use clap::{Args, value_parser};
use omega_api::kinds::{JOB, has_replicas};
use omega_api::model::defaults;
use omega_core::Draft;
use omega_core::limits::MAX_REPLICAS;
use serde_json::Value;

use crate::objects::selection::SelectionArgs;
use crate::output::Encoding;

#[derive(Args)]
pub struct Scale {
    #[command(flatten)]
    selection: SelectionArgs,
    /// The new number of replicas, or a Job's new parallelism
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u64).range(..=MAX_REPLICAS), allow_negative_numbers = true)]
    replicas: u64,
    /// Scale only if this is the number now
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(i64).range(-1..), allow_negative_numbers = true)]
    current_replicas: Option<i64>,
    /// Every object of the kind
    #[arg(long)]
    all: bool,
    /// Print the results in this form
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

impl Scale {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        let selection = self.selection.parse_explicit(self.all)?;
        // As with kubectl, -1 sets no condition.
        let expected = self.current_replicas.and_then(|count| u64::try_from(count).ok());
        super::run(config, selection, self.output, &|draft| rescale(draft, self.replicas, expected)).await
    }
}

fn rescale(draft: &mut Draft, wanted: u64, expected: Option<u64>) -> Result<&'static str> {
    let kind = draft.key.kind.clone();
    let (field, default) = match kind.as_str() {
        JOB => ("parallelism", Some(defaults::PARALLELISM)),
        kind => ("replicas", has_replicas(kind).then_some(defaults::REPLICAS)),
    };
    super::edit_spec(draft, |spec| {
        let stated = spec.get(field).and_then(Value::as_u64);
        let Some(current) = stated.or(default) else {
            bail!("it has no spec.replicas, so it cannot be scaled");
        };
        if let Some(expected) = expected.filter(|expected| *expected != current) {
            bail!("spec.{field} is {current}, not the {expected} of --current-replicas");
        }
        if wanted == current {
            return Ok("scaled");
        }
        // A parallelism without completions would turn it into a work queue, and run its one task several times.
        if kind == JOB && stated.is_none() && spec.get("completions").is_none_or(Value::is_null) && wanted > 1 {
            bail!("it is a Job of a single pod, since it states neither completions nor parallelism");
        }
        spec.insert(field.into(), wanted.into());
        Ok("scaled")
    })
}
