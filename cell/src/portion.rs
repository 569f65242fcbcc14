//! The fields that hold a number of pods or a percentage, in budgets and rollouts.

use serde_json::Value;

use crate::Invalid;

/// A number of pods, or a percentage of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Portion {
    Pods(u64),
    Percent(u64),
}

impl Portion {
    pub fn read(value: &Value) -> Result<Option<Portion>, Invalid> {
        let percent = || value.as_str()?.strip_suffix('%')?.parse().ok();
        match value.as_u64().map(Portion::Pods).or_else(|| percent().map(Portion::Percent)) {
            None if !value.is_null() => {
                Err(Invalid::new("is not a number of pods", "write it like 2, without quotes, or like 50%"))
            }
            portion => Ok(portion),
        }
    }

    /// Like [`Portion::read`], but refuses more than 100%.
    pub fn read_part(value: &Value) -> Result<Option<Portion>, Invalid> {
        match Portion::read(value)? {
            Some(Portion::Percent(101..)) => Err(Invalid::new("is more than all pods", "write 100% or less")),
            portion => Ok(portion),
        }
    }

    pub fn rounded_up(self, total: u64) -> u64 {
        self.hundredths(total).div_ceil(100)
    }

    pub fn rounded_down(self, total: u64) -> u64 {
        self.hundredths(total) / 100
    }

    fn hundredths(self, total: u64) -> u64 {
        match self {
            Portion::Pods(pods) => pods.saturating_mul(100),
            Portion::Percent(percent) => total.saturating_mul(percent),
        }
    }
}
