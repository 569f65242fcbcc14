//! All that is known of why one pod is where it is, as a page or as JSON.

use omega_client::why::{History, NodeVerdict, Rejection, Waiting};
use omega_client::{Key, Object, Placement, Stamp, Standing, format_time, refusal_to_json};
use serde_json::{Value, json};

use super::waiting;
use crate::objects::{report, status};
use crate::output::Sheet;
use crate::output::text::{self, age, counted, written};
use crate::scheduler::health;

const MAX_VICTIMS_SHOWN: usize = 10;

pub struct Story {
    pub key: Key,
    /// As it is, or as it was last. `None` if it was only ever refused.
    pub pod: Option<Object>,
    pub history: History,
    /// The journal's oldest transaction, if the pod's history goes back further.
    pub horizon: Option<Stamp>,
    pub waiting: Option<Waiting>,
    pub nodes: Option<Vec<NodeVerdict>>,
    /// The one that it waits for.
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

    /// A word for programs, and words that follow the pod's name.
    fn state(&self) -> (&'static str, String) {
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
            Some(_) => (
                "Waiting",
                format!("has waited for a node for {}", age(omega_client::now().since(pod.created().time()))),
            ),
            None => {
                let state = if pod.phase().is_finished() { "Finished" } else { "Placed" };
                (state, format!("is {}{node}", status::pod_word(pod, &pod.status().to_value())))
            }
        }
    }

    pub fn text(&self) -> String {
        let mut sheet = Sheet::default();
        sheet.line(format!("{} {}", self.key, self.state().1));
        if let Some((waiting, pod)) = self.waiting.as_ref().zip(self.pod.as_ref()) {
            waiting::facts(&mut sheet, waiting, pod.template().scheduler());
        }
        // That it is absent or paused has been said.
        if let Some(scheduler) = self.scheduler.as_ref().filter(|it| !it.is_paused && !it.instances.is_empty()) {
            let problems = health::problems(scheduler);
            sheet.facts("Scheduler", problems.iter().map(|problem| format!("{} {problem}", scheduler.name)));
        }
        if let Some(Ending { reason, stamp, .. }) = self.ending() {
            let label = if reason == "deleted" { "Deleted" } else { "Evicted" };
            sheet.fact(label, format!("{}; see `omega txn show {}`", written(stamp), stamp.revision()));
        }
        if let Some(placement) = self.placement() {
            self.placement_facts(&mut sheet, placement);
        }
        let History { rejections, refused, .. } = &self.history;
        let earlier = Some(*refused as usize - rejections.len()).filter(|earlier| *earlier > 0);
        let earlier = earlier.map(|count| format!("{} before these:", counted(count, "time")));
        let line = |it: &Rejection| {
            format!("{} at revision {}, by rule {}", it.stamp.author(), it.stamp.revision(), it.refusal)
        };
        sheet.facts("Refused", earlier.into_iter().chain(rejections.iter().map(line)));
        if let Some(oldest) = &self.horizon {
            let start = format!("revision {} ({})", oldest.revision(), format_time(oldest.time()));
            sheet.fact("Journal", format!("no longer reaches back to the pod's creation; it starts at {start}"));
        }
        sheet.section("Nodes", &waiting::node_table(self.nodes.as_deref().unwrap_or_default()));
        sheet.finish()
    }

    fn placement_facts(&self, sheet: &mut Sheet, placement: &Placement) {
        let History { planned_on, scores, evicted, .. } = &self.history;
        sheet.fact("Placed", format!("on {} {}", placement.node_name, written(&placement.stamp)));
        sheet.facts("Planned on", planned_on.map(|revision| format!("revision {revision}")));
        sheet.facts("Scores", text::scores(scores.iter().map(|(name, score)| (name.as_str(), *score))));
        sheet.facts("Devices", text::devices(&placement.devices));
        let more = Some(evicted.len().saturating_sub(MAX_VICTIMS_SHOWN)).filter(|more| *more > 0);
        let victims = evicted.iter().take(MAX_VICTIMS_SHOWN).map(Key::to_string);
        sheet.facts("Preempted", victims.chain(more.map(|more| format!("and {more} more"))));
    }

    pub fn to_json(&self) -> Value {
        let (mut fields, (state, words), history) = (report::identity(&self.key), self.state(), &self.history);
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
