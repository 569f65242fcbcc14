//! The rules for pods and workloads that span several fields. Every object here has passed its schema.

use foldhash::HashSet;
use omega_cell::limits::{MAX_GANG, MAX_INDEXED_PARALLELISM, MAX_LABEL_BYTES};
use omega_cell::{Draft, Invalid, Key, Labels, Selector, check_pod_spec, kind};
use serde_json::{Value, json};

use super::message::quoted;
use super::{labels, rollout, scheduling};
use crate::Schedule;
use crate::job::Policies;
use crate::kinds::{self, CRON_JOB, JOB, REPLICATION_CONTROLLER, STATEFUL_SET};
use crate::model::{
    CompletionMode, ContainerSpec, CronJobSpec, EnvVar, JobSpec, ObjectTemplate, PodSpec, ReplicatedSpec, RestartPolicy,
};
use crate::usage_curve::UsageCurve;
use crate::workload::{AFTER_ANNOTATION, GANG_ANNOTATION, apply_max_exec_time, is_gang_job, predecessor_names};

/// The longest name of a CronJob. As in Kubernetes, it leaves room in a label for what the controller adds.
const MAX_STEM_BYTES: usize = 52;

/// A ReplicationController, and a workload of a removed API version, selects its template's labels by default.
pub(super) fn default_selector(kind: &str, is_removed_version: bool, object: &mut Value) {
    let spec = &object["spec"];
    let template_labels = &spec["template"]["metadata"]["labels"];
    if spec["selector"].as_object().is_some_and(|selector| !selector.is_empty()) || template_labels.is_null() {
        return;
    }
    object["spec"]["selector"] = match kind {
        REPLICATION_CONTROLLER => template_labels.clone(),
        _ if is_removed_version => json!({"matchLabels": template_labels}),
        _ => return,
    };
}

/// Writes the limit in a pod's label into its spec. The controllers do the same for the pods that they make.
pub(super) fn default_limit(kind: &str, object: &mut Value) {
    if kind == kind::POD {
        let labels = labels(&object["metadata"]["labels"]);
        object.get_mut("spec").into_iter().for_each(|spec| apply_max_exec_time(spec, &labels));
    }
}

/// Returns every fault found, with paths from the object's root.
pub(super) fn check(kind: &str, object: &Value) -> Vec<Invalid> {
    let spec = || object["spec"].clone();
    let [own_labels, annotations] = ["labels", "annotations"].map(|field| labels(&object["metadata"][field]));
    let (in_spec, in_metadata) = match kind {
        // `Draft::check` does the rest for a pod.
        kind::POD => {
            (containers(&PodSpec::from_json(&object["spec"])), scheduling::check_pod(&own_labels, &annotations))
        }
        kind::POD_GROUP => (Vec::new(), scheduling::check_repair_timeout(&annotations)),
        kind::TOPOLOGY => (Vec::from_iter(scheduling::check_topology(&object["spec"]).err()), Ok(())),
        JOB => {
            let spec = JobSpec::from_json(spec());
            (job(&spec), job_metadata(&own_labels, &annotations, &spec))
        }
        CRON_JOB => (cron_job(&CronJobSpec::from_json(spec())), name_within(object, MAX_STEM_BYTES)),
        STATEFUL_SET => {
            (replicated(kind, &ReplicatedSpec::from_json(spec())), name_within(object, MAX_LABEL_BYTES - "-0".len()))
        }
        _ if kinds::is_workload(kind) => (replicated(kind, &ReplicatedSpec::from_json(spec())), Ok(())),
        _ => return Vec::new(),
    };
    under("spec", in_spec).into_iter().chain(in_metadata.err()).collect()
}

fn name_within(object: &Value, max_bytes: usize) -> Result<(), Invalid> {
    if object["metadata"]["name"].as_str().is_some_and(|name| name.len() > max_bytes) {
        let remedy = format!("use up to {max_bytes} characters");
        return Err(Invalid::new("is too long to name what it makes after it", remedy).under("metadata.name"));
    }
    Ok(())
}

fn cron_job(spec: &CronJobSpec) -> Vec<Invalid> {
    let job_spec = JobSpec::from_json(spec.job_template.spec_json().clone());
    let mut faults = under("spec", job(&job_spec));
    faults.extend(job_metadata(&spec.job_template.labels(), &spec.job_template.annotations(), &job_spec).err());
    let schedule = Schedule::new(&spec.schedule, spec.time_zone.as_deref());
    under("jobTemplate", faults).into_iter().chain(schedule.err()).collect()
}

