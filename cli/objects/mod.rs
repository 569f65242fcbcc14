//! The commands that read and write objects.

mod apply;
mod columns;
mod delete;
mod describe;
mod files;
mod get;
mod goal;
mod json_path;
mod kinds;
mod logs;
mod report;
mod run;
mod selection;
mod status;
mod wait;

pub use apply::Apply;
pub use delete::Delete;
pub use describe::Describe;
pub use get::Get;
pub use logs::Logs;
pub use run::Run;
pub use selection::Target;
pub use wait::Wait;
