//! Works out what an agent's tokens cost, and whether its cost can be known at all. Does no I/O. `usage` calls it for
//! each turn, and `runner` before a run starts.

use crate::agents::{Agent, Price, SpendReport};
use crate::event::{CostGap, Usage};

const PRICE_LINE: &str = "price = { input = USD, cached_input = USD, output = USD }";

/// An agent, and the model that a task has chosen for it instead of its own.
#[derive(Clone, Copy)]
pub struct CostSource<'a> {
    pub agent: &'a Agent,
    pub task_model: Option<&'a str>,
}

impl CostSource<'_> {
    /// What the tokens of `usage` cost at the agent's price. `None` if that cannot be said.
    pub(super) fn estimate(&self, usage: &Usage) -> Option<f64> {
        estimate(self.price()?, usage)
    }

    /// The least that `tokens` of unknown kinds can cost. `None` for an agent that may yet report a cost of its own.
    pub(super) fn least_cost(&self, tokens: u64) -> Option<f64> {
        let price = self.price().filter(|_| self.agent.preset.spend == SpendReport::TokensOnly)?;
        Some(tokens as f64 * price.input.min(price.cached_input).min(price.output) / 1e6)
    }

    /// Why the cost of the next turn would be unknown, if it would. `seen` is what earlier turns have reported.
    pub fn expected_gap(&self, seen: Option<CostGap>) -> Option<CostGap> {
        let Agent { preset, command, .. } = self.agent;
        // Another program under a built-in agent's name may report anything.
        let is_presets_program = command.file_name() == Some(preset.command.as_ref());
        let gap = match preset.spend {
            SpendReport::CostAndTokens if is_presets_program => return None,
            SpendReport::TokensOnly if is_presets_program => CostGap::OnlyTokens,
            _ => seen?,
        };
        let is_priced = match gap {
            CostGap::OnlyTokens => self.price().is_some(),
            CostGap::Nothing => self.price().is_some_and(Price::is_free),
        };
        (!is_priced).then_some(gap)
    }

    /// The problem, and a hint with the line to add.
    pub fn explain(&self, gap: CostGap) -> String {
        let name = &self.agent.name;
        let (problem, remedy) = match (gap, self.other_model()) {
            (CostGap::OnlyTokens, None) => (
                "reports tokens but no cost".into(),
                format!(
                    "add `{PRICE_LINE}`, each for a million tokens, under [agents.{name}] in agents.toml"
                ),
            ),
            (CostGap::OnlyTokens, Some(model)) => (
                format!(
                    "reports no cost for a task's model `{model}`, and a `price` is only for an agent's own model"
                ),
                format!(
                    "give that task an agent that has `model = {model:?}` and `{PRICE_LINE}` in agents.toml"
                ),
            ),
            (CostGap::Nothing, _) => (
                "reported no cost and no tokens".into(),
                format!(
                    "if it is free, add `price = {{ input = 0, cached_input = 0, output = 0 }}` \
                     under [agents.{name}] in agents.toml"
                ),
            ),
        };
        let otherwise = match gap {
            CostGap::OnlyTokens => "add `tokens = N` beside `usd` in the plan",
            CostGap::Nothing => "use another agent, or take `usd` out of the plan",
        };
        format!(
            "agent `{name}` {problem}, so no `usd` budget can count its work\nhint: {remedy}; or {otherwise}"
        )
    }

    fn other_model(&self) -> Option<&str> {
        self.task_model.filter(|model| Some(*model) != self.agent.model.as_deref())
    }

    fn price(&self) -> Option<Price> {
        self.agent.price.filter(|_| self.other_model().is_none())
    }
}

/// Tokens of an unknown kind have the highest rate, so that a budget is reached early rather than late.
fn estimate(price: Price, usage: &Usage) -> Option<f64> {
    let total = usage.tokens.or(price.is_free().then_some(0))?;
    let split = usage.token_split.unwrap_or_default();
    let kinds = [
        (split.input, price.input),
        (split.cached_input, price.cached_input),
        (split.output, price.output),
    ];
    let unknown = kinds.iter().fold(total, |rest, (tokens, _)| rest.saturating_sub(*tokens));
    let all = kinds.into_iter().chain([(unknown, price.highest_rate())]);
    Some(all.map(|(tokens, rate)| tokens as f64 * rate).sum::<f64>() / 1e6)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::TokenSplit;

    #[test]
    fn each_kind_has_its_rate_and_an_unknown_kind_the_highest() {
        let price = Price { input: 2.0, cached_input: 0.5, output: 10.0 };
        let split = TokenSplit { input: 1_000_000, cached_input: 2_000_000, output: 500_000 };
        for (tokens, token_split, usd) in [
            (Some(3_500_000), Some(split), Some(8.0)),
            (Some(3_600_000), Some(split), Some(9.0)),
            (Some(100_000), None, Some(1.0)),
            (None, None, None),
        ] {
            assert_eq!(estimate(price, &Usage { tokens, token_split, ..Usage::default() }), usd);
        }
    }
}
