//! The `token` command: creates, lists and revokes the tokens with which others may use the daemon.
//! Called by `cli::dispatch`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

use super::render::Render;
use super::team::{Json, Sub, show};
use crate::control::Door;
use crate::control::tokens::{Revoked, Token, TokenCreate, TokenList, TokenRevoke, Tokens};
use crate::event::text;
use crate::report::{DIM, paint, table};

#[derive(Subcommand)]
pub enum TokenCommand {
    Create(TokenCreate),
    List(TokenList),
    Revoke(TokenRevoke),
}

pub async fn execute(
    door: &Door,
    Json { inner, json }: Json<Sub<TokenCommand>>,
) -> Result<ExitCode> {
    match inner.command {
        TokenCommand::Create(it) => show(door, it, json).await,
        TokenCommand::List(it) => show(door, it, json).await,
        TokenCommand::Revoke(it) => show(door, it, json).await,
    }
}

impl Render for Token {
    fn render(&self) -> String {
        self.token.clone().unwrap_or_default()
    }

    fn remarks(&self) -> Vec<String> {
        vec![text::printable(&format!(
            "That is the token of {}, with the role {}. It is not shown again.",
            self.name,
            self.role.name()
        ))]
    }
}

impl Render for Tokens {
    fn render(&self) -> String {
        let heads = ["NAME", "ROLE", "CREATED"].map(|head| paint(DIM, head)).to_vec();
        let rows = self.tokens.iter().map(|it| {
            vec![text::line(&it.name, 120), it.role.name().into(), it.created_at.clone()]
        });
        match self.tokens.is_empty() {
            true => "There is no token but the daemon's own.".into(),
            false => table(&[heads].into_iter().chain(rows).collect::<Vec<_>>(), usize::MAX),
        }
    }
}

impl Render for Revoked {
    fn render(&self) -> String {
        text::printable(&format!("The token of {} is revoked.", self.revoked))
    }
}
