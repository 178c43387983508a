//! The NATS client: broadcasts, a mailbox for each node, and an object store for large payloads.
//!
//! This is the only file that talks to NATS, and the rest of `cluster` calls it. It uses no feature that a server of
//! version 2.9 lacks. `no_bus.rs` must have the same public methods.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::object_store::ObjectInfo;
use async_nats::jetstream::response::Response;
use async_nats::jetstream::{self, ErrorCode, object_store, stream};
use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event};
use bytes::Bytes;
use futures_util::stream::LocalBoxStream;
use futures_util::{StreamExt, TryStreamExt};
use serde::de::IgnoredAny;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::timeout;

use super::Nats;
use super::storage_full::NatsStorageFull;

const NAME_PREFIX: &str = "orchestrate-";
const PERMISSIONS_HINT: &str =
    "hint: allow this user `orchestrate.>`, `$JS.>`, `$O.>` and `_INBOX.>`";
const CONSUMER: &str = "owner";
const NATS_TIMEOUT: Duration = Duration::from_secs(5);
/// NATS delivers a message again if we have not acknowledged it after this long.
const REDELIVERY_DELAY: Duration = Duration::from_secs(2);
const PULL_TIMEOUT: Duration = Duration::from_secs(20);
/// A mailbox that nobody has read for this long is removed, and no message or object is kept longer.
const MAX_MAILBOX_AGE: Duration = Duration::from_secs(6 * 3600);

#[derive(Clone)]
pub struct Bus {
    client: Client,
    jetstream: jetstream::Context,
    /// Changes with each connection that is made or lost.
    connection: watch::Receiver<()>,
}

impl Bus {
    pub async fn connect(nats: &Nats) -> Result<Self> {
        let (changed, connection) = watch::channel(());
        let options = options(nats).await?.event_callback(move |event| {
            tracing::debug!("NATS: {event}");
            if matches!(event, Event::Connected | Event::Disconnected) {
                changed.send_replace(());
            }
            async {}
        });
        let client = match timeout(NATS_TIMEOUT, options.connect(nats.address_and_login().0)).await
        {
            Ok(Ok(client)) => client,
            Ok(Err(error)) => {
                bail!("cannot join NATS at {nats}: {error}\nhint: {}", hint_for(error.kind()))
            }
            Err(_) => bail!(
                "cannot join NATS at {nats}: it does not answer\nhint: {}",
                hint_for(ConnectErrorKind::Io)
            ),
        };
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(NATS_TIMEOUT);
        // The client's own `query_account` cannot read the answer of an older server.
        let account = jetstream.request::<_, _, Response<IgnoredAny>>("INFO", &()).await;
        if let Some(error) = account.map_or_else(
            |error| Some(error.to_string()),
            |answer| match answer {
                Response::Err { error } => Some(error.to_string()),
                Response::Ok(_) => None,
            },
        ) {
            bail!(
                "NATS at {nats} offers no JetStream: {error}\n\
                 hint: start it with `nats-server -js`, and allow this user `$JS.>`"
            );
        }
        let bus = Self { client, jetstream, connection };
        if !bus.receives_own_messages().await? {
            bail!("NATS at {nats} passes on none of our messages\n{PERMISSIONS_HINT}");
        }
        Ok(bus)
    }

    /// Tests our permissions by sending ourselves a message. NATS gives a sender no error for a forbidden subject.
    async fn receives_own_messages(&self) -> Result<bool> {
        let topic = format!("echo.{:016x}", fastrand::u64(..));
        let mut echo = self.subscribe(&topic).await?;
        self.broadcast(&topic, &()).await;
        Ok(timeout(NATS_TIMEOUT, echo.next()).await.is_ok_and(|received| received.is_some()))
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == async_nats::connection::State::Connected
    }

    /// The largest payload that we send in one message. It leaves space for headers.
    pub fn max_message_bytes(&self) -> usize {
        self.client.server_info().max_payload.saturating_sub(512).clamp(256, 512 << 10)
    }

