//! The operations that start a run, decide something for it, or remove it.

mod clean;
mod decisions;
mod reload;
mod start;
mod webhooks;

pub use clean::*;
pub use decisions::*;
pub use reload::*;
pub use start::*;
pub use webhooks::*;
