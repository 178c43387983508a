//! Limits what clients may ask of the daemon: requests a second, memory for bodies, and concurrent
//! calls, WebSockets and subscriptions. The middleware and the handlers apply them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use futures_util::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::problem::Problem;

pub const LONGEST_BODY: usize = 32 << 20;
const BODY_DEADLINE: Duration = Duration::from_secs(30);
const REQUESTS_A_SECOND: f64 = 200.0;
const BURST: f64 = 500.0;

pub struct Limits {
    pub calls: Arc<Semaphore>,
    pub websockets: Arc<Semaphore>,
    pub subscriptions: Arc<Semaphore>,
    /// The bytes of all bodies that are held in memory.
    bodies: Arc<Semaphore>,
    /// The same for bodies that come with no token. Their signature cannot be checked until they are read.
    unproven_bodies: Arc<Semaphore>,
    /// A rate limit for each token name, so that one client's flood does not affect the others.
    buckets: Mutex<HashMap<String, Bucket>>,
}

/// A token bucket that holds up to `MAX_BURST` requests.
struct Bucket {
    left: f64,
    at: Instant,
}

impl Default for Limits {
    fn default() -> Self {
        let [calls, websockets, subscriptions, bodies, unproven_bodies] =
            [256, 256, 2048, 4 * LONGEST_BODY, 2 * LONGEST_BODY]
                .map(|most| Arc::new(Semaphore::new(most)));
        Self {
            calls,
            websockets,
            subscriptions,
            bodies,
            unproven_bodies,
            buckets: Mutex::default(),
        }
    }
}

impl Limits {
    /// Counts one request against the rate limit of the token with this name.
    pub fn charge(&self, token: &str) -> Result<(), Problem> {
        let mut buckets = self.buckets.lock().expect("nothing here panics");
        let now = Instant::now();
        match buckets.entry(token.into()).or_insert(Bucket { left: BURST, at: now }).take(now) {
            true => Ok(()),
            false => Err(Problem::too_many(&format!(
                "a token may make {REQUESTS_A_SECOND} requests a second"
            ))),
        }
    }

    /// Reads a request's body. The permit accounts for its memory, so hold it as long as the body.
    pub async fn read(
        &self,
        body: Body,
        has_token: bool,
    ) -> Result<(Bytes, OwnedSemaphorePermit), Problem> {
        let too_large = || {
            Problem::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "the body is larger than the limit of 32 MiB",
            )
        };
        let memory = if has_token { &self.bodies } else { &self.unproven_bodies };
        let reserve = |bytes: usize| {
            memory
                .clone()
                .try_acquire_many_owned(bytes as u32)
                .map_err(|_| Problem::too_many("too many large bodies are being sent"))
        };
        if axum::body::HttpBody::size_hint(&body).lower() > LONGEST_BODY as u64 {
            return Err(too_large());
        }
        let reading = async {
            let mut chunks = body.into_data_stream();
            let mut bytes = Vec::new();
            let mut held = reserve(0)?;
            while let Some(chunk) = chunks.next().await {
                let chunk = chunk
                    .map_err(|_| Problem::new(StatusCode::BAD_REQUEST, "the body is cut short"))?;
                if bytes.len() + chunk.len() > LONGEST_BODY {
                    return Err(too_large());
                }
                held.merge(reserve(chunk.len())?);
                bytes.extend_from_slice(&chunk);
            }
            Ok((bytes.into(), held))
        };
        let late = || {
            Err(Problem::new(
                StatusCode::REQUEST_TIMEOUT,
                "the body did not arrive within 30 seconds",
            ))
        };
        tokio::time::timeout(BODY_DEADLINE, reading).await.unwrap_or_else(|_| late())
    }
}

impl Bucket {
    fn take(&mut self, now: Instant) -> bool {
        self.left = BURST.min(self.left + (now - self.at).as_secs_f64() * REQUESTS_A_SECOND);
        self.at = now;
        let has_one = self.left >= 1.0;
        self.left -= f64::from(u8::from(has_one));
        has_one
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_allowed_and_then_the_steady_rate() {
        let start = Instant::now();
        let mut bucket = Bucket { left: BURST, at: start };
        let mut taken_at = |seconds| {
            (0..10_000).filter(|_| bucket.take(start + Duration::from_secs(seconds))).count()
        };
        assert_eq!([taken_at(0), taken_at(1), taken_at(3600)], [500, 200, 500]);
    }
}
