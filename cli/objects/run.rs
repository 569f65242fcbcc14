//! `omega run`.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use omega_api::json::object_to_json;
use omega_api::manifest;
use omega_api::model::{PodStatus, Terminated};
use omega_core::logs::LogOptions;
use omega_core::{Client, Draft, Group, Mirror, Object, Phase, Query, Rule, Selector, kind};
use serde_json::{Map, Value, json};
use tokio::signal::unix::{SignalKind, signal};

use super::logs::{self, await_pod, await_start, fake_node_of};
use super::report;
use super::selection::DEFAULT_NAMESPACE;
use crate::connect;
use crate::output::{self, Encoding};
use crate::usage::duration;

/// A shell reports a command that a signal ended with this number plus the signal's.
const SIGNAL_EXIT_BASE: u8 = 128;
/// Every agent gives its node this label.
const REAL_NODE: (&str, &str) = ("kubernetes.io/os", "linux");

#[derive(Args)]
pub struct Run {
    /// The pod's name
    name: String,
    /// The command and its arguments
    #[arg(last = true, value_name = "COMMAND", required_unless_present = "image")]
    words: Vec<String>,
    /// The namespace
    #[arg(short, long, default_value = DEFAULT_NAMESPACE)]
    namespace: String,
    /// The container image; without one, the command runs as a host process
    #[arg(long)]
    image: Option<String>,
    /// With an image, COMMAND replaces its entry point instead of being passed to it
    #[arg(long)]
    command: bool,
    /// The CPU limit, such as 500m or 2
    #[arg(long, value_name = "QUANTITY")]
    cpu: Option<String>,
    /// The memory limit, such as 64Mi
    #[arg(long, value_name = "QUANTITY")]
    memory: Option<String>,
    /// When to start the command again [default: Always, or Never with --attach]
    #[arg(long, value_name = "POLICY", value_parser = ["Always", "OnFailure", "Never"])]
    restart: Option<String>,
    /// An environment variable; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    env: Vec<(String, String)>,
    /// Labels, separated by commas [default: run=NAME]
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = pair, value_delimiter = ',')]
    labels: Vec<(String, String)>,
    /// Labels that its node must have [default: kubernetes.io/os=linux, which agents set, if any node has it]
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair, value_delimiter = ',')]
    node_selector: Vec<(String, String)>,
    /// The scheduler that places it [default: service]
    #[arg(long)]
    scheduler: Option<String>,
    /// Its priority class, as in `omega get priorityclasses`
    #[arg(long, value_name = "NAME")]
    priority_class: Option<String>,
    /// Print the pod's output, and exit with its code
    #[arg(long)]
    attach: bool,
    /// With --attach, delete the pod afterwards
    #[arg(long, requires = "attach")]
    rm: bool,
    /// With --attach, how long to wait for the pod to start
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = duration)]
    pod_running_timeout: Duration,
    /// Print the new pod in this form
    #[arg(short, long, value_name = "FORMAT", conflicts_with = "attach")]
    output: Option<Encoding>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write it as KEY=VALUE")
}

impl Run {
    pub async fn run(self, config: Option<&Path>) -> Result<ExitCode> {
        let mut draft = self.draft()?;
        let (client, key) = (connect(config).await?, draft.key.clone());
        // On a fake node the pod would show as running, and do nothing.
        if self.node_selector.is_empty() && has_real_nodes(&client).await? {
            let mut body = draft.body.to_value();
            body["spec"]["nodeSelector"] = json!({REAL_NODE.0: REAL_NODE.1});
            draft.body = body.into();
        }
        // Listening starts before the pod exists, so that no signal can slip past `--rm`.
        let interruption = self.rm.then(interruption).transpose()?;
        client.commit_group(Group::new().create(draft)).await.map_err(|error| match error {
            omega_core::Error::Refused(refusal) if refusal.rule() == Rule::Exists => {
                anyhow!("{}; delete it, or choose another name", refusal.message())
            }
            other => other.into(),
        })?;
        if !self.attach && self.output.is_none() {
            return report::print([(&key, "created")], None).map(|()| ExitCode::SUCCESS);
        }
        let pod = client.get(&key).await?.with_context(|| format!("{key} was deleted"))?;
        if let Some(encoding) = self.output {
            return output::print(encoding.encode(&object_to_json(&pod))).map(|()| ExitCode::SUCCESS);
        }
        let mut mirror = client.mirror().await?;
        let attached = self.attach(&client, &mut mirror, &pod);
        let Some(interruption) = interruption else { return attached.await };
        let outcome = tokio::select! {
            outcome = attached => outcome,
            code = interruption => Ok(code),
        };
        match client.commit_group(Group::new().delete(pod.uid())).await {
            Ok(_) | Err(omega_core::Error::Refused(_)) => outcome,
            Err(error) => Err(error).with_context(|| format!("cannot delete {key}")),
        }
    }

