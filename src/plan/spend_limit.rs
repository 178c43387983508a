//! A limit on money and tokens: a task's `budget`, or those two keys of the plan's `[budget]`.

use serde::{Deserialize, Serialize};

use crate::config::TomlTable;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SpendLimit {
    pub usd: Option<f64>,
    pub tokens: Option<u64>,
}

impl SpendLimit {
    pub(super) fn read(table: &mut TomlTable) -> Self {
        let about_usd = "US dollars, as agents report them or as their `price` gives them.";
        Self {
            usd: table.key("usd", about_usd).amount(),
            tokens: table.key("tokens", "Tokens, as agents report them.").number(1),
        }
    }

    pub fn is_unlimited(&self) -> bool {
        *self == Self::default()
    }

    /// Whether it is no limit at all for an agent whose cost is unknown.
    pub fn needs_cost(&self) -> bool {
        self.usd.is_some() && self.tokens.is_none()
    }

    /// The limit that holds if both must.
    pub(super) fn lower(&self, other: &Self) -> Self {
        Self {
            usd: self.usd.into_iter().chain(other.usd).reduce(f64::min),
            tokens: self.tokens.into_iter().chain(other.tokens).min(),
        }
    }
}
