//! All that is known of why one pod is where it is, as facts or as JSON.

use omega_api::json::refusal_to_json;
use omega_api::model::PodStatus;
use omega_api::text::{age, counted, devices};
use omega_core::{
    CellState, Client, JournalQuery, Key, Object, Placement, Result, Revision, Stamp, Standing, Timestamp, format_time,
};
use serde_json::{Value, json};

use super::{Fact, health, status, waiting, written};
use crate::why::pod_history_until;
use crate::why::{Explainer, History, NodeVerdict, Rejection, Waiting, node_verdicts};

const MAX_VICTIMS_SHOWN: usize = 10;

/// The sources from which a pod's [`Story`] is assembled.
pub struct Inquiry<'a> {
    client: &'a Client,
    cell: &'a CellState,
    explainer: Explainer<'a>,
    pub schedulers: Vec<Standing>,
    /// Whether a waiting pod's story has every cause on every node.
    pub all_nodes: bool,
    /// For a past cell, the last revision of the journal to read.
    pub last: Option<Revision>,
}

impl<'a> Inquiry<'a> {
    pub fn new(client: &'a Client, cell: &'a CellState) -> Inquiry<'a> {
        Inquiry { client, cell, explainer: Explainer::new(cell), schedulers: Vec::new(), all_nodes: false, last: None }
    }

    pub async fn story(&mut self, key: &Key) -> Result<Story> {
        let live = self.cell.get(key).and_then(|pod| self.cell.pod(pod.uid()));
        let history = pod_history_until(self.client, key, live.as_ref().map(|pod| pod.uid()), self.last).await?;
        let pod = live.as_deref().or(history.removed.as_ref().map(|(pod, _)| pod)).cloned();
        let mut horizon = None;
        if !history.is_complete {
            let oldest = self.client.journal(JournalQuery::default().limit(1)).await?.next().await?;
            horizon = oldest.map(|entry| entry.stamp().clone()).filter(|stamp| stamp.revision().0 > 1);
        }
        let waiting = live.as_ref().and_then(|pod| self.explainer.waiting(pod.uid()));
        let wants_nodes = self.all_nodes && waiting.is_some();
        let nodes = live.as_ref().filter(|_| wants_nodes).map(|pod| node_verdicts(self.cell, pod));
        let is_its_own = |it: &&Standing| live.as_ref().is_some_and(|pod| it.name == pod.template().scheduler());
        let scheduler = self.schedulers.iter().find(is_its_own).filter(|_| waiting.is_some()).cloned();
        Ok(Story { key: key.clone(), pod, history, horizon, waiting, nodes, scheduler })
    }
}

/// One pod's history and, if it waits, the reasons.
pub struct Story {
    pub key: Key,
    /// The pod as it is, or as it was last. `None` if its creation was only ever refused.
    pub pod: Option<Object>,
    pub history: History,
    /// The journal's oldest transaction, if the pod's history goes back further.
    pub horizon: Option<Stamp>,
    pub waiting: Option<Waiting>,
    pub nodes: Option<Vec<NodeVerdict>>,
    /// The scheduler that the pod waits for.
    pub scheduler: Option<Standing>,
}

/// The order to stop or, for a pod that went at once, its deletion.
struct Ending<'a> {
    reason: &'static str,
    beneficiary: Option<&'a Key>,
    stamp: &'a Stamp,
}

fn stamp_to_json(stamp: &Stamp) -> Value {
    json!({"author": stamp.author().name, "revision": stamp.revision(), "time": format_time(stamp.time())})
}

impl Story {
    /// Whether neither the cell nor the journal knows of such a pod.
    pub fn is_empty(&self) -> bool {
        self.pod.is_none() && self.history.refused == 0
    }

    fn placement(&self) -> Option<&Placement> {
        self.pod.as_ref()?.placement()
    }

    fn removed(&self) -> Option<&Stamp> {
        self.history.removed.as_ref().map(|(_, stamp)| stamp)
    }

