//! Fills a journal, and times the questions of an operator and of the console.

mod pages;
mod traffic;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use omega_api::text::plain;
use omega_core::{Client, Draft, Group, JournalQuery, Key, Query, Revision};
use omega_inspect::display::Table;
use serde_json::{Value, json};

use self::pages::Browser;
use self::traffic::{Traffic, oldest_pod};
use super::cluster::Cluster;
use crate::audit::audit;
use crate::note;

const RUNS: u64 = 3;
const JOURNAL_TARGET_MS: f64 = 100.0;
const PAGE_TARGET_MS: f64 = 1000.0;
const COMMIT_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Args)]
pub struct Journal {
    /// How many to put into the journal, at least
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1000..))]
    transactions: u64,
    /// Nodes, each of which holds ten pods once the cell is full
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u64).range(10..=100_000))]
    nodes: u64,
    /// Where to make the store's temporary folder; it must be on a disk
    #[arg(long, value_name = "DIR", default_value = "/var/tmp")]
    data: PathBuf,
}

fn millis(time: Duration) -> f64 {
    (time.as_secs_f64() * 1e4).ceil() / 10.0
}

async fn timed(work: impl Future<Output = Result<()>>) -> Result<Duration> {
    let start = Instant::now();
    work.await.map(|()| start.elapsed())
}

fn figures(question: &str, at: &str, mut times: Vec<Duration>, target_ms: f64) -> Value {
    times.sort();
    let (median, worst) = (millis(times[times.len() / 2]), millis(times[times.len() - 1]));
    json!({"question": question, "at": at, "median_ms": median, "worst_ms": worst, "target_ms": target_ms, "met": worst < target_ms})
}

impl Journal {
    pub async fn run(&self) -> Result<Value> {
        let (mut cluster, client) = Cluster::start(&self.data, 1).await?;
        note(format!("writing {} transactions about {} nodes", self.transactions, self.nodes));
        let (start, mut traffic) = (Instant::now(), Traffic::start(&client, self.nodes).await?);
        traffic.wave().await?;
        let first_wave = traffic.revision.0;
        while traffic.revision.0 < self.transactions {
            traffic.wave().await?;
        }
        traffic.finish().await?;
        let (fill_seconds, span) = (start.elapsed().as_secs(), client.journal_span().await?);
        ensure!(span.oldest.0 == 1, "the journal has outgrown its limit, and starts at {}; ask for fewer", span.oldest);

        note("asking questions");
        let (early, middle) = (first_wave.max(span.newest.0 / 10), first_wave.max(span.newest.0 / 2));
        let mut questions = journal_questions(&client, early).await?;
        let browser = Browser::of(&cluster.announcement_of("console", &["console", "--listen", "127.0.0.1:0"]).await?)?;
        let first_load = timed(browser.load(&["cell?".into()], "")).await?;
        questions.push(figures("page: cell, first after the console's start", "now", vec![first_load], PAGE_TARGET_MS));
        for (moment, revision) in [("now", None), ("middle", Some(middle)), ("early", Some(early))] {
            questions.extend(page_questions(&browser, moment, revision).await?);
        }

        let at_rest = commit_times(&client, "rest", async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            Ok(())
        });
        let at_rest = at_rest.await?;
        let under_load = commit_times(&client, "load", heavy_questions(&client, [early, middle])).await?;
        let audit = audit(&client).await?;
        let mut report = json!({
            "workload": "journal",
            "transactions": span.newest,
            "journal_mib": span.bytes >> 20,
            "nodes": audit.nodes,
            "pods": audit.placed,
            "refusals": traffic.refusals,
            "fill_seconds": fill_seconds,
            "targets_met": questions.iter().all(|question| question["met"] == true),
            "questions": questions,
            "valid": audit.overcommitted_nodes == 0,
        });
        for (when, times) in [("at_rest", at_rest), ("under_heavy_questions", under_load)] {
            for (name, percent) in [("median", 50), ("p99", 99), ("worst", 100)] {
                report[format!("commit_{when}_{name}_ms")] = json!(millis(times[(times.len() - 1) * percent / 100]));
            }
        }
        Ok(report)
    }
}

