//! `omega-supervisor`: the one part of `omega` of which a node runs a copy for each container.
//!
//! The whole program can do this too, and does where this one is missing, at ten times the memory.

fn main() -> std::process::ExitCode {
    omega_agent::supervise(std::env::args_os().skip(1))
}
