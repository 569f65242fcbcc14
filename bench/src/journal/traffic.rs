//! The life of a busy cell, sent through the real API: pods are made, placed, run and deleted, and schedulers collide.
//!
//! Most transactions are about one pod, as those of agents are. Each wave of pods replaces the oldest.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use omega_core::testing::pod;
use omega_core::{
    Author, Client, Draft, Group, Key, Owner, Query, Receipt, Revision, Role, Round, Transaction, Uid, kind, now,
};
use serde_json::json;

use crate::load::create_nodes;

const SCHEDULERS: [&str; 4] = ["batch", "service", "training", "spot"];
const NAMESPACES: [&str; 3] = ["shop", "search", "analytics"];
/// The number of authors that report statuses. Each has its own allowance of bytes.
const REPORTERS: usize = 16;
const MAX_WAVE_PODS: usize = 500;
const PODS_OF_A_JOB: usize = 25;
const PODS_OF_A_ROUND: usize = 5;
/// In one round of so many, a scheduler also tries a pod that the round before has placed.
const ROUNDS_FOR_A_CONFLICT: usize = 4;
/// This many pods fill 20 of a node's 32 CPUs.
const PODS_ON_A_NODE: u64 = 10;

struct Wave {
    jobs: Vec<Uid>,
    pods: Vec<Uid>,
}

pub struct Traffic {
    schedulers: Vec<Client>,
    reporters: Vec<Client>,
    nodes: Vec<Uid>,
    waves: VecDeque<Wave>,
    jobs_made: usize,
    pods_placed: usize,
    pub revision: Revision,
    pub refusals: u64,
}

/// Returns the first pod of the first Job, which a long run deletes early.
pub fn oldest_pod() -> Key {
    Key::pod(NAMESPACES[0], "job-0-0")
}

fn created(receipts: Vec<Receipt>) -> Vec<Uid> {
    receipts.into_iter().flat_map(|it| it.verdicts).flatten().flat_map(|it| it.created).map(|it| it.uid).collect()
}

impl Traffic {
    pub async fn start(admin: &Client, nodes: u64) -> Result<Traffic> {
        create_nodes(admin, nodes).await?;
        let (nodes, revision) = admin.list(Query::kind(kind::NODE)).await?;
        let reporter = |index| admin.acting_as(Author::new(Role::Controller, format!("nodes-{index}")));
        Ok(Traffic {
            schedulers: SCHEDULERS.iter().map(|name| admin.acting_as(Author::new(Role::Scheduler, *name))).collect(),
            reporters: (0..REPORTERS).map(reporter).collect(),
            nodes: nodes.iter().map(|node| node.uid()).collect(),
            waves: VecDeque::new(),
            jobs_made: 0,
            pods_placed: 0,
            revision,
            refusals: 0,
        })
    }

    pub async fn wave(&mut self) -> Result<()> {
        let room = self.nodes.len() * PODS_ON_A_NODE as usize;
        let jobs = ((room / 4).min(MAX_WAVE_PODS) / PODS_OF_A_JOB).max(1);
        if (self.waves.len() + 1) * jobs * PODS_OF_A_JOB > room
            && let Some(oldest) = self.waves.pop_front()
        {
            self.report(&oldest.pods, "Succeeded").await?;
            let deletions = oldest.pods.iter().chain(&oldest.jobs).map(|uid| Group::new().delete(*uid));
            self.commit_each(deletions).await?;
        }
        let first_job = self.jobs_made;
        let wave = self.create(jobs).await?;
        self.place(&wave.pods, first_job).await?;
        self.report(&wave.pods, "Running").await?;
        self.waves.push_back(wave);
        Ok(())
    }

    /// Leaves a Job whose pods wait.
    pub async fn finish(&mut self) -> Result<()> {
        self.create(1).await.map(drop)
    }