fn job_metadata(labels: &Labels, annotations: &Labels, spec: &JobSpec) -> Result<(), Invalid> {
    scheduling::check_job(labels, annotations)?;
    let at = |name: &str, invalid: Invalid| Err(invalid.under(name).under("metadata.annotations"));
    for name in predecessor_names(annotations.get(AFTER_ANNOTATION).unwrap_or_default()) {
        if Draft::new(Key::new("Job", "default", name), Value::Null).check().is_err() {
            let problem = format!("{} is not the name of a Job", quoted(name));
            return at(AFTER_ANNOTATION, Invalid::new(problem, "write names from this namespace, like build,test"));
        }
    }
    let width = spec.parallelism().min(spec.completions.unwrap_or(u64::MAX));
    let is_gang = is_gang_job(annotations, &spec.template.annotations());
    match annotations.get(GANG_ANNOTATION) {
        Some("false") if is_gang => {
            at(GANG_ANNOTATION, Invalid::new("pods that ask for a topology are a gang", "remove this, or the topology"))
        }
        _ if is_gang && width > MAX_GANG as u64 => {
            at(GANG_ANNOTATION, Invalid::new(format!("a gang has at most {MAX_GANG} pods"), "lower the parallelism"))
        }
        None | Some("true" | "false") => Ok(()),
        Some(other) => {
            let problem = format!("{} is neither true nor false", quoted(other));
            at(GANG_ANNOTATION, Invalid::new(problem, "write \"true\"; the gang is as large as the parallelism"))
        }
    }
}

fn job(spec: &JobSpec) -> Vec<Invalid> {
    let mut faults = template(&spec.template);
    if spec.template.restart_policy() == RestartPolicy::Always {
        let problem = "a Job's pods must be able to finish, and the default is Always";
        faults.push(Invalid::new(problem, "set it to Never or OnFailure").under("spec.restartPolicy"));
    }
    let mut faults = under("template", faults);
    if spec.completion_mode == CompletionMode::Indexed {
        if spec.completions().is_none() {
            faults.push(
                Invalid::new("an indexed Job needs this field", "say how many indexes there are").under("completions"),
            );
        }
        if spec.parallelism() > MAX_INDEXED_PARALLELISM {
            let remedy = format!("use up to {MAX_INDEXED_PARALLELISM}");
            faults.push(Invalid::new("is past the limit for an indexed Job", remedy).under("parallelism"));
        }
    }
    faults.extend(Policies::read(spec).err());
    faults.extend(managed_by(spec.managed_by.as_deref()).err().map(|invalid| invalid.under("managedBy")));
    // Other faults come first, since a Job that was copied from a Deployment has a selector among them.
    if faults.is_empty() {
        faults.extend(job_selector(&spec.selector).err().map(|invalid| invalid.under("selector")));
    }
    faults
}

/// Checks the name of the controller that runs the Job, such as `kueue.x-k8s.io/multikueue`.
fn managed_by(controller: Option<&str>) -> Result<(), Invalid> {
    let Some(controller) = controller else { return Ok(()) };
    let (domain, path) = controller.split_once('/').unwrap_or_default();
    let is_path_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~%!$&'()*+,;=:".contains(&byte);
    let is_path = !path.is_empty() && path.bytes().all(is_path_byte);
    if controller.len() <= MAX_LABEL_BYTES && is_path && domain.split('.').all(is_container_name) {
        return Ok(());
    }
    let remedy =
        format!("write a domain and a path in up to {MAX_LABEL_BYTES} characters, like example.com/my-controller");
    Err(Invalid::new(format!("{} does not name a controller", quoted(controller)), remedy))
}

/// As in Kubernetes, a Job cannot have a selector of its author's without `manualSelector`, and that is refused.
fn job_selector(selector: &Value) -> Result<(), Invalid> {
    if Selector::from_value(selector)?.is_empty() {
        return Ok(());
    }
    Err(Invalid::new("a Job finds the pods that it has created without a selector", "remove it"))
}

fn replicated(kind: &str, spec: &ReplicatedSpec) -> Vec<Invalid> {
    let mut faults = under("template", template(&spec.template));
    faults.extend(rollout::check(kind, spec).err());
    faults.extend(claim_templates(spec));
    if spec.template.restart_policy() != RestartPolicy::Always {
        let remedy = "set it to Always, or use a Job for work that ends";
        faults.push(Invalid::new("this kind keeps its pods running", remedy).under("template.spec.restartPolicy"));
    }
    let selector_fault = match spec.selector(kind) {
        Err(invalid) => invalid,
        Ok(selector) if selector.is_empty() => {
            Invalid::new("this field is missing or empty", "give the template labels, and select them here")
        }
        Ok(selector) if !selector.matches(&spec.template.labels()) => Invalid::new(
            "it does not match the template's labels",
            "put the same labels here and in spec.template.metadata.labels",
        ),
        Ok(_) => return faults,
    };
    faults.push(selector_fault.under("selector"));
    faults
}

