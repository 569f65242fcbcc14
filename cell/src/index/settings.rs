//! The parsed forms of the objects that tune the rules.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashMap;

use super::storage::Storage;
use crate::budget::Budget;
use crate::fields::{Checked, Invalid, field, flag, quoted};
use crate::gang::read_min_member;
use crate::limit_range::LimitRange;
use crate::loans::{DEFAULT_DELAY, read_delay};
use crate::priority::{AskedPriority, DEFAULT_PRODUCTION, PriorityClass, built_in_classes, read_value};
use crate::rules::LastDefaults;
use crate::rules_version::read_version;
use crate::topology::read_levels;
use crate::{Body, Key, Name, Object, Priority, kind};

const CONFIG_NAME: &str = "default";
const DEFINITION: &str = "CustomResourceDefinition";

pub(crate) enum Setting {
    PriorityClass(PriorityClass),
    MinMember(usize),
    /// A disruption budget. The ledger keeps it, with its counts.
    Budget(Budget),
    Paused(bool),
    Config(Config),
}

/// What the rules read in the `CellConfig`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Config {
    production: Option<i32>,
    reclaim_delay: Option<Duration>,
}

impl Setting {
    /// Parses an object that tunes the rules, or returns `None` for any other kind.
    pub(crate) fn read(key: &Key, body: &Body) -> Checked<Option<Setting>> {
        Ok(Some(match key.kind.as_str() {
            kind::PRIORITY_CLASS => Setting::PriorityClass(PriorityClass::read(&body.to_value())?),
            kind::POD_GROUP => Setting::MinMember(read_min_member(&body.to_value())?),
            kind::DISRUPTION_BUDGET => Setting::Budget(Budget::read(&body.to_value())?),
            kind::SCHEDULER => Setting::Paused(field(&body.to_value(), "spec", |spec| field(spec, "paused", flag))?),
            kind::CELL_CONFIG if key.name != CONFIG_NAME => {
                return Err(Invalid::new("a cell has one CellConfig", "name it default").under("metadata.name"));
            }
            kind::CELL_CONFIG => Setting::Config(field(&body.to_value(), "spec", |spec| {
                let production = field(spec, "productionPriority", read_value)?;
                Ok(Config { production, reclaim_delay: field(spec, "reclaimAfterSeconds", read_delay)? })
            })?),
            _ => return Ok(None),
        }))
    }
}

/// Values for objects, grouped by namespace and ordered by key.
#[derive(Clone, Debug)]
pub(crate) struct Namespaced<T>(HashMap<Name, BTreeMap<Key, T>>);

impl<T> Default for Namespaced<T> {
    fn default() -> Self {
        Namespaced(HashMap::default())
    }
}

