//! What a pod requests and is limited to, summed over its containers as Kubernetes does.

use serde_json::Value;

use crate::fields::{Checked, Invalid, each, field, quoted};
use crate::resources::amounts;
use crate::{Resources, format_quantity};

/// The resources that every pod must state if a quota bounds them. Such a quota would be worthless otherwise, so a pod
/// that does not is refused.
const MUST_BE_STATED: [&str; 2] = ["cpu", "memory"];

/// The two maps under `resources`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Side {
    Requests,
    Limits,
}

impl Side {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Side::Requests => "requests",
            Side::Limits => "limits",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct PodResources {
    pub(crate) requests: Resources,
    pub(crate) limits: Resources,
    /// The requests and limits of [`MUST_BE_STATED`] that some container leaves open.
    unstated: Vec<(Side, &'static str)>,
}

impl PodResources {
    pub(crate) fn read(spec: &Value) -> Checked<PodResources> {
        let containers = Containers::read(spec)?;
        let own = field(spec, "resources", Declared::read)?;
        let mut requests = containers.sum(Declared::effective_requests);
        for &(resource, limit) in &own.limits {
            if requests.get(resource) == 0 {
                requests.set(resource, limit);
            }
        }
        for &(resource, request) in &own.requests {
            if request < requests.get(resource) {
                let remedy = format!("ask for at least {}", format_quantity(resource, requests.get(resource)));
                return Err(Invalid::new("is less than the containers ask for together", remedy)
                    .under(resource)
                    .under("resources.requests"));
            }
            requests.set(resource, request);
        }
        let mut limits = containers.sum(|container| container.limits.iter().copied().collect());
        limits.raise_to(&own.limits.iter().copied().collect());
        // A device or a huge page is never shared, so its request is its limit.
        limits.raise_to(&requests.iter().filter(|(it, _)| it.contains('/') || it.starts_with("hugepages-")).collect());

        let mut unstated = Vec::new();
        for side in [Side::Requests, Side::Limits] {
            let is_stated = |resource: &str| {
                let by_all = own.states(side, resource) || containers.all().all(|it| it.states(side, resource));
                by_all && (side == Side::Limits || requests.get(resource) > 0)
            };
            unstated.extend(MUST_BE_STATED.into_iter().filter(|it| !is_stated(it)).map(|resource| (side, resource)));
        }

        let overhead: Resources = field(spec, "overhead", pod_amounts)?.into_iter().collect();
        requests.add(&overhead);
        limits.add(&overhead.iter().filter(|(resource, _)| limits.get(resource) > 0).collect());
        requests.pods = 1;
        Ok(PodResources { requests, limits, unstated })
    }

    pub(crate) fn side(&self, side: Side) -> &Resources {
        match side {
            Side::Requests => &self.requests,
            Side::Limits => &self.limits,
        }
    }

    /// Whether the pod could use more of `resource` than a quota on this side would count.
    pub(crate) fn leaves_open(&self, side: Side, resource: &str) -> bool {
        self.unstated.contains(&(side, resource))
    }

    /// Whether the pod has Kubernetes' class of service `BestEffort`.
    pub(crate) fn is_best_effort(&self) -> bool {
        MUST_BE_STATED.iter().all(|resource| self.requests.get(resource) == 0 && self.limits.get(resource) == 0)
    }
}

struct Containers<'a> {
    main: Vec<Declared<'a>>,
    init: Vec<InitContainer<'a>>,
}

struct InitContainer<'a> {
    declared: Declared<'a>,
    is_sidecar: bool,
}

impl<'a> Containers<'a> {
    fn read(spec: &'a Value) -> Checked<Containers<'a>> {
        let main = each(spec, "containers", Declared::of_container)?;
        if main.is_empty() {
            return Err(Invalid::new("has no container", "add at least one").under("containers"));
        }
        let init = each(spec, "initContainers", |init| {
            Ok(InitContainer { declared: Declared::of_container(init)?, is_sidecar: init["restartPolicy"] == "Always" })
        })?;
        Ok(Containers { main, init })
    }

    fn all(&self) -> impl Iterator<Item = &Declared<'a>> {
        self.main.iter().chain(self.init.iter().map(|init| &init.declared))
    }

    /// Returns the most that the containers need at one time. Init containers run one at a time, each beside the
    /// sidecars that started before it.
    fn sum(&self, amounts_of: impl Fn(&Declared<'a>) -> Resources) -> Resources {
        let (mut total, mut init_peak) = (Resources::default(), Resources::default());
        for init in &self.init {
            let mut amounts = amounts_of(&init.declared);
            if init.is_sidecar {
                total.add(&amounts);
            } else {
                amounts.add(&total);
                init_peak.raise_to(&amounts);
            }
        }
        self.main.iter().for_each(|container| total.add(&amounts_of(container)));
        total.raise_to(&init_peak);
        total
    }
}

/// The `resources` of a container or a pod, as written.
pub(crate) struct Declared<'a> {
    requests: Vec<(&'a str, u64)>,
    limits: Vec<(&'a str, u64)>,
}

impl<'a> Declared<'a> {
    pub(crate) fn of_container(container: &'a Value) -> Checked<Declared<'a>> {
        field(container, "resources", Declared::read)
    }

    fn read(resources: &'a Value) -> Checked<Declared<'a>> {
        let requests = field(resources, "requests", pod_amounts)?;
        let limits = field(resources, "limits", pod_amounts)?;
        for &(resource, limit) in &limits {
            if requests.iter().any(|&(requested, request)| requested == resource && request > limit) {
                let problem = format!("is more than the limit of {}", format_quantity(resource, limit));
                return Err(Invalid::new(problem, "lower the request or raise the limit")
                    .under(resource)
                    .under("requests"));
            }
        }
        Ok(Declared { requests, limits })
    }

    /// Returns the request for `resource`. A limit without a request sets the request.
    pub(crate) fn request(&self, resource: &str) -> Option<u64> {
        amount_of(&self.requests, resource).or(self.limit(resource))
    }

    pub(crate) fn limit(&self, resource: &str) -> Option<u64> {
        amount_of(&self.limits, resource)
    }

    fn effective_requests(&self) -> Resources {
        self.limits.iter().chain(&self.requests).copied().collect()
    }

    /// Whether it states this request or limit. A limit of zero limits nothing.
    fn states(&self, side: Side, resource: &str) -> bool {
        match side {
            Side::Requests => self.request(resource).is_some(),
            Side::Limits => self.limit(resource).is_some_and(|limit| limit > 0),
        }
    }
}

fn amount_of(amounts: &[(&str, u64)], resource: &str) -> Option<u64> {
    amounts.iter().find(|(name, _)| *name == resource).map(|(_, amount)| *amount)
}

/// Whether a container can ask for a resource of this name.
pub(crate) fn is_pod_resource(name: &str) -> bool {
    matches!(name, "cpu" | "memory" | "ephemeral-storage") || name.starts_with("hugepages-") || name.contains('/')
}

/// Reads a pod's map of quantities. A misspelt resource would leave its pod waiting for ever, so only the standard ones
/// may lack a prefix.
pub(crate) fn pod_amounts(map: &Value) -> Checked<Vec<(&str, u64)>> {
    let amounts = amounts(map)?;
    match amounts.iter().find(|(name, _)| !is_pod_resource(name)) {
        None => Ok(amounts),
        Some((name, _)) => Err(Invalid::new(
            format!("{} is not a resource", quoted(name)),
            "write cpu, memory, ephemeral-storage, hugepages-SIZE, or a name with a prefix such as nvidia.com/gpu",
        )
        .under(name)),
    }
}
