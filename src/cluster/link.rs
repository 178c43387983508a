//! Reliable two-way channels between nodes, built on their NATS mailboxes. Each message arrives once and in order,
//! whatever its size, and may carry a git bundle. Both `lease` and `worker` talk through links.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use tempfile::TempPath;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::bus::Bus;
use super::storage_full::NatsStorageFull;

/// How many received messages of one link are buffered here. Further ones wait in NATS.
const MAX_BUFFERED_MESSAGES: usize = 64;
const MAX_CLOSED_LINKS: usize = 4096;
/// How many deliveries a message for an unknown link gets before it is dropped. The link's first message may be late.
const MAX_DELIVERIES: i64 = 10;
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// One message of a link, as it travels through NATS.
#[derive(Serialize, Deserialize)]
struct LinkEnvelope {
    link: String,
    from: String,
    seq: u64,
    /// `None` if the message is too large for NATS. It is then in the object `LINK-SEQ.note`.
    #[serde(rename = "note")]
    message: Option<Box<RawValue>>,
    /// Whether there is an object `LINK-SEQ.bundle`.
    has_bundle: bool,
    /// Set in place of a message that NATS had no space for. Such an envelope is broadcast, as the mailbox may be full.
    #[serde(rename = "refusal")]
    storage_error: Option<NatsStorageFull>,
}

/// A message, and the git bundle that came with it.
pub type WithBundle<T> = (T, Option<TempPath>);

/// A run or a worker as an endpoint on NATS. It reads one mailbox, and routes the messages to its links.
pub struct NatsNode {
    pub name: String,
    pub bus: Bus,
    temp: PathBuf,
    buffers: RefCell<HashMap<String, ReorderBuffer>>,
    /// The ids of recently closed links, so that a repeat of a link's first message does not open it again.
    closed: RefCell<VecDeque<String>>,
}

/// Puts the envelopes of one link in order, and drops the duplicates.
struct ReorderBuffer {
    next: u64,
    out_of_order: BTreeMap<u64, LinkEnvelope>,
    ordered: mpsc::Sender<LinkEnvelope>,
}

/// One end of a channel that sends `Out` and receives `In`. Dropping it closes the link.
pub struct NodeLink<Out, In> {
    pub id: String,
    pub peer: String,
    node: Rc<NatsNode>,
    /// The callers keep this queue short, by checking [`Self::backlog`] or by waiting for answers.
    outbox: mpsc::UnboundedSender<WithBundle<Out>>,
    unsent: watch::Sender<usize>,
    inbox: RefCell<mpsc::Receiver<Result<WithBundle<In>>>>,
    _tasks: JoinSet<()>,
}

impl NatsNode {
    /// Creates the node with an empty mailbox. Messages left by an earlier process of this name are discarded.
    pub async fn open(bus: Bus, name: String, temp: PathBuf) -> Result<Rc<Self>> {
        bus.close_mailbox(&name).await;
        bus.open_mailbox(&name).await?;
        Ok(Rc::new(Self {
            name,
            bus,
            temp,
            buffers: RefCell::default(),
            closed: RefCell::default(),
        }))
    }

    pub fn temp_file(&self) -> Result<TempPath> {
        Ok(tempfile::NamedTempFile::new_in(&self.temp)
            .context("cannot create a temp file")?
            .into_temp_path())
    }

    /// Routes incoming messages to their links. When another node opens a link, `on_new_link` gets its id and peer,
    /// and accepts it by calling [`Self::link`].
    pub async fn serve(&self, mut on_new_link: impl FnMut(&str, &str)) -> ! {
        let handle = |payload: &[u8], deliveries: i64| {
            let Ok(envelope) = serde_json::from_slice::<LinkEnvelope>(payload) else { return true };
            let is_open = self.buffers.borrow().contains_key(&envelope.link);
            if !is_open && self.closed.borrow().contains(&envelope.link) {
                return true;
            }
            if !is_open
                && envelope.seq == 0
                && is_valid_name(&envelope.link)
                && is_valid_name(&envelope.from)
            {
                on_new_link(&envelope.link, &envelope.from);
            }
            match self.buffers.borrow_mut().get_mut(&envelope.link) {
                Some(buffer) => buffer.accept(envelope),
                None => deliveries >= MAX_DELIVERIES,
            }
        };
        tokio::select! {
            never = self.bus.read_mailbox(&self.name, handle) => never,
            never = self.receive_storage_errors() => never,
        }
    }

