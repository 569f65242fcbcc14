//! Generates the stream of jobs.

use omega_core::testing::pod;
use omega_core::{Draft, Group, SIZE_ANNOTATION};

use crate::load::fake_node;

pub const GANG_SIZE: usize = 8;
const LARGEST_JOB: usize = 20;
/// The pod sizes, each with the percentage of jobs that have it.
const SIZES: [(&str, u32); 5] = [
    ("cpu=250m memory=512Mi", 20),
    ("cpu=500m memory=2Gi", 25),
    ("cpu=1 memory=2Gi", 25),
    ("cpu=2 memory=12Gi", 15),
    ("cpu=4 memory=8Gi", 10),
];
/// The CPU and memory of the last entry of `SIZES`.
pub const LARGEST_POD: (u64, u64) = (4000, 8 << 30);
const GANGS_IN_A_HUNDRED: u32 = 3;
/// The pod of the remaining jobs. Each has a target node, or it would go to an empty one and never preempt.
const URGENT: &str = "cpu=8 memory=16Gi priority=production";

pub struct Arrivals {
    schedulers: Vec<String>,
    nodes: u64,
    random: fastrand::Rng,
    jobs: usize,
}

impl Arrivals {
    pub fn new(schedulers: Vec<String>, nodes: u64) -> Arrivals {
        Arrivals { schedulers, nodes, random: fastrand::Rng::with_seed(1), jobs: 0 }
    }

    /// Returns the next job. Jobs go to the schedulers in turn.
    pub fn next_job(&mut self) -> Group {
        self.jobs += 1;
        let (job, scheduler) = (self.jobs, &self.schedulers[self.jobs % self.schedulers.len()]);
        let of = |settings: &str| pod(&format!("job-{job}- scheduler={scheduler} {settings}"));
        let mut draw = self.random.u32(..100);
        let mut size = None;
        for entry @ (_, share) in &SIZES {
            if draw < *share {
                size = Some(entry);
                break;
            }
            draw -= share;
        }
        match size {
            Some((size, _)) => job_of(of(size), self.random.usize(1..=LARGEST_JOB)),
            None if draw < GANGS_IN_A_HUNDRED => {
                let mut member = of(&format!("cpu=1 memory=4Gi gang=job-{job}"));
                member.annotations = member.annotations.with(SIZE_ANNOTATION, &GANG_SIZE.to_string());
                job_of(member, GANG_SIZE)
            }
            None => {
                let mut urgent = of(URGENT);
                urgent.target = Some(fake_node(self.random.u64(..self.nodes)).key.name);
                job_of(urgent, 1)
            }
        }
    }
}

pub fn job_of(mut pod: Draft, count: usize) -> Group {
    pod.generate_name = true;
    std::iter::repeat_n(pod, count).fold(Group::new(), Group::create)
}
