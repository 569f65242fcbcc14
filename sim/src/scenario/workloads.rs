//! Generates the jobs and objects of each kind of workload.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use omega_cell::limits::{MAX_GANG, MAX_REPLICAS};
use omega_cell::{BORROW_LABEL, CellState, Draft, ESTIMATE_ANNOTATION, Invalid, Key, Name, Owner, Resources, Uid};
use serde_json::{Value, json};

use super::files::Files;
use super::setup::blame;
use super::spec::{Spec, Synthetic, Workload};
use super::values::{Draw, StatedTime, Stream, duration};
use crate::engine::{Commits, Edit, Input, Job, Pace, Usage};
use crate::objects;

const MAX_INPUTS: usize = 5_000_000;
const MAX_SLOWDOWN: f64 = 1000.0;
/// The pods of a job have an owner, by which `service` spreads them. The owner does not exist as an object, so its uid
/// is above all real ones.
const FIRST_OWNER: u64 = 1 << 62;

pub struct Source<'a> {
    pub spec: &'a Spec,
    /// The workload's index in the scenario.
    pub index: usize,
    pub files: &'a Files,
    pub cell: &'a CellState,
    pub seed: u64,
}

struct Maker<'a> {
    source: Source<'a>,
    workload: &'a Workload,
    inputs: &'a mut Vec<(Duration, Input)>,
    pod_spec: Value,
    is_gang: bool,
    usage: Option<Arc<Usage>>,
    pace: Option<Arc<Pace>>,
    /// The source of the jitter of a trace's arrivals.
    jitter: Stream,
}

/// A job as its workload describes it.
struct Arrival {
    id: Name,
    time: Duration,
    pod: Draft,
    pods: usize,
    run_time: Option<Duration>,
}

/// Returns whole seconds, rounded up and at least 1, as a pod states its limit.
fn whole_seconds(time: Duration) -> u64 {
    (time.as_secs_f64().ceil() as u64).max(1)
}

fn state_estimate(pod: &mut Draft, estimate: Option<Duration>) {
    if let Some(estimate) = estimate {
        pod.annotations = pod.annotations.with(ESTIMATE_ANNOTATION, &format!("{}s", whole_seconds(estimate)));
    }
}

pub fn add(inputs: &mut Vec<(Duration, Input)>, source: Source) -> Result<(), Invalid> {
    let (spec, workload) = (source.spec, &source.spec.workloads[source.index]);
    check_fields(workload)?;
    let name = workload.scheduler.as_ref().unwrap_or(&spec.schedulers[0].name);
    let scheduler = spec.schedulers.iter().find(|it| it.name == *name).ok_or_else(|| {
        let known = Vec::from_iter(spec.schedulers.iter().map(|it| it.name.as_str())).join(", ");
        Invalid::new(format!("there is no scheduler {name:?}"), format!("use one of {known}")).under("scheduler")
    })?;
    // The runtime of a live cell commits a job whole only if it is a gang.
    let is_gang = workload.gang.unwrap_or(workload.swf.is_some() || workload.csv.is_some())
        || (spec.plans_in_rounds(scheduler) && spec.commits == Commits::Gang);
    let mut pod_spec = json!({"schedulerName": name});
    if let Some(priority) = workload.priority {
        pod_spec["priority"] = json!(priority);
    }
    if let Some(selector) = &workload.node_selector {
        pod_spec["nodeSelector"] = json!(selector);
    }
    // Each pair of a seed and a workload gets a stream of its own, apart from those of synthetic jobs.
    let jitter = Stream(!(spec.workloads.len() as u64 * source.seed + source.index as u64));
    let (resume_cost, slowdowns) = (workload.resume_cost.map(|cost| cost.0), workload.slowdown_across.clone());
    let pace = (resume_cost.is_some() || slowdowns.is_some())
        .then(|| Arc::new(Pace { resume_cost, slowdowns: slowdowns.unwrap_or_default() }));
    let usage = workload.usage.map(Arc::new);
    let mut maker = Maker { source, workload, inputs, pod_spec, is_gang, usage, pace, jitter };
    match workload {
        Workload { synthetic: Some(synthetic), .. } => maker.synthetic(synthetic),
        Workload { csv: Some(path), .. } => maker.csv(path),
        Workload { swf: Some(path), .. } => maker.swf(path),
        Workload { openb: Some(path), .. } => maker.openb(path),
        Workload { alibaba: Some(path), .. } => maker.alibaba(path),
        Workload { manifests: Some(path), .. } => maker.manifests(path),
        _ => Ok(()),
    }
}