    async fn receive_storage_errors(&self) -> ! {
        if let Ok(mut envelopes) = self.bus.subscribe(&storage_errors_topic(&self.name)).await {
            while let Some(payload) = envelopes.next().await {
                if let Ok(envelope) = serde_json::from_slice::<LinkEnvelope>(&payload)
                    && let Some(buffer) = self.buffers.borrow_mut().get_mut(&envelope.link)
                {
                    buffer.accept(envelope);
                }
            }
        }
        std::future::pending().await
    }

    pub fn link<Out: Serialize + 'static, In: DeserializeOwned + 'static>(
        self: &Rc<Self>,
        id: &str,
        peer: &str,
    ) -> NodeLink<Out, In> {
        let (ordered, envelopes) = mpsc::channel(MAX_BUFFERED_MESSAGES);
        let (decoded, inbox) = mpsc::channel(1);
        let (outbox, outgoing) = mpsc::unbounded_channel();
        let unsent = watch::Sender::new(0);
        self.buffers
            .borrow_mut()
            .insert(id.into(), ReorderBuffer { next: 0, out_of_order: BTreeMap::new(), ordered });
        let mut tasks = JoinSet::new();
        let sending = self.clone().send_all(
            id.into(),
            peer.into(),
            outgoing,
            unsent.clone(),
            decoded.clone(),
        );
        tasks.spawn_local(sending);
        tasks.spawn_local(self.clone().decode_all(envelopes, decoded));
        NodeLink {
            id: id.into(),
            peer: peer.into(),
            node: self.clone(),
            outbox,
            unsent,
            inbox: inbox.into(),
            _tasks: tasks,
        }
    }