fn claim_templates(spec: &ReplicatedSpec) -> Vec<Invalid> {
    let mut names = HashSet::default();
    let mut faults = Vec::new();
    for (index, template) in spec.volume_claim_templates.iter().enumerate() {
        let name = template.name();
        let mut claim = Draft::new(Key::new(kind::VOLUME_CLAIM, "default", name), Value::Null);
        claim.labels = template.labels();
        claim.annotations = template.annotations();
        let fault = if names.insert(name) {
            claim.check().err()
        } else {
            Some(Invalid::new(format!("two templates are named {}", quoted(name)), "rename one").under("metadata.name"))
        };
        faults.extend(fault.map(|invalid| invalid.under(&format!("volumeClaimTemplates[{index}]"))));
    }
    faults
}

/// Checks a pod template now. Otherwise only the controller would learn of its faults, when it makes the first pod.
fn template(template: &ObjectTemplate) -> Vec<Invalid> {
    let mut faults = under("spec", containers(&template.pod_spec()));
    faults.extend(check_pod_spec(template.spec_json()).err().map(|invalid| invalid.under("spec")));

    let mut envelope = Draft::new(Key::new("PodTemplate", "default", "template"), Value::Null);
    envelope.labels = template.labels();
    envelope.annotations = template.annotations();
    faults.extend(envelope.check().and_then(|()| scheduling::check_pod(&envelope.labels, &envelope.annotations)).err());
    faults.extend(UsageCurve::check(&envelope.annotations).err().map(|invalid| invalid.under("metadata.annotations")));

    if let Some(node) = template.node_name() {
        let name_fault = Draft::new(Key::node(node), Value::Null).check().err();
        faults.extend(name_fault.map(|invalid| Invalid::new(invalid.problem, invalid.remedy).under("spec.nodeName")));
    }
    faults
}

fn containers(spec: &PodSpec) -> Vec<Invalid> {
    let mut names = HashSet::default();
    let mut faults = Vec::new();
    for (list, containers) in [("initContainers", &spec.init_containers), ("containers", &spec.containers)] {
        for (index, each) in containers.iter().enumerate() {
            let name = each.name.as_str();
            let fault = if names.insert(name) {
                container(each).err()
            } else {
                Some(Invalid::new(format!("two containers are named {}", quoted(name)), "rename one").under("name"))
            };
            faults.extend(fault.map(|invalid| invalid.under(&format!("{list}[{index}]"))));
        }
    }
    faults
}

fn container(container: &ContainerSpec) -> Result<(), Invalid> {
    let name = &container.name;
    if !is_container_name(name) {
        let remedy = "use up to 63 lower-case letters, digits and '-', with a letter or digit at each end";
        return Err(Invalid::new(format!("{} is not a valid name", quoted(name)), remedy).under("name"));
    }
    if container.is_host_process() && container.command.first().is_none_or(String::is_empty) {
        let remedy = "add an image, or a command to run as a host process";
        return Err(Invalid::new("this container has neither image nor command", remedy));
    }
    container
        .env
        .iter()
        .enumerate()
        .try_for_each(|(index, each)| variable(each).map_err(|invalid| invalid.under(&format!("env[{index}]"))))
}

fn variable(variable: &EnvVar) -> Result<(), Invalid> {
    let name = &variable.name;
    if name.is_empty() || name.contains(|character: char| character == '=' || character.is_control()) {
        let problem = format!("{} is not a variable's name", quoted(name));
        return Err(Invalid::new(problem, "give the name here and the value under value:").under("name"));
    }
    if !variable.value.is_empty() && variable.value_from.is_some() {
        return Err(Invalid::new("this variable has a value already", "keep value or valueFrom").under("valueFrom"));
    }
    Ok(())
}

fn is_container_name(name: &str) -> bool {
    (1..=MAX_LABEL_BYTES).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
        && name.trim_matches('-') == name
}

fn under(parent: &str, faults: Vec<Invalid>) -> Vec<Invalid> {
    faults.into_iter().map(|invalid| invalid.under(parent)).collect()
}