fn check_fields(it: &Workload) -> Result<(), Invalid> {
    let (is_trace, is_background) =
        (it.csv.is_some() || it.swf.is_some() || it.openb.is_some() || it.alibaba.is_some(), it.background.is_some());
    let paths = [&it.csv, &it.swf, &it.openb, &it.alibaba, &it.manifests].into_iter().flatten().count();
    if paths + usize::from(it.synthetic.is_some()) + usize::from(is_background) != 1 {
        let remedy = "give one of synthetic, background, csv, swf, openb, alibaba and manifests";
        return Err(Invalid::new("this workload is not of exactly one kind", remedy));
    }
    let makes_jobs = is_trace || it.synthetic.is_some();
    // Each field, and whether it is set although this kind of workload ignores it.
    let idle = [
        ("scheduler", it.scheduler.is_some() && !makes_jobs),
        ("priority", it.priority.is_some() && !makes_jobs),
        ("nodeSelector", it.node_selector.is_some() && !makes_jobs),
        ("gang", it.gang.is_some() && !makes_jobs),
        ("borrows", it.borrows.is_some() && !makes_jobs),
        ("usage", it.usage.is_some() && !makes_jobs),
        ("resumeCost", it.resume_cost.is_some() && !makes_jobs),
        ("slowdownAcross", it.slowdown_across.is_some() && !makes_jobs),
        ("timeScale", it.time_scale.is_some() && !is_trace),
        ("jitter", it.jitter.is_some() && !is_trace),
        ("namespace", it.namespace.is_some() && is_background),
        ("at", !it.at.0.is_zero() && is_background),
    ];
    if let Some((field, _)) = idle.iter().find(|(_, is_idle)| *is_idle) {
        return Err(Invalid::new("this has no effect on a workload of this kind", "leave it out").under(field));
    }
    if it.usage.is_some_and(|usage| !(0.0..=1.0).contains(&usage.noise)) {
        return Err(Invalid::new("this is not a part", "write 0 to 1").under("usage.noise"));
    }
    if it.slowdown_across.iter().flatten().any(|(_, factor)| !(1.0..=MAX_SLOWDOWN).contains(factor)) {
        let remedy = format!("give each node label a factor from 1 to {MAX_SLOWDOWN}");
        return Err(Invalid::new("this is no slowdown", remedy).under("slowdownAcross"));
    }
    if let Some(Synthetic { duration: None, limit, estimate, .. }) = &it.synthetic {
        let stated = [("synthetic.limit", limit), ("synthetic.estimate", estimate)];
        if let Some((field, _)) = stated.iter().find(|(_, time)| matches!(time, Some(StatedTime::Factor(_)))) {
            return Err(Invalid::new("there is no duration to multiply", "give one, or write a time").under(field));
        }
    }
    match it.time_scale {
        Some(..0.0) => Err(Invalid::new("time cannot run backwards", "write 0 or more").under("timeScale")),
        _ => Ok(()),
    }
}

