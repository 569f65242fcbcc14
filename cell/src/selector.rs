//! Label selectors, in the two forms that Kubernetes has: a manifest's and a command line's.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde_json::Value;

use crate::fields::{Checked, Invalid, choice, each, entries, field, quoted, text};
use crate::labels::{check_key, check_value};
use crate::{Labels, Name};

/// Requirements that labels must all meet. The default has none, and matches everything.
///
/// ```
/// use omega_client::{Body, Labels, Selector};
///
/// let selector: Selector = "app=web,tier!=test".parse().unwrap();
/// assert!(selector.matches(&Labels::from_iter([("app", "web")])) && !selector.is_empty());
///
/// let spec = Body::from_json(r#"{"matchLabels": {"app": "web"}}"#).unwrap().to_value();
/// assert_eq!(Selector::from_value(&spec), Selector::from_map(&spec["matchLabels"]));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Requirement {
    key: Name,
    operator: Operator,
    values: Vec<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

const NODE_OPERATORS: &[(&str, Operator)] = &[
    ("In", Operator::In),
    ("NotIn", Operator::NotIn),
    ("Exists", Operator::Exists),
    ("DoesNotExist", Operator::DoesNotExist),
    ("Gt", Operator::Gt),
    ("Lt", Operator::Lt),
];
const LABEL_OPERATORS: &[(&str, Operator)] = NODE_OPERATORS.split_at(4).0;

impl Requirement {
    fn new(key: &str, operator: Operator, values: &[&str]) -> Checked<Requirement> {
        check_key(key)?;
        let (fits, wanted) = match operator {
            Operator::In | Operator::NotIn => (!values.is_empty(), "at least one value"),
            Operator::Exists | Operator::DoesNotExist => (values.is_empty(), "no values"),
            Operator::Gt | Operator::Lt => {
                (matches!(values, [bound] if bound.parse::<i64>().is_ok()), "exactly one whole number")
            }
        };
        if !fits {
            return Err(Invalid::new(format!("the values do not suit {operator:?}"), format!("give {wanted}")));
        }
        Ok(Requirement { key: key.into(), operator, values: values.iter().map(|&value| value.into()).collect() })
    }

    fn read(expression: &Value, operators: &[(&str, Operator)]) -> Checked<Requirement> {
        let operator = field(expression, "operator", |word| choice(word, operators))?;
        Requirement::new(field(expression, "key", text)?, operator, &each(expression, "values", text)?)
    }

    /// Reads an entry of a node selector term, which may compare numbers too.
    pub(crate) fn read_for_nodes(expression: &Value) -> Checked<Requirement> {
        Requirement::read(expression, NODE_OPERATORS)
    }

    pub(crate) fn key(&self) -> &str {
        &self.key
    }

    pub(crate) fn accepts(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let numbers = || Some((value?.parse::<i64>().ok()?, self.values.first()?.parse::<i64>().ok()?));
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
            Operator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
        }
    }

    fn parse(clause: &str) -> Checked<Requirement> {
        if let Some((head, list)) = clause.strip_suffix(')').and_then(|open| open.split_once('(')) {
            let values: Vec<&str> = list.split(',').map(str::trim).collect();
            values.iter().try_for_each(|value| check_value(value))?;
            return match head.split_whitespace().collect::<Vec<_>>()[..] {
                [key, "in"] => Requirement::new(key, Operator::In, &values),
                [key, "notin"] => Requirement::new(key, Operator::NotIn, &values),
                _ => Err(Invalid::new(format!("{} is not a requirement", quoted(clause)), "write key in (a,b)")),
            };
        }
        for (sign, operator) in [("!=", Operator::NotIn), ("==", Operator::In), ("=", Operator::In)] {
            if let Some((key, value)) = clause.split_once(sign) {
                check_value(value.trim())?;
                return Requirement::new(key.trim(), operator, &[value.trim()]);
            }
        }
        match clause.strip_prefix('!') {
            Some(key) => Requirement::new(key.trim(), Operator::DoesNotExist, &[]),
            None => Requirement::new(clause, Operator::Exists, &[]),
        }
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        let values: Vec<String> = self.values.iter().map(|value| value.escape_debug().to_string()).collect();
        let list = values.join(",");
        match (self.operator, values.len()) {
            (Operator::In, 1) => write!(f, "{key}={list}"),
            (Operator::NotIn, 1) => write!(f, "{key}!={list}"),
            (Operator::In, _) => write!(f, "{key} in ({list})"),
            (Operator::NotIn, _) => write!(f, "{key} notin ({list})"),
            (Operator::Exists, _) => write!(f, "{key}"),
            (Operator::DoesNotExist, _) => write!(f, "!{key}"),
            (Operator::Gt, _) => write!(f, "{key}>{list}"),
            (Operator::Lt, _) => write!(f, "{key}<{list}"),
        }
    }
}

