//! All that a new pod needs of the machine: resources, host ports and devices.

use super::free_resources::FreeResources;
use crate::claims::Claims;
use crate::resource_amounts::ResourceAmounts;
use crate::workload::Workload;

pub struct Room {
    free: FreeResources,
    claimed: Claims,
}

impl Room {
    pub fn of(allocatable: &ResourceAmounts) -> Room {
        Room { free: FreeResources::of(allocatable), claimed: Claims::default() }
    }

    /// Subtracts what a pod holds. `unreserved` is the part of its requests that the pod does not need now.
    pub fn take(&mut self, workload: &Workload, unreserved: &ResourceAmounts) {
        self.free.take(workload, unreserved);
        self.claimed.add(&workload.claims);
    }

    /// Says what the pod has to wait for, if it does not fit.
    pub fn obstacle(&self, workload: &Workload) -> Option<String> {
        if let Some(resource) = self.free.lacks(workload) {
            return Some(format!("the node is short of {resource} until other pods have ended"));
        }
        self.claimed.clash(&workload.claims).map(|thing| format!("{thing} is in use until another pod has ended"))
    }
}
