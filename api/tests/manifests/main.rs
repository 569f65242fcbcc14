//! The manifest reader and validation, through their public API.

mod corpus;
mod fixture;
mod queues;
mod random;
mod reading;
mod refusals;
mod scheduling;
mod secrets;
mod validation;
mod warnings;