impl Selector {
    /// Reads a manifest's selector, with its `matchLabels` and `matchExpressions`.
    pub fn from_value(selector: &Value) -> Result<Selector, Invalid> {
        let mut all = field(selector, "matchLabels", Selector::from_map)?;
        all.0.extend(each(selector, "matchExpressions", |expression| Requirement::read(expression, LABEL_OPERATORS))?);
        Ok(all)
    }

    /// Reads a plain map of labels, as in `nodeSelector`.
    pub fn from_map(labels: &Value) -> Result<Selector, Invalid> {
        let equality = |key, value| {
            let value = text(value)?;
            check_value(value)?;
            Requirement::new(key, Operator::In, &[value])
        };
        entries(labels, equality).map(Selector)
    }

    pub(crate) fn from_requirements(requirements: Vec<Requirement>) -> Selector {
        Selector(requirements)
    }

    /// Adds that `key` must have this value, or must not.
    pub(crate) fn require(&mut self, key: &Name, value: &Name, is_wanted: bool) {
        let operator = if is_wanted { Operator::In } else { Operator::NotIn };
        self.0.push(Requirement { key: key.clone(), operator, values: vec![value.clone()] });
    }

    /// Returns lists of distinct labels, one for each `In` requirement. Whatever matches has exactly one label from
    /// each list.
    pub(crate) fn demanded_labels(&self) -> impl Iterator<Item = Vec<(Name, Name)>> {
        self.0.iter().filter(|requirement| requirement.operator == Operator::In).map(
            |Requirement { key, values, .. }| {
                BTreeSet::from_iter(values).into_iter().map(|value| (key.clone(), value.clone())).collect()
            },
        )
    }

    /// Whether it has no requirement.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `labels` meet every requirement.
    #[inline]
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.accepts(labels.get(&requirement.key)))
    }
}

/// Reads `app=web,tier!=cache,zone in (a,b),!canary`.
impl FromStr for Selector {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Selector, Invalid> {
        if text.trim().is_empty() {
            return Ok(Selector::default());
        }
        let mut inside_list = false;
        let clauses = text.split(|character| {
            inside_list = (inside_list || character == '(') && character != ')';
            character == ',' && !inside_list
        });
        clauses.map(|clause| Requirement::parse(clause.trim())).collect::<Checked<_>>().map(Selector)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Requirement::to_string).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_as_kubernetes_does() {
        let labels: Labels = [("app", "web"), ("zone", "a"), ("blank", "")].into_iter().collect();
        for (text, expected) in [
            ("", true),
            ("app=web", true),
            ("app == web, zone in (a, b)", true),
            ("app=web,zone notin (a,b)", false),
            ("tier!=cache", true),
            ("tier notin (cache)", true),
            ("blank=", true),
            ("tier=", false),
            ("app,!tier", true),
            ("!app", false),
        ] {
            let selector: Selector = text.parse().unwrap();
            assert_eq!(selector.matches(&labels), expected, "{text}");
            assert_eq!(selector.to_string().parse::<Selector>().unwrap(), selector, "{text}");
        }
    }

    #[test]
    fn refuses_what_is_not_a_selector() {
        for text in ["=", "a=b,", "a in (b", "a within (b)", "a=b=c", "a b", "!"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
