//! `omega why`.

pub mod waiting;

use std::path::Path;

use anyhow::{Result, bail};
use clap::Args;
use omega_api::kinds::{is_workload, workloads};
use omega_core::list_schedulers;
use omega_core::{CellState, Key, Object, Role, format_time, kind, now};
use omega_inspect::display::story::{Inquiry, Story};
use omega_inspect::display::workload::{MAX_SORTS_SHOWN, sorts_of_waiting_pods, summary};
use omega_inspect::why::cell_around;
use serde_json::{Value, json};

use super::report;
use super::selection::{DEFAULT_NAMESPACE, Target, not_found};
use crate::connect;
use crate::output::text::printable;
use crate::output::{self, Encoding, Sheet};
use crate::usage::usage;

#[derive(Args)]
pub struct Why {
    /// A pod's NAME, or KIND/NAME for a workload, such as job/report
    #[arg(value_name = "OBJECT", required = true, num_args = 1..=2)]
    words: Vec<String>,
    /// The namespace
    #[arg(short, long, default_value = DEFAULT_NAMESPACE)]
    namespace: String,
    /// For a waiting pod, list every cause on every node
    #[arg(long)]
    all_nodes: bool,
    /// Print the explanation in this form
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

impl Why {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        let word = self.words.join("/");
        let is_bare = !word.contains('/');
        if self.namespace.is_empty() {
            return Err(usage("the namespace is empty; name one"));
        }
        let target = Target::named(&if is_bare { format!("pod/{word}") } else { word }, &self.namespace)?;
        let client = connect(config).await?;
        let mut key = target.resolve(&client).await?;
        let cell = &cell_around(&client, &key).await?;
        if is_bare && cell.get(&key).is_none() {
            let mut namesakes = workloads().map(|kind| Key::new(kind.name, &key.namespace, &key.name));
            key = namesakes.find(|namesake| cell.get(namesake).is_some()).unwrap_or(key.clone());
        }
        let schedulers = if client.role() == Role::User { Vec::new() } else { list_schedulers(&client, cell).await? };
        let mut inquiry = Inquiry::new(&client, cell);
        (inquiry.schedulers, inquiry.all_nodes) = (schedulers, self.all_nodes);
        if key.kind == kind::POD {
            let story = inquiry.story(&key).await?;
            if story.is_empty() {
                let start = story.horizon.map(|it| format!(", which reaches back only to {}", format_time(it.time())));
                bail!("{}, nor in the journal{}", not_found(&key), start.unwrap_or_default());
            }
            return output::print(self.output.map_or_else(|| page(&story), |it| it.encode(&to_json(&story))));
        }
        match cell.get(&key) {
            None => bail!(not_found(&key)),
            Some(owner) if is_workload(&key.kind) || !cell.children(owner.uid()).is_empty() => {
                output::print(workload(&mut inquiry, cell, owner, self.output).await?)
            }
            Some(_) => Err(usage(format!("{key} owns no pods; ask about a pod, or a workload such as a Job"))),
        }
    }
}

async fn workload(
    inquiry: &mut Inquiry<'_>,
    cell: &CellState,
    owner: &Object,
    encoding: Option<Encoding>,
) -> Result<String> {
    let (sorts, mut stories) = (sorts_of_waiting_pods(cell, owner.uid()), Vec::new());
    for (first, count) in sorts.iter().take(MAX_SORTS_SHOWN) {
        stories.push((inquiry.story(first.key()).await?, *count));
    }
    let (waiting, summary) = (sorts.iter().map(|(_, count)| count).sum::<usize>(), summary(cell, owner));
    if let Some(encoding) = encoding {
        let mut fields = report::identity(owner.key());
        (fields["summary"], fields["waitingPods"]) = (json!(summary), json!(waiting));
        let item = |(story, count): &(Story, usize)| {
            let mut item = to_json(story);
            item["standsFor"] = json!(count);
            item
        };
        fields["items"] = stories.iter().map(item).collect();
        return Ok(encoding.encode(&fields));
    }
    let mut text = printable(&format!("{} {summary}", owner.key())) + "\n";
    for (story, count) in &stories {
        text += &if *count > 1 { format!("\nThe first of {count} that are alike:\n") } else { "\n".into() };
        text += &page(story);
    }
    let unexplained = waiting - stories.iter().map(|(_, count)| count).sum::<usize>();
    text.extend((unexplained > 0).then(|| format!("\nand {unexplained} more; ask about those by name\n")));
    Ok(text)
}

fn page(story: &Story) -> String {
    let mut sheet = Sheet::default();
    sheet.line(story.headline(now()));
    story.facts().into_iter().for_each(|(label, lines)| sheet.facts(label, lines));
    sheet.section("Nodes", &waiting::node_table(story.nodes.as_deref().unwrap_or_default()));
    sheet.finish()
}

fn to_json(story: &Story) -> Value {
    story.to_json(report::identity(&story.key), now())
}
