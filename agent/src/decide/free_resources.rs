//! The resources that are left on the machine for a new pod.
//!
//! Invariant: borrowed CPU and memory count only against other borrowers (overcommit pods). If ordinary pods need those
//! resources, borrowers are evicted.

use omega_api::reservation::LENDABLE;

use crate::resource_amounts::ResourceAmounts;
use crate::workload::Workload;

pub struct FreeResources {
    /// What an ordinary pod may get: the allocatable resources less the requests, not counting borrowed CPU and memory.
    free: ResourceAmounts,
    /// What an overcommit pod may get: the allocatable resources less the reservations and the overcommit pods'
    /// requests.
    lendable: ResourceAmounts,
}

impl FreeResources {
    pub fn of(allocatable: &ResourceAmounts) -> FreeResources {
        FreeResources { free: allocatable.clone(), lendable: allocatable.clone() }
    }

    /// Subtracts a pod's resources. `unreserved` is the part of its requests that the pod does not need now.
    pub fn take(&mut self, workload: &Workload, unreserved: &ResourceAmounts) {
        let (mut asked, mut reserved) = (workload.requests.clone(), workload.requests.clone());
        if workload.identity.borrows {
            asked.take(&ResourceAmounts::of(LENDABLE.map(|resource| (resource, u64::MAX))));
        }
        reserved.take(unreserved);
        self.free.take(&asked);
        self.lendable.take(&reserved);
    }

    /// Returns the first resource of which there is too little for the pod.
    pub fn lacks<'a>(&self, workload: &'a Workload) -> Option<&'a str> {
        if workload.identity.borrows { &self.lendable } else { &self.free }.lacks(&workload.requests)
    }
}

#[test]
fn borrowers_wait_for_each_other_and_nobody_else_waits_for_them() {
    let cpu = |millis| ResourceAmounts::of([("cpu", millis)]);
    let pod = |millis, borrows| {
        let identity = crate::workload::Identity { borrows, ..Default::default() };
        Workload::read(identity, &serde_json::Value::Null, cpu(millis))
    };
    let mut free_resources = FreeResources::of(&cpu(4000));
    free_resources.take(&pod(3000, false), &cpu(2000));
    assert_eq!([free_resources.lacks(&pod(3000, true)), free_resources.lacks(&pod(1001, false))], [None, Some("cpu")]);
    free_resources.take(&pod(3000, true), &ResourceAmounts::default());
    assert_eq!([free_resources.lacks(&pod(1, true)), free_resources.lacks(&pod(1000, false))], [Some("cpu"), None]);
}
