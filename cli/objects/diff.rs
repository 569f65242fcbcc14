//! `omega diff`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use omega_api::apply::Action;
use omega_core::testing::TestCell;
use omega_core::{Edit, Key, now};
use serde_json::json;

use super::apply::{missing_namespaces, plan_checked, refused, warn_of_notices};
use super::files::FileArgs;
use super::report;
use crate::connect;
use crate::output::{self, Encoding, Sheet};
use crate::txn::edit_line;

/// The fields outside the body that a manifest states. The cell writes the rest.
const STATED: [&str; 6] = [
    "metadata.finalizers",
    "metadata.ownerReferences",
    "metadata.labels",
    "metadata.annotations",
    "status.allocatable",
    "status.capacity",
];

#[derive(Args)]
pub struct Diff {
    #[command(flatten)]
    files: FileArgs,
    /// Print the differences in this form
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

impl Diff {
    /// Prints the differences. The exit codes are those of diff(1).
    pub async fn run(self, config: Option<&Path>) -> ExitCode {
        ExitCode::from(self.compare(config).await.map(u8::from).unwrap_or_else(|error| {
            output::error(format!("{error:#}"));
            2
        }))
    }

    /// Prints the differences, and returns whether there are any.
    async fn compare(self, config: Option<&Path>) -> Result<bool> {
        let manifests = self.files.read()?;
        let client = connect(config).await?;
        let mut inputs = manifests.for_cell(&client).await?;
        inputs.extend(missing_namespaces(&client, &Vec::from_iter(&inputs)).await?);
        let (inputs, mirror) = (Vec::from_iter(&inputs), client.mirror().await?);
        let (before, mut after, mut changed) = (mirror.cell(), TestCell::copy_of(mirror.cell(), now()), Vec::new());
        for part in plan_checked(&inputs, before)? {
            warn_of_notices(&inputs, &part.objects);
            let committed = after.commit(part.group.clone()).map_err(|refusal| refused(&inputs, &refusal))?;
            changed.extend(part.committed(committed).into_iter().filter(|it| it.action != Action::Unchanged));
        }
        changed.sort_by_key(|object| object.index);

        let (mut sheet, mut items) = (Sheet::default(), Vec::new());
        for object in &changed {
            let edits = shown(&object.key, Edit::between(before.get(&object.key), after.state().get(&object.key)));
            sheet.line(format!("{} {}", if object.action == Action::Created { '+' } else { '~' }, object.key));
            edits.iter().for_each(|edit| sheet.line(format!("  {}", edit_line(edit, usize::MAX))));
            let mut item = report::identity(&object.key);
            (item["result"], item["edits"]) = (json!(object.action.to_string()), json!(edits));
            items.push(item);
        }
        output::print(self.output.map_or(sheet.finish(), |encoding| encoding.encode(&output::list_of(items))))?;
        Ok(!changed.is_empty())
    }
}

/// Keeps the edits to fields that a manifest can state, and hides a Secret's values.
fn shown(key: &Key, mut edits: Vec<Edit>) -> Vec<Edit> {
    let is_under = |edit: &Edit, parents: &[&str]| parents.iter().any(|parent| edit.field.starts_with(parent));
    edits
        .retain(|edit| edit.field != "kind" && (is_under(edit, &STATED) || !is_under(edit, &["metadata.", "status."])));
    let secret =
        edits.iter_mut().filter(|edit| key.kind == "Secret" && !is_under(edit, &["metadata.labels", "apiVersion"]));
    secret
        .flat_map(|edit| [&mut edit.before, &mut edit.after])
        .filter(|it| !it.is_null())
        .for_each(|it| *it = json!("(hidden)"));
    edits
}
