//! A real store in this process, driven through the client library and through plain gRPC.

mod fixture;
mod journal;
mod leases;
mod proxy;
mod resending;
mod restarts;
mod starting;
mod watching;
