//! Reads the tokens that a turn used from an agent's `usage` object, for the client.

use serde_json::Value;

use crate::agents::ProtocolQuirks;
use crate::event::TokenSplit;

/// The tokens that an agent reported for one prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TurnTokens {
    pub total: u64,
    /// `None` if the agent gave only the total.
    pub split: Option<TokenSplit>,
}

impl TurnTokens {
    pub(super) fn read(usage: &Value, quirks: &ProtocolQuirks) -> Option<Self> {
        let count = |name: &str| usage[name].as_u64();
        let count_if = |applies: bool, name| count(name).filter(|_| applies).unwrap_or(0);
        let thoughts = count_if(quirks.counts_thoughts_apart, "thoughtTokens");
        let cached_within = count_if(quirks.counts_cached_as_input, "cachedReadTokens");
        let split =
            count("inputTokens").zip(count("outputTokens")).map(|(input, output)| TokenSplit {
                input: input
                    .saturating_sub(cached_within)
                    .saturating_add(count("cachedWriteTokens").unwrap_or(0)),
                cached_input: count("cachedReadTokens").unwrap_or(0),
                output: output.saturating_add(thoughts),
            });
        let sum =
            |it: TokenSplit| it.input.saturating_add(it.cached_input).saturating_add(it.output);
        let total = count("totalTokens").map(|total| total.saturating_add(thoughts));
        Some(Self { total: total.or(split.map(sum))?, split })
    }

    /// A request's tokens, of which nearly all are input.
    pub(super) fn all_input(total: u64) -> Self {
        Self { total, split: Some(TokenSplit { input: total, ..TokenSplit::default() }) }
    }

    pub(super) fn plus(self, more: Self) -> Self {
        let split = self.split.zip(more.split).map(|(own, more)| TokenSplit {
            input: own.input.saturating_add(more.input),
            cached_input: own.cached_input.saturating_add(more.cached_input),
            output: own.output.saturating_add(more.output),
        });
        Self { total: self.total.saturating_add(more.total), split }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::agents::PRESETS;

    #[test]
    fn no_token_is_counted_twice_or_left_out() {
        let codex = json!({"totalTokens": 120, "inputTokens": 33, "cachedReadTokens": 60,
            "cachedWriteTokens": 7, "outputTokens": 20, "thoughtTokens": 5});
        let gemini = json!({"totalTokens": 115, "inputTokens": 100, "cachedReadTokens": 60,
            "outputTokens": 15, "thoughtTokens": 5});
        let split = Some(TokenSplit { input: 40, cached_input: 60, output: 20 });
        for (name, usage) in [("codex", codex), ("gemini", gemini)] {
            let preset = PRESETS.iter().find(|preset| preset.name == name).unwrap();
            assert_eq!(
                TurnTokens::read(&usage, &preset.protocol),
                Some(TurnTokens { total: 120, split })
            );
        }
    }
}
