//! A cell in memory.

use std::sync::Arc;

use omega_core::testing::{self as kit, Member};
use omega_core::{Note, SchedulerOptions, Use};
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde_json::{Value, json};

use super::{LocalScheduler, Raised, call_kit};
use crate::convert::{duration, from_json, seconds};
use crate::errors::{error, refused};
use crate::pod::Pod;

/// The native part of `omega.testing.TestCell`.
#[pyclass(frozen, subclass, module = "omega._native")]
pub struct TestCell {
    cell: Mutex<kit::TestCell>,
    /// The instances that have not been stopped, the oldest first, with their schedulers' names.
    instances: Mutex<Vec<(String, Member)>>,
    comparisons: Arc<Mutex<Vec<Value>>>,
    raised: Raised,
}

type Chained<'py> = PyResult<Bound<'py, TestCell>>;

impl TestCell {
    fn with<T: Send>(&self, py: Python, call: impl FnOnce(&mut kit::TestCell) -> T + Send) -> PyResult<T> {
        let mut cell = self.cell.try_lock().ok_or_else(|| error("the cell is in a round; use the plan instead"))?;
        let cell = &mut *cell;
        let outcome = call_kit(py, || call(cell));
        self.raised.take().map_or(outcome, Err)
    }

    fn change<'py>(
        this: Bound<'py, TestCell>,
        change: impl FnOnce(&mut kit::TestCell) -> &mut kit::TestCell + Send,
    ) -> Chained<'py> {
        this.get().with(this.py(), |cell| _ = change(cell))?;
        Ok(this)
    }

    fn oldest(&self, name: &str) -> PyResult<Member> {
        let found = self.instances.lock().iter().find(|(own, _)| own == name).map(|(_, member)| *member);
        found.ok_or_else(|| PyValueError::new_err(format!("no scheduler named {name} is running")))
    }
}

#[pymethods]
impl TestCell {
    #[new]
    #[pyo3(signature = (seed = 0))]
    fn new(seed: u64) -> TestCell {
        let (instances, comparisons, raised) = Default::default();
        TestCell { cell: Mutex::new(kit::TestCell::with_seed(seed)), instances, comparisons, raised }
    }

    fn _add_instance(
        &self,
        py: Python,
        name: String,
        decide: Py<PyAny>,
        share: bool,
        usage_period: Option<f64>,
    ) -> PyResult<()> {
        let (mut scheduler, mut options) = (LocalScheduler::new(decide, &self.raised), SchedulerOptions::default());
        (scheduler.usage_period, options.share) = (usage_period.map(duration).transpose()?, share);
        let member = self.with(py, |cell| cell.add_instance(&name, scheduler, options))?;
        self.instances.lock().push((name, member));
        Ok(())
    }

    fn _add_shadow(&self, py: Python, target: &str, decide: Py<PyAny>) -> PyResult<()> {
        let (scheduler, comparisons) = (LocalScheduler::new(decide, &self.raised), self.comparisons.clone());
        self.with(py, |cell| _ = cell.add_shadow(target, scheduler, move |it| comparisons.lock().push(json!(it))))
    }

    /// Calls `decide` with one plan of the scheduler `name`, commits what it decides, and returns what it returns.
    fn round(&self, py: Python, name: &str, decide: Py<PyAny>) -> PyResult<Py<PyAny>> {
        let scheduler = LocalScheduler::new(decide, &self.raised);
        self.with(py, |cell| cell.round(name, move |plan| scheduler.call(plan)))
    }