    fn ending(&self) -> Option<Ending<'_>> {
        let stop = self.pod.as_ref()?.stop();
        let told = stop.map(|it| Ending {
            reason: it.reason.as_str(),
            beneficiary: it.beneficiary.as_ref(),
            stamp: &it.stamp,
        });
        told.or(self.removed().map(|stamp| Ending { reason: "deleted", beneficiary: None, stamp }))
    }

    /// Returns the pod's state as a word for programs, and as words that follow the pod's name.
    fn state(&self, now: Timestamp) -> (&'static str, String) {
        let Some(pod) = &self.pod else { return ("Refused", "does not exist: its creation was refused".into()) };
        let node = self.placement().map(|placement| format!(" on {}", placement.node_name)).unwrap_or_default();
        if let Some(Ending { reason, beneficiary, .. }) = self.ending() {
            let end = if self.removed().is_some() { "is gone" } else { "has yet to go" };
            let for_whom = beneficiary.map(|pod| format!(" for {pod}")).unwrap_or_default();
            return match reason {
                "deleted" => ("Deleted", format!("was deleted{node}, and {end}")),
                _ => ("Evicted", format!("was evicted{node} ({reason}{for_whom}), and {end}")),
            };
        }
        match &self.waiting {
            Some(_) => ("Waiting", format!("has waited for a node for {}", age(now.since(pod.created().time())))),
            None => {
                let state = if pod.phase().is_finished() { "Finished" } else { "Placed" };
                (state, format!("is {}{node}", status::pod_word(pod, &PodStatus::of(pod))))
            }
        }
    }

    pub fn headline(&self, now: Timestamp) -> String {
        format!("{} {}", self.key, self.state(now).1)
    }

    /// Returns the labelled facts, some of which may have no lines.
    pub fn facts(&self) -> Vec<Fact> {
        let mut facts = Vec::new();
        if let Some((waiting, pod)) = self.waiting.as_ref().zip(self.pod.as_ref()) {
            facts = waiting::facts(waiting, pod.template().scheduler());
        }
        // The reasons for waiting already say if the scheduler is absent or paused.
        if let Some(scheduler) = self.scheduler.as_ref().filter(|it| !it.is_paused && !it.instances.is_empty()) {
            let problems = health::problems(scheduler).into_iter();
            facts.push(("Scheduler", problems.map(|problem| format!("{} {problem}", scheduler.name)).collect()));
        }
        if let Some(Ending { reason, stamp, .. }) = self.ending() {
            let label = if reason == "deleted" { "Deleted" } else { "Evicted" };
            facts.push((label, vec![format!("{}; see `omega txn show {}`", written(stamp), stamp.revision())]));
        }
        facts.extend(self.placement().into_iter().flat_map(|placement| self.placement_facts(placement)));
        let History { rejections, refused, .. } = &self.history;
        let earlier = Some(*refused as usize - rejections.len()).filter(|earlier| *earlier > 0);
        let earlier = earlier.map(|count| format!("{} before these:", counted(count, "time")));
        let line = |it: &Rejection| {
            format!("{} at revision {}, by rule {}", it.stamp.author(), it.stamp.revision(), it.refusal)
        };
        facts.push(("Refused", earlier.into_iter().chain(rejections.iter().map(line)).collect()));
        if let Some(oldest) = &self.horizon {
            let start = format!("revision {} ({})", oldest.revision(), format_time(oldest.time()));
            facts
                .push(("Journal", vec![format!("no longer reaches back to the pod's creation; it starts at {start}")]));
        }
        facts
    }

    fn placement_facts(&self, placement: &Placement) -> [Fact; 5] {
        let History { planned_on, scores, evicted, .. } = &self.history;
        let more = Some(evicted.len().saturating_sub(MAX_VICTIMS_SHOWN)).filter(|more| *more > 0);
        let victims = evicted.iter().take(MAX_VICTIMS_SHOWN).map(Key::to_string);
        [
            ("Placed", vec![format!("on {} {}", placement.node_name, written(&placement.stamp))]),
            ("Planned on", Vec::from_iter(planned_on.map(|revision| format!("revision {revision}")))),
            ("Scores", Vec::from_iter(super::scores(scores.iter().map(|(name, score)| (name.as_str(), *score))))),
            ("Devices", Vec::from_iter(devices(&placement.devices))),
            ("Preempted", victims.chain(more.map(|more| format!("and {more} more"))).collect()),
        ]
    }

    /// Adds the story to `fields`, and returns them.
    pub fn to_json(&self, mut fields: Value, now: Timestamp) -> Value {
        let ((state, words), history) = (self.state(now), &self.history);
        fields["state"] = json!(state);
        fields["summary"] = json!(self.waiting.as_ref().map_or(words, Waiting::to_string));
        if let Some(waiting) = &self.waiting {
            fields["waiting"] = json!(waiting);
        }
        if let Some(nodes) = &self.nodes {
            fields["nodes"] = json!(nodes);
        }
        if let Some(it) = &self.scheduler {
            fields["scheduler"] = json!({"name": it.name, "state": health::word(it), "problems": health::problems(it)});
        }
        if let Some(placement) = self.placement() {
            let mut placed = stamp_to_json(&placement.stamp);
            (placed["node"], placed["devices"]) = (json!(placement.node_name), json!(placement.devices));
            (placed["plannedOn"], placed["evicted"]) = (json!(history.planned_on), json!(history.evicted));
            placed["scores"] = history.scores.iter().cloned().collect();
            fields["placement"] = placed;
        }
        if let Some(Ending { reason, beneficiary, stamp }) = self.ending() {
            fields["stop"] = stamp_to_json(stamp);
            (fields["stop"]["reason"], fields["stop"]["beneficiary"]) = (json!(reason), json!(beneficiary));
        }
        if let Some(stamp) = self.removed() {
            fields["removed"] = stamp_to_json(stamp);
        }
        let rejection = |Rejection { stamp, refusal, .. }: &Rejection| {
            let mut fields = stamp_to_json(stamp);
            fields["refusal"] = refusal_to_json(refusal);
            fields
        };
        fields["refused"] = json!(history.refused);
        fields["refusals"] = history.rejections.iter().map(rejection).collect();
        fields["journalReachesBack"] = json!(self.horizon.is_none());
        fields
    }
}
