//! Decides when a step has taken long enough that other work is worth starting beside it. Such work needs a worktree
//! of its own, which a quick step would not repay.

use std::time::Duration;

pub const SLOW_STEP: Duration = Duration::from_secs(1);

/// Runs `step`, and calls `start_other_work` if it has not ended after [`SLOW_STEP`].
pub async fn when_slow<T>(step: impl Future<Output = T>, start_other_work: impl FnOnce()) -> T {
    let timer = async {
        tokio::time::sleep(SLOW_STEP).await;
        start_other_work();
        std::future::pending().await
    };
    tokio::select! {
        biased;
        result = step => result,
        never = timer => never,
    }
}
