//! Taints, which keep pods off a node, and the tolerations that let some on.

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use serde_json::Value;

use crate::Name;
use crate::fields::{Checked, Invalid, choice, each, field, text};
use crate::labels::{check_key, check_value};
use crate::limits::MAX_TAINTS;

/// What a taint does to pods that do not tolerate it.
///
/// ```
/// use omega_client::TaintEffect;
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// let a = cell.add_node("n1 taint=old:PreferNoSchedule").add_pod("a").pod("a");
/// let n1 = &cell.state().nodes()[0];
/// assert!(n1.taints()[0].effect == TaintEffect::PreferNoSchedule && cell.state().fits(a.class(), n1));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum TaintEffect {
    /// They cannot be placed on the node.
    NoSchedule,
    /// Schedulers should prefer other nodes.
    PreferNoSchedule,
    /// They cannot be placed on the node, and should leave it.
    NoExecute,
}

/// A mark on a node that pods must tolerate.
///
/// ```
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// let taint = &cell.add_node("n1 taint=gpu").state().nodes()[0].taints()[0];
/// assert_eq!((taint.key.as_str(), taint.to_string().as_str()), ("gpu", "gpu:NoSchedule"));
/// assert_eq!(*taint, omega_client::Taint::new("gpu", omega_client::TaintEffect::NoSchedule));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Taint {
    /// Spelt like a label's key.
    pub key: Name,
    /// Spelt like a label's value, and often empty.
    pub value: Name,
    /// What the taint does to pods that do not tolerate it.
    pub effect: TaintEffect,
}

const EFFECTS: [(&str, TaintEffect); 3] = [
    ("NoSchedule", TaintEffect::NoSchedule),
    ("PreferNoSchedule", TaintEffect::PreferNoSchedule),
    ("NoExecute", TaintEffect::NoExecute),
];

/// Reads a list of taints or tolerations.
pub(crate) fn read_bounded_list<T>(spec: &Value, name: &str, read: fn(&Value) -> Checked<T>) -> Checked<Vec<T>> {
    let all = each(spec, name, read)?;
    if all.len() > MAX_TAINTS {
        return Err(Invalid::new(format!("has more than {MAX_TAINTS} entries"), "keep fewer").under(name));
    }
    Ok(all)
}

fn read_value(value: &Value) -> Checked<Name> {
    let value = text(value)?;
    check_value(value).map(|()| value.into())
}

fn read_key(key: &Value) -> Checked<Name> {
    let key = text(key)?;
    check_key(key).map(|()| key.into())
}

/// The key of the taint on a node that cannot enforce resource limits. A pod that has neither a CPU limit nor a memory
/// limit tolerates the taint automatically.
pub const UNENFORCED_LIMITS_TAINT: &str = "omega/limits-not-enforced";

/// The taint that a cordon stands for. As in Kubernetes, a cordon bars the pods that do not tolerate it.
pub(crate) static CORDON: LazyLock<Taint> =
    LazyLock::new(|| Taint::new("node.kubernetes.io/unschedulable", TaintEffect::NoSchedule));

impl Taint {
    /// Returns a taint with an empty value.
    pub fn new(key: &str, effect: TaintEffect) -> Taint {
        Taint { key: key.into(), value: Name::default(), effect }
    }

    pub(crate) fn read(taint: &Value) -> Checked<Taint> {
        Ok(Taint {
            key: field(taint, "key", read_key)?,
            value: field(taint, "value", read_value)?,
            effect: field(taint, "effect", |effect| choice(effect, &EFFECTS))?,
        })
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{:?}", self.key, self.value, self.effect)
    }
}

/// A pod's toleration. A key, value or effect of `None` matches any.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Toleration {
    key: Option<Name>,
    value: Option<Name>,
    effect: Option<TaintEffect>,
    /// The `tolerationSeconds`, or `None` for no limit.
    pub(crate) term: Option<Duration>,
}

fn unless_blank<T>(value: &Value, read: impl FnOnce(&Value) -> Checked<T>) -> Checked<Option<T>> {
    if text(value)?.is_empty() { Ok(None) } else { read(value).map(Some) }
}

impl Toleration {
    pub(crate) fn read(toleration: &Value) -> Checked<Toleration> {
        let key = field(toleration, "key", |key| unless_blank(key, read_key))?;
        let value = field(toleration, "value", read_value)?;
        let effect = field(toleration, "effect", |effect| unless_blank(effect, |effect| choice(effect, &EFFECTS)))?;
        let any_value =
            field(toleration, "operator", |word| choice(word, &[("", false), ("Equal", false), ("Exists", true)]))?;
        if any_value && !value.is_empty() {
            return Err(Invalid::new("cannot go with the operator Exists", "remove it, or use Equal").under("value"));
        }
        if key.is_none() && !any_value {
            return Err(Invalid::new("is missing", "name a key, or tolerate all with operator: Exists").under("key"));
        }
        let term = toleration["tolerationSeconds"].as_i64().map(|seconds| seconds.clamp(0, u32::MAX.into()) as u64);
        if term.is_some() && effect != Some(TaintEffect::NoExecute) {
            let remedy = "remove it, or set effect: NoExecute";
            return Err(Invalid::new("goes only with the effect NoExecute", remedy).under("tolerationSeconds"));
        }
        Ok(Toleration { key, value: (!any_value).then_some(value), effect, term: term.map(Duration::from_secs) })
    }

    pub(crate) fn tolerates(&self, taint: &Taint) -> bool {
        self.key.as_ref().is_none_or(|key| *key == taint.key)
            && self.value.as_ref().is_none_or(|value| *value == taint.value)
            && self.effect.is_none_or(|effect| effect == taint.effect)
    }
}
