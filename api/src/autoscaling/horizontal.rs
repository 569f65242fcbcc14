//! What a HorizontalPodAutoscaler of either version asks for, with Kubernetes' defaults.

use std::fmt;
use std::time::Duration;

use omega_cell::limits::MAX_REPLICAS;
use omega_cell::{Invalid, format_quantity, parse_quantity};
use serde_json::Value;

use super::MEASURED;
use crate::json::items;
use crate::text::{self, plain};

pub const LONGEST_WINDOW_SECONDS: u64 = 3600;
pub const LONGEST_PERIOD_SECONDS: u64 = 1800;

/// Each metric costs a look at every pod, and an entry in the status.
const MAX_METRICS: usize = 32;
const DEFAULT_UTILIZATION: u64 = 80;
const DEFAULT_TOLERANCE_THOUSANDTHS: u64 = 100;
const DEFAULT_PERIOD: Duration = Duration::from_secs(15);
const DEFAULT_DOWN_WINDOW: Duration = Duration::from_secs(300);
/// Each type of metric, and the field that describes it.
const SOURCES: [(&str, &str); 5] = [
    ("Resource", "resource"),
    ("ContainerResource", "containerResource"),
    ("Pods", "pods"),
    ("Object", "object"),
    ("External", "external"),
];

/// The spec of a HorizontalPodAutoscaler.
#[derive(Clone, Debug)]
pub struct Horizontal {
    pub min: u64,
    pub max: u64,
    pub metrics: Vec<Metric>,
    /// The types of its metrics that nothing measures.
    pub unsupported: Vec<&'static str>,
    pub up: Rules,
    pub down: Rules,
}

#[derive(Clone, Debug)]
pub struct Metric {
    pub resource: &'static str,
    /// The container that is measured, or `None` for whole pods.
    pub container: Option<String>,
    pub goal: Goal,
}

/// The target value of a metric, which is never zero.
#[derive(Clone, Copy, Debug)]
pub enum Goal {
    /// The target as a percentage of the requests.
    Utilization(u64),
    AverageValue(u64),
}

/// The scaling behavior in one direction.
#[derive(Clone, Debug)]
pub struct Rules {
    pub window: Duration,
    pub tolerance_thousandths: u64,
    pub select: Select,
    /// The scaling policies, of which there is at least one.
    pub policies: Vec<Policy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Select {
    Max,
    Min,
    Disabled,
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub change: Change,
    pub period: Duration,
}

#[derive(Clone, Copy, Debug)]
pub enum Change {
    Pods(u64),
    Percent(u64),
}

impl Horizontal {
    /// Reads the spec from a whole manifest or from a stored body.
    pub fn read(object: &Value) -> Result<Horizontal, Invalid> {
        Horizontal::read_spec(&object["spec"], object["apiVersion"].as_str()).map_err(|invalid| invalid.under("spec"))
    }

