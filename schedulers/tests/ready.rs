//! The built-in schedulers pass the check that is offered to everybody's.

use omega_client::testing::ReadyCheck;
use omega_schedulers::{Batch, Service};

#[test]
fn batch_is_ready() {
    ReadyCheck::new("batch", Batch::default).assert_passes();
}

#[test]
fn service_is_ready() {
    ReadyCheck::new("service", Service::default).assert_passes();
}
