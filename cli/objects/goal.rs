//! What `wait --for` waits for, and how an object stands against it.

use std::str::FromStr;

use omega_api::kinds::JOB;
use omega_api::model::{CommonStatus, Condition, Conditions};
use omega_api::workload::{claim_users, pods_at};
use omega_core::{CellState, Object, Stage, kind};
use omega_inspect::display::workload::remarks;

use super::json_path::JsonPath;
use super::status;
use crate::output::text::plain;

#[derive(Clone, Debug)]
pub enum Goal {
    Create,
    Delete,
    Placed,
    Condition {
        kind: String,
        value: String,
    },
    /// A field must have this value or, without a value, only has to be there.
    Field {
        path: JsonPath,
        value: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Met,
    NotYet,
    Never,
}

impl FromStr for Goal {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Goal, Self::Err> {
        let (word, rest) = text.split_once('=').unwrap_or((text, ""));
        match (word.to_lowercase().as_str(), rest) {
            ("create", "") => Ok(Goal::Create),
            ("delete", "") => Ok(Goal::Delete),
            ("placed", "") => Ok(Goal::Placed),
            ("condition", _) if rest.eq_ignore_ascii_case("PodScheduled") => Ok(Goal::Placed),
            ("condition", _) if !rest.is_empty() => {
                let (kind, value) = rest.split_once('=').unwrap_or((rest, "True"));
                Ok(Goal::Condition { kind: kind.into(), value: value.into() })
            }
            ("jsonpath", _) => field_goal(rest).ok_or("write it like jsonpath={.status.phase}=Running"),
            _ => Err("write condition=NAME[=VALUE], jsonpath={.a.b}[=VALUE], placed, create or delete"),
        }
    }
}

fn field_goal(text: &str) -> Option<Goal> {
    let (path, rest) = text.trim_start_matches('\'').strip_prefix('{')?.split_once('}')?;
    let value = match rest.trim_start_matches('\'') {
        "" => None,
        rest => Some(rest.strip_prefix('=')?.to_owned()),
    };
    Some(Goal::Field { path: JsonPath::parse(path)?, value })
}

impl Goal {
    /// Returns whether the object has met the goal or still can. `None` is an object that has been deleted.
    pub fn judge(&self, object: Option<&Object>, cell: &CellState) -> Progress {
        match object {
            None if matches!(self, Goal::Delete | Goal::Create) => Progress::Met,
            None => Progress::Never,
            Some(object) if self.is_met(object, cell) => Progress::Met,
            Some(object) if self.is_out_of_reach(object) => Progress::Never,
            Some(_) => Progress::NotYet,
        }
    }

    fn is_met(&self, object: &Object, cell: &CellState) -> bool {
        match self {
            Goal::Create => true,
            Goal::Delete => false,
            Goal::Placed => object.placement().is_some(),
            Goal::Condition { kind, value } => {
                let status = CommonStatus::from_json(&status::to_json(object, cell)["status"]);
                let condition = status.conditions.of_type(kind);
                !status.is_stale(object) && condition.is_some_and(|it| it.status.eq_ignore_ascii_case(value))
            }
            Goal::Field { path, value } => path
                .find(&status::to_json(object, cell))
                .is_some_and(|found| value.as_ref().is_none_or(|value| plain(found) == *value)),
        }
    }

    /// Whether the object can never meet the goal. A pod or a Job that has ended stays as it ended.
    fn is_out_of_reach(&self, object: &Object) -> bool {
        match self {
            Goal::Create | Goal::Delete => false,
            Goal::Placed => !object.is_waiting(),
            Goal::Condition { kind, .. } if object.key().kind == JOB => {
                // The awaited condition may be there already, in a status that has yet to catch up with an edit.
                let status = CommonStatus::of(object);
                status.conditions.job_ending().is_some_and(|ending| !ending.kind.eq_ignore_ascii_case(kind))
            }
            Goal::Condition { .. } => object.phase().is_finished(),
            Goal::Field { path, .. } => path.is_in_status() && object.phase().is_finished(),
        }
    }

    /// Says what keeps an object from the goal, in words that follow its name.
    pub fn obstacle(&self, object: Option<&Object>, cell: &CellState) -> String {
        let Some(object) = object else { return "was deleted".into() };
        let manifest = status::to_json(object, cell);
        let status = CommonStatus::from_json(&manifest["status"]);
        let lack = match self {
            Goal::Create | Goal::Delete => "still exists".into(),
            Goal::Placed => "has no node".into(),
            Goal::Condition { .. } if status.is_stale(object) => "has a change that its controller has not seen".into(),
            Goal::Condition { kind, .. } => match status.conditions.of_type(kind) {
                Some(it) => format!("has {}={}{}", it.kind, it.status, it.because()),
                None => format!("lacks the condition {kind}"),
            },
            Goal::Field { path, .. } => match path.find(&manifest) {
                Some(found) => format!("has {}={}", path.text, plain(found)),
                None => format!("lacks {}", path.text),
            },
        };
        match status_detail(object, &status.conditions, cell) {
            Some(status_detail) => format!("{lack}; {status_detail}"),
            None => lack,
        }
    }
}

/// Describes the state of a pod, the end of a Job, or the pod that holds a workload back.
pub fn status_detail(object: &Object, conditions: &[Condition], cell: &CellState) -> Option<String> {
    if object.is_pod() {
        return Some(format!("it {}", status::pod_status_text(object, cell)));
    }
    if object.key().kind == kind::VOLUME_CLAIM {
        return claim_users(cell, &[object.key()].into()).first().map(|pod| format!("{} uses it", pod.key()));
    }
    if let Some(ending) = conditions.job_ending() {
        return Some(format!("it ended as {}{}", ending.kind, ending.because()));
    }
    let unready_pod =
        [Stage::Waiting, Stage::Starting].into_iter().find_map(|stage| pods_at(cell, object.uid(), stage).next());
    let Some(unready_pod) = unready_pod else {
        return remarks(conditions).next().map(|remark| format!("its status says {remark}"));
    };
    Some(format!("its pod {} {}", unready_pod.name(), status::pod_status_text(unready_pod, cell)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_kubectl_reads() {
        for good in ["delete", "condition=Ready", "condition=Ready=false", "jsonpath={.a}", "jsonpath='{.a.b}'=c=d"] {
            assert!(good.parse::<Goal>().is_ok(), "{good}");
        }
        for bad in ["", "ready", "condition", "condition=", "delete=x", "jsonpath=.a", "jsonpath={.a}b", "jsonpath={}"]
        {
            assert!(bad.parse::<Goal>().is_err(), "{bad}");
        }
    }
}
