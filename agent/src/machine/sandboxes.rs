//! Gives pods their namespaces on the bridge, and takes them back.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::task::AbortHandle;

use super::start::{CREDENTIAL_FILE, StartError};
use super::{Event, Machine, extend_backoff};
use crate::network::{Attachment, Namespaces, Segment, Spare, State, store_relay};
use crate::pod::PodKey;
use crate::services::HostPortMapping;
use crate::time::Time;
use crate::workload::{Sandbox, WaitingReason, Workload};

const NOT_READY: &str = "NetworkNotReady";
const ATTACH_ERROR: &str = "CreatePodSandboxError";

pub struct Sandboxes {
    state: State,
    /// The interface index of the bridge that the pods were put on.
    bridge_index: Option<u64>,
    namespaces: Namespaces,
    attaching: BTreeSet<PodKey>,
    /// A namespace made ahead for the next pod. There is one only while some pod has a namespace.
    spare: Option<Spare>,
    /// Pods whose record on disk lacks their sandbox.
    pub(super) unsaved: BTreeSet<PodKey>,
    relays: BTreeMap<PodKey, AbortHandle>,
}

impl Sandboxes {
    pub fn new(state: State, namespaces: Namespaces) -> Sandboxes {
        Sandboxes {
            state,
            bridge_index: None,
            namespaces,
            attaching: BTreeSet::new(),
            spare: None,
            unsaved: BTreeSet::new(),
            relays: BTreeMap::new(),
        }
    }

    /// Returns the sandbox that a pod starts out with, while it has no namespace.
    pub(super) fn first(&self, workload: &Workload) -> Sandbox {
        if workload.wants_own_network() && !self.state.is_off() { Sandbox::Awaited } else { Sandbox::Host }
    }

    pub(super) fn path(&self, workload: &Workload) -> Option<PathBuf> {
        workload.attachment().map(|attachment| self.namespaces.path(&attachment.id))
    }

    /// Returns the address of the node's DNS server, if there is one. It fails if the pod needs one that is not ready
    /// yet.
    pub(super) fn name_server(&self, workload: &Workload) -> Result<Option<Ipv4Addr>, StartError> {
        match (workload.attachment(), &self.state) {
            (Some(attachment), _) => Ok(Some(attachment.gateway)),
            (None, State::Ready { segment, .. }) => Ok(Some(segment.subnet.gateway())),
            (None, State::Waiting { why, .. }) if workload.wants_cell_names() => Err(not_ready(why)),
            (None, _) => Ok(None),
        }
    }
}

fn not_ready(why: &str) -> StartError {
    StartError { waiting_reason: WaitingReason::new(NOT_READY, why), may_pass: false }
}

impl Machine {
    /// Keeps the namespaces that still work. A pod whose namespace is gone, as after a boot, gets another.
    pub(super) fn adopt_sandboxes(&mut self) {
        let named = self.pods.iter().filter_map(|(key, pod)| {
            let mut running = pod.containers.iter().enumerate().filter(|(_, history)| history.has_processes());
            let process = running.find_map(|(index, history)| {
                self.data.pod(key).run(index, history.current.as_ref()?.attempt).start()?.process?.current()
            });
            Some((pod.record.workload.attachment()?.clone(), process))
        });
        let working = self.sandboxes.namespaces.adopt(named.collect());
        for key in Vec::from_iter(self.pods.keys().cloned()) {
            let workload = &self.pods[&key].record.workload;
            match &workload.identity.sandbox {
                Sandbox::Own(attachment) if working.contains(attachment) => self.relay_store(&key),
                Sandbox::Own(_) => self.lose_sandbox(&key),
                Sandbox::Awaited => self.sandbox(&key, self.sandboxes.first(workload)),
                Sandbox::Host => {}
            }
        }
    }

    pub fn follow_network(&mut self, state: State) {
        if self.sandboxes.state == state {
            return;
        }
        let (now, mut outside) = (Time::now(), Vec::new());
        let is_remade = matches!(&state, State::Ready { segment: Segment { bridge_index, .. }, .. }
            if self.sandboxes.bridge_index.replace(*bridge_index).is_some_and(|old| old != *bridge_index));
        for (key, pod) in self.pods.iter_mut().filter(|(_, pod)| !pod.released) {
            let backoffs = pod.containers.iter_mut().filter_map(|history| history.backoff.as_mut());
            backoffs.filter(|it| it.waiting_reason.reason == NOT_READY).for_each(|it| it.retry_at = Some(now));
            if let (Some(attachment), State::Ready { segment, .. }) = (pod.record.workload.attachment(), &state)
                && (is_remade || !segment.subnet.subnet.contains(attachment.address))
            {
                outside.push((key.clone(), attachment.clone()));
            }
        }
        let is_useless = |spare: &mut Spare| !matches!(&state, State::Ready { segment, .. } if spare.is_on(segment));
        if let Some(spare) = self.sandboxes.spare.take_if(is_useless) {
            spare.discard();
        }
        self.sandboxes.state = state;
        for (key, attachment) in outside {
            self.sandboxes.namespaces.detach(attachment);
            self.lose_sandbox(&key);
        }
    }

