//! One rule of a Job's `podFailurePolicy`.

use omega_cell::{Draft, Invalid, Key, quoted};
use serde::Deserialize;
use serde_json::Value;

use super::fault;
use crate::model::{JobSpec, PodSpec, PodStatus};

/// The condition of a pod that ended through no fault of its own. An agent sets it to `False` on one that is at fault.
pub const DISRUPTION_TARGET: &str = "DisruptionTarget";

// These limits are Kubernetes'.
const MAX_EXIT_CODES: usize = 255;
const MAX_PATTERNS: usize = 20;

/// What a failed pod means for its Job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Action {
    FailJob,
    FailIndex,
    Ignore,
    Count,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FailureRule {
    pub action: Action,
    on_exit_codes: Option<ExitCodes>,
    on_pod_conditions: Option<Vec<Pattern>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExitCodes {
    container_name: Option<String>,
    operator: Operator,
    values: Vec<i64>,
}

#[derive(PartialEq, Deserialize)]
enum Operator {
    In,
    NotIn,
}

#[derive(Deserialize)]
struct Pattern {
    #[serde(rename = "type")]
    kind: String,
    /// The default is `True`.
    status: Option<String>,
}

impl FailureRule {
    pub(super) fn check(&self, spec: &JobSpec) -> Result<(), Invalid> {
        if self.action == Action::FailIndex && spec.backoff_limit_per_index.is_none() {
            return fault("action", "no index can fail without backoffLimitPerIndex", "set that in the Job's spec");
        }
        match (&self.on_exit_codes, self.patterns()) {
            (Some(codes), []) => codes.check(&spec.template.pod_spec()).map_err(|it| it.under("onExitCodes")),
            (None, patterns @ [_, ..]) => check_patterns(patterns).map_err(|it| it.under("onPodConditions")),
            _ => Err(Invalid::new("a rule has exactly one requirement", "give it onExitCodes or onPodConditions")),
        }
    }

    fn patterns(&self) -> &[Pattern] {
        self.on_pod_conditions.as_deref().unwrap_or_default()
    }

    /// If the rule matches the status of a failed pod, returns words for what matched, to follow the pod's name.
    pub fn find_match(&self, status: &PodStatus) -> Option<String> {
        if let Some(codes) = &self.on_exit_codes {
            return codes.find_match(status);
        }
        let is_there = |pattern: &&Pattern| {
            let wanted = pattern.status.as_deref().unwrap_or("True");
            status.conditions.iter().any(|it| it.kind == pattern.kind && it.status == wanted)
        };
        self.patterns().iter().find(is_there).map(|pattern| format!("has the condition {}", pattern.kind))
    }
}

fn check_patterns(patterns: &[Pattern]) -> Result<(), Invalid> {
    if patterns.len() > MAX_PATTERNS {
        return Err(Invalid::new(format!("has more than {MAX_PATTERNS} entries"), "split the rule"));
    }
    for (index, pattern) in patterns.iter().enumerate() {
        // The type of a condition is spelt like the key of a label.
        let mut labelled = Draft::new(Key::new("PodTemplate", "default", "template"), Value::Null);
        labelled.labels = labelled.labels.with(&pattern.kind, "");
        if labelled.check().is_err() {
            let problem = format!("{} is not the type of a condition", quoted(&pattern.kind));
            return fault(&format!("[{index}].type"), &problem, "write a name like DisruptionTarget");
        }
    }
    Ok(())
}

impl ExitCodes {
    fn check(&self, pod_spec: &PodSpec) -> Result<(), Invalid> {
        if let Some(name) = &self.container_name
            && !pod_spec.all_containers().any(|container| container.name == *name)
        {
            let problem = format!("the template has no container {}", quoted(name));
            return fault("containerName", &problem, "name one of its containers or init containers");
        }
        if !(1..=MAX_EXIT_CODES).contains(&self.values.len()) {
            return fault("values", "is empty or too long", &format!("list from 1 to {MAX_EXIT_CODES} exit codes"));
        }
        if !self.values.is_sorted_by(|a, b| a < b) {
            return fault("values", "is out of order, or has a code twice", "list each code once, the lowest first");
        }
        if self.operator == Operator::In && self.values.contains(&0) {
            return fault("values", "a container that exits with 0 has not failed", "remove the 0");
        }
        Ok(())
    }

    fn find_match(&self, status: &PodStatus) -> Option<String> {
        status.all_containers().find_map(|container| {
            let name = container.name.as_str();
            let code = container.state.terminated.as_ref()?.exit_code.filter(|code| *code != 0)?;
            let is_meant = self.container_name.as_deref().is_none_or(|meant| meant == name);
            let is_match = self.values.contains(&code) == (self.operator == Operator::In);
            (is_meant && is_match).then(|| format!("had its container {} exit with {code}", quoted(name)))
        })
    }
}
