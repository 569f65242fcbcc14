//! What a `LimitRange` says: defaults for containers, and bounds on containers, pods and claims.

use serde_json::Value;

use crate::fields::{Checked, Invalid, choice, each, entries, field};
use crate::pod_resources::{Declared, PodResources, Side, pod_amounts};
use crate::resources::{amount, amounts};
use crate::{Name, format_quantity};

const CONTAINER_LISTS: [&str; 2] = ["initContainers", "containers"];
/// The limit on a LimitRange's entries, since every new pod is checked against each.
const MAX_ITEMS: usize = 16;
/// Ratios are read in thousandths, as amounts of this resource are.
const RATIO_UNIT: &str = "cpu";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Subject {
    Container,
    Pod,
    Claim,
}

type Amounts = Vec<(Name, u64)>;

fn get(amounts: &Amounts, resource: &str) -> Option<u64> {
    amounts.iter().find(|(name, _)| name == resource).map(|(_, amount)| *amount)
}

/// Adds the entries of `fallbacks` for the resources that `amounts` lacks.
fn complete(amounts: &mut Amounts, fallbacks: &Amounts) {
    let missing: Amounts = fallbacks.iter().filter(|(name, _)| get(amounts, name).is_none()).cloned().collect();
    amounts.extend(missing);
}

/// One entry of `spec.limits`.
#[derive(Clone, Debug)]
struct Item {
    subject: Subject,
    min: Amounts,
    max: Amounts,
    default_limits: Amounts,
    default_requests: Amounts,
    /// The `maxLimitRequestRatio` of each resource, in thousandths.
    max_ratios: Amounts,
}

impl Item {
    fn read(item: &Value) -> Checked<Item> {
        let subjects =
            [("Container", Subject::Container), ("Pod", Subject::Pod), ("PersistentVolumeClaim", Subject::Claim)];
        let subject = field(item, "type", |word| choice(word, &subjects))?;
        let read = |name| -> Checked<Amounts> {
            let read = field(item, name, if subject == Subject::Claim { amounts } else { pod_amounts })?;
            Ok(read.into_iter().map(|(resource, amount)| (resource.into(), amount)).collect())
        };
        let ratio = |resource: &str, ratio: &Value| Ok((Name::from(resource), amount(RATIO_UNIT, ratio)?));
        let mut read = Item {
            subject,
            min: read("min")?,
            max: read("max")?,
            default_limits: read("default")?,
            default_requests: read("defaultRequest")?,
            max_ratios: field(item, "maxLimitRequestRatio", |ratios| entries(ratios, ratio))?,
        };
        if subject == Subject::Container {
            // Kubernetes fills in the defaults in this order.
            complete(&mut read.default_limits, &read.max);
            complete(&mut read.default_requests, &read.default_limits);
            complete(&mut read.default_requests, &read.min);
        } else if !(read.default_limits.is_empty() && read.default_requests.is_empty()) {
            return Err(Invalid::new("only containers have defaults", "write Container, or remove them").under("type"));
        }
        read.check_order().map(|()| read)
    }

    /// Checks that the minimum, the defaults and the maximum are in order. An entry that contradicts itself would
    /// refuse every pod.
    fn check_order(&self) -> Checked<()> {
        let rising = [
            ("min", &self.min),
            ("defaultRequest", &self.default_requests),
            ("default", &self.default_limits),
            ("max", &self.max),
        ];
        for (index, (lower_name, lower)) in rising.iter().enumerate() {
            for (higher_name, higher) in rising[index + 1..].iter().rev() {
                if let Some((resource, _)) =
                    lower.iter().find(|(it, low)| get(higher, it).is_some_and(|high| high < *low))
                {
                    let problem = format!("is more than {higher_name}");
                    return Err(Invalid::new(problem, "lower it").under(resource).under(lower_name));
                }
            }
        }
        match self.max_ratios.iter().find(|(_, ratio)| *ratio < 1000) {
            Some((resource, _)) => {
                Err(Invalid::new("is less than 1", "raise it").under(resource).under("maxLimitRequestRatio"))
            }
            None => Ok(()),
        }
    }

