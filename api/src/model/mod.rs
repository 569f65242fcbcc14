//! The typed model of pods and workloads, which the controllers, the agent and the commands all read.
//!
//! Invariants: every stored body can be read, whichever release or client wrote it; and a body is never rebuilt from
//! the model, so the fields that the model does not know are kept and no template's hash depends on it.
//!
//! A struct has a field as it was written, and a method of the same name gives its value with the default from
//! [`defaults`]. Code that changes a body edits its JSON.

mod condition;
mod container;
mod cron_job;
pub mod defaults;
mod job;
mod pod;
mod pod_status;
mod probe;
mod read;
mod replicated;
mod replicated_status;
mod resources;
mod scheduling;
mod security;
mod template;
mod volume;

pub use self::condition::*;
pub use self::container::*;
pub use self::cron_job::*;
pub use self::job::*;
pub use self::pod::*;
pub use self::pod_status::*;
pub use self::probe::*;
pub(crate) use self::read::{read_leniently, read_strictly};
pub use self::replicated::*;
pub use self::replicated_status::*;
pub use self::resources::*;
pub use self::scheduling::*;
pub use self::security::*;
pub use self::template::*;
pub use self::volume::*;