    fn read_spec(spec: &Value, version: Option<&str>) -> Result<Horizontal, Invalid> {
        let (foreign, other_version): (&[&str], _) = match version {
            Some("autoscaling/v1") => (&["metrics", "behavior"], "autoscaling/v2"),
            Some(_) => (&["targetCPUUtilizationPercentage"], "autoscaling/v1"),
            None => (&[], ""),
        };
        if let Some(field) = foreign.iter().find(|field| !spec[**field].is_null()) {
            let remedy = format!("remove it, or write apiVersion: {other_version}");
            return Err(Invalid::new(format!("this field belongs to {other_version}"), remedy).under(field));
        }
        let (min, max) =
            (positive(spec, "minReplicas", Some(1))?, positive(spec, "maxReplicas", None)?.min(MAX_REPLICAS));
        if max < min {
            return Err(Invalid::new(format!("is less than minReplicas, {min}"), "raise it").under("maxReplicas"));
        }
        if items(&spec["metrics"]).count() > MAX_METRICS {
            return Err(Invalid::new(format!("there are more than {MAX_METRICS}"), "name fewer").under("metrics"));
        }
        let (mut metrics, mut unsupported) = (Vec::new(), Vec::new());
        for (index, metric) in items(&spec["metrics"]).enumerate() {
            let here = |invalid: Invalid| invalid.under(&format!("metrics[{index}]"));
            match source_of(metric).map_err(here)? {
                ("Resource" | "ContainerResource", field) => {
                    metrics.push(Metric::read(&metric[field]).map_err(|invalid| here(invalid.under(field)))?);
                }
                (other, _) => unsupported.push(other),
            }
        }
        if metrics.is_empty() && unsupported.is_empty() {
            let percent = positive(spec, "targetCPUUtilizationPercentage", Some(DEFAULT_UTILIZATION))?;
            metrics.push(Metric { resource: "cpu", container: None, goal: Goal::Utilization(percent) });
        }
        let rules = |field: &str, window, changes: &[Change]| {
            Rules::read(&spec["behavior"][field], window, changes).map_err(|it| it.under(field).under("behavior"))
        };
        let up = rules("scaleUp", Duration::ZERO, &[Change::Percent(100), Change::Pods(4)])?;
        let down = rules("scaleDown", DEFAULT_DOWN_WINDOW, &[Change::Percent(100)])?;
        Ok(Horizontal { min, max, metrics, unsupported, up, down })
    }
}

fn positive(parent: &Value, field: &str, default: Option<u64>) -> Result<u64, Invalid> {
    let number = if parent[field].is_null() { default } else { parent[field].as_u64().filter(|number| *number > 0) };
    number.ok_or_else(|| Invalid::new("a whole number above zero is needed here", "write one").under(field))
}

fn source_of(metric: &Value) -> Result<(&'static str, &'static str), Invalid> {
    let Some((kind, field)) = SOURCES.into_iter().find(|(kind, _)| metric["type"] == *kind) else {
        return Err(Invalid::new("is not a type of metric", "write Resource or ContainerResource").under("type"));
    };
    // The field that matches the type must be present, and the other four absent. This finds one that breaks that rule.
    match SOURCES.into_iter().find(|(_, other)| metric[other].is_null() == (*other == field)) {
        None => Ok((kind, field)),
        Some((_, wrong)) => {
            let problem = format!("a metric of the type {kind} has the field {field}, and no other");
            Err(Invalid::new(problem, "make the type and the field agree").under(wrong))
        }
    }
}

impl Metric {
    fn read(source: &Value) -> Result<Metric, Invalid> {
        let Some(resource) = MEASURED.into_iter().find(|resource| source["name"] == *resource) else {
            return Err(Invalid::new("this resource is not measured", "write cpu or memory").under("name"));
        };
        let goal = Goal::read(resource, &source["target"]).map_err(|invalid| invalid.under("target"))?;
        Ok(Metric { resource, container: source["container"].as_str().map(String::from), goal })
    }

    /// Formats a value of this metric, such as `50%` or `200m`.
    pub fn level(&self, amount: u64) -> String {
        match self.goal {
            Goal::Utilization(_) => format!("{amount}%"),
            Goal::AverageValue(_) => text::amount(self.resource, amount),
        }
    }

    /// Returns this metric's entry in `status.currentMetrics`.
    pub fn to_status(&self, average: u64, utilization: Option<u64>) -> Value {
        let mut source = serde_json::json!({"name": self.resource, "current": {}});
        source["current"]["averageValue"] = format_quantity(self.resource, average).into();
        if let Some(percent) = utilization {
            source["current"]["averageUtilization"] = percent.into();
        }
        if let Some(container) = &self.container {
            source["container"] = container.as_str().into();
        }
        let (kind, field) = self.source();
        serde_json::json!({"type": kind, field: source})
    }

    /// Returns the current value of this metric in an autoscaler's status.
    pub fn level_in(&self, status: &Value) -> Option<u64> {
        let sources = items(&status["currentMetrics"]).map(|entry| &entry[self.source().1]);
        let mut own =
            sources.filter(|it| it["name"] == self.resource && it["container"].as_str() == self.container.as_deref());
        own.find_map(|source| match self.goal {
            Goal::Utilization(_) => source["current"]["averageUtilization"].as_u64(),
            Goal::AverageValue(_) => parse_quantity(self.resource, source["current"]["averageValue"].as_str()?).ok(),
        })
    }

    fn source(&self) -> (&'static str, &'static str) {
        // Entry 0 is `Resource`, and entry 1 is `ContainerResource`.
        SOURCES[usize::from(self.container.is_some())]
    }
}

/// Displays as `cpu`, or as `cpu of main` for a container.
impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.resource)?;
        if let Some(container) = &self.container {
            write!(f, " of {container}")?;
        }
        Ok(())
    }
}