    /// Handles the loss of a pod's namespace. As in Kubernetes, its containers are stopped, and their restart policy
    /// decides whether the pod gets a new one.
    fn lose_sandbox(&mut self, key: &PodKey) {
        let workload = self.pods[key].record.workload.clone();
        for (_, stop) in self.stops.iter().filter(|((pod, _), _)| pod == key) {
            tracing::warn!("stopping a container of {}, which has lost its network", workload.name());
            stop.send_replace(workload.grace);
        }
        self.sandbox(key, self.sandboxes.first(&workload));
    }

    fn sandbox(&mut self, key: &PodKey, sandbox: Sandbox) {
        let Some(pod) = self.pods.get_mut(key) else { return };
        pod.record.workload = Arc::new(pod.record.workload.in_sandbox(sandbox));
        self.sandboxes.unsaved.insert(key.clone());
        if let Some(relay) = self.sandboxes.relays.remove(key) {
            relay.abort();
        }
    }

    /// Asks for the pod's namespace, unless that is under way.
    pub(super) fn attach(&mut self, key: &PodKey) -> Result<(), StartError> {
        let segment = match &self.sandboxes.state {
            State::Ready { segment, .. } => segment.clone(),
            State::Off { why, .. } | State::Waiting { why, .. } => return Err(not_ready(why)),
        };
        if self.sandboxes.attaching.insert(key.clone()) {
            let attach = match self.sandboxes.spare.take() {
                Some(spare) => spare.take().boxed(),
                None => self.sandboxes.namespaces.clone().attach(segment).boxed(),
            };
            let (events, key) = (self.event_sender.clone(), key.clone());
            self.tasks.spawn(async move { drop(events.send((key, 0, Event::Attached(attach.await))).await) });
        }
        Ok(())
    }

    pub(super) fn note_attached(&mut self, key: &PodKey, outcome: Result<Attachment, String>) {
        self.sandboxes.attaching.remove(key);
        let Some(pod) = self.pods.get_mut(key).filter(|pod| !pod.released) else {
            if let Ok(attachment) = outcome {
                self.sandboxes.namespaces.detach(attachment);
            }
            return;
        };
        for (index, history) in pod.containers.iter_mut().enumerate() {
            if history.is_fetching && !self.fetches.contains_key(&(key.clone(), index)) {
                history.is_fetching = false;
                if let Err(why) = &outcome {
                    extend_backoff(
                        &mut history.backoff,
                        StartError { waiting_reason: WaitingReason::new(ATTACH_ERROR, why), may_pass: true },
                    );
                }
            }
        }
        match (outcome, &self.sandboxes.state) {
            (Ok(attachment), State::Ready { segment, .. }) if !segment.subnet.subnet.contains(attachment.address) => {
                self.sandboxes.namespaces.detach(attachment);
            }
            (Ok(attachment), state) => {
                if let (State::Ready { segment, .. }, None) = (state, &self.sandboxes.spare) {
                    self.sandboxes.spare = Some(Spare::make(self.sandboxes.namespaces.clone(), segment.clone()));
                }
                self.sandbox(key, Sandbox::Own(attachment));
            }
            (Err(_), _) => {}
        }
    }

    /// Starts the relay to the store for a pod that has a namespace and a credential, unless it runs already.
    pub(super) fn relay_store(&mut self, key: &PodKey) {
        let workload = &self.pods[key].record.workload;
        if let Some(namespace) = self.sandboxes.path(workload).filter(|_| !self.sandboxes.relays.contains_key(key))
            && let Ok(credential) = std::fs::read_to_string(self.data.pod(key).memory().join(CREDENTIAL_FILE))
        {
            match store_relay::open(&namespace, &credential) {
                Ok(relay) => drop(self.sandboxes.relays.insert(key.clone(), self.tasks.spawn(relay))),
                Err(error) => tracing::warn!("{} cannot reach the store: {error}", workload.name()),
            }
        }
    }

    pub(super) fn release_sandbox(&mut self, key: &PodKey) {
        self.sandboxes.unsaved.remove(key);
        if let Some(relay) = self.sandboxes.relays.remove(key) {
            relay.abort();
        }
        if let Some(attachment) = self.pods.get(key).and_then(|pod| pod.record.workload.attachment()) {
            self.sandboxes.namespaces.detach(attachment.clone());
        }
        if self.in_sandbox().next().is_none()
            && let Some(spare) = self.sandboxes.spare.take()
        {
            spare.discard();
        }
    }

    fn in_sandbox(&self) -> impl Iterator<Item = &Workload> {
        let workloads = self.pods.values().filter(|pod| !pod.released).map(|pod| &*pod.record.workload);
        workloads.filter(|workload| workload.attachment().is_some())
    }

    pub fn host_ports(&self) -> Vec<HostPortMapping> {
        self.in_sandbox().flat_map(Workload::host_ports).collect()
    }

    /// Whether anything that the agent would leave behind may need the bridge or the table.
    pub fn uses_network(&self) -> bool {
        self.has_processes() || self.in_sandbox().next().is_some()
    }

    /// Returns the network namespace of a running pod, or `None` if the pod is on the node's network.
    pub fn network_of(&self, key: &PodKey) -> Result<Option<PathBuf>, String> {
        let pod = self.pods.get(key).filter(|pod| pod.has_processes());
        let workload =
            pod.map(|pod| &pod.record.workload).filter(|workload| workload.identity.sandbox != Sandbox::Awaited);
        Ok(self.sandboxes.path(workload.ok_or("the pod is not running")?))
    }
}
