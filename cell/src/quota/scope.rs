//! Which pods a quota is about: its `scopes` and `scopeSelector`.

use serde_json::Value;

use crate::fields::{Checked, Invalid, choice, each, field, text};
use crate::{Name, Template};

#[derive(Clone, Debug)]
pub(crate) enum Scope {
    Terminating(bool),
    BestEffort(bool),
    CrossNamespacePodAffinity,
    PriorityClass(Operator, Vec<Name>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

const OPERATORS: [(&str, Operator); 4] = [
    ("In", Operator::In),
    ("NotIn", Operator::NotIn),
    ("Exists", Operator::Exists),
    ("DoesNotExist", Operator::DoesNotExist),
];

impl Scope {
    pub(super) fn read_all(spec: &Value) -> Checked<Vec<Scope>> {
        let mut scopes = each(spec, "scopes", Scope::named)?;
        scopes.extend(field(spec, "scopeSelector", |it| each(it, "matchExpressions", Scope::read_expression))?);
        Ok(scopes)
    }

    fn named(name: &Value) -> Checked<Scope> {
        let scopes = [
            ("Terminating", &Scope::Terminating(true)),
            ("NotTerminating", &Scope::Terminating(false)),
            ("BestEffort", &Scope::BestEffort(true)),
            ("NotBestEffort", &Scope::BestEffort(false)),
            ("CrossNamespacePodAffinity", &Scope::CrossNamespacePodAffinity),
            ("PriorityClass", &Scope::PriorityClass(Operator::Exists, Vec::new())),
        ];
        choice(name, &scopes).cloned()
    }

    fn read_expression(expression: &Value) -> Checked<Scope> {
        let scope = field(expression, "scopeName", Scope::named)?;
        let operator = field(expression, "operator", |word| choice(word, &OPERATORS))?;
        let classes = each(expression, "values", |value| text(value).map(Name::from))?;
        if classes.is_empty() == matches!(operator, Operator::In | Operator::NotIn) {
            let remedy = "give values with In and NotIn, and none otherwise";
            return Err(Invalid::new(format!("do not suit {operator:?}"), remedy).under("values"));
        }
        match scope {
            Scope::PriorityClass(..) => Ok(Scope::PriorityClass(operator, classes)),
            _ if operator == Operator::Exists => Ok(scope),
            _ => Err(Invalid::new("goes only with the scope PriorityClass", "write Exists").under("operator")),
        }
    }

    /// Whether it selects pods by the class that they name, and so leaves out those that name none.
    pub(crate) fn selects_classes(&self) -> bool {
        matches!(self, Scope::PriorityClass(Operator::In | Operator::Exists, _))
    }

    pub(crate) fn includes(&self, template: &Template, priority_class: Option<&Name>) -> bool {
        match self {
            Scope::Terminating(is_wanted) => template.has_deadline == *is_wanted,
            Scope::BestEffort(is_wanted) => template.resources.is_best_effort() == *is_wanted,
            Scope::CrossNamespacePodAffinity => template.constraints.iter().any(|it| it.crosses_namespaces()),
            Scope::PriorityClass(operator, classes) => {
                let is_listed = priority_class.is_some_and(|class| classes.contains(class));
                match operator {
                    Operator::In => is_listed,
                    Operator::NotIn => !is_listed,
                    Operator::Exists => priority_class.is_some(),
                    Operator::DoesNotExist => priority_class.is_none(),
                }
            }
        }
    }
}
