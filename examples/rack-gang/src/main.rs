//! Keeps each gang within one rack, or else within as few as it can, so that its members talk over one switch.
//!
//! A node's rack is its label `rack`. Racks are picked greedily, which gives the fewest if the members are alike.
//! The built-in schedulers do this for a gang that asks for it (see `docs/gangs.md`). This is a start for
//! a policy of your own.
//! To try it: `omega apply -f examples/rack-gang`, `cargo run -p rack-gang`, and `omega get pods`.

use std::cmp::Reverse;

use omega_client::{Plan, Pod, Scheduler, Uid};

const RACK_LABEL: &str = "rack";

struct RackGang;

impl Scheduler for RackGang {
    fn schedule(&mut self, plan: &mut Plan) {
        let racks = racks(plan);
        // Each turn is a gang's waiting members, or one pod, which is a gang of one.
        while let Some(members) = plan.next_ready(|_, _| 0.0) {
            plan.attempt(|plan| {
                let mut left = members.clone();
                while let Some(rack) = best_rack(plan, &racks, &left) {
                    left = fill(plan, rack, &left);
                }
                // A gang that stays below its minimum gives its room back, for the next to use.
                plan.cell().gang(members[0].class()).is_none_or(|gang| gang.lacking() == 0).then_some(())
            });
        }
    }
}

/// Returns the indexes of each rack's nodes. A node without the label is a rack by itself.
fn racks(plan: &Plan) -> Vec<Vec<usize>> {
    let racks = plan.domains(&[RACK_LABEL.into()]);
    let unlabelled = plan.reach().indexes().filter(|node| racks.of(*node).is_none());
    racks.all().iter().cloned().chain(unlabelled.map(|node| vec![node])).collect()
}

/// Returns the best rack for `pods`. A rack that the gang already uses comes first. Next comes the rack that takes the
/// most pods, and then the fullest, which keeps the emptier racks for larger gangs.
fn best_rack<'r>(plan: &mut Plan, racks: &'r [Vec<usize>], pods: &[Pod]) -> Option<&'r [usize]> {
    let cell = plan.cell();
    let placed = cell.gang(pods.first()?.class()).into_iter().flat_map(|gang| gang.placed());
    let occupied: Vec<Uid> = placed.filter_map(|member| Some(cell.object(member)?.placement()?.node)).collect();
    let ranked = racks.iter().filter_map(|rack| {
        let nodes = || rack.iter().map(|node| &plan.cell().nodes()[*node]);
        let is_home = nodes().any(|node| occupied.contains(&node.id()));
        let free_cpu: u64 = nodes().map(|node| node.free().cpu).sum();
        let taken = would_take(plan, rack, pods);
        (taken > 0).then_some(((is_home, taken, Reverse(free_cpu)), &rack[..]))
    });
    ranked.max_by_key(|(rank, _)| *rank).map(|(_, rack)| rack)
}

/// Returns how many of `pods` the rack would take. It places them, so that every rule is checked, and then undoes that.
fn would_take(plan: &mut Plan, rack: &[usize], pods: &[Pod]) -> usize {
    let mut taken = 0;
    plan.attempt(|plan| {
        taken = pods.len() - fill(plan, rack, pods).len();
        None::<()>
    });
    taken
}

/// Places as many of `pods` as the rack takes, and returns the others.
fn fill(plan: &mut Plan, rack: &[usize], pods: &[Pod]) -> Vec<Pod> {
    plan.within(rack, |plan| {
        let mut place = |pod: &Pod| {
            let node = plan.feasible(pod).next().map(|node| node.id());
            node.is_some_and(|node| plan.place(pod, node).is_ok())
        };
        pods.iter().filter(|pod| !place(pod)).cloned().collect()
    })
}

fn main() -> omega_client::Result<()> {
    omega_client::run_scheduler("rack-gang", RackGang)
}

#[cfg(test)]
mod tests;
