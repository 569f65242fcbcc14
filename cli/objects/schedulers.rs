//! `get` and `describe` for schedulers, which are known from their leases and decisions and need not have objects.

use anyhow::Result;
use omega_core::list_schedulers;
use omega_core::{Client, Standing, kind};

use super::selection::{Found, Selection};
use crate::moment::Moment;
use crate::output::{self, Encoding};
use crate::scheduler::show;
use crate::usage::usage;

pub struct Schedulers {
    pub standings: Vec<Standing>,
    /// The names that were not found. Its list of objects is always empty.
    pub found: Found,
}

impl Schedulers {
    /// Returns the selected schedulers, or `None` if the selection is about other kinds.
    pub async fn chosen_by(selection: &Selection, client: &Client, at: Option<Moment>) -> Result<Option<Schedulers>> {
        if !selection.kinds().contains(&kind::SCHEDULER) {
            return Ok(None);
        }
        if selection.kinds().len() > 1 || selection.has_selector() {
            return Err(usage("ask for schedulers by themselves and without -l, like `omega get schedulers [NAME]`"));
        }
        if at.is_some() {
            return Err(usage(
                "--at is not for schedulers; `omega txn stats --since TIME --until TIME` says how they fared",
            ));
        }
        let mut standings = list_schedulers(client, client.mirror().await?.cell()).await?;
        let mut missing = Vec::new();
        if selection.is_by_name() {
            let all = std::mem::take(&mut standings);
            for key in selection.keys() {
                match all.iter().find(|standing| standing.name == key.name) {
                    Some(standing) => standings.push(standing.clone()),
                    None => missing.push(key.clone()),
                }
            }
        }
        Ok(Some(Schedulers { standings, found: Found { objects: Vec::new(), missing } }))
    }

    pub fn encode(&self, encoding: Encoding, selection: &Selection) -> String {
        let items = self.standings.iter().map(show::to_json);
        match selection.is_single() {
            true => items.map(|item| encoding.encode(&item)).collect(),
            false => encoding.encode(&output::list_of(items)),
        }
    }
}
