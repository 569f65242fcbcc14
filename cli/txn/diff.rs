//! `omega txn diff`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use clap::Args;
use omega_core::{Edit, Key, Object, Query, Uid};
use serde_json::json;

use super::filter::ObjectFilter;
use super::show::{BRIEF, WHOLE, edit_lines};
use crate::connect;
use crate::moment::Moment;
use crate::output::{self, Encoding, Sheet};

/// These fields change with every write, so they are not shown.
const VERSIONS: [&str; 2] = ["metadata.generation", "metadata.resourceVersion"];

#[derive(Args)]
pub struct Diff {
    /// The revision or time to start from
    #[arg(value_name = "REV|TIME")]
    from: Moment,
    /// The one to compare it with
    #[arg(value_name = "REV|TIME", default_value = "now")]
    to: Moment,
    #[command(flatten)]
    objects: ObjectFilter,
    /// Show every field that changed, however many and long
    #[arg(long)]
    all: bool,
    /// Print in this form, with every field of created and deleted objects too
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

/// The two states of each object, by key and then by age, so that an object comes before the one that took its name.
type Pairs = BTreeMap<(Key, Uid), [Option<Object>; 2]>;

fn edits([before, after]: &[Option<Object>; 2]) -> Vec<Edit> {
    let mut edits = Edit::between(before.as_ref(), after.as_ref());
    edits.retain(|edit| !VERSIONS.contains(&edit.field.as_str()));
    edits
}

fn change(pair: &[Option<Object>; 2]) -> (&'static str, char) {
    match pair {
        [None, _] => ("created", '+'),
        [_, None] => ("deleted", '-'),
        _ => ("changed", '~'),
    }
}

impl Diff {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        let client = connect(config).await?;
        let Key { kind, namespace, name, .. } = self.objects.resolve(&client).await?;
        let (revisions, mut pairs) =
            ([self.from.revision(&client).await?, self.to.revision(&client).await?], Pairs::new());
        for (side, revision) in revisions.into_iter().enumerate() {
            for object in client.list(Query::kind(&kind).namespace(&namespace).name(&name).at(revision)).await?.0 {
                let pair = pairs.entry((object.key().clone(), object.uid())).or_default();
                pair[side] = Some(object);
            }
        }
        pairs.retain(|_, [before, after]| before != after);

        let [from, to] = revisions;
        if let Some(encoding) = self.output {
            let item = |((key, uid), pair): (&(Key, Uid), _)| json!({"object": key, "uid": uid.to_string(), "change": change(pair).0, "edits": edits(pair)});
            let items: Vec<_> = pairs.iter().map(item).collect();
            return output::print(encoding.encode(&json!({"from": from, "to": to, "items": items})));
        }
        let mut sheet = Sheet::default();
        for ((key, _), pair) in &pairs {
            let placement = pair.iter().flatten().last().and_then(Object::placement);
            let node = placement.map(|placement| format!(" on {}", placement.node_name)).unwrap_or_default();
            sheet.line(format!("{} {key}{node}", change(pair).1));
            if pair.iter().all(Option::is_some) {
                match &edits(pair)[..] {
                    [] => sheet.line("  was written, with no difference that can be shown"),
                    edits => edit_lines(&mut sheet, edits, if self.all { &WHOLE } else { &BRIEF }),
                }
            }
        }
        output::page(&sheet.finish())?;
        let count = |word| format!("{} {word}", pairs.values().filter(|pair| change(pair).0 == word).count());
        output::note(format!(
            "from revision {from} to {to}: {}",
            ["created", "changed", "deleted"].map(count).join(", ")
        ));
        Ok(())
    }
}
