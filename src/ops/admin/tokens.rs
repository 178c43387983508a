//! `token create`, `token list` and `token revoke`: who may use the daemon.

use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::daemon;
use crate::daemon::tokens::{ApiToken, OWNER, WEBHOOK, generate, hash};
use crate::ipc::{OpAccess, OpErrorKind, OpResult, TokenRole, ensure_valid};
use crate::ops::context::OpContext;
use crate::ops::operation::Operation;
use crate::store::Ledger;
use crate::text;

#[derive(Serialize, Deserialize)]
pub struct TokenListing {
    pub tokens: Vec<ApiToken>,
}

/// Make a token for the daemon. It is shown only once
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct TokenCreate {
    /// Whose it is. Runs, messages and approvals record this name
    pub name: String,
    /// What it may do
    #[arg(long)]
    pub role: TokenRole,
}

impl Operation for TokenCreate {
    const NAME: &str = "token_create";
    const ACCESS: OpAccess = OpAccess::Admin;
    type Output = ApiToken;

    async fn perform(self, context: &OpContext) -> OpResult<ApiToken> {
        let name = &self.name;
        ensure_valid!(
            crate::mail::is_plain_file_name(name) && name.trim() == name,
            "a token's name has 1 to 120 bytes, no / \\ or %, and no dot first"
        );
        let ledger = Ledger::open(&context.project.data_dir)?;
        let token = generate()?;
        if [OWNER, WEBHOOK].contains(&name.as_str())
            || !ledger.add_token(name, &hash(&token), self.role.name())?
        {
            return Err(OpErrorKind::Invalid.with_message(format!(
                "the name `{name}` is taken\nhint: choose another, or revoke that token first"
            )));
        }
        let row = ledger.tokens(Some(&hash(&token)))?.pop();
        Ok(ApiToken {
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
    const ACCESS: OpAccess = OpAccess::Admin;
    type Output = TokenListing;

    async fn perform(self, context: &OpContext) -> OpResult<TokenListing> {
        let rows = Ledger::open_existing(&context.project.data_dir)?
            .map(|ledger| ledger.tokens(None))
            .transpose()?;
        Ok(TokenListing { tokens: rows.into_iter().flatten().map(ApiToken::from).collect() })
    }
}

/// End a token at once, with its open connections
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct TokenRevoke {
    /// The token's name
    pub name: String,
}

#[derive(Serialize, Deserialize)]
pub struct RevokedToken {
    pub revoked: String,
}

impl Operation for TokenRevoke {
    const NAME: &str = "token_revoke";
    const ACCESS: OpAccess = OpAccess::Admin;
    type Output = RevokedToken;

    async fn perform(self, context: &OpContext) -> OpResult<RevokedToken> {
        if Ledger::open(&context.project.data_dir)?.remove_token(&self.name)? {
            return Ok(RevokedToken { revoked: self.name });
        }
        let hint = match text::format_list(
            TokenList {}.perform(context).await?.tokens.iter().map(|it| &it.name),
            20,
        ) {
            _ if self.name == OWNER => format!(
                "to replace the daemon's own, delete {} and restart it",
                daemon::file_path(&context.project, "token").display()
            ),
            names if names.is_empty() => "there are none".into(),
            names => format!("the tokens are {names}"),
        };
        Err(OpErrorKind::NotFound.with_message(format!(
            "there is no token `{}`\nhint: {hint}",
            text::one_line(&self.name, 100)
        )))
    }
}
