//! `token create`, `token list` and `token revoke`: who may use the daemon.

use anyhow::{Result, ensure};
use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::daemon::tokens::{OWNER, Token, WEBHOOK, generate, hash};
use crate::ipc::{Access, Refusal, Role};
use crate::ops::context::Desk;
use crate::ops::operation::Operation;
use crate::store::Ledger;
use crate::text;

#[derive(Serialize, Deserialize)]
pub struct Tokens {
    pub tokens: Vec<Token>,
}

/// Make a token for the daemon. It is shown only once
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct TokenCreate {
    /// Whose it is. Runs, messages and approvals record this name
    pub name: String,
    /// What it may do
    #[arg(long)]
    pub role: Role,
}

impl Operation for TokenCreate {
    const NAME: &str = "token_create";
    const ACCESS: Access = Access::Admin;
    type Output = Token;

    async fn perform(self, context: &Desk) -> Result<Token> {
        let name = &self.name;
        ensure!(
            crate::mail::is_plain(name) && name.trim() == name,
            "a token's name has 1 to 120 bytes, no / \\ or %, and no dot first"
        );
        let ledger = Ledger::open(&context.project.data_dir)?;
        let token = generate()?;
        if [OWNER, WEBHOOK].contains(&name.as_str())
            || !ledger.add_token(name, &hash(&token), self.role.name())?
        {
            return Err(Refusal::Invalid.because(format!(
                "the name `{name}` is taken\nhint: choose another, or revoke that token first"
            )));
        }
        let row = ledger.tokens(Some(&hash(&token)))?.pop();
        Ok(Token {
            created_at: row.map(|row| row.created_at).unwrap_or_default(),
            name: self.name,
            role: self.role,
            token: Some(token),
        })
    }
}

/// List the tokens, without their secrets
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct TokenList {}

impl Operation for TokenList {
    const NAME: &str = "token_list";
    const ACCESS: Access = Access::Admin;
    type Output = Tokens;

    async fn perform(self, context: &Desk) -> Result<Tokens> {
        let rows = Ledger::existing(&context.project.data_dir)?
            .map(|ledger| ledger.tokens(None))
            .transpose()?;
        Ok(Tokens { tokens: rows.into_iter().flatten().map(Token::from).collect() })
    }
}

/// End a token at once, with its open connections
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct TokenRevoke {
    /// The token's name
    pub name: String,
}

#[derive(Serialize, Deserialize)]
pub struct Revoked {
    pub revoked: String,
}

impl Operation for TokenRevoke {
    const NAME: &str = "token_revoke";
    const ACCESS: Access = Access::Admin;
    type Output = Revoked;

    async fn perform(self, context: &Desk) -> Result<Revoked> {
        if Ledger::open(&context.project.data_dir)?.remove_token(&self.name)? {
            return Ok(Revoked { revoked: self.name });
        }
        let hint = match text::list(
            TokenList {}.perform(context).await?.tokens.iter().map(|it| &it.name),
            20,
        ) {
            _ if self.name == OWNER => format!(
                "to replace the daemon's own, delete {} and restart it",
                context.project.daemon_file("token").display()
            ),
            names if names.is_empty() => "there are none".into(),
            names => format!("the tokens are {names}"),
        };
        Err(Refusal::NotFound
            .because(format!("there is no token `{}`\nhint: {hint}", text::line(&self.name, 100))))
    }
}
