//! Keeps one damaged record from taking the whole node out of the cell.

use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use super::watcher::Watcher;
use super::{DataFolder, remove_pod_cgroup};
use crate::workload::Checks;

const PATIENCE: Duration = Duration::from_secs(30);

/// Kills and removes the pods whose record is damaged, since nothing says which resources they hold. They are then
/// reported like the pods of a data folder that was lost.
pub async fn discard_damaged_pods(data: &DataFolder) -> io::Result<()> {
    for key in data.pods()?.into_iter().filter(|key| data.pod(key).is_damaged()) {
        tracing::warn!("the record of the pod {key} is damaged, so the pod is stopped");
        // Nobody receives these watchers' events.
        let events = mpsc::channel(1).0;
        let (stop, stops) = watch::channel(Duration::ZERO);
        stop.send_replace(Duration::ZERO);
        let folder = data.pod(&key);
        let ends = folder.runs().map(|folder| {
            let (pod, checks, stops, events) = (key.clone(), Checks::default(), stops.clone(), events.clone());
            Watcher { pod, container: 0, folder, checks, grace: Duration::ZERO, child: None, stops, events }.follow()
        });
        let stuck =
            |_| io::Error::other(format!("the pod {key} has a damaged record, and a process that outlives its kill"));
        timeout(PATIENCE, join_all(ends)).await.map_err(stuck)?;
        remove_pod_cgroup(data, &key);
        folder.remove()?;
    }
    Ok(())
}
