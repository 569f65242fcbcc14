//! Reads a live cell's journal.

use std::path::PathBuf;

use crossbeam::channel::{Receiver, Sender, bounded};
use omega_core::{CancellationToken, Client, Config, Entry, JournalQuery, Key, Revision, Rule};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde_json::Value;

use crate::convert::{from_json, time};
use crate::errors::error;
use crate::worker::receive;

/// How many transactions are read ahead of the caller.
const READ_AHEAD: usize = 64;

/// Which transactions to read. `omega/_journal.py` describes the fields.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Filter {
    config: Option<PathBuf>,
    first: Option<u64>,
    last: Option<u64>,
    since: Option<f64>,
    until: Option<f64>,
    author: Option<String>,
    namespace: Option<String>,
    pod: Option<String>,
    node: Option<String>,
    rule: Option<String>,
    refused: bool,
    newest_first: bool,
    follow: bool,
}

impl Filter {
    fn query(&self) -> PyResult<JournalQuery> {
        let mut query = JournalQuery::default();
        query = self.first.map(Revision).into_iter().fold(query, JournalQuery::first);
        query = self.last.map(Revision).into_iter().fold(query, JournalQuery::last);
        query = self.since.map(time).transpose()?.into_iter().fold(query, JournalQuery::since);
        query = self.until.map(time).transpose()?.into_iter().fold(query, JournalQuery::until);
        query = self.author.as_deref().into_iter().fold(query, JournalQuery::author);
        query = self.namespace.as_deref().into_iter().fold(query, JournalQuery::namespace);
        query = self.node.as_deref().into_iter().fold(query, JournalQuery::node);
        if let Some(rule) = &self.rule {
            query = query.rule(Rule::parse(rule).map_err(PyValueError::new_err)?);
        }
        if let Some(pod) = &self.pod {
            let namespace = self.namespace.as_deref().unwrap_or("default");
            // As on the command line, it may start with its kind.
            let pod = pod.strip_prefix("pod/").unwrap_or(pod);
            let (namespace, name) = pod.split_once('/').unwrap_or((namespace, pod));
            query = query.object(&Key::pod(namespace, name));
        }
        if self.refused {
            query = query.refused();
        }
        Ok(if self.newest_first { query.newest_first() } else { query })
    }
}

type Message = Result<Value, omega_core::Error>;

/// Sends the transactions of `query`, and with `follow` those that come later, until nobody receives them.
async fn read(config: &Config, query: JournalQuery, follow: bool, entries: &Sender<Message>) -> omega_core::Result<()> {
    let client = Client::connect(config).await?;
    // The connection has another thread, so it stays alive while this one waits for a slow reader.
    let send = |entry: Entry| entries.send(Ok(entry.to_json(true))).is_ok();
    let newest = client.journal_span().await?.newest;
    let mut past = client.journal(if follow { query.clone().last(newest) } else { query.clone() }).await?;
    while past.next().await?.is_some_and(send) {}
    if follow {
        let mut tail = client.tail(query, newest).await?;
        while send(tail.next().await?) {}
    }
    Ok(())
}

/// An iterator over transactions.
#[pyclass(frozen, module = "omega._native")]
pub struct Journal {
    entries: Receiver<Message>,
    stop: CancellationToken,
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

#[pymethods]
impl Journal {
    #[new]
    fn new(filter: Filter) -> PyResult<Journal> {
        let (query, config) = (filter.query()?, Config::load(filter.config.as_deref()).map_err(error)?);
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let ((sender, entries), stop) = (bounded(READ_AHEAD), CancellationToken::new());
        let stopped = stop.clone();
        std::thread::Builder::new().name("omega".into()).spawn(move || {
            let reading = stopped.run_until_cancelled(read(&config, query, filter.follow, &sender));
            if let Some(Err(error)) = runtime.block_on(reading) {
                drop(sender.send(Err(error)));
            }
        })?;
        Ok(Journal { entries, stop })
    }

    fn __iter__(this: PyRef<Self>) -> PyRef<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        receive(py, &self.entries)?.map(|entry| from_json(py, &entry.map_err(error)?)).transpose()
    }
}
