//! Who may use the daemon. Only a token's hash is stored.

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Access, Caller, Desk, Host, Operation, Refusal, Role};
use crate::event::text;
use crate::process::TOKEN_PREFIX;
use crate::store::{Ledger, TokenRow};

/// What the record calls whoever shows the daemon's own token, or a webhook's signature.
pub const OWNER: &str = "owner";
pub const WEBHOOK: &str = "webhook";

pub(super) fn mint() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)
        .map_err(|error| anyhow::anyhow!("the system gives no random bytes: {error}"))?;
    Ok(format!("{TOKEN_PREFIX}{}", hex::encode(bytes)))
}

/// A token is random and long, so a slow hash would add nothing.
pub(super) fn hash(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}

impl Host {
    /// Whose token this is, if it is anyone's.
    pub fn caller_with(&self, token: &str) -> Result<Option<Caller>> {
        let person = |name: &str, role| Caller::Person { token: Some(name.into()), role };
        // Hashes are compared, so the time that it takes tells nothing of the token.
        if hash(token) == self.owners_hash {
            return Ok(Some(person(OWNER, Role::Admin)));
        }
        let known = self.ledger.tokens(Some(&hash(token)))?.pop().map(Token::from);
        Ok(known.map(|Token { name, role, .. }| person(&name, role)))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    pub role: Role,
    pub created_at: String,
    /// Only when it is made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

impl From<TokenRow> for Token {
    fn from(TokenRow { name, role, created_at }: TokenRow) -> Self {
        Self {
            name,
            role: Role::from_str(&role, false).unwrap_or(Role::Viewer),
            created_at,
            token: None,
        }
    }
}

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

    async fn perform(self, desk: &Desk) -> Result<Token> {
        let name = &self.name;
        ensure!(
            crate::mail::is_plain(name) && name.trim() == name,
            "a token's name has 1 to 120 bytes, no / \\ or %, and no dot first"
        );
        let ledger = Ledger::open(&desk.project.data_dir)?;
        let token = mint()?;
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

    async fn perform(self, desk: &Desk) -> Result<Tokens> {
        let rows = Ledger::existing(&desk.project.data_dir)?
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

    async fn perform(self, desk: &Desk) -> Result<Revoked> {
        if Ledger::open(&desk.project.data_dir)?.remove_token(&self.name)? {
            return Ok(Revoked { revoked: self.name });
        }
        let hint = match text::list(
            TokenList {}.perform(desk).await?.tokens.iter().map(|it| &it.name),
            20,
        ) {
            _ if self.name == OWNER => format!(
                "to replace the daemon's own, delete {} and restart it",
                desk.project.daemon_file("token").display()
            ),
            names if names.is_empty() => "there are none".into(),
            names => format!("the tokens are {names}"),
        };
        Err(Refusal::NotFound
            .because(format!("there is no token `{}`\nhint: {hint}", text::line(&self.name, 100))))
    }
}
