//! `omega-supervisor`: the one part of `omega` of which a node runs a copy for each container.
//!
//! `omega` itself does this job where this program is missing, at ten times the memory.

fn main() -> std::process::ExitCode {
    omega_agent::supervise(std::env::args_os().skip(1))
}
