//! The metrics that a program's author adds to those of the library.

use std::collections::HashMap;
use std::sync::LazyLock;

use parking_lot::Mutex;
use prometheus::core::Collector;

use crate::{Error, Result};

/// A count that only rises, which `--metrics` serves beside the library's own.
///
/// ```
/// use omega_client::{Counter, Gauge};
///
/// Counter::new("mine_moves_total", "The pods that were moved.")?.add(2.0);
/// assert_eq!(Counter::new("mine_moves_total", "The pods that were moved.")?.get(), 2.0);
///
/// let gap = Gauge::new("mine_gap", "How far the last solution was from the optimum.")?;
/// gap.set(0.25);
/// assert!(gap.get() == 0.25 && Gauge::new("no name", "It has a space.").is_err());
/// # Ok::<(), omega_client::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Counter(prometheus::Counter);

/// A figure that rises and falls. [`Counter`] has an example.
#[derive(Clone, Debug)]
pub struct Gauge(prometheus::Gauge);

type Registered<M> = LazyLock<Mutex<HashMap<String, M>>>;

/// Returns the metric of this name, and registers it the first time. Tests and simulations make many schedulers.
fn register<M: Collector + Clone + 'static>(
    known: &Registered<M>,
    name: &str,
    new: prometheus::Result<M>,
) -> Result<M> {
    let mut known = known.lock();
    if !known.contains_key(name) {
        let metric = new.and_then(|metric| prometheus::register(Box::new(metric.clone())).map(|()| metric));
        let metric = metric.map_err(|error| Error::System(format!("cannot register the metric {name}: {error}")))?;
        known.insert(name.into(), metric);
    }
    Ok(known[name].clone())
}

impl Counter {
    /// Returns the process's counter of this name. It fails if Prometheus forbids the name, or another metric has it.
    pub fn new(name: &str, help: &str) -> Result<Counter> {
        static KNOWN: Registered<prometheus::Counter> = LazyLock::new(Mutex::default);
        register(&KNOWN, name, prometheus::Counter::new(name, help)).map(Counter)
    }

    /// Adds to the count. A negative amount counts as zero.
    pub fn add(&self, amount: f64) {
        self.0.inc_by(amount.max(0.0));
    }

    /// Returns the count.
    pub fn get(&self) -> f64 {
        self.0.get()
    }
}

impl Gauge {
    /// Returns the process's gauge of this name. It fails if Prometheus forbids the name, or another metric has it.
    pub fn new(name: &str, help: &str) -> Result<Gauge> {
        static KNOWN: Registered<prometheus::Gauge> = LazyLock::new(Mutex::default);
        register(&KNOWN, name, prometheus::Gauge::new(name, help)).map(Gauge)
    }

    /// Sets the figure.
    pub fn set(&self, value: f64) {
        self.0.set(value);
    }

    /// Returns the figure.
    pub fn get(&self) -> f64 {
        self.0.get()
    }
}