    /// Sends a message to the current subscribers of `topic`. Delivery is not guaranteed.
    pub async fn broadcast(&self, topic: &str, message: &impl serde::Serialize) {
        if self.is_connected() {
            let payload = serde_json::to_vec(message).unwrap_or_default();
            let _ = timeout(
                Duration::from_millis(200),
                self.client.publish(format!("orchestrate.{topic}"), payload.into()),
            )
            .await;
        }
    }

    pub async fn flush(&self) {
        let _ = timeout(Duration::from_secs(1), self.client.flush()).await;
    }

    pub async fn subscribe(&self, topic: &str) -> Result<LocalBoxStream<'static, Bytes>> {
        Ok(self
            .client
            .subscribe(format!("orchestrate.{topic}"))
            .await?
            .map(|message| message.payload)
            .boxed_local())
    }

    /// Creates a node's mailbox and object store if they are missing, and tests that we may write to the store.
    pub async fn open_mailbox(&self, node: &str) -> Result<()> {
        self.consumer(node).await.map_err(|error| {
            anyhow!("cannot create a stream on NATS: {error:#}\n{PERMISSIONS_HINT}")
        })?;
        let probe = self.jetstream.publish(format!("$O.{NAME_PREFIX}{node}.C.trial"), Bytes::new());
        match probe.await?.await.map_err(|error| detect_storage_full(error.into())) {
            Ok(_) => Ok(()),
            Err(error) if error.is::<NatsStorageFull>() => Err(error),
            Err(error) => bail!("cannot store an object on NATS: {error}\n{PERMISSIONS_HINT}"),
        }
    }

    async fn consumer(&self, node: &str) -> Result<PullConsumer> {
        let mailbox = stream::Config {
            name: format!("{NAME_PREFIX}{node}"),
            subjects: vec![format!("orchestrate.to.{node}")],
            retention: stream::RetentionPolicy::WorkQueue,
            max_age: MAX_MAILBOX_AGE,
            // The receiver drops repeats, so the server need not remember each message.
            duplicate_window: Duration::from_secs(1),
            ..Default::default()
        };
        let reader = pull::Config {
            durable_name: Some(CONSUMER.into()),
            ack_policy: AckPolicy::Explicit,
            ack_wait: REDELIVERY_DELAY,
            inactive_threshold: MAX_MAILBOX_AGE,
            ..Default::default()
        };
        let consumer = self
            .jetstream
            .get_or_create_stream(mailbox)
            .await?
            .get_or_create_consumer(CONSUMER, reader)
            .await?;
        if self.store(node).await.is_err() {
            let objects = object_store::Config {
                bucket: format!("{NAME_PREFIX}{node}"),
                max_age: MAX_MAILBOX_AGE,
                ..Default::default()
            };
            self.jetstream.create_object_store(objects).await?;
        }
        Ok(consumer)
    }

    /// Deletes a node's mailbox and object store, with their contents.
    pub async fn close_mailbox(&self, node: &str) {
        if self.is_connected() {
            let name = format!("{NAME_PREFIX}{node}");
            let _ = tokio::join!(
                self.jetstream.delete_stream(&name),
                self.jetstream.delete_object_store(&name)
            );
        }
    }

    /// Removes the mailboxes of nodes that were killed and never came back. They are recognised by having no
    /// consumer, since NATS drops an inactive one.
    pub async fn remove_abandoned_mailboxes(&self) -> Result<()> {
        let mut streams = self.jetstream.streams();
        while let Some(stream) = streams.try_next().await? {
            let age = jiff::Timestamp::now().as_second() - stream.created.unix_timestamp();
            if let Some(node) = stream
                .config
                .name
                .strip_prefix(NAME_PREFIX)
                .filter(|_| stream.state.consumer_count == 0 && age > 3600)
            {
                self.close_mailbox(node).await;
            }
        }
        Ok(())
    }

    /// Puts a message in a node's mailbox, and returns once the server has stored it.
    pub async fn send_to_mailbox(&self, node: &str, payload: Bytes) -> Result<()> {
        let sending = async {
            Ok(self.jetstream.publish(format!("orchestrate.to.{node}"), payload).await?.await?)
        };
        self.while_connected(sending).await.map(drop).map_err(detect_storage_full)
    }

    /// Calls `handle` with each message of a mailbox and its delivery count. If `handle` returns false, the message
    /// is not acknowledged and NATS delivers it again.
    pub async fn read_mailbox(&self, node: &str, mut handle: impl FnMut(&[u8], i64) -> bool) -> ! {
        loop {
            let reading = async {
                let consumer = self.consumer(node).await?;
                let mut messages = consumer
                    .stream()
                    .max_messages_per_batch(256)
                    .expires(PULL_TIMEOUT)
                    .heartbeat(PULL_TIMEOUT / 4)
                    .messages()
                    .await?;
                while let Some(message) = messages.try_next().await? {
                    if handle(&message.payload, message.info().map_or(1, |info| info.delivered)) {
                        message.ack().await.map_err(|error| anyhow!(error))?;
                    }
                }
                Ok(())
            };
            if let Err(error) = self.while_connected(reading).await {
                tracing::debug!("reading the mailbox: {error:#}");
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Uploads a file to a node's object store.
    pub async fn upload(&self, node: &str, name: &str, file: &Path) -> Result<()> {
        let uploading = async {
            let max_bytes = self.max_message_bytes().min(128 << 10);
            let chunk_size = Some(max_bytes);
            let object = object_store::ObjectMetadata {
                name: name.into(),
                chunk_size,
                ..Default::default()
            };
            let mut file = ChunkedReader(tokio::fs::File::open(file).await?, max_bytes);
            Ok(self.store(node).await?.put(object, &mut file).await?)
        };
        self.while_connected(uploading).await.map(drop).map_err(detect_storage_full)
    }

    /// Downloads an object into a file, then deletes the object. The NATS client checks its digest.
    pub async fn download(&self, node: &str, name: &str, file: &Path) -> Result<()> {
        let downloading = async {
            let store = self.store(node).await?;
            let mut object = store.get(name).await?;
            let mut file = tokio::fs::File::create(file).await?;
            let mut chunk = vec![0; 128 << 10];
            while let length @ 1.. = timeout(6 * NATS_TIMEOUT, object.read(&mut chunk)).await?? {
                file.write_all(&chunk[..length]).await?;
            }
            file.flush().await?;
            Ok(store)
        };
        let store = self.while_connected(downloading).await?;
        let name = name.to_owned();
        tokio::spawn(async move { store.delete(name).await });
        Ok(())
    }

    /// Deletes from a node's store the chunks of interrupted uploads, and the objects that are not `wanted`.
    pub async fn purge_unused_objects(
        &self,
        node: &str,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let stream = self.jetstream.get_stream(format!("OBJ_{NAME_PREFIX}{node}")).await?;
        let prefix = format!("$O.{NAME_PREFIX}{node}.C.");
        let uploads = async || -> Result<HashSet<(String, usize)>> {
            Ok(stream.info_with_subjects(format!("{prefix}>")).await?.try_collect().await?)
        };
        // After this wait, an upload that was in progress has either grown or failed.
        let earlier = uploads().await?;
        tokio::time::sleep(NATS_TIMEOUT + Duration::from_secs(1)).await;
        let unchanged: Vec<_> = uploads().await?.intersection(&earlier).cloned().collect();
        let store = self.store(node).await?;
        let objects: Vec<_> = timeout(NATS_TIMEOUT, store.list().await?.try_collect()).await??;
        for (chunks, _) in unchanged {
            let owns_chunks =
                |object: &&ObjectInfo| chunks.strip_prefix(&prefix) == Some(&object.nuid);
            if !objects.iter().find(owns_chunks).is_some_and(|object| wanted(&object.name)) {
                stream.purge().filter(chunks).await?;
            }
        }
        Ok(())
    }

    async fn store(&self, node: &str) -> Result<object_store::ObjectStore> {
        Ok(self.jetstream.get_object_store(format!("{NAME_PREFIX}{node}")).await?)
    }

    /// Runs `work`, but fails as soon as the connection changes: a request in flight at that time gets no answer.
    async fn while_connected<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut connection = self.connection.clone();
        connection.mark_unchanged();
        anyhow::ensure!(self.is_connected(), "NATS is not connected");
        tokio::select! {
            outcome = work => outcome,
            Ok(()) = connection.changed() => bail!("the connection to NATS has changed"),
        }
    }
}

/// Turns JetStream's out-of-storage errors into [`NatsStorageFull`]. The client reports them only as text.
fn detect_storage_full(error: anyhow::Error) -> anyhow::Error {
    let codes = [
        ErrorCode::INSUFFICIENT_RESOURCES,
        ErrorCode::ACCOUNT_RESOURCES_EXCEEDED,
        ErrorCode::STREAM_STORE_FAILED,
    ];
    let text = error.to_string();
    match codes.iter().any(|code| text.contains(&format!("error code {}", code.0))) {
        true => NatsStorageFull(text).into(),
        false => error,
    }
}

/// Limits the number of bytes in each read of a file, since each read becomes one NATS message.
struct ChunkedReader(tokio::fs::File, usize);

impl tokio::io::AsyncRead for ChunkedReader {
    fn poll_read(
        mut self: std::pin::Pin<&mut Self>,
        context: &mut std::task::Context,
        buffer: &mut tokio::io::ReadBuf,
    ) -> std::task::Poll<std::io::Result<()>> {
        let max_bytes = self.1 as u64;
        std::pin::pin!((&mut self.0).take(max_bytes)).poll_read(context, buffer)
    }
}

async fn options(nats: &Nats) -> Result<ConnectOptions> {
    let mut options = ConnectOptions::new()
        .name("orchestrate")
        .connection_timeout(NATS_TIMEOUT)
        .ping_interval(NATS_TIMEOUT)
        .subscription_capacity(4096)
        .reconnect_delay_callback(|attempts| {
            Duration::from_millis(50 * attempts.saturating_sub(1).min(20) as u64)
        });
    let variable = |name| std::env::var(name).ok().filter(|value: &String| !value.is_empty());
    let login = nats
        .address_and_login()
        .1
        .map(|login| percent_encoding::percent_decode_str(login).decode_utf8_lossy());
    options = match (
        login.as_deref().map(|login| login.split_once(':').ok_or(login)),
        variable("NATS_PASSWORD"),
    ) {
        (Some(Ok((user, password))), _) => options.user_and_password(user.into(), password.into()),
        (Some(Err(user)), Some(password)) => options.user_and_password(user.into(), password),
        (Some(Err(token)), None) => options.token(token.into()),
        (None, _) => variable("NATS_TOKEN").into_iter().fold(options, ConnectOptions::token),
    };
    for file in
        [&nats.nats_creds, &nats.nats_ca, &nats.nats_cert, &nats.nats_key].into_iter().flatten()
    {
        std::fs::File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
    }
    if let Some(file) = &nats.nats_creds {
        options = options
            .credentials_file(file)
            .await
            .with_context(|| format!("{} is no NATS credentials file", file.display()))?;
    }
    if let Some(file) = &nats.nats_ca {
        options = options.add_root_certificates(file.clone()).require_tls(true);
    }
    if let Some((certificate, key)) = nats.nats_cert.clone().zip(nats.nats_key.clone()) {
        options = options.add_client_certificate(certificate, key).require_tls(true);
    }
    Ok(options)
}

fn hint_for(kind: ConnectErrorKind) -> &'static str {
    match kind {
        ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
            "the credentials are wrong or missing; give them in the URL, \
             in NATS_PASSWORD or NATS_TOKEN, or with --nats-creds"
        }
        ConnectErrorKind::Tls => {
            "check the certificates: --nats-ca names a private authority, and --nats-cert your own"
        }
        ConnectErrorKind::ServerParse => "a URL reads nats://HOST:4222, or tls://HOST:4222",
        _ => {
            "check the address, and that `nats-server -js` runs there; with TLS, \
             it may take --nats-ca or --nats-cert"
        }
    }
}
