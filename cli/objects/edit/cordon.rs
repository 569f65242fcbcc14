//! `omega cordon` and `omega uncordon`.

use std::path::Path;

use anyhow::Result;
use clap::Args;
use omega_core::{Draft, MAINTENANCE_ANNOTATION, Selector};
use serde_json::Value;

use crate::objects::selection::SelectionArgs;
use crate::output::Encoding;

#[derive(Args)]
pub struct Cordon {
    /// The nodes, as NAME or node/NAME
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,
    /// The nodes whose labels match, such as zone=a
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// Every node
    #[arg(long)]
    all: bool,
    /// Print the results in this form
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

impl Cordon {
    pub async fn run(self, config: Option<&Path>, is_cordoned: bool) -> Result<()> {
        let selection = SelectionArgs::of_nodes(&self.nodes, self.selector)?.parse_explicit(self.all)?;
        super::run(config, selection, self.output, &|draft| set_cordoned(draft, is_cordoned)).await
    }
}

/// Cordons or uncordons a node. Uncordoning also cancels its maintenance window.
pub fn set_cordoned(draft: &mut Draft, is_cordoned: bool) -> Result<&'static str> {
    let cancels_window = !is_cordoned && draft.annotations.get(MAINTENANCE_ANNOTATION).is_some();
    if cancels_window {
        draft.annotations = draft.annotations.without(MAINTENANCE_ANNOTATION);
    }
    super::edit_spec(draft, |spec| {
        let was_cordoned = spec.get("unschedulable") == Some(&Value::Bool(true));
        Ok(match (was_cordoned, is_cordoned) {
            (true, true) => "already cordoned",
            (false, false) if cancels_window => "maintenance cancelled",
            (false, false) => "already uncordoned",
            (false, true) => {
                spec.insert("unschedulable".into(), true.into());
                "cordoned"
            }
            (true, false) => {
                spec.remove("unschedulable");
                if cancels_window { "uncordoned, and maintenance cancelled" } else { "uncordoned" }
            }
        })
    })
}
