//! Limits what clients may ask of the daemon: requests a second, memory for bodies, and concurrent
//! calls, WebSockets and subscriptions. The middleware and the handlers apply them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use futures_util::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::error::HttpError;
use crate::json_limits::{MAX_VALUES, has_more_values_than};
use crate::process::open_files::client_share;

/// A call is copied several times as it is parsed and performed. This leaves room for the longest message, even if
/// JSON escapes each of its bytes as six.
pub const MAX_CALL_BYTES: usize = 8 << 20;
/// GitHub sends up to 25 MB. Only a small part of a webhook's body is kept.
pub const MAX_WEBHOOK_BYTES: usize = 32 << 20;
/// There is room for one of the largest bodies, and for small ones beside it.
const MAX_HELD_BYTES: usize = MAX_WEBHOOK_BYTES + (8 << 20);
/// A WebSocket keeps a buffer as large as its largest message. This much of each does not count.
const FREE_SOCKET_BUFFER_BYTES: usize = 64 << 10;
const MAX_SOCKET_BUFFER_BYTES: usize = 32 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REQUESTS_PER_SECOND: f64 = 200.0;
const MAX_BURST: f64 = 500.0;

pub struct RequestLimits {
    pub calls: Arc<Semaphore>,
    pub websockets: Arc<Semaphore>,
    pub subscriptions: Arc<Semaphore>,
    /// The bytes of all bodies that are held in memory.
    body_bytes: Arc<Semaphore>,
    /// The same for bodies that come with no token. Their signature cannot be checked until they are read.
    unauthenticated_body_bytes: Arc<Semaphore>,
    /// The bytes that open WebSockets keep for reading.
    socket_buffer_bytes: Arc<Semaphore>,
    /// A rate limit for each token name, so that one client's flood does not affect the others.
    buckets: Mutex<HashMap<String, TokenBucket>>,
}

/// A token bucket that holds up to `MAX_BURST` requests.
struct TokenBucket {
    available: f64,
    refilled_at: Instant,
}

impl Default for RequestLimits {
    fn default() -> Self {
        let at_most = |max| Arc::new(Semaphore::new(max));
        Self {
            calls: at_most(client_share(32, 256)),
            websockets: at_most(client_share(16, 256)),
            subscriptions: at_most(client_share(8, 2048)),
            body_bytes: at_most(MAX_HELD_BYTES),
            unauthenticated_body_bytes: at_most(MAX_HELD_BYTES),
            socket_buffer_bytes: at_most(MAX_SOCKET_BUFFER_BYTES),
            buckets: Mutex::default(),
        }
    }
}

impl RequestLimits {
    /// Counts one request against the rate limit of the token with this name.
    pub fn count_request(&self, token: &str) -> Result<(), HttpError> {
        let mut buckets = self.buckets.lock().expect("nothing here panics");
        let now = Instant::now();
        match buckets
            .entry(token.into())
            .or_insert(TokenBucket { available: MAX_BURST, refilled_at: now })
            .try_take(now)
        {
            true => Ok(()),
            false => Err(HttpError::too_many_requests(&format!(
                "a token may make {MAX_REQUESTS_PER_SECOND} requests a second"
            ))),
        }
    }

    /// Accounts for the memory of a WebSocket's message, as long as the permit is held.
    pub fn reserve_for_message(&self, message: &[u8]) -> Result<OwnedSemaphorePermit, HttpError> {
        reserve(&self.body_bytes, message.len())
    }

    /// Accounts for the buffer of a WebSocket that has read `message`. `held` is what the socket has reserved so far.
    pub fn grow_socket_buffer(
        &self,
        held: &mut Option<OwnedSemaphorePermit>,
        message: &[u8],
    ) -> Result<(), HttpError> {
        let needed = message.len().saturating_sub(FREE_SOCKET_BUFFER_BYTES);
        if needed > held.as_ref().map_or(0, OwnedSemaphorePermit::num_permits) {
            drop(held.take());
            *held = Some(reserve(&self.socket_buffer_bytes, needed)?);
        }
        Ok(())
    }

    /// Reads a request's body. The permit accounts for its memory, so hold it as long as the body.
    pub async fn read_body(
        &self,
        body: Body,
        max_bytes: usize,
        has_token: bool,
    ) -> Result<(Bytes, OwnedSemaphorePermit), HttpError> {
        let too_large = || {
            HttpError::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                &format!("the body is larger than the limit of {} MiB", max_bytes >> 20),
            )
        };
        let memory = if has_token { &self.body_bytes } else { &self.unauthenticated_body_bytes };
        let reserve = |bytes| reserve(memory, bytes);
        if axum::body::HttpBody::size_hint(&body).lower() > max_bytes as u64 {
            return Err(too_large());
        }
        let reading = async {
            let mut chunks = body.into_data_stream();
            let mut bytes = Vec::new();
            let mut permit = reserve(0)?;
            while let Some(chunk) = chunks.next().await {
                let chunk = chunk.map_err(|_| {
                    HttpError::new(StatusCode::BAD_REQUEST, "the body is cut short")
                })?;
                if bytes.len() + chunk.len() > max_bytes {
                    return Err(too_large());
                }
                permit.merge(reserve(chunk.len())?);
                bytes.extend_from_slice(&chunk);
            }
            Ok((bytes.into(), permit))
        };
        let timed_out = || {
            Err(HttpError::new(
                StatusCode::REQUEST_TIMEOUT,
                "the body did not arrive within 30 seconds",
            ))
        };
        tokio::time::timeout(BODY_TIMEOUT, reading).await.unwrap_or_else(|_| timed_out())
    }
}

fn reserve(memory: &Arc<Semaphore>, bytes: usize) -> Result<OwnedSemaphorePermit, HttpError> {
    let permit = memory.clone().try_acquire_many_owned(bytes as u32);
    permit.map_err(|_| HttpError::too_many_requests("too many large bodies are being sent"))
}

/// Refuses JSON that would take far more memory once it is parsed.
pub fn check_value_count(json: &str) -> Result<(), HttpError> {
    if has_more_values_than(json, MAX_VALUES) {
        let reason = "the request has more than 100,000 values, which is the limit";
        return Err(HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, reason));
    }
    Ok(())
}

impl TokenBucket {
    fn try_take(&mut self, now: Instant) -> bool {
        self.available = MAX_BURST
            .min(self.available + (now - self.refilled_at).as_secs_f64() * MAX_REQUESTS_PER_SECOND);
        self.refilled_at = now;
        let has_one = self.available >= 1.0;
        self.available -= f64::from(u8::from(has_one));
        has_one
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_allowed_and_then_the_steady_rate() {
        let start = Instant::now();
        let mut bucket = TokenBucket { available: MAX_BURST, refilled_at: start };
        let mut taken_at = |seconds| {
            (0..10_000).filter(|_| bucket.try_take(start + Duration::from_secs(seconds))).count()
        };
        assert_eq!([taken_at(0), taken_at(1), taken_at(3600)], [500, 200, 500]);
    }
}