impl<T> Namespaced<T> {
    #[inline]
    pub(crate) fn of(&self, namespace: &str) -> impl Iterator<Item = (&Key, &T)> + use<'_, T> {
        self.0.get(namespace).into_iter().flatten()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn of_mut(&mut self, namespace: &str) -> impl Iterator<Item = (&Key, &mut T)> + use<'_, T> {
        self.0.get_mut(namespace).into_iter().flatten()
    }

    /// Returns the values of every namespace, in no order.
    pub(super) fn all(&self) -> impl Iterator<Item = (&Key, &T)> {
        self.0.values().flatten()
    }

    pub(super) fn insert(&mut self, key: &Key, value: T) {
        self.0.entry(key.namespace.clone()).or_default().insert(key.clone(), value);
    }

    pub(super) fn remove(&mut self, key: &Key) {
        if self.0.get_mut(&key.namespace).is_some_and(|values| values.remove(key).is_some() && values.is_empty()) {
            self.0.remove(&key.namespace);
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub(crate) priority_classes: BTreeMap<Name, PriorityClass>,
    pub(crate) min_members: HashMap<Key, usize>,
    /// The levels of each Topology, by its name.
    pub(crate) topologies: BTreeMap<Name, Vec<Name>>,
    pub(crate) limit_ranges: Namespaced<LimitRange>,
    /// A cache of the last LimitRange defaults. It saves work and changes no result.
    pub(crate) last_defaults: Option<LastDefaults>,
    /// The kind that each CustomResourceDefinition defines, by the definition's name.
    pub(crate) defined_kinds: HashMap<Name, Name>,
    /// The entries of the UsageRecord.
    pub(crate) past_usage: HashMap<Name, u64>,
    pub(crate) paused: BTreeSet<Name>,
    pub(crate) storage: Storage,
    pub(crate) rules_version: Option<u32>,
    config: Config,
}

impl Settings {
    pub(crate) fn enter(&mut self, object: &Object) {
        let key = object.key();
        self.storage.enter(object);
        match key.kind.as_str() {
            kind::RULES_VERSION => self.rules_version = read_version(object).or(self.rules_version),
            // Version 1 of the rules stored LimitRanges unchecked, so one may be malformed.
            kind::LIMIT_RANGE => {
                if let Ok(range) = LimitRange::read(&object.body().to_value()) {
                    self.limit_ranges.insert(key, range);
                }
            }
            kind::TOPOLOGY => {
                self.topologies.extend(read_levels(&object.body().to_value()).map(|it| (key.name.clone(), it)));
            }
            kind::USAGE_RECORD => {
                let body = object.body().to_value();
                let shares = body["spec"]["shares"].as_object().into_iter().flatten();
                self.past_usage = shares.filter_map(|(tenant, share)| Some((tenant.into(), share.as_u64()?))).collect();
            }
            DEFINITION => {
                if let Some(kind) = object.body().to_value()["spec"]["names"]["kind"].as_str() {
                    self.defined_kinds.insert(key.name.clone(), kind.into());
                }
            }
            _ => {}
        }
        // Only a mirror that is older than its store can fail to read a setting.
        let Ok(Some(setting)) = Setting::read(key, object.body()) else { return };
        match setting {
            Setting::PriorityClass(class) => drop(self.priority_classes.insert(key.name.clone(), class)),
            Setting::MinMember(size) => drop(self.min_members.insert(key.clone(), size)),
            Setting::Budget(_) => {}
            Setting::Paused(true) => drop(self.paused.insert(key.name.clone())),
            Setting::Paused(false) => {}
            Setting::Config(config) => self.config = config,
        }
    }

    pub(crate) fn leave(&mut self, key: &Key) {
        self.storage.leave(key);
        match key.kind.as_str() {
            kind::PRIORITY_CLASS => drop(self.priority_classes.remove(&key.name)),
            kind::POD_GROUP => drop(self.min_members.remove(key)),
            kind::TOPOLOGY => drop(self.topologies.remove(&key.name)),
            kind::LIMIT_RANGE => {
                self.limit_ranges.remove(key);
                self.last_defaults = None;
            }
            DEFINITION => drop(self.defined_kinds.remove(&key.name)),
            kind::USAGE_RECORD => self.past_usage.clear(),
            kind::SCHEDULER => drop(self.paused.remove(&key.name)),
            kind::RULES_VERSION if key.name == CONFIG_NAME => self.rules_version = None,
            kind::CELL_CONFIG => self.config = Config::default(),
            _ => {}
        }
    }

    pub(crate) fn production(&self) -> i32 {
        self.config.production.unwrap_or(DEFAULT_PRODUCTION)
    }

    pub(crate) fn reclaim_delay(&self) -> Duration {
        self.config.reclaim_delay.unwrap_or(DEFAULT_DELAY)
    }

    fn class(&self, name: &str) -> Option<Priority> {
        let built_in = || built_in_classes(self.production()).into_iter().find(|(built_in, _)| *built_in == name);
        let own = self.priority_classes.get(name).map(|class| class.priority);
        own.or_else(|| built_in().map(|(_, value)| Priority::new(value, true)))
    }

    /// Returns the `globalDefault` class. Of several, it takes the lowest, as Kubernetes does.
    pub(crate) fn default_class(&self) -> Option<(&Name, &PriorityClass)> {
        self.priority_classes.iter().filter(|(_, class)| class.is_default).min_by_key(|(_, class)| class.priority.value)
    }

    /// Returns the priority that a pod's spec asks for. The error's field path starts inside the spec.
    pub(crate) fn resolve(&self, asked: &AskedPriority) -> Checked<Priority> {
        let class = match (&asked.class, asked.value) {
            (Some(name), None) => Some(self.class(name).ok_or_else(|| {
                let built_in = built_in_classes(0).map(|(name, _)| name).join(", ");
                let problem = format!("there is no PriorityClass {}", quoted(name));
                Invalid::new(problem, format!("create it first, or use one of {built_in}")).under("priorityClassName")
            })?),
            (Some(name), Some(_)) => self.class(name),
            (None, Some(_)) => None,
            (None, None) => self.default_class().map(|(_, class)| class.priority),
        };
        if let Some((class, _)) = class.zip(asked.value).filter(|(class, value)| class.value != *value) {
            let problem = format!("differs from the {} of its PriorityClass", class.value);
            return Err(Invalid::new(problem, "leave it out").under("priority"));
        }
        let class = class.unwrap_or_default();
        Ok(Priority::new(asked.value.unwrap_or(class.value), asked.may_preempt.unwrap_or(class.may_preempt)))
    }
}
