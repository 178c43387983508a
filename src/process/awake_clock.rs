//! A clock for timeouts, which leaves out the time that this process spent suspended. The timeouts of agents,
//! commands and git use it, so that they do not all expire when the user resumes a suspended run.
//!
//! No system clock stops for Ctrl-Z or SIGSTOP. So whoever sleeps on this clock reads it every
//! [`TICK`], and a much longer gap between two readings counts as one tick. The clock therefore
//! keeps time only while something sleeps on it, and costs nothing otherwise.

use std::ops::Add;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;
use std::{fmt, io};

const TICK: Duration = Duration::from_millis(500);
/// A busy machine may wake a sleeper this long after its last reading.
const MAX_GAP: Duration = Duration::from_secs(1);

/// A reading of the clock. It is a type of its own, so that it cannot be mixed with real time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(Duration);

/// The error of a [`timeout`].
#[derive(Debug)]
pub struct Elapsed;

impl Instant {
    pub fn now() -> Self {
        static LAST_READING: LazyLock<Mutex<(std::time::Instant, Instant)>> =
            LazyLock::new(|| Mutex::new((std::time::Instant::now(), Instant(Duration::ZERO))));
        let mut last = LAST_READING.lock().expect("reading the clock does not panic");
        let real = std::time::Instant::now();
        let gap = real - last.0;
        *last = (real, last.1 + if gap > MAX_GAP { TICK } else { gap });
        last.1
    }

    pub fn elapsed(self) -> Duration {
        Self::now().0.saturating_sub(self.0)
    }

    /// The real time at which something that waits for this instant must next read the clock.
    pub fn next_reading(self) -> tokio::time::Instant {
        tokio::time::Instant::now() + self.0.saturating_sub(Self::now().0).min(TICK)
    }
}

pub async fn sleep_until(deadline: Instant) {
    while Instant::now() < deadline {
        tokio::time::sleep_until(deadline.next_reading()).await;
    }
}

pub fn sleep(duration: Duration) -> impl Future<Output = ()> {
    sleep_until(Instant::now() + duration)
}

pub async fn timeout_at<F: Future>(deadline: Instant, work: F) -> Result<F::Output, Elapsed> {
    tokio::select! {
        biased;
        output = work => Ok(output),
        () = sleep_until(deadline) => Err(Elapsed),
    }
}

pub fn timeout<F: Future>(
    limit: Duration,
    work: F,
) -> impl Future<Output = Result<F::Output, Elapsed>> {
    timeout_at(Instant::now() + limit, work)
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

impl fmt::Display for Elapsed {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("the deadline has passed")
    }
}

impl std::error::Error for Elapsed {}

impl From<Elapsed> for io::Error {
    fn from(elapsed: Elapsed) -> Self {
        Self::new(io::ErrorKind::TimedOut, elapsed)
    }
}
