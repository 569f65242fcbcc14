//! What the built-in schedulers decide. They sample nodes at random, so most cases run under several seeds.

mod defragmenting;
mod exhaustive;
mod fixture;
mod gangs;
mod order;
mod packing;
mod planning;
mod preferences;
mod queues;
mod races;
mod spreading;
mod topology;
mod victims;
