//! Which priorities a user may ask for. This is not one of the cell's rules: the store's leader checks it before the
//! log, and controllers check it before they act for a user.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::Value;

use crate::lists::containers_of;
use crate::priority::AskedPriority;
use crate::{Body, CellState, Key, Labels, Name, Object, WORKLOAD_PRIORITY_LABEL, kind, quoted};

/// What a pod, or one template of pods, says of its priority.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PriorityRequest {
    class: Option<Name>,
    /// The `priority` field.
    value: Option<i64>,
    /// Whether `class` is a WorkloadPriorityClass, which a label names.
    is_of_workload: bool,
}

impl PriorityRequest {
    fn of_pod(class: Option<Name>, value: Option<i64>) -> PriorityRequest {
        PriorityRequest { class, value, is_of_workload: false }
    }

    fn of_workload(class: &str) -> PriorityRequest {
        PriorityRequest { class: Some(class.into()), value: None, is_of_workload: true }
    }

    /// Returns the requests in an object of this kind. Any kind may hold a template, at any depth.
    pub fn all_in(kind: &str, labels: &Labels, body: &Body) -> BTreeSet<PriorityRequest> {
        if matches!(kind, kind::CONFIG_MAP | kind::SECRET) {
            return BTreeSet::new();
        }
        let mut requests = PriorityRequest::all_under(&body.to_value());
        requests.extend(labels.get(WORKLOAD_PRIORITY_LABEL).map(PriorityRequest::of_workload));
        requests
    }

    /// Like [`PriorityRequest::all_in`], for a part of a body.
    pub fn all_under(value: &Value) -> BTreeSet<PriorityRequest> {
        let mut requests = BTreeSet::new();
        collect(value, &mut requests);
        requests
    }

    /// Returns the priority that such a pod would get now, or `None` if it could not be created because its class is
    /// missing.
    pub fn value_in(&self, cell: &CellState) -> Option<i64> {
        match &self.class {
            Some(class) if self.is_of_workload => cell.workload_priority(class).map(i64::from),
            class => self.value.or_else(|| class_value(cell, class.as_ref())),
        }
    }
}

fn collect(value: &Value, requests: &mut BTreeSet<PriorityRequest>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect(item, requests)),
        Value::Object(fields) => {
            let class = value["priorityClassName"].as_str().filter(|name| !name.is_empty()).map(Name::from);
            // Custom kinds may name a class without having containers next to it. There, `priority` may mean anything.
            if containers_of(value).next().is_some() {
                requests.insert(PriorityRequest::of_pod(class, value["priority"].as_f64().map(|it| it as i64)));
            } else if class.is_some() {
                requests.insert(PriorityRequest::of_pod(class, None));
            }
            requests.extend(value["labels"][WORKLOAD_PRIORITY_LABEL].as_str().map(PriorityRequest::of_workload));
            fields.values().for_each(|field| collect(field, requests));
        }
        _ => {}
    }
}

/// Returns the value of the named class or, with no name, of the default class.
fn class_value(cell: &CellState, class: Option<&Name>) -> Option<i64> {
    let asked = AskedPriority { class: class.cloned(), ..AskedPriority::default() };
    cell.settings.resolve(&asked).ok().map(|priority| priority.value.into())
}

/// How a request goes beyond a limit. It prints as words that follow "which", with the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Excess {
    /// The class does not exist, and an admin could later create it with any value.
    NoSuchClass(Name),
    /// A `priority` that is not the value of the pod's class.
    BareValue(i64),
    TooHigh {
        value: i64,
        highest: i64,
    },
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Excess::NoSuchClass(name) => write!(
                f,
                "names the PriorityClass {}, and there is none: choose one from `omega get priorityclasses`",
                quoted(name)
            ),
            Excess::BareValue(value) => write!(
                f,
                "states the priority {value}, and its class has another: state only a priorityClassName, or get a \
                 credential issued with --max-priority"
            ),
            Excess::TooHigh { value, highest } => write!(
                f,
                "has the priority {value}, above the limit of {highest}: name a lower priorityClassName, or get a \
                 credential issued with a --max-priority that allows it"
            ),
        }
    }
}

/// The priorities that one user may ask for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PriorityLimit {
    /// The credential's `--max-priority`. Without it, the user keeps to the classes below production.
    pub max_class: Option<Name>,
}

impl PriorityLimit {
    /// Returns the limit of the user with this name. One whose credential is revoked has the default.
    pub fn of_user(cell: &CellState, name: &str) -> PriorityLimit {
        let credential = cell.get(&Key::new(kind::CREDENTIAL, "", name)).map(|object| object.body().to_value());
        PriorityLimit { max_class: credential.and_then(|body| body["spec"]["maxPriority"].as_str().map(Name::from)) }
    }

    /// Returns the value of the credential's class, if it has one and that still exists.
    pub fn granted(&self, cell: &CellState) -> Option<i64> {
        class_value(cell, Some(self.max_class.as_ref()?))
    }

    fn check_value(&self, cell: &CellState, value: i64) -> Result<(), Excess> {
        let highest = self.granted(cell).unwrap_or(i64::from(cell.settings.production()) - 1);
        if value > highest { Err(Excess::TooHigh { value, highest }) } else { Ok(()) }
    }

    pub fn check(&self, cell: &CellState, request: &PriorityRequest) -> Result<(), Excess> {
        if request.is_of_workload {
            // A class that is created later is checked then, against those who have named it.
            return request.value_in(cell).map_or(Ok(()), |value| self.check_value(cell, value));
        }
        let Some(of_class) = class_value(cell, request.class.as_ref()) else {
            return Err(Excess::NoSuchClass(request.class.clone().unwrap_or_default()));
        };
        let value = request.value.unwrap_or(of_class);
        if value != of_class && self.granted(cell).is_none() {
            return Err(Excess::BareValue(value));
        }
        self.check_value(cell, value)
    }

    /// Checks an object that exists. A pod has the priority that it was created with, whatever its class has become.
    pub fn check_object(&self, cell: &CellState, object: &Object) -> Result<(), Excess> {
        if !object.is_pod() {
            let requests = PriorityRequest::all_in(&object.key().kind, object.labels(), object.body());
            return requests.iter().try_for_each(|request| self.check(cell, request));
        }
        let (asked, value) = (&object.template().priority, i64::from(object.priority().value));
        match (&asked.class, asked.value) {
            (None, Some(_)) => self.check(cell, &PriorityRequest::of_pod(None, Some(value))),
            _ => self.check_value(cell, value),
        }
    }
}
