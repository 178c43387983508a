//! Counts of tokens and cost. `acp` reads them from an agent, and `schedule` adds them up against the budget.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::plan::SpendLimit;

/// The tokens and money that were spent. `None` means unknown, which is not the same as zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Usage {
    pub tokens: Option<u64>,
    /// The part of `tokens` whose kinds the agents reported.
    #[serde(default)]
    pub token_split: Option<TokenSplit>,
    pub cost_usd: Option<f64>,
    /// Whether some of the cost was worked out from an agent's `price`.
    #[serde(default)]
    pub cost_is_estimate: bool,
}

/// Tokens by the kinds that have different prices. No token counts twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct TokenSplit {
    /// Input that was not read from the cache.
    pub input: u64,
    pub cached_input: u64,
    /// Output, with any reasoning.
    pub output: u64,
}

/// What an agent reported in a turn for which it gave no cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CostGap {
    OnlyTokens,
    Nothing,
}

impl Usage {
    /// If it has reached `limit`: the amounts in words, and the key whose limit that is.
    pub fn reached(&self, limit: &SpendLimit) -> Option<(String, &'static str)> {
        let estimated = if self.cost_is_estimate { "an estimated " } else { "" };
        let usd = limit.usd.zip(self.cost_usd).filter(|(limit, spent)| spent >= limit);
        let tokens = limit.tokens.zip(self.tokens).filter(|(limit, spent)| spent >= limit);
        let usd = usd.map(|(limit, spent)| (format!("{estimated}${spent} of ${limit}"), "usd"));
        usd.or(tokens.map(|(limit, spent)| (format!("{spent} of {limit} tokens"), "tokens")))
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.cost_is_estimate |= more.cost_is_estimate;
        if let Some(more) = more.token_split {
            let split = self.token_split.get_or_insert_default();
            split.input = split.input.saturating_add(more.input);
            split.cached_input = split.cached_input.saturating_add(more.cached_input);
            split.output = split.output.saturating_add(more.output);
        }
        if let Some(tokens) = more.tokens {
            self.tokens = Some(self.tokens.unwrap_or(0).saturating_add(tokens));
        }
        if let Some(cost) = more.cost_usd {
            // Rounded to a billionth, so that a sum of decimal prices prints as one.
            self.cost_usd = Some(((self.cost_usd.unwrap_or(0.0) + cost) * 1e9).round() / 1e9);
        }
    }
}
