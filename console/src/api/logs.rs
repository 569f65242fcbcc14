//! The end of a container's output.

use std::time::Duration;

use omega_core::Uid;
use omega_core::logs;
use omega_core::logs::LogOptions;
use serde_json::json;

use super::Request;
use crate::failure::{Answer, Failure};

const MAX_LINES: u64 = 500;
const MAX_BYTES: usize = 256 << 10;
const TIMEOUT: Duration = Duration::from_secs(10);

/// Returns the last lines of a container's log. An unreachable node is not an unreachable store, so a failed read only
/// marks this panel as unavailable.
pub async fn answer(request: &Request<'_>) -> Answer {
    let pod = Uid(request.params.number("pod")?.ok_or_else(|| Failure::bad_request("give a pod's uid"))?);
    let mut options = LogOptions::default();
    options.container = Some(request.params.text("container").to_owned()).filter(|name| !name.is_empty());
    options.previous = request.params.choice("run", &["current", "previous"])? == "previous";
    options.tail_lines = Some(MAX_LINES);
    let read = async {
        let (mut log, mut bytes) = (logs::read(request.client, pod, options).await?, Vec::new());
        while let Some(chunk) = log.next().await? {
            bytes.extend(chunk);
            bytes.drain(..bytes.len().saturating_sub(MAX_BYTES));
        }
        Ok::<Vec<u8>, omega_core::Error>(bytes)
    };
    Ok(match tokio::time::timeout(TIMEOUT, read).await {
        Ok(Ok(bytes)) => {
            let text = String::from_utf8_lossy(&bytes);
            json!({"isCut": bytes.len() == MAX_BYTES || text.lines().count() as u64 >= MAX_LINES, "text": text})
        }
        Ok(Err(error)) => json!({"unavailable": error.to_string()}),
        Err(_) => json!({"unavailable": "the pod's node does not answer"}),
    })
}
