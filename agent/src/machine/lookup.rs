//! Finds the runs that a user's call is about.

use omega_api::model::ContainerRole;

use super::Machine;
use crate::pod::{LocalPod, PodKey, Run, RunState};
use crate::run_folder::RunFolder;

impl Machine {
    /// Returns the pod, and the index and current run of the named container, which defaults to the first main
    /// container.
    fn find(&self, key: &PodKey, container: Option<&str>) -> Result<(&LocalPod, usize, &Run), String> {
        let pod = self.pods.get(key).ok_or("the node has nothing of this pod: it has not started, or is long gone")?;
        let (workload, all) = (&pod.record.workload, &pod.record.workload.containers);
        let Some(index) =
            all.iter().position(|it| container.map_or(it.role == ContainerRole::Main, |name| it.name == name))
        else {
            let names = Vec::from_iter(all.iter().map(|container| container.name.as_str())).join(", ");
            return Err(format!("name one of the containers of {}: {names}", workload.name()));
        };
        let run = pod.containers[index].current.as_ref();
        Ok((pod, index, run.ok_or_else(|| format!("container {} has not started", all[index].name))?))
    }

    /// Returns the run whose log a user asks for. As in Kubernetes, `previous` is the run that `lastState` describes.
    pub fn find_run(&self, key: &PodKey, container: Option<&str>, previous: bool) -> Result<RunFolder, String> {
        let (pod, index, run) = self.find(key, container)?;
        let container = &pod.record.workload.containers[index];
        let backing_off = !pod.released && run.exit().is_some_and(|exit| exit.leads_to_restart(container.restart));
        let attempt = run.attempt.checked_sub((previous && !backing_off).into());
        let attempt = attempt.ok_or_else(|| format!("container {} has no previous run", container.name))?;
        Ok(self.data.pod(key).run(index, attempt))
    }

    pub fn find_running(&self, key: &PodKey, container: Option<&str>) -> Result<RunFolder, String> {
        match self.find(key, container)? {
            (_, index, Run { state: RunState::Running { .. }, attempt, .. }) => {
                Ok(self.data.pod(key).run(index, *attempt))
            }
            (pod, index, _) => Err(format!("container {} is not running", pod.record.workload.containers[index].name)),
        }
    }

    /// Returns the pod's uid, the container's name and the run's folder for each running container.
    pub fn runs_under_way(&self) -> Vec<(u64, String, RunFolder)> {
        let of_container = |(key, index): &(PodKey, usize)| {
            let pod = self.pods.get(key)?;
            let run = self.data.pod(key).run(*index, pod.containers[*index].current.as_ref()?.attempt);
            Some((pod.record.workload.identity.uid, pod.record.workload.containers[*index].name.clone(), run))
        };
        self.stops.keys().filter_map(of_container).collect()
    }
}
