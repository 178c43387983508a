//! Counts of tokens and cost. `acp` reads them from an agent, and `schedule` adds them up against the budget.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// The tokens and money that were spent. `None` means unknown, which is not the same as zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Usage {
    pub tokens: Option<u64>,
    pub cost_usd: Option<f64>,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        if let Some(tokens) = more.tokens {
            self.tokens = Some(self.tokens.unwrap_or(0).saturating_add(tokens));
        }
        if let Some(cost) = more.cost_usd {
            // Rounded to a billionth, so that a sum of decimal prices prints as one.
            self.cost_usd = Some(((self.cost_usd.unwrap_or(0.0) + cost) * 1e9).round() / 1e9);
        }
    }
}