impl Maker<'_> {
    fn key(&self, number: usize, default_namespace: &str) -> Key {
        let namespace = self.workload.namespace.as_deref().unwrap_or(default_namespace);
        Key::pod(namespace, format!("w{}-j{number}", self.source.index))
    }

    fn largest(&self, amount: fn(&Resources) -> u64) -> u64 {
        self.source.cell.nodes().iter().map(|node| amount(node.allocatable())).max().unwrap_or(0)
    }

    /// Returns when a job arrives that a trace has at `time`. The jitter is whole milliseconds, like the cell's clock.
    fn arrival_time(&mut self, time: Duration) -> Duration {
        let most_millis = self.workload.jitter.map_or(0.0, |jitter| jitter.0.as_millis() as f64);
        let jitter = Duration::from_millis(self.jitter.draw(Draw::Uniform(0.0, most_millis)).round() as u64);
        self.workload.time_scale.map_or(time, |scale| duration(time.as_secs_f64() * scale)) + jitter
    }

    /// Returns the spec of a pod with this limit, and how long the pod runs if it would need `run_time`. It ends at its
    /// limit, with no grace period.
    fn limited(&self, limit: Option<Duration>, run_time: Option<Duration>) -> (Value, Option<Duration>) {
        let (mut spec, limit) = (self.pod_spec.clone(), limit.map(whole_seconds));
        if let Some(seconds) = limit {
            (spec["activeDeadlineSeconds"], spec["terminationGracePeriodSeconds"]) = (json!(seconds), json!(0));
        }
        (spec, run_time.into_iter().chain(limit.map(Duration::from_secs)).min())
    }

    fn push(&mut self, Arrival { id, time, mut pod, pods, run_time }: Arrival) -> Result<(), Invalid> {
        if self.inputs.len() == MAX_INPUTS {
            return Err(Invalid::new(format!("there are more than {MAX_INPUTS} jobs"), "simulate a shorter time"));
        } else if pods as u64 > MAX_REPLICAS {
            return Err(Invalid::new(format!("a job has {pods} pods"), format!("keep each within {MAX_REPLICAS}")));
        } else if self.is_gang && pods > MAX_GANG {
            let problem = format!(
                "the job {}, which arrives after {time:?}, has {pods} pods and is to commit whole",
                pod.key.name
            );
            return Err(Invalid::new(problem, format!("a gang has up to {MAX_GANG}; commit incrementally")));
        }
        pod.owner =
            (pods > 1).then(|| Owner::new(Uid(FIRST_OWNER + self.inputs.len() as u64), "Job", pod.key.name.clone()));
        if self.workload.borrows == Some(true) {
            pod.labels = pod.labels.with(BORROW_LABEL, "true");
        }
        let pod = if self.is_gang { objects::as_gang(pod, pods) } else { pod };
        pod.check().map_err(|invalid| {
            let fields = [("namespace", "namespace"), ("nodeSelector", "nodeSelector"), ("priority", "priority")];
            let field = fields.iter().find(|(part, _)| invalid.field.contains(part));
            blame(invalid, field.map_or("synthetic.requests", |(_, field)| field))
        })?;
        if self.workload.borrows == Some(true) && self.source.cell.priority_for(&pod).is_err() {
            return Err(Invalid::new("production never borrows room", "lower the priority").under("borrows"));
        }
        if pods > 0 {
            let job = Job { id, pod, pods, duration: run_time, usage: self.usage.clone(), pace: self.pace.clone() };
            self.inputs.push((self.workload.at.0 + time, Input::Job(Box::new(job))));
        }
        Ok(())
    }

    fn synthetic(&mut self, synthetic: &Synthetic) -> Result<(), Invalid> {
        let Source { spec, index, seed, .. } = self.source;
        if synthetic.jobs.is_none() && spec.until.is_none() {
            return Err(Invalid::new("these jobs never end", "give their number in jobs, or the scenario an until")
                .under("synthetic"));
        }
        // Each pair of a seed and a synthetic workload gets a random stream of its own.
        let streams = |end: usize| spec.workloads[..end].iter().filter(|it| it.synthetic.is_some()).count() as u64;
        let mut stream = Stream(streams(spec.workloads.len()) * seed + streams(index));
        let pod_with = |key, spec| objects::pod(key, spec, synthetic.requests.clone().into());
        let unlimited = pod_with(self.key(0, "default"), self.pod_spec.clone());
        let mut seconds = 0.0;
        for number in 0..synthetic.jobs.unwrap_or(usize::MAX) {
            seconds += stream.draw(synthetic.gap);
            if spec.until.is_some_and(|until| self.workload.at.0 + duration(seconds) >= until.0) {
                break;
            }
            let pods = synthetic.pods.map_or(1.0, |pods| stream.draw(pods).ceil().max(1.0));
            let needed = synthetic.duration.map(|it| duration(stream.draw(it)));
            let [limit, estimate] = [synthetic.limit, synthetic.estimate].map(|it| it?.draw(&mut stream, needed));
            let (key, (spec, run_time)) = (self.key(number, "default"), self.limited(limit, needed));
            // Pods without a limit share one body.
            let mut pod = if limit.is_some() { pod_with(key.clone(), spec) } else { unlimited.clone() };
            state_estimate(&mut pod, estimate);
            pod.key = key;
            self.push(Arrival {
                id: pod.key.name.clone(),
                time: duration(seconds),
                pod,
                pods: pods as usize,
                run_time,
            })?;
        }
        Ok(())
    }

    fn csv(&mut self, path: &Path) -> Result<(), Invalid> {
        for (number, job) in self.source.files.csv[path].iter().enumerate() {
            let (mut spec, run_time) = self.limited(job.limit, job.duration);
            if let Some(priority) = job.priority {
                spec["priority"] = json!(priority);
            }
            let key = self.key(number, job.tenant.as_deref().unwrap_or("default"));
            let mut pod = objects::pod(key, spec, job.requests.clone());
            pod.labels = job.labels.clone();
            state_estimate(&mut pod, job.estimate);
            let (id, time) = (job.id.as_ref().unwrap_or(&pod.key.name).clone(), self.arrival_time(job.arrival));
            self.push(Arrival { id, time, pod, pods: job.pods, run_time })?;
        }
        Ok(())
    }

    /// Adds the jobs of an SWF log. Each job becomes the fewest equal pods that fit on the largest node, each user gets
    /// a namespace, the requested time is the limit, and no memory is requested.
    fn swf(&mut self, path: &Path) -> Result<(), Invalid> {
        // The whole CPUs of the largest node.
        let most = (self.largest(|it| it.cpu) / 1000).max(1);
        for (number, job) in self.source.files.swf[path].jobs.iter().enumerate() {
            let pods = job.processors.div_ceil(most);
            let key = self.key(number, &job.user.map_or("default".into(), |user| format!("user-{user}")));
            let requests = json!({"cpu": format!("{}m", job.processors * 1000 / pods)});
            let (spec, run_time) = self.limited(job.limit, Some(job.duration));
            let (pod, time) = (objects::pod(key, spec, requests), self.arrival_time(job.submitted));
            self.push(Arrival { id: job.number.to_string().into(), time, pod, pods: pods as usize, run_time })?;
        }
        Ok(())
    }

    fn openb(&mut self, path: &Path) -> Result<(), Invalid> {
        for (number, task) in self.source.files.openb[path].iter().enumerate() {
            let pod = task.pod(self.key(number, "default"), self.pod_spec.clone());
            let time = self.arrival_time(task.created.unwrap_or_default());
            self.push(Arrival { id: task.name.as_str().into(), time, pod, pods: 1, run_time: task.duration })?;
        }
        Ok(())
    }

    fn alibaba(&mut self, path: &Path) -> Result<(), Invalid> {
        let machine = self.largest(|it| it.memory) as f64;
        if machine == 0.0 {
            return Err(
                Invalid::new("this trace asks for parts of a machine's memory", "give the nodes some").under("alibaba")
            );
        }
        for (number, task) in self.source.files.alibaba[path].iter().enumerate() {
            let requests =
                json!({"cpu": format!("{}m", (task.cores * 1000.0).round()), "memory": (task.memory * machine) as u64});
            let pod = objects::pod(self.key(number, "default"), self.pod_spec.clone(), requests);
            let (id, time) = (number.to_string().into(), self.arrival_time(task.submitted));
            self.push(Arrival { id, time, pod, pods: task.instances, run_time: Some(task.duration) })?;
        }
        Ok(())
    }

    fn manifests(&mut self, path: &Path) -> Result<(), Invalid> {
        if self.source.spec.until.is_none() {
            return Err(Invalid::new("controllers may go on for ever", "give the scenario an until").under("manifests"));
        }
        let namespace = self.workload.namespace.as_deref().unwrap_or("default");
        let drafts = self.source.files.manifests[&(path.into(), namespace.into())].clone();
        self.inputs.push((self.workload.at.0, Input::Edit(Edit::Apply(drafts))));
        Ok(())
    }
}