async fn journal_questions(client: &Client, early: u64) -> Result<Vec<Value>> {
    let read = async |query: JournalQuery| {
        let (mut journal, mut entries) = (client.journal(query).await?, Vec::new());
        while let Some(entry) = journal.next().await? {
            entries.push(entry.to_json(true));
        }
        ensure!(!entries.is_empty(), "the journal has no answer");
        Ok(entries)
    };
    let only = |revision| JournalQuery::default().first(Revision(revision)).last(Revision(revision));
    let (mut histories, mut shows) = (Vec::new(), Vec::new());
    for run in 0..RUNS {
        let history = JournalQuery::default().object(&oldest_pod()).newest_first();
        histories.push(timed(async { read(history).await.map(drop) }).await?);
        // As `omega txn show` does, it also reads the transaction that this one was planned on.
        let placement =
            read(JournalQuery::default().author("batch").last(Revision(early - run)).newest_first().limit(1));
        let revision = placement.await?[0]["revision"].as_u64().context("an entry has no revision")?;
        let show = async {
            let basis = read(only(revision)).await?[0]["plannedOn"].as_u64().context("a placement has no basis")?;
            read(only(basis)).await.map(drop)
        };
        shows.push(timed(show).await?);
    }
    Ok(vec![
        figures("history of the oldest pod", "now", histories, JOURNAL_TARGET_MS),
        figures("txn show", "early", shows, JOURNAL_TARGET_MS),
    ])
}

/// Times each page of the console. For the past, every run uses a different revision, so that none is answered from the
/// console's cache.
async fn page_questions(browser: &Browser, moment: &str, revision: Option<u64>) -> Result<Vec<Value>> {
    let at = |step: u64| revision.map(|revision| (revision + step).to_string()).unwrap_or_default();
    let (mut questions, mut step) = (Vec::new(), 0);
    for (page, asked) in browser.pages(&at(0)).await? {
        let mut times = Vec::new();
        for _ in 0..RUNS {
            step += 1;
            times.push(timed(browser.load(&asked, &at(step))).await?);
        }
        questions.push(figures(&format!("page: {page}"), moment, times, PAGE_TARGET_MS));
    }
    Ok(questions)
}

/// Exports the whole journal while it lists the whole cell at two revisions.
async fn heavy_questions(client: &Client, revisions: [u64; 2]) -> Result<()> {
    let export = client.clone();
    let mut tasks = tokio::task::JoinSet::new();
    tasks.spawn(async move {
        let mut journal = export.journal(JournalQuery::default().last(export.revision().await?)).await?;
        while journal.next().await?.is_some() {}
        Ok(())
    });
    for (revision, client) in revisions.map(|revision| (Revision(revision), client.clone())) {
        tasks.spawn(async move { client.list(Query::default().at(revision)).await.map(drop) });
    }
    Ok(tasks.join_all().await.into_iter().collect::<omega_core::Result<()>>()?)
}

/// Commits one small object after another for as long as `work` takes, and returns the commit times, sorted.
async fn commit_times(client: &Client, name: &str, work: impl Future<Output = Result<()>>) -> Result<Vec<Duration>> {
    let (mut work, mut times) = (std::pin::pin!(work), Vec::new());
    loop {
        let key = Key::new("ConfigMap", "default", format!("{name}-{}", times.len()));
        let group = Group::new().create(Draft::new(key, json!({"apiVersion": "v1"})));
        times.push(timed(async { Ok(client.commit_group(group).await.map(drop)?) }).await?);
        if let Ok(ended) = tokio::time::timeout(COMMIT_INTERVAL, &mut work).await {
            times.sort();
            return ended.map(|()| times);
        }
    }
}

pub fn table(questions: &[Value]) -> String {
    let mut table = Table::default();
    table.row(["QUESTION", "AT", "MEDIAN MS", "WORST MS", "TARGET MS", "MET"]);
    for question in questions {
        table.row(["question", "at", "median_ms", "worst_ms", "target_ms", "met"].map(|field| plain(&question[field])));
    }
    table.take()
}
