//! Runs a future that may block on a thread of its own. Operations and feeds use it, so that their file reads and locks
//! never hold up a run or the HTTP server.

use anyhow::{Result, bail};
use tokio::sync::oneshot;

/// Runs the future that `work` returns on another thread. Dropping the returned future ends it at its next wait.
pub async fn run_on_own_thread<T: Send + 'static, F: Future<Output = Result<T>>>(
    work: impl FnOnce() -> F + Send + 'static,
) -> Result<T> {
    let (_cancel_on_drop, cancelled) = oneshot::channel::<()>();
    let runtime = tokio::runtime::Handle::current();
    let run = move || {
        runtime.block_on(tokio::task::LocalSet::new().run_until(async {
            tokio::select! {
                outcome = work() => outcome,
                _ = cancelled => bail!("nobody waits for the answer"),
            }
        }))
    };
    tokio::task::spawn_blocking(run).await?
}
