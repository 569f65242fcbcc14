//! The client library inside the test's own process, as the author of a scheduler would use it.

use omega_client::{Author, Body, Client, Config, Group, Key, Role, Running, Scheduler, Transaction, Uid, Verdict};
use tokio::runtime::Runtime;

use super::Cell;

pub struct Library {
    pub client: Client,
    running: Vec<Running>,
    pub runtime: Runtime,
}

impl Library {
    pub fn connect(cell: &Cell) -> Library {
        let (runtime, config) = (Runtime::new().unwrap(), Config::load(Some(&cell.path("data/admin.conf"))).unwrap());
        Library { client: runtime.block_on(Client::connect(&config)).unwrap(), running: Vec::new(), runtime }
    }

    /// It runs until the test ends.
    pub fn start(&mut self, name: &str, scheduler: impl Scheduler) {
        self.running.push(self.runtime.block_on(self.client.start_scheduler(name, scheduler)).unwrap());
    }

    pub fn pod(&self, name: &str) -> Uid {
        self.uid(&Key::pod("default", name))
    }

    pub fn node(&self, name: &str) -> Uid {
        self.uid(&Key::node(name))
    }

    fn uid(&self, key: &Key) -> Uid {
        self.runtime.block_on(self.client.get(key)).unwrap().unwrap().uid()
    }

    /// `service` places one pod. Then `batch`, which has not seen that, tries to put another on the same node.
    pub fn lose_race(&self, winner: &str, loser: &str, node: &str) {
        let seen = self.runtime.block_on(self.client.revision()).unwrap();
        for (scheduler, pod, wins) in [("service", winner, true), ("batch", loser, false)] {
            let transaction = Transaction::new(seen, vec![Group::new().place(self.pod(pod), self.node(node))]);
            let client = self.client.acting_as(Author::new(Role::Scheduler, scheduler));
            assert_eq!(self.runtime.block_on(client.commit(transaction)).unwrap().verdicts[0].is_ok(), wins);
        }
    }

    /// Reports a pod's status, as its agent would.
    pub fn report(&self, pod: &str, status: impl Into<Body>) {
        let group = Group::new().set_status(self.pod(pod), status.into());
        self.runtime.block_on(self.client.commit(group.into())).unwrap().verdicts.remove(0).unwrap();
    }

    /// Sends a decision under a scheduler's name, without a plan to check it first.
    pub fn decide(&self, scheduler: &str, group: Group) -> Verdict {
        let client = self.client.acting_as(Author::new(Role::Scheduler, scheduler));
        self.runtime.block_on(client.commit(group.into())).unwrap().verdicts.remove(0)
    }
}
