//! Pod priorities, which decide the order of scheduling and who may preempt whom.

use serde_json::Value;

use crate::Name;
use crate::fields::{Checked, Invalid, choice, field, flag, text};

/// The lowest priority of production pods, unless the cell's `CellConfig` says otherwise.
pub(crate) const DEFAULT_PRODUCTION: i32 = 1_000_000_000;

/// The lowest priority of the system classes, which no queue binds and nothing evicts.
pub(crate) const SYSTEM: i32 = 2_000_000_000;

/// A pod's priority. As in Kubernetes it is fixed when the pod is created, whatever happens to its class later.
///
/// ```
/// use omega_client::testing::TestCell;
///
/// let priority = TestCell::new().add_pod("a priority=best-effort preempt=never").pod("a").priority();
/// assert_eq!((priority.value, priority.may_preempt), (-1000, false));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Priority {
    /// The priority's value. A higher one goes first.
    pub value: i32,
    /// False for `preemptionPolicy: Never`.
    pub may_preempt: bool,
}

impl Priority {
    #[doc(hidden)]
    pub fn new(value: i32, may_preempt: bool) -> Priority {
        Priority { value, may_preempt }
    }
}

impl Default for Priority {
    fn default() -> Priority {
        // As in Kubernetes, a pod without a class has priority 0 and may preempt.
        Priority::new(0, true)
    }
}

/// Returns Borg's four bands and Kubernetes' two system classes. A `PriorityClass` with the same name replaces one.
pub(crate) fn built_in_classes(production: i32) -> [(&'static str, i32); 6] {
    [
        ("best-effort", -1000),
        ("batch", 0),
        ("production", production),
        ("monitoring", production.saturating_add(500_000_000)),
        ("system-cluster-critical", SYSTEM),
        ("system-node-critical", 2_000_001_000),
    ]
}

pub(crate) fn read_value(value: &Value) -> Checked<Option<i32>> {
    if value.is_null() {
        return Ok(None);
    }
    let number = value.as_i64().and_then(|number| i32::try_from(number).ok());
    number.map(Some).ok_or_else(|| Invalid::new("is not a priority", "write a whole number of at most 2147483647"))
}

fn may_preempt(parent: &Value) -> Checked<Option<bool>> {
    let policies = [("", None), ("PreemptLowerPriority", Some(true)), ("Never", Some(false))];
    field(parent, "preemptionPolicy", |word| choice(word, &policies))
}

/// What a pod's spec says of its priority.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct AskedPriority {
    pub(crate) class: Option<Name>,
    pub(crate) value: Option<i32>,
    pub(crate) may_preempt: Option<bool>,
}

impl AskedPriority {
    pub(crate) fn read(spec: &Value) -> Checked<AskedPriority> {
        Ok(AskedPriority {
            class: Some(field(spec, "priorityClassName", text)?).filter(|name| !name.is_empty()).map(Name::from),
            value: field(spec, "priority", read_value)?,
            may_preempt: may_preempt(spec)?,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PriorityClass {
    pub(crate) priority: Priority,
    pub(crate) is_default: bool,
}

impl PriorityClass {
    pub(crate) fn read(body: &Value) -> Checked<PriorityClass> {
        let priority =
            Priority::new(field(body, "value", read_value)?.unwrap_or(0), may_preempt(body)?.unwrap_or(true));
        Ok(PriorityClass { priority, is_default: field(body, "globalDefault", flag)? })
    }
}
