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

pub const MAX_BODY_BYTES: usize = 32 << 20;
/// Handling a body takes a few times its size, so there is room for one of the largest, and for small ones beside it.
const MAX_HELD_BYTES: usize = MAX_BODY_BYTES + (8 << 20);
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
        let [calls, websockets, subscriptions, body_bytes, unauthenticated_body_bytes] = [
            client_share(32, 256),
            client_share(16, 256),
            client_share(8, 2048),
            MAX_HELD_BYTES,
            MAX_HELD_BYTES,
        ]
        .map(|max| Arc::new(Semaphore::new(max)));
        Self {
            calls,
            websockets,
            subscriptions,
            body_bytes,
            unauthenticated_body_bytes,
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
    pub fn reserve_for_message(&self, message: &str) -> Result<OwnedSemaphorePermit, HttpError> {
        reserve(&self.body_bytes, message.len())
    }

    /// Reads a request's body. The permit accounts for its memory, so hold it as long as the body.
    pub async fn read_body(
        &self,
        body: Body,
        has_token: bool,
    ) -> Result<(Bytes, OwnedSemaphorePermit), HttpError> {
        let too_large = || {
            HttpError::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "the body is larger than the limit of 32 MiB",
            )
        };
        let memory = if has_token { &self.body_bytes } else { &self.unauthenticated_body_bytes };
        let reserve = |bytes| reserve(memory, bytes);
        if axum::body::HttpBody::size_hint(&body).lower() > MAX_BODY_BYTES as u64 {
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
                if bytes.len() + chunk.len() > MAX_BODY_BYTES {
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