    /// Judges the requests and limits that `stated` gives. The error's field path starts at `resources`.
    fn check(&self, stated: impl Fn(Side, &str) -> Option<u64>) -> Checked<()> {
        let refuse = |side: Side, resource: &str, bound: String, remedy: &str| {
            let is = stated(side, resource).map_or("missing".into(), |amount| format_quantity(resource, amount));
            Err(Invalid::new(format!("is {is}, and the {bound}"), remedy)
                .under(resource)
                .under(side.as_str())
                .under("resources"))
        };
        for (resource, min) in &self.min {
            if stated(Side::Requests, resource).is_none_or(|request| request < *min) {
                return refuse(
                    Side::Requests,
                    resource,
                    format!("least is {}", format_quantity(resource, *min)),
                    "raise it",
                );
            }
        }
        // A claim has only a request, and a limit of zero limits nothing.
        let capped = if self.subject == Subject::Claim { Side::Requests } else { Side::Limits };
        for (resource, max) in &self.max {
            let is_unbounded = |amount: u64| amount == 0 && *max > 0 && matches!(resource.as_str(), "cpu" | "memory");
            for side in [capped, Side::Requests] {
                let breaks = |amount| amount > *max || (side == Side::Limits && is_unbounded(amount));
                if stated(side, resource).map_or(side == capped, breaks) {
                    let bound = format!("most is {}", format_quantity(resource, *max));
                    return refuse(side, resource, bound, "state an amount up to that");
                }
            }
        }
        for (resource, ratio) in &self.max_ratios {
            let [request, limit] =
                [Side::Requests, Side::Limits].map(|it| u128::from(stated(it, resource).unwrap_or(0)));
            if limit == 0 || limit * 1000 > request * u128::from(*ratio) {
                let bound = format!("most is {} times the request", *ratio as f64 / 1000.0);
                return refuse(Side::Limits, resource, bound, "state both, and bring them closer");
            }
        }
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub(crate) struct LimitRange(Vec<Item>);

impl LimitRange {
    pub(crate) fn read(body: &Value) -> Checked<LimitRange> {
        let items = field(body, "spec", |spec| each(spec, "limits", Item::read))?;
        if items.len() > MAX_ITEMS {
            return Err(Invalid::new(format!("has more than {MAX_ITEMS} entries"), "merge some").under("spec.limits"));
        }
        Ok(LimitRange(items))
    }

    fn items(&self, subject: Subject) -> impl Iterator<Item = &Item> {
        self.0.iter().filter(move |item| item.subject == subject)
    }

    /// Gives the containers in a valid pod spec the requests and limits that they lack. Returns whether it added any.
    pub(crate) fn fill_in_defaults(&self, spec: &mut Value) -> bool {
        let mut has_added = false;
        for list in CONTAINER_LISTS {
            for container in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
                for item in self.items(Subject::Container) {
                    // Requests come first, since a limit that the author wrote stands for the request too.
                    for (side, defaults) in
                        [(Side::Requests, &item.default_requests), (Side::Limits, &item.default_limits)]
                    {
                        for (resource, amount) in defaults {
                            let lacks = |side: Side| container["resources"][side.as_str()][resource.as_str()].is_null();
                            if lacks(side) && lacks(Side::Limits) {
                                container["resources"][side.as_str()][resource.as_str()] =
                                    format_quantity(resource, *amount).into();
                                has_added = true;
                            }
                        }
                    }
                }
            }
        }
        has_added
    }

    /// Checks a pod's containers and totals. The error's field path starts inside the spec.
    pub(crate) fn check_pod(&self, spec: &Value, totals: &PodResources) -> Checked<()> {
        for list in CONTAINER_LISTS {
            each(spec, list, |container| {
                let declared = Declared::of_container(container)?;
                self.items(Subject::Container).try_for_each(|item| {
                    item.check(|side, resource| match side {
                        Side::Requests => declared.request(resource),
                        Side::Limits => declared.limit(resource),
                    })
                })
            })?;
        }
        // One container without a limit leaves the whole pod without one.
        let total = |side: Side, resource: &str| {
            let is_open = side == Side::Limits && totals.leaves_open(side, resource);
            Some(totals.side(side).get(resource)).filter(|total| *total > 0 && !is_open)
        };
        self.items(Subject::Pod)
            .try_for_each(|item| item.check(total))
            .map_err(|invalid| invalid.under("containers[*]"))
    }

    /// Checks a claim's size. The error's field path starts inside the claim's spec.
    pub(crate) fn check_claim(&self, spec: &Value) -> Checked<()> {
        let stated = |side: Side, resource: &str| amount(resource, &spec["resources"][side.as_str()][resource]).ok();
        self.items(Subject::Claim).try_for_each(|item| item.check(stated))
    }
}