    async fn create(&mut self, count: usize) -> Result<Wave> {
        let numbers = self.jobs_made..self.jobs_made + count;
        self.jobs_made = numbers.end;
        let template = |job: usize| {
            let (namespace, scheduler) = (NAMESPACES[job % NAMESPACES.len()], SCHEDULERS[job % SCHEDULERS.len()]);
            pod(&format!("{namespace}/job-{job} scheduler={scheduler} cpu=2 memory=4Gi @job=job-{job}"))
        };
        let job = |pod: Draft| {
            let spec = json!({"completions": PODS_OF_A_JOB, "template": {"spec": pod.body.to_value()["spec"]}});
            let key = Key::new("Job", pod.key.namespace, pod.key.name);
            Group::new().create(Draft::new(key, json!({"apiVersion": "batch/v1", "spec": spec})))
        };
        let jobs = created(self.commit_each(numbers.clone().map(template).map(job)).await?);
        let pods = numbers.zip(&jobs).map(|(job, uid)| {
            let template = template(job);
            let member = |index| {
                let mut pod = template.clone();
                pod.owner = Some(Owner::new(*uid, "Job", &template.key.name));
                pod.key.name = format!("job-{job}-{index}").into();
                pod
            };
            (0..PODS_OF_A_JOB).map(member).fold(Group::new(), Group::create)
        });
        Ok(Wave { pods: created(self.commit_each(pods).await?), jobs })
    }

    async fn place(&mut self, pods: &[Uid], first_job: usize) -> Result<()> {
        let mut rounds = Vec::new();
        for (index, chosen) in pods.chunks(PODS_OF_A_ROUND).enumerate() {
            let again = (index % ROUNDS_FOR_A_CONFLICT == 1 && index % (PODS_OF_A_JOB / PODS_OF_A_ROUND) > 0)
                .then(|| (pods[index * PODS_OF_A_ROUND - 1], self.nodes[0]));
            let places = chosen.iter().zip(self.pods_placed..).map(|(pod, n)| (*pod, self.nodes[n % self.nodes.len()]));
            let groups = places.chain(again).map(|(pod, node)| Group::new().place(pod, node)).collect();
            let mut transaction = Transaction::new(self.revision, groups);
            transaction.round = Some(Round::new(index as u64, now(), std::time::Duration::from_micros(200)));
            let job = first_job + index * PODS_OF_A_ROUND / PODS_OF_A_JOB;
            rounds.push(self.schedulers[job % SCHEDULERS.len()].submit(transaction).await);
            self.pods_placed += chosen.len();
        }
        let receipts = try_join_all(rounds).await?;
        self.refusals += receipts.iter().flat_map(|it| &it.verdicts).filter(|it| it.is_err()).count() as u64;
        Ok(())
    }

    async fn report(&mut self, pods: &[Uid], phase: &str) -> Result<()> {
        let ready = json!({"type": "Ready", "status": if phase == "Running" { "True" } else { "False" }});
        let status = json!({"phase": phase, "conditions": [ready], "startTime": omega_core::format_time(now())});
        self.commit_each(pods.iter().map(|pod| Group::new().set_status(*pod, status.clone()))).await.map(drop)
    }

    /// Commits one transaction for each group, all in flight at once.
    async fn commit_each(&mut self, groups: impl Iterator<Item = Group>) -> Result<Vec<Receipt>> {
        let mut pending = Vec::new();
        for (group, client) in groups.zip(self.reporters.iter().cycle()) {
            pending.push(client.submit(Transaction::from(group)).await);
        }
        let receipts = try_join_all(pending).await?;
        let refusal = receipts.iter().flat_map(|it| &it.verdicts).find_map(|verdict| verdict.as_ref().err());
        ensure!(
            refusal.is_none(),
            "the store refused the load: {}",
            refusal.map(ToString::to_string).unwrap_or_default()
        );
        self.revision = receipts.iter().map(|it| it.revision).fold(self.revision, Revision::max);
        Ok(receipts)
    }
}
