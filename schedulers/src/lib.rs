//! Omega's two built-in schedulers. They use nothing but the public API of `omega-client`, as yours would.

mod batch;
mod service;

pub use batch::Batch;
pub use service::Service;
