//! The node and pod lists of Alibaba's GPU trace of 2023.

use std::collections::BTreeSet;
use std::time::Duration;

use omega_cell::{Draft, Key, Labels, WHOLE_DEVICE};
use serde_json::{Value, json};

use super::Text;
use super::rows::{self, Row};
use crate::Result;
use crate::objects::{self, GPU, MODEL_LABEL};

const MAX_AMOUNT: u64 = 1 << 32;
const MAX_GPUS: u64 = 1024;
/// The trace does not limit the pods on a node.
const PODS_ON_A_NODE: u64 = 10_000;

pub struct Task {
    pub name: String,
    requests: Value,
    /// The GPU models that the task accepts. An empty list accepts any.
    models: Vec<String>,
    /// The share of each device that the task takes, in thousandths.
    pub gpu_share: u64,
    pub gpus: u64,
    pub created: Option<Duration>,
    /// How long the task ran, or `None` if it never ended.
    pub duration: Option<Duration>,
}

fn amounts(row: &Row) -> Result<Value> {
    let (cpu, memory) = (row.whole("cpu_milli", MAX_AMOUNT)?, row.whole("memory_mib", MAX_AMOUNT)?);
    Ok(json!({"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi")}))
}

/// Validates a row's object. The error points at `name_column` for a bad or repeated name, and at `other_column` for
/// anything else.
fn check(row: &Row, draft: &Draft, names: &mut BTreeSet<String>, [name_column, other_column]: [&str; 2]) -> Result<()> {
    if let Err(invalid) = draft.check() {
        let is_name = invalid.field.contains("name");
        return Err(row.error(if is_name { name_column } else { other_column }, invalid.problem, invalid.remedy));
    }
    match names.insert(draft.key.name.to_string()) {
        true => Ok(()),
        false => Err(row.error(name_column, "an earlier row has this name", "give each its own")),
    }
}

pub fn nodes(text: &Text) -> Result<Vec<Draft>> {
    let mut names = BTreeSet::new();
    rows::read(text, &["sn", "cpu_milli", "memory_mib", "gpu"], |row| {
        let mut allocatable = amounts(row)?;
        allocatable["pods"] = json!(PODS_ON_A_NODE);
        if let gpus @ 1.. = row.whole("gpu", MAX_GPUS)? {
            allocatable[GPU] = json!(gpus);
        }
        let model = Some((MODEL_LABEL, row.text("model"))).filter(|(_, model)| !model.is_empty());
        let node = objects::node(row.text("sn"), &Labels::from_iter(model), allocatable);
        check(row, &node, &mut names, ["sn", "model"]).map(|()| node)
    })
}

/// Reads a list of pods. Some lists have only the first five columns, and so no times.
pub fn tasks(text: &Text, needs_times: bool) -> Result<Vec<Task>> {
    let (mut names, columns) =
        (BTreeSet::new(), ["name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli", "creation_time"]);
    rows::read(text, &columns[..5 + usize::from(needs_times)], |row| {
        let (mut requests, devices) = (amounts(row)?, row.whole("num_gpu", MAX_GPUS)?);
        let share =
            if devices == 0 && row.text("gpu_milli").is_empty() { 0 } else { row.whole("gpu_milli", WHOLE_DEVICE)? };
        match (devices, share) {
            (0, _) => {}
            (1, 1..) | (_, WHOLE_DEVICE) => requests[GPU] = json!(format!("{}m", devices * share)),
            _ => {
                let remedy = "write 1 to 1000 for one GPU, and 1000 for several";
                return Err(row.error("gpu_milli", format!("{share} does not go with num_gpu {devices}"), remedy));
            }
        }
        let models = BTreeSet::from_iter(row.text("gpu_spec").split('|').map(str::trim).filter(|it| !it.is_empty()));
        for model in &models {
            let offered = objects::node("any", &Labels::from_iter([(MODEL_LABEL, *model)]), json!({}));
            offered.check().map_err(|invalid| row.error("gpu_spec", invalid.problem, invalid.remedy))?;
        }
        let (mut created, mut duration) = (None, None);
        if needs_times {
            created = Some(row.seconds("creation_time")?);
            let (start, end) =
                (row.optional_seconds("scheduled_time")?.or(created), row.optional_seconds("deletion_time")?);
            duration = end.zip(start).map(|(end, start)| end.saturating_sub(start));
        }
        let task = Task {
            name: row.text("name").into(),
            requests,
            models: models.into_iter().map(String::from).collect(),
            gpu_share: if devices == 0 { 0 } else { share },
            gpus: devices * share,
            created,
            duration,
        };
        check(row, &task.pod(Key::pod("default", &*task.name), json!({})), &mut names, ["name", "gpu_spec"])
            .map(|()| task)
    })
}

impl Task {
    pub fn pod(&self, key: Key, mut spec: Value) -> Draft {
        if !self.models.is_empty() {
            spec["affinity"] = objects::affinity_for(&self.models);
        }
        objects::pod(key, spec, self.requests.clone())
    }
}
