//! Runs a future that may block on a thread of its own. Operations and feeds use it, so that their file reads and locks
//! never hold up a run or the HTTP server.

use tokio::sync::oneshot;

use crate::ipc::{OpErrorKind, OpResult};

/// Runs the future that `work` returns on another thread. Dropping the returned future ends it at its next wait.
pub async fn run_on_own_thread<T: Send + 'static, F: Future<Output = OpResult<T>>>(
    work: impl FnOnce() -> F + Send + 'static,
) -> OpResult<T> {
    let (_cancel_on_drop, cancelled) = oneshot::channel::<()>();
    let runtime = tokio::runtime::Handle::current();
    let run = move || {
        runtime.block_on(tokio::task::LocalSet::new().run_until(async {
            tokio::select! {
                outcome = work() => outcome,
                _ = cancelled => Err(OpErrorKind::Unavailable.with_message("nobody waits for the answer")),
            }
        }))
    };
    tokio::task::spawn_blocking(run).await.map_err(anyhow::Error::from)?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_is_an_internal_fault() {
        let outcome: OpResult<()> = run_on_own_thread(|| async { panic!("a bug") }).await;
        assert_eq!(outcome.unwrap_err().kind, OpErrorKind::Internal);
    }
}
