//! The source of the built-in policies, compiled as a user's copy would be: against `omega-client` and nothing else.

extern crate omega_client as omega_core;

#[path = "../../src/policy/mod.rs"]
pub mod policy;

#[cfg(test)]
mod tests {
    use omega_client::{Plan, Scheduler};
    use omega_sim::{Scenario, Simulator};

    use crate::policy;

    #[derive(Default)]
    struct Batch(policy::Mix);

    impl Scheduler for Batch {
        fn schedule(&mut self, plan: &mut Plan) {
            policy::batch(plan, &mut self.0, |_, _, _| 0.0);
        }
    }

    /// Pods of two shapes and priorities compete, and some ask for GPUs.
    const SCENARIO: &str = "
until: 10m
nodes:
  - {count: 20, resources: {cpu: 4, memory: 16Gi}}
  - {count: 5, resources: {cpu: 16, memory: 64Gi, nvidia.com/gpu: 4}}
schedulers: [{name: batch}]
workloads:
  - synthetic: {gap: {exponential: 4s}, pods: {exponential: 6}, duration: {exponential: 2m}, requests: {cpu: 1, memory: 2Gi}}
  - priority: 100
    synthetic: {gap: {exponential: 20s}, pods: 2, duration: 1m, requests: {cpu: 3, memory: 4Gi, nvidia.com/gpu: 1}}
";

    #[test]
    fn a_copy_of_batch_places_every_pod_as_the_original_does() {
        let simulator = Simulator::new().policy("copy", Batch::default).with_placements();
        // A large cell is sampled, and a small one is weighed whole.
        for nodes in ["nodes[0].count=20", "nodes[0].count=300"] {
            let [original, copy, other] = ["batch", "copy", "service"].map(|policy| {
                let settings = [nodes, &format!("schedulers[0].policy={policy}")];
                let mut report = simulator.run(&Scenario::parse("copy.yaml", SCENARIO, &settings).unwrap()).unwrap();
                report.cases.remove(0).runs.remove(0).placements.unwrap()
            });
            assert!(original.len() > 500 && original != other, "the scenario cannot tell policies apart");
            assert_eq!(copy, original);
        }
    }
}
