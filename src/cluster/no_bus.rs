//! Replaces `bus.rs` in a build without the feature `nats`. `connect` always fails, so no other method is reachable.

use std::path::Path;

use anyhow::{Result, bail};
use bytes::Bytes;
use futures_util::stream::LocalBoxStream;

use super::Nats;

#[derive(Clone)]
pub struct Bus(std::convert::Infallible);

impl Bus {
    pub async fn connect(_: &Nats) -> Result<Self> {
        bail!(
            "this orchestrate was built without workers\n\
             hint: install it again, without --no-default-features"
        )
    }

    pub fn is_connected(&self) -> bool {
        match self.0 {}
    }
    pub fn max_message_bytes(&self) -> usize {
        match self.0 {}
    }
    pub async fn broadcast(&self, _: &str, _: &impl serde::Serialize) {
        match self.0 {}
    }
    pub async fn flush(&self) {
        match self.0 {}
    }
    pub async fn subscribe(&self, _: &str) -> Result<LocalBoxStream<'static, Bytes>> {
        match self.0 {}
    }
    pub async fn open_mailbox(&self, _: &str) -> Result<()> {
        match self.0 {}
    }
    pub async fn close_mailbox(&self, _: &str) {
        match self.0 {}
    }
    pub async fn purge_unused_objects(&self, _: &str, _: impl Fn(&str) -> bool) -> Result<()> {
        match self.0 {}
    }
    pub async fn remove_abandoned_mailboxes(&self) -> Result<()> {
        match self.0 {}
    }
    pub async fn send_to_mailbox(&self, _: &str, _: Bytes) -> Result<()> {
        match self.0 {}
    }
    pub async fn read_mailbox(&self, _: &str, _: impl FnMut(&[u8], i64) -> bool) -> ! {
        match self.0 {}
    }
    pub async fn upload(&self, _: &str, _: &str, _: &Path) -> Result<()> {
        match self.0 {}
    }
    pub async fn download(&self, _: &str, _: &str, _: &Path) -> Result<()> {
        match self.0 {}
    }
}