    /// Sends the link's messages in order, and retries through an outage for as long as the link lives. If NATS has no
    /// space for a message, the link ends with an error at both ends.
    async fn send_all<Out: Serialize, In>(
        self: Rc<Self>,
        link: String,
        peer: String,
        mut outgoing: mpsc::UnboundedReceiver<WithBundle<Out>>,
        unsent: watch::Sender<usize>,
        own_inbox: mpsc::Sender<Result<WithBundle<In>>>,
    ) {
        for seq in 0.. {
            let Some((message, bundle)) = outgoing.recv().await else { return };
            while let Err(error) = self.send(&link, &peer, seq, &message, bundle.as_ref()).await {
                tracing::debug!("sending to {peer}: {error:#}");
                if let Some(storage_error) = error.downcast_ref::<NatsStorageFull>() {
                    self.report_storage_full(&link, &peer, seq, storage_error.clone()).await;
                    let _ = timeout(10 * RETRY_INTERVAL, own_inbox.send(Err(error))).await;
                    return;
                }
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
            unsent.send_modify(|count| *count -= 1);
        }
    }

    async fn send(
        &self,
        link: &str,
        peer: &str,
        seq: u64,
        message: &impl Serialize,
        bundle: Option<&TempPath>,
    ) -> Result<()> {
        if let Some(bundle) = bundle {
            self.bus.upload(peer, &format!("{link}-{seq}.bundle"), bundle).await?;
        }
        let mut message = Some(to_raw_value(message)?);
        if let Some(large) =
            message.take_if(|message| message.get().len() + 200 > self.bus.max_message_bytes())
        {
            let file = self.temp_file()?;
            fs_err::write(&file, large.get())?;
            self.bus.upload(peer, &format!("{link}-{seq}.note"), &file).await?;
        }
        let envelope = LinkEnvelope {
            link: link.into(),
            from: self.name.clone(),
            seq,
            message,
            has_bundle: bundle.is_some(),
            storage_error: None,
        };
        self.bus.send_to_mailbox(peer, serde_json::to_vec(&envelope)?.into()).await
    }

    async fn report_storage_full(
        &self,
        link: &str,
        peer: &str,
        seq: u64,
        storage_error: NatsStorageFull,
    ) {
        let envelope = LinkEnvelope {
            link: link.into(),
            from: self.name.clone(),
            seq,
            message: None,
            has_bundle: false,
            storage_error: Some(storage_error),
        };
        // Clean up before reporting the error, since the error may end this process.
        if let Err(error) = self.bus.purge_unused_objects(peer, |_| true).await {
            tracing::debug!("tidying for {peer}: {error:#}");
        }
        self.bus.broadcast(&storage_errors_topic(peer), &envelope).await;
    }

    /// Deletes the objects that closed links have left in this node's store.
    pub async fn purge_closed_links(&self) -> Result<()> {
        let is_closed = |link: &str| self.closed.borrow().iter().any(|closed| closed == link);
        let wanted =
            |object: &str| !object.rsplit_once('-').is_some_and(|(link, _)| is_closed(link));
        self.bus.purge_unused_objects(&self.name, wanted).await
    }

    async fn decode_all<In: DeserializeOwned>(
        self: Rc<Self>,
        mut envelopes: mpsc::Receiver<LinkEnvelope>,
        decoded: mpsc::Sender<Result<WithBundle<In>>>,
    ) {
        while let Some(LinkEnvelope { link, seq, message, has_bundle, storage_error, .. }) =
            envelopes.recv().await
        {
            let decoding = async {
                if let Some(storage_error) = storage_error {
                    return Err(storage_error.into());
                }
                let message = match message {
                    Some(message) => serde_json::from_str(message.get()),
                    None => serde_json::from_slice(&fs_err::read(
                        self.fetch(format!("{link}-{seq}.note")).await?,
                    )?),
                };
                let bundle = if has_bundle {
                    Some(self.fetch(format!("{link}-{seq}.bundle")).await?)
                } else {
                    None
                };
                Ok((message.context("a message cannot be read")?, bundle))
            };
            if decoded.send(decoding.await).await.is_err() {
                return;
            }
        }
    }

    /// Downloads an object. It retries through an outage, but fails if the object is missing or damaged.
    async fn fetch(&self, object: String) -> Result<TempPath> {
        let (file, mut failures) = (self.temp_file()?, 0);
        loop {
            match self.bus.download(&self.name, &object, &file).await {
                Ok(()) => return Ok(file),
                Err(error) if failures >= 5 => {
                    return Err(error.context("an object cannot be fetched"));
                }
                Err(_) => failures += u32::from(self.bus.is_connected()),
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }
}

fn storage_errors_topic(node: &str) -> String {
    format!("refused.{node}")
}

/// Whether `name` is safe to use in a NATS subject, a stream's name and a git ref.
pub fn is_valid_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-')
}

impl ReorderBuffer {
    /// Buffers an envelope, and says whether to acknowledge it. With a full buffer, NATS must deliver it again.
    fn accept(&mut self, envelope: LinkEnvelope) -> bool {
        let Some(distance) = envelope.seq.checked_sub(self.next) else { return true };
        if distance >= self.ordered.capacity() as u64 {
            return false;
        }
        self.out_of_order.insert(envelope.seq, envelope);
        while let Some(envelope) = self.out_of_order.remove(&self.next) {
            self.next += 1;
            let _ = self.ordered.try_send(envelope);
        }
        true
    }
}

impl<Out, In> NodeLink<Out, In> {
    pub fn send(&self, message: Out) {
        self.send_with(message, None);
    }

    pub fn send_with(&self, message: Out, bundle: Option<TempPath>) {
        self.unsent.send_modify(|count| *count += 1);
        let _ = self.outbox.send((message, bundle));
    }

    /// Waits for the next message. This is cancel-safe: dropping the future loses no message.
    pub async fn receive(&self) -> Result<WithBundle<In>> {
        let next = std::future::poll_fn(|context| self.inbox.borrow_mut().poll_recv(context));
        next.await.context("the link has closed")?
    }

    pub fn backlog(&self) -> usize {
        *self.unsent.borrow()
    }

    /// Waits until NATS has stored all that was sent. Returns false if the link has failed, so that it never will.
    pub async fn flush(&self) -> bool {
        let mut unsent = self.unsent.subscribe();
        tokio::select! {
            _ = unsent.wait_for(|count| *count == 0) => true,
            () = self.outbox.closed() => false,
        }
    }
}

impl<Out, In> Drop for NodeLink<Out, In> {
    fn drop(&mut self) {
        self.node.buffers.borrow_mut().remove(&self.id);
        let mut closed = self.node.closed.borrow_mut();
        closed.truncate(MAX_CLOSED_LINKS);
        closed.push_front(self.id.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_come_out_once_and_in_order_however_they_are_delivered() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (ordered, mut out) = mpsc::channel(4);
            let mut buffer = ReorderBuffer { next: 0, out_of_order: BTreeMap::new(), ordered };
            let (mut waiting, mut seen): (Vec<u64>, Vec<u64>) =
                ((0..20).chain(0..20).collect(), Vec::new());
            while !waiting.is_empty() {
                random.shuffle(&mut waiting);
                waiting.retain(|&seq| {
                    !buffer.accept(LinkEnvelope {
                        link: String::new(),
                        from: String::new(),
                        seq,
                        message: None,
                        has_bundle: false,
                        storage_error: None,
                    })
                });
                seen.extend(out.try_recv().map(|envelope| envelope.seq));
            }
            seen.extend(std::iter::from_fn(|| out.try_recv().ok()).map(|envelope| envelope.seq));
            assert_eq!(seen, Vec::from_iter(0..20), "seed {seed}");
        }
    }
}
