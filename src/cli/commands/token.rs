//! The `token` command: creates, lists and revokes the tokens with which others may use the daemon.
//! Called by `cli::dispatch`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

use crate::cli::op_output::{Render, perform_and_print};
use crate::cli::shared_args::{Subcommands, WithJson};
use crate::daemon::tokens::ApiToken;
use crate::ops::{OpClient, RevokedToken, TokenCreate, TokenList, TokenListing, TokenRevoke};
use crate::report::{DIM, paint, table};
use crate::text;

#[derive(Subcommand)]
pub enum TokenCommand {
    Create(TokenCreate),
    List(TokenList),
    Revoke(TokenRevoke),
}

pub async fn execute(
    client: &OpClient,
    WithJson { inner, json }: WithJson<Subcommands<TokenCommand>>,
) -> Result<ExitCode> {
    match inner.command {
        TokenCommand::Create(operation) => perform_and_print(client, operation, json).await,
        TokenCommand::List(operation) => perform_and_print(client, operation, json).await,
        TokenCommand::Revoke(operation) => perform_and_print(client, operation, json).await,
    }
}

impl Render for ApiToken {
    fn render(&self) -> String {
        self.token.clone().unwrap_or_default()
    }

    fn notes(&self) -> Vec<String> {
        vec![text::printable(&format!(
            "That is the token of {}, with the role {}. It is not shown again.",
            self.name,
            self.role.name()
        ))]
    }
}

impl Render for TokenListing {
    fn render(&self) -> String {
        let headings = ["NAME", "ROLE", "CREATED"].map(|head| paint(DIM, head)).to_vec();
        let rows = self.tokens.iter().map(|token| {
            vec![
                text::one_line(&token.name, 120),
                token.role.name().into(),
                token.created_at.clone(),
            ]
        });
        match self.tokens.is_empty() {
            true => "There is no token but the daemon's own.".into(),
            false => table(&[headings].into_iter().chain(rows).collect::<Vec<_>>(), usize::MAX),
        }
    }
}

impl Render for RevokedToken {
    fn render(&self) -> String {
        text::printable(&format!("The token of {} is revoked.", self.revoked))
    }
}