impl Goal {
    fn read(resource: &str, target: &Value) -> Result<Goal, Invalid> {
        let (kind, field) = match target["type"].as_str() {
            Some(kind @ "Utilization") => (kind, "averageUtilization"),
            Some(kind @ "AverageValue") => (kind, "averageValue"),
            _ => {
                let invalid = Invalid::new("is not a target for a resource", "write Utilization or AverageValue");
                return Err(invalid.under("type"));
            }
        };
        // The field that matches the type must be present, and the other two absent.
        let mut fields = ["averageUtilization", "averageValue", "value"].into_iter();
        if let Some(wrong) = fields.find(|other| target[other].is_null() == (*other == field)) {
            let problem = format!("a target of the type {kind} has the field {field}, and no other");
            return Err(Invalid::new(problem, "make the type and the field agree").under(wrong));
        }
        if kind == "Utilization" {
            return positive(target, field, None).map(Goal::Utilization);
        }
        match parse_quantity(resource, &plain(&target[field])).map_err(|invalid| invalid.under(field))? {
            0 => Err(Invalid::new("is zero", "write what one pod should use").under(field)),
            amount => Ok(Goal::AverageValue(amount)),
        }
    }

    pub fn amount(self) -> u64 {
        let (Goal::Utilization(amount) | Goal::AverageValue(amount)) = self;
        amount
    }
}

impl Rules {
    fn read(rules: &Value, default_window: Duration, default_changes: &[Change]) -> Result<Rules, Invalid> {
        let read_policy = |(index, policy)| Policy::read(policy).map_err(|it| it.under(&format!("policies[{index}]")));
        let mut policies: Vec<Policy> =
            items(&rules["policies"]).enumerate().map(read_policy).collect::<Result<_, _>>()?;
        if policies.is_empty() {
            policies.extend(default_changes.iter().map(|change| Policy { change: *change, period: DEFAULT_PERIOD }));
        }
        // The tolerance is a quantity. Reading it as CPU gives it in thousandths.
        let tolerance = rules.get("tolerance").map(|it| parse_quantity("cpu", &plain(it))).transpose();
        let tolerance = tolerance.map_err(|it| Invalid::new(it.problem, "write 0.05 for 5%").under("tolerance"))?;
        let window = rules["stabilizationWindowSeconds"].as_u64().map(|it| it.min(LONGEST_WINDOW_SECONDS));
        Ok(Rules {
            window: window.map_or(default_window, Duration::from_secs),
            tolerance_thousandths: tolerance.unwrap_or(DEFAULT_TOLERANCE_THOUSANDTHS),
            select: match rules["selectPolicy"].as_str() {
                Some("Min") => Select::Min,
                Some("Disabled") => Select::Disabled,
                _ => Select::Max,
            },
            policies,
        })
    }
}

impl Policy {
    fn read(policy: &Value) -> Result<Policy, Invalid> {
        let value = positive(policy, "value", None)?.min(u32::MAX.into());
        let period = Duration::from_secs(positive(policy, "periodSeconds", None)?.min(LONGEST_PERIOD_SECONDS));
        Ok(Policy {
            change: if policy["type"] == "Percent" { Change::Percent(value) } else { Change::Pods(value) },
            period,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn names_the_field_at_fault() {
        let cpu =
            |target: Value| json!({"metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}]});
        for (version, mut spec, expected) in [
            ("v2", json!({"minReplicas": 4}), "maxReplicas"),
            ("v1", json!({"behavior": {}}), "behavior"),
            ("v2", json!({"targetCPUUtilizationPercentage": 50}), "targetCPUUtilizationPercentage"),
            ("v2", json!({"metrics": [{"type": "Resource"}]}), "metrics[0].resource"),
            ("v2", json!({"metrics": [{"type": "Pods", "pods": {}, "external": {}}]}), "metrics[0].external"),
            ("v2", cpu(json!({"type": "Value", "value": "1"})), "metrics[0].resource.target.type"),
            ("v2", cpu(json!({"type": "Utilization"})), "metrics[0].resource.target.averageUtilization"),
            (
                "v2",
                cpu(json!({"type": "AverageValue", "averageValue": "0"})),
                "metrics[0].resource.target.averageValue",
            ),
            ("v2", json!({"behavior": {"scaleUp": {"tolerance": "5%"}}}), "behavior.scaleUp.tolerance"),
        ] {
            spec["maxReplicas"] = json!(3);
            let object = json!({"apiVersion": format!("autoscaling/{version}"), "spec": spec});
            assert_eq!(Horizontal::read(&object).unwrap_err().field, format!("spec.{expected}"));
        }
    }
}
