//! One rule of a Job's `successPolicy`.

use omega_cell::{Invalid, quoted};
use serde::Deserialize;

use super::{Indexes, fault};
use crate::model::JobSpec;

/// This limit is Kubernetes'.
const MAX_INDEXES_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SuccessRule {
    succeeded_indexes: Option<String>,
    succeeded_count: Option<u64>,
}

impl SuccessRule {
    pub(super) fn check(&self, spec: &JobSpec) -> Result<(), Invalid> {
        let all = spec.completions().unwrap_or(0);
        let counted = match &self.succeeded_indexes {
            Some(text) if text.len() > MAX_INDEXES_BYTES => {
                return fault("succeededIndexes", "is longer than 64 KiB", "write ranges, like 0-99");
            }
            Some(text) => match Indexes::read(text, all) {
                Some(indexes) => indexes.len(),
                None => {
                    let remedy = format!("write rising indexes below the {all} completions, like 0,2-4");
                    return fault("succeededIndexes", &format!("{} is not a list of indexes", quoted(text)), &remedy);
                }
            },
            None if self.succeeded_count.is_some() => all,
            None => return Err(Invalid::new("this rule is empty", "give it succeededIndexes, succeededCount or both")),
        };
        if self.succeeded_count > Some(counted) {
            return fault("succeededCount", "is more than the indexes that count", &format!("use up to {counted}"));
        }
        Ok(())
    }

    /// As in Kubernetes, no rule is met before an index has succeeded, even one that asks for none.
    pub fn is_met_by(&self, succeeded: &Indexes) -> bool {
        let (have, need) = match self.succeeded_indexes.clone().map(Indexes::from) {
            Some(named) => (named.shared_with(succeeded), self.succeeded_count.unwrap_or(named.len())),
            None => (succeeded.len(), self.succeeded_count.unwrap_or(0)),
        };
        have >= need && !succeeded.is_empty()
    }
}