    /// Stops the oldest instance of a scheduler. One that stood by takes over.
    fn stop<'py>(this: Bound<'py, Self>, name: &str) -> Chained<'py> {
        let member = this.get().oldest(name)?;
        this.get().instances.lock().retain(|(_, other)| *other != member);
        TestCell::change(this, |cell| cell.stop(member))
    }

    /// Adds the controllers of a live cell. They run Jobs, replace evicted pods, and end a pod after its `duration=5m`.
    fn add_controllers(this: Bound<Self>) -> Chained {
        this.get().with(this.py(), |cell| cell.add_controllers(omega_controllers::all()))?;
        Ok(this)
    }

    /// Adds a node, such as `n1 cpu=4 memory=16Gi nvidia.com/gpu=8 @rack=a taint=spot:NoSchedule`.
    fn add_node<'py>(this: Bound<'py, Self>, shorthand: &str) -> Chained<'py> {
        TestCell::change(this, |cell| cell.add_node(shorthand))
    }

    /// Adds a pod, such as `lab/a cpu=1 priority=5 gang=g limit=1h @label=x ?rack=a`. With `node=n1` it runs already.
    /// It names the first scheduler that is added, unless it has `scheduler=NAME`.
    fn add_pod<'py>(this: Bound<'py, Self>, shorthand: &str) -> Chained<'py> {
        TestCell::change(this, |cell| cell.add_pod(shorthand))
    }

    /// Adds a gang, which pods join with `gang=NAME`.
    fn add_gang<'py>(this: Bound<'py, Self>, name: &str, min_member: usize) -> Chained<'py> {
        TestCell::change(this, |cell| cell.add_gang(name, min_member))
    }

    /// Adds a queue for the namespace of the same name, such as `lab cpu=8 cohort=all`.
    fn add_queue<'py>(this: Bound<'py, Self>, shorthand: &str) -> Chained<'py> {
        TestCell::change(this, |cell| cell.add_queue(shorthand))
    }

    /// Creates or updates the objects of a manifest, given as YAML or JSON text.
    fn apply<'py>(this: Bound<'py, Self>, manifest: &str) -> Chained<'py> {
        TestCell::change(this, |cell| cell.apply(manifest))
    }

    /// Deletes an object. Its name is `namespace/name`, or else it is in `default`.
    fn delete<'py>(this: Bound<'py, Self>, kind: &str, name: &str) -> Chained<'py> {
        TestCell::change(this, |cell| cell.delete(kind, name))
    }

    /// Ends a pod with success.
    fn finish<'py>(this: Bound<'py, Self>, pod: &str) -> Chained<'py> {
        TestCell::change(this, |cell| cell.finish(pod))
    }

    /// Sets what a pod is measured to use, in thousandths of a core and in bytes.
    #[pyo3(signature = (pod, *, cpu = 0, memory = 0))]
    fn set_usage<'py>(this: Bound<'py, Self>, pod: &str, cpu: u64, memory: u64) -> Chained<'py> {
        TestCell::change(this, |cell| cell.set_usage(pod, "main", Use::new(cpu, memory)))
    }

    /// Makes a rival scheduler fill the node of the next placement, just before the store judges it.
    fn force_conflict(this: Bound<Self>) -> Chained {
        TestCell::change(this, kit::TestCell::force_conflict)
    }

    /// Runs the cell until nothing is left to do now.
    fn settle(this: Bound<Self>) -> Chained {
        TestCell::change(this, kit::TestCell::settle)
    }

    /// Runs the cell while its clock moves on by `seconds`.
    fn advance(this: Bound<Self>, seconds: f64) -> Chained {
        let time = duration(seconds)?;
        TestCell::change(this, |cell| cell.advance(time))
    }

    /// The time on the cell's clock.
    #[getter]
    fn now(&self, py: Python) -> PyResult<f64> {
        self.with(py, |cell| seconds(cell.now()))
    }

    /// Returns the name of the node that a pod was placed on, or None.
    fn node_of(&self, py: Python, pod: &str) -> PyResult<Option<String>> {
        self.with(py, |cell| cell.node_of(pod).map(String::from))
    }

    /// Returns a copy of a pod as it is now.
    fn pod(&self, py: Python, name: &str) -> PyResult<Pod> {
        self.with(py, |cell| Pod::copy_of(&cell.pod(name)))
    }

    /// Returns any object, as `omega get -o json` does.
    fn get<'py>(&self, py: Python<'py>, kind: &str, name: &str) -> PyResult<Bound<'py, PyAny>> {
        from_json(py, &self.with(py, |cell| omega_api::json::object_to_json(cell.object(kind, name)))?)
    }

    /// Returns the reason that its scheduler gave for leaving a pod waiting, or None.
    fn reason_for(&self, py: Python, pod: &str) -> PyResult<Option<String>> {
        self.with(py, |cell| Note::on(cell.state(), &cell.pod(pod)).map(|note| note.reason))
    }

    /// Returns what the store has refused so far.
    fn refusals(&self, py: Python) -> PyResult<Vec<PyErr>> {
        let refusals = self.with(py, |cell| Vec::from_iter(cell.refusals().into_iter().cloned()))?;
        Ok(refusals.iter().map(refused).collect())
    }

    /// Returns every transaction so far, as `omega.journal` does.
    fn journal<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        from_json(py, &self.with(py, |cell| cell.journal().iter().map(|entry| entry.to_json(true)).collect())?)
    }

    /// Returns what the shadows have compared so far: each `pod`, with its `actual` node and that of the `shadow`.
    fn comparisons<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let comparisons = self.comparisons.lock().clone();
        from_json(py, &comparisons.into())
    }
}