    /// Builds the pod. The flags become a manifest first, so that they get the same checks as a file.
    fn draft(&self) -> Result<Draft> {
        let read = manifest::read("", self.manifest().to_string().as_bytes(), &self.namespace).map_err(|error| {
            let line = |it: &manifest::Problem| format!("{}: {}; {}", flag_for(&it.field), it.problem, it.remedy);
            anyhow!(error.problems().iter().map(line).collect::<Vec<_>>().join("\n"))
        })?;
        read.warnings
            .iter()
            .for_each(|it| output::warning(format!("{}: {}; {}", flag_for(&it.field), it.problem, it.remedy)));
        read.documents.into_iter().next().map(|document| document.draft).context("the flags describe no pod")
    }

    fn manifest(&self) -> Value {
        let mut container = json!({"name": "main"});
        if let Some(image) = &self.image {
            container["image"] = json!(image);
        }
        if !self.words.is_empty() {
            container[if self.command || self.image.is_none() { "command" } else { "args" }] = json!(self.words);
        }
        for (resource, limit) in [("cpu", &self.cpu), ("memory", &self.memory)] {
            if let Some(limit) = limit {
                container["resources"]["limits"][resource] = json!(limit);
            }
        }
        if !self.env.is_empty() {
            container["env"] = self.env.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
        }
        let restart = self.restart.as_deref().unwrap_or(if self.attach { "Never" } else { "Always" });
        let mut spec = json!({"containers": [container], "restartPolicy": restart});
        if !self.node_selector.is_empty() {
            spec["nodeSelector"] = self.node_selector.iter().cloned().collect();
        }
        if let Some(scheduler) = &self.scheduler {
            spec["schedulerName"] = json!(scheduler);
        }
        if let Some(class) = &self.priority_class {
            spec["priorityClassName"] = json!(class);
        }
        let mut labels: Map<String, Value> =
            self.labels.iter().map(|(key, value)| (key.clone(), json!(value))).collect();
        if labels.is_empty() {
            labels.insert("run".into(), json!(self.name));
        }
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": self.name, "labels": labels}, "spec": spec})
    }

    async fn attach(&self, client: &Client, mirror: &mut Mirror, pod: &Object) -> Result<ExitCode> {
        let pod = await_start(client, mirror, pod, self.pod_running_timeout).await?;
        if let Some(node) = fake_node_of(client, &pod).await? {
            return Err(anyhow!("{} went to the fake node {node}, where nothing runs", pod.key()));
        }
        let mut options = LogOptions::default();
        options.follow = true;
        logs::copy(client, &pod, options).await?;
        let ended = await_pod(mirror, &pod, |pod| ending(pod).is_some()).await?;
        let ending = ending(&ended).unwrap_or_default();
        let code = ending.exit_code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1);
        if code != 0 {
            output::note(format!("{} ended with exit code {code}{}", pod.key(), ending.because()));
        }
        Ok(code.into())
    }
}

async fn has_real_nodes(client: &Client) -> Result<bool> {
    let selector: Selector = format!("{}={}", REAL_NODE.0, REAL_NODE.1).parse()?;
    Ok(!client.list(Query::kind(kind::NODE).selector(&selector)).await?.0.is_empty())
}

/// Returns how the pod's container last ended, once it has.
fn ending(pod: &Object) -> Option<Terminated> {
    let status = PodStatus::of(pod);
    let reported = status.container_statuses.first().and_then(|container| container.terminations().next()).cloned();
    let implied = Terminated { exit_code: Some((pod.phase() == Phase::Failed).into()), ..Terminated::default() };
    reported.or(pod.phase().is_finished().then_some(implied))
}

/// Completes with an exit code when the user asks this program to stop.
fn interruption() -> Result<impl Future<Output = ExitCode>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        let received = tokio::select! {
            _ = interrupt.recv() => SignalKind::interrupt(),
            _ = terminate.recv() => SignalKind::terminate(),
        };
        ExitCode::from(SIGNAL_EXIT_BASE + received.as_raw_value() as u8)
    })
}

/// Returns the argument that filled a field of the manifest.
fn flag_for(field: &str) -> &str {
    let flags = [
        ("metadata.labels", "--labels"),
        ("metadata.namespace", "--namespace"),
        ("metadata.name", "NAME"),
        (".nodeSelector", "--node-selector"),
        (".cpu", "--cpu"),
        (".memory", "--memory"),
        (".env", "--env"),
        (".schedulerName", "--scheduler"),
        (".priorityClassName", "--priority-class"),
    ];
    flags.into_iter().find(|(part, _)| field.contains(part)).map_or(field, |(_, flag)| flag)
}
