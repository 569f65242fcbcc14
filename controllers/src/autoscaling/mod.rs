//! The controllers that follow usage: more or fewer pods, and larger or smaller ones.

mod horizontal;
mod recommender;
mod targets;
mod vertical;

pub use self::horizontal::HorizontalAutoscaler;
pub use self::recommender::Recommender;
pub use self::vertical::VerticalAutoscaler;
