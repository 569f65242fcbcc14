//! What a test does to the objects of its cell, as an admin or a node would.

use omega_api::kinds::Definitions;
use omega_api::{apply, manifest};
use omega_cell::{Author, Committed, Draft, Group, Object, Refusal, Role, Transaction, Verdict, kind};
use serde_json::json;

use super::{TestCell, key_of, node, pod};

impl TestCell {
    /// Adds a fake node, written as for [`node`].
    #[track_caller]
    pub fn add_node(&mut self, shorthand: &str) -> &mut TestCell {
        self.must(Group::new().create(node(shorthand)))
    }

    /// Adds a pod, written as for [`pod`]. If it names no scheduler, it goes to the first that is added.
    #[track_caller]
    pub fn add_pod(&mut self, shorthand: &str) -> &mut TestCell {
        let mut draft = pod(shorthand);
        let (key, names_none) = (draft.key.clone(), draft.body.to_value()["spec"]["schedulerName"].is_null());
        if let Some(scheduler) = self.first_scheduler.as_ref().filter(|_| names_none) {
            hand_to(scheduler, &mut draft);
        }
        self.must(Group::new().create(draft));
        if names_none && self.first_scheduler.is_none() {
            self.unclaimed.extend(self.state.get(&key).map(Object::uid));
        }
        self
    }

    pub(super) fn hand_unclaimed_to(&mut self, scheduler: &str) {
        for uid in std::mem::take(&mut self.unclaimed) {
            let waiting = self.state.object(uid).filter(|pod| pod.is_waiting());
            let Some(pod) = waiting.filter(|pod| pod.template().scheduler() != scheduler) else { continue };
            let mut draft = Draft::from(pod);
            hand_to(scheduler, &mut draft);
            self.must(Group::new().update(uid, draft));
        }
    }

    /// Adds the `PodGroup` called `name` or `namespace/name`. A pod joins it with `gang=name`.
    ///
    /// ```
    /// use omega_client::testing::{FirstFit, TestCell};
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_scheduler("mine", FirstFit);
    /// cell.add_node("n1").add_gang("pair", 2).add_pod("a gang=pair");
    /// assert_eq!(cell.settle().node_of("a"), None);
    /// assert_eq!(cell.add_pod("b gang=pair").settle().node_of("a"), Some("n1"));
    /// ```
    #[track_caller]
    pub fn add_gang(&mut self, name: &str, min_member: usize) -> &mut TestCell {
        let body = json!({"apiVersion": "scheduling.x-k8s.io/v1alpha1", "spec": {"minMember": min_member}});
        self.must(Group::new().create(Draft::new(key_of(kind::POD_GROUP, name), body)))
    }

    /// Creates or updates a `ClusterQueue`, such as `lab cpu=8 cohort=all reclaim=Any`, with the flavor `any` and the
    /// default `LocalQueue` of the namespace that has its name.
    ///
    /// | Key | Meaning |
    /// |---|---|
    /// | `cohort`, `weight` | Its `cohortName`, and its weight there |
    /// | `borrow`, `lend` | The `borrowingLimit` and the `lendingLimit` of each resource |
    /// | `reclaim`, `within` | Its `reclaimWithinCohort` and its `withinClusterQueue` |
    /// | `strategy`, `stop` | Its `queueingStrategy` and its `stopPolicy` |
    /// | `#key` | An annotation |
    /// | any other | A resource with its `nominalQuota` |
    ///
    /// ```
    /// let mut cell = omega_client::testing::TestCell::new();
    /// let a = cell.add_node("n1 cpu=8").add_queue("lab cpu=1").add_pod("lab/a cpu=2").pod("lab/a");
    /// assert!(cell.state().has_queues() && !cell.state().fits(a.class(), &cell.state().nodes()[0]));
    /// ```
    #[track_caller]
    pub fn add_queue(&mut self, shorthand: &str) -> &mut TestCell {
        self.apply(&super::queues::queue(shorthand))
    }

    /// Creates or updates the objects of a manifest in YAML or JSON.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.apply("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 7}");
    /// assert_eq!(cell.add_pod("a priority=urgent").pod("a").priority().value, 7);
    /// ```
    #[track_caller]
    pub fn apply(&mut self, manifest: &str) -> &mut TestCell {
        let mut manifest =
            manifest::read("manifest", manifest.as_bytes(), "default").unwrap_or_else(|error| panic!("{error}"));
        Definitions::of(self.state.list(kind::DEFINITION)).assign_keys(&mut manifest.documents);
        let files = Vec::from_iter(manifest.documents.iter().map(|document| apply::File {
            draft: &document.draft,
            version: &apply::Version::ANY,
            owner_references: document.owner_references.as_deref(),
        }));
        let parts = apply::plan_files(&files, &apply::Autoscalers::default(), |key| self.state.get(key));
        let parts = parts.unwrap_or_else(|error| panic!("{error}"));
        parts.into_iter().fold(self, |cell, part| cell.must(part.group))
    }

    /// Commits a group as an admin.
    ///
    /// ```
    /// use omega_client::Group;
    /// use omega_client::testing::{TestCell, node};
    ///
    /// let mut cell = TestCell::new();
    /// assert!(cell.commit(Group::new().create(node("n1"))).is_ok());
    /// assert!(cell.commit(Group::new().create(node("n1"))).is_err());
    /// ```
    pub fn commit(&mut self, group: Group) -> Result<Committed, Refusal> {
        self.commit_as(&Author::new(Role::Admin, "admin"), &group.into()).remove(0)
    }

    /// Commits a transaction as any author, such as a rival scheduler. There is one verdict for each group.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    /// use omega_client::{Author, Group, Role, Rule};
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1").add_pod("a scheduler=batch");
    /// let place = Group::new().place(cell.pod("a").uid(), cell.object("Node", "n1").uid());
    /// let verdict = cell.commit_as(&Author::new(Role::Scheduler, "thief"), &place.into()).remove(0);
    /// assert_eq!(verdict.unwrap_err().rule(), Rule::Ownership);
    /// ```
    pub fn commit_as(&mut self, author: &Author, transaction: &Transaction) -> Vec<Verdict> {
        self.judge(author, transaction).verdicts
    }

    #[track_caller]
    pub(super) fn must(&mut self, group: Group) -> &mut TestCell {
        if let Err(refusal) = self.commit(group) {
            panic!("{refusal}");
        }
        self
    }

    /// Reports that a placed pod has succeeded, which frees its room.
    #[track_caller]
    pub fn finish(&mut self, pod: &str) -> &mut TestCell {
        let uid = self.object("Pod", pod).uid();
        self.must(Group::new().set_status(uid, json!({"phase": "Succeeded"})))
    }

    /// Deletes the object called `name` or `namespace/name`. A placed pod goes at once, as if its node had confirmed.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// assert!(TestCell::new().add_node("n1").delete("Node", "n1").state().nodes().is_empty());
    /// ```
    #[track_caller]
    pub fn delete(&mut self, kind: &str, name: &str) -> &mut TestCell {
        let uid = self.object(kind, name).uid();
        self.must(Group::new().force_delete(uid))
    }
}

fn hand_to(scheduler: &str, pod: &mut Draft) {
    let mut body = pod.body.to_value();
    body["spec"]["schedulerName"] = json!(scheduler);
    pod.body = body.into();
}
