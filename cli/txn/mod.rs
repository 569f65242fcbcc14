//! The commands that read the journal.

mod diff;
mod filter;
mod list;
mod listing;
mod show;
mod stats;

use std::path::Path;

use anyhow::Result;
use clap::Subcommand;
pub use list::latest;
pub use listing::{Listing, edit_line};

#[derive(Subcommand)]
pub enum Txn {
    /// List transactions, the refused ones too
    List(list::List),
    /// Follow transactions as they happen
    Tail(list::Tail),
    /// Show one transaction: what it changed, or why it was refused and who won
    Show(show::Show),
    /// Show how the cell differs between two revisions or times
    Diff(diff::Diff),
    /// Show how each scheduler has fared, who loses to whom and where, and how far back the journal goes
    Stats(stats::StatsArgs),
    /// Write transactions as lines of JSON, oldest first, with every field before and after
    Export(list::Export),
}

impl Txn {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        match self {
            Txn::List(list) => list.run(config).await,
            Txn::Tail(tail) => tail.run(config).await,
            Txn::Show(show) => show.run(config).await,
            Txn::Diff(diff) => diff.run(config).await,
            Txn::Stats(stats) => stats.run(config).await,
            Txn::Export(export) => export.run(config).await,
        }
    }
}
