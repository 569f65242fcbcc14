//! What the demo shows. Every figure comes from the store: its objects or its journal.

use std::collections::BTreeMap;

use omega_api::json::refusal_to_json;
use omega_bench::audit::Audit;
use omega_core::{CellState, Entry, Refusal, Revision, Stamp, format_quantity, kind};
use serde::Serialize;
use serde_json::{Value, json};

use crate::output::Table;
use crate::output::text::{plain, printable};

pub struct Report {
    pub race: Race,
    pub audit: Audit,
    pub process: Process,
}

#[derive(Default, Serialize)]
struct Score {
    pods: u64,
    transactions: u64,
    commits: u64,
    conflicts: u64,
    waiting: u64,
}

pub struct Race {
    cpu: u64,
    cpu_used: u64,
    cpu_asked: u64,
    scores: BTreeMap<String, Score>,
    /// The first race that was lost to a rival: the loser's transaction, what it planned on, and its refusal.
    loss: Option<(Stamp, Revision, Refusal)>,
}

impl Race {
    pub fn new(cell: &CellState, schedulers: &[&str]) -> Race {
        let mut scores: BTreeMap<String, Score> =
            schedulers.iter().map(|it| (it.to_string(), Score::default())).collect();
        let pods = cell.list(kind::POD);
        for pod in &pods {
            let score = scores.entry(pod.template().scheduler().into()).or_default();
            score.pods += 1;
            score.waiting += u64::from(pod.is_waiting());
        }
        Race {
            cpu: cell.nodes().iter().map(|node| node.allocatable().cpu).sum(),
            cpu_used: cell.nodes().iter().map(|node| node.used().cpu).sum(),
            cpu_asked: pods.iter().map(|pod| pod.requests().cpu).sum(),
            scores,
            loss: None,
        }
    }

    pub fn read(&mut self, entry: Entry) {
        let author = entry.stamp().author();
        let Some(score) = self.scores.get_mut(author.name.as_str()).filter(|_| entry.round().is_some()) else {
            return;
        };
        let refusals: Vec<&Refusal> = entry.groups().filter_map(|group| group.refusal()).collect();
        score.transactions += 1;
        score.conflicts += refusals.len() as u64;
        score.commits += (entry.groups().len() - refusals.len()) as u64;
        let lost_to_rival = refusals.into_iter().find(|it| it.winner().is_some_and(|won| won.stamp.author() != author));
        if let (None, Some(refusal), Some(planned_on)) = (&self.loss, lost_to_rival, entry.planned_on()) {
            self.loss = Some((entry.stamp().clone(), planned_on, refusal.clone()));
        }
    }

    fn loss_in_words(&self) -> String {
        let Some((stamp, planned_on, refusal, winner)) = self
            .loss
            .as_ref()
            .and_then(|(stamp, planned_on, refusal)| Some((stamp, planned_on, refusal, refusal.winner()?)))
        else {
            return "  This time they never reached for the same room at once.\n".into();
        };
        format!(
            "  revision {}: {}, planning on revision {planned_on}, was refused by the rule `{}`\n    {}\n  \
             revision {}: {} had won that room, for {}\n",
            stamp.revision(),
            stamp.author(),
            refusal.rule(),
            refusal.message(),
            winner.stamp.revision(),
            winner.stamp.author(),
            winner.object,
        )
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Process {
    memory_limit: String,
    printed: String,
    reason: String,
    exit_code: Value,
    /// The node's own words, if it cannot enforce limits.
    not_enforced: Option<String>,
}

impl Process {
    pub fn new(pod: &Value, node: &Value, printed: &str) -> Process {
        let ended = &pod["status"]["containerStatuses"][0]["state"]["terminated"];
        let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
        let lacking = conditions.find(|it| it["type"] == "LimitsEnforced" && it["status"] != "True");
        Process {
            memory_limit: plain(&pod["spec"]["containers"][0]["resources"]["limits"]["memory"]),
            printed: printed.lines().next().unwrap_or_default().into(),
            reason: plain(&ended["reason"]),
            exit_code: ended["exitCode"].clone(),
            not_enforced: lacking.map(|condition| plain(&condition["message"])),
        }
    }
}

impl Report {
    pub fn to_text(&self) -> String {
        let Report { race, audit, process } = self;
        let cpus = |amount| format_quantity("cpu", amount);
        let mut table = Table::default();
        table.row(["  SCHEDULER", "PODS", "TRANSACTIONS", "COMMITS", "CONFLICTS", "WAITING"]);
        for (name, Score { pods, transactions, commits, conflicts, waiting }) in &race.scores {
            let figures = [pods, transactions, commits, conflicts, waiting].map(u64::to_string);
            table.row([format!("  {name}")].into_iter().chain(figures));
        }
        let warning =
            process.not_enforced.iter().map(|why| format!("  The limit was not enforced: {}\n", printable(why)));
        [
            format!(
                "Two schedulers compete for {} fake nodes with {} CPUs. Their pods ask for {}.\n",
                audit.nodes,
                cpus(race.cpu),
                cpus(race.cpu_asked)
            ),
            table.take(),
            "\nOne of the conflicts, from the journal:\n".into(),
            race.loss_in_words(),
            format!(
                "\nAudit of every pod and node:\n  {} pods placed, {} of {} CPUs taken, ",
                audit.placed,
                cpus(race.cpu_used),
                cpus(race.cpu)
            ),
            format!("{} nodes overcommitted\n", audit.overcommitted_nodes),
            format!("\nA real process on this machine, limited to {} of memory:\n", process.memory_limit),
            format!(
                "  printed {:?}, and ended as {} with exit code {}\n",
                process.printed, process.reason, process.exit_code
            ),
            warning.collect(),
        ]
        .concat()
    }

    pub fn to_json(&self) -> Value {
        let conflict = self.race.loss.as_ref().map(|(stamp, planned_on, refusal)| {
            json!({
                "revision": stamp.revision(),
                "author": stamp.author().name,
                "plannedOn": planned_on,
                "refusal": refusal_to_json(refusal),
            })
        });
        let Audit { nodes, placed, overcommitted_nodes, .. } = self.audit;
        let audit = json!({"nodes": nodes, "placed": placed, "overcommittedNodes": overcommitted_nodes});
        json!({"schedulers": self.race.scores, "conflict": conflict, "audit": audit, "process": self.process})
    }
}
