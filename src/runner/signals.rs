//! Turns Ctrl-C and SIGTERM into a halt of the runs in this process. `lifecycle` and `host` call it.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use crate::event::HaltReason;
use crate::{process, report};

/// Calls `stop` at the first signal, so that the runs save their work. The second signal kills everything at once.
///
/// SIGHUP is left alone, so that `nohup` works. It ends us like a kill, which loses nothing.
pub fn forward(stop: impl AsyncFnOnce(HaltReason)) -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut next = async move || {
        tokio::select! {
            _ = interrupt.recv() => 2,
            _ = terminate.recv() => 15,
        }
    };
    Ok(async move {
        let number: u8 = next().await;
        report::stop_waiting_for_readers_at(std::time::Instant::now());
        stop(HaltReason::Signal { number }).await;
        let number = next().await;
        process::kill_our_descendants();
        std::process::exit(128 + i32::from(number));
    })
}
