//! A wait that may have no deadline, for one arm of a `select!`.

use tokio::time::{Instant, sleep_until};

/// Never returns for `None`.
pub async fn sleep_until_some(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
