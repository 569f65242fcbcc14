//! A real store in this process, driven through the client library and through plain gRPC.

mod access;
mod accounts;
mod admins;
mod backups;
mod certificates;
mod cluster;
mod credentials;
mod damage;
mod elections;
mod fixture;
mod full;
mod holders;
mod journal;
mod leases;
mod members;
mod proxy;
mod relay;
mod replication;
mod resending;
mod restarts;
mod rules;
mod starting;
mod watching;
