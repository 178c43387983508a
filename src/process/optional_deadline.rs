//! Sleeps until a deadline that may be absent, for one arm of a `select!` in `dispatcher` or `cluster`.

use tokio::time::{Instant, sleep_until};

/// Sleeps until `deadline`, or for ever if it is `None`.
pub async fn sleep_until_optional(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
