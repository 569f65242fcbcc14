//! The policies that end a Job early or spare it a failure. The manifest reader checks them, and the controller obeys.

mod failure;
mod indexes;
mod retries;
mod success;

use omega_cell::Invalid;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::failure::{Action, DISRUPTION_TARGET, FailureRule};
pub use self::indexes::Indexes;
pub use self::retries::{Retries, Retry, retry_delay};
pub use self::success::SuccessRule;
use crate::model::{CompletionMode, JobSpec, PodReplacementPolicy, RestartPolicy};

// These limits are Kubernetes'. They keep a Job's status within the size of an object.
const MAX_RULES: usize = 20;
const MAX_FAILED_INDEXES: u64 = 100_000;
/// The limit on `parallelism` and `maxFailedIndexes` of a Job that has more than `MAX_FAILED_INDEXES` indexes.
const MAX_WITH_MANY_INDEXES: u64 = 10_000;

#[derive(Default)]
pub struct Policies {
    /// The rules of `podFailurePolicy`. The first that matches a failed pod decides.
    pub failure_rules: Vec<FailureRule>,
    /// The rules of `successPolicy`. The Job is complete when any is met.
    pub success_rules: Vec<SuccessRule>,
    pub backoff_limit_per_index: Option<u64>,
    pub max_failed_indexes: Option<u64>,
    /// Whether a pod counts as failed, and is replaced, as soon as it is told to stop.
    pub replaces_terminating: bool,
}

impl Policies {
    /// Reads the policies from a Job's spec, and checks them as Kubernetes does. An error's path starts inside the
    /// spec.
    pub fn read(spec: &JobSpec) -> Result<Policies, Invalid> {
        let policies = Policies {
            failure_rules: read_rules(spec, &spec.pod_failure_policy, "podFailurePolicy", FailureRule::check)?,
            success_rules: read_rules(spec, &spec.success_policy, "successPolicy", SuccessRule::check)?,
            backoff_limit_per_index: spec.backoff_limit_per_index,
            max_failed_indexes: spec.max_failed_indexes,
            replaces_terminating: spec.pod_replacement_policy == Some(PodReplacementPolicy::TerminatingOrFailed),
        };
        let has_success_policy = !spec.success_policy.is_null();
        let has_failure_policy = !spec.pod_failure_policy.is_null();
        let only_for_indexed = [
            ("backoffLimitPerIndex", spec.backoff_limit_per_index.is_some()),
            ("maxFailedIndexes", spec.max_failed_indexes.is_some()),
            ("successPolicy", has_success_policy),
        ];
        if spec.completion_mode != CompletionMode::Indexed
            && let Some((field, _)) = only_for_indexed.into_iter().find(|(_, is_stated)| *is_stated)
        {
            return fault(field, "only an indexed Job can have this field", "set completionMode to Indexed");
        }
        if has_success_policy && policies.success_rules.is_empty() {
            return fault("successPolicy.rules", "has no rule", "add one, or remove successPolicy");
        }
        if has_failure_policy && spec.template.restart_policy() == RestartPolicy::OnFailure {
            let problem = "a pod that restarts in place never fails, so podFailurePolicy would not apply";
            return fault("template.spec.restartPolicy", problem, "set it to Never");
        }
        if has_failure_policy && policies.replaces_terminating {
            return fault("podReplacementPolicy", "podFailurePolicy needs to see how a pod ended", "set it to Failed");
        }
        policies.check_failed_indexes(spec)?;
        Ok(policies)
    }

    fn check_failed_indexes(&self, spec: &JobSpec) -> Result<(), Invalid> {
        let indexes = spec.completions().unwrap_or(0);
        if self.backoff_limit_per_index.is_none() {
            return match self.max_failed_indexes {
                Some(_) => fault("maxFailedIndexes", "no index can fail without backoffLimitPerIndex", "set that too"),
                None => Ok(()),
            };
        }
        if self.max_failed_indexes > Some(indexes) {
            return fault("maxFailedIndexes", "is more than completions", &format!("use up to {indexes}"));
        }
        if indexes <= MAX_FAILED_INDEXES {
            return Ok(());
        }
        let problem =
            format!("must be bounded in a Job of over {MAX_FAILED_INDEXES} indexes with backoffLimitPerIndex");
        let remedy = format!("set it to at most {MAX_WITH_MANY_INDEXES}");
        if self.max_failed_indexes.is_none_or(|most| most > MAX_WITH_MANY_INDEXES) {
            return fault("maxFailedIndexes", &problem, &remedy);
        }
        if spec.parallelism() > MAX_WITH_MANY_INDEXES {
            return fault("parallelism", &problem, &remedy);
        }
        Ok(())
    }
}

/// Reads the rules of the `policy` that stands in `field`. `check` is given each rule and the Job's spec.
fn read_rules<R: DeserializeOwned>(
    spec: &JobSpec,
    policy: &Value,
    field: &str,
    check: fn(&R, &JobSpec) -> Result<(), Invalid>,
) -> Result<Vec<R>, Invalid> {
    let path = format!("{field}.rules");
    let rules: Vec<R> = match Option::deserialize(&policy["rules"]) {
        Ok(rules) => rules.unwrap_or_default(),
        Err(error) => return fault(&path, &error.to_string(), "write the rules as Kubernetes documents them"),
    };
    if rules.len() > MAX_RULES {
        return fault(&path, &format!("has more than {MAX_RULES} rules"), "merge some");
    }
    for (index, rule) in rules.iter().enumerate() {
        check(rule, spec).map_err(|invalid| invalid.under(&format!("{path}[{index}]")))?;
    }
    Ok(rules)
}

fn fault<T>(field: &str, problem: &str, remedy: &str) -> Result<T, Invalid> {
    Err(Invalid::new(problem, remedy).under(field))
}
