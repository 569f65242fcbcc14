//! The commands that read the journal.

mod list;
mod show;

use std::path::Path;

use anyhow::Result;
use clap::Subcommand;

#[derive(Subcommand)]
pub enum Txn {
    /// List transactions, the refused ones too
    List(list::List),
    /// Show one transaction: what it changed, or why it was refused and who won
    Show(show::Show),
}

impl Txn {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        match self {
            Txn::List(list) => list.run(config).await,
            Txn::Show(show) => show.run(config).await,
        }
    }
}
