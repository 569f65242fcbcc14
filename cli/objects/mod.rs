//! The commands that read and write objects.

mod apply;
mod autoscalers;
mod columns;
mod delete;
mod describe;
mod diff;
mod drain;
mod edit;
mod exec;
mod files;
mod forecast;
mod get;
mod goal;
mod json_path;
mod logs;
mod place;
mod policies;
mod port_forward;
mod race;
mod recent;
mod report;
mod rollout;
mod run;
mod schedulers;
mod selection;
mod status;
mod top;
mod wait;
mod why;
mod workloads;

pub use apply::Apply;
pub use delete::Delete;
pub use describe::Describe;
pub use diff::Diff;
pub use drain::Drain;
pub use edit::{Cordon, Label, Scale, Taint};
pub use exec::Exec;
pub use get::Get;
pub use logs::Logs;
use omega_client::words::kinds;
pub use place::Place;
pub use port_forward::PortForward;
pub use rollout::Rollout;
pub use run::Run;
pub use selection::Target;
pub use top::Top;
pub use wait::Wait;
pub use why::Why;

/// Explanations and forecasts are worked out here, from the part of the cell that the credential sees.
fn warn_of_partial_view(client: &omega_client::Client) {
    if client.role() == omega_client::Role::User {
        crate::output::warning("you do not see the pods of other namespaces, so nodes may be fuller than this says");
    }
}
