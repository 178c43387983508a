//! The operations that start a run or decide something for it.

mod decisions;
mod start;
mod webhooks;

pub use decisions::*;
pub use start::*;
pub use webhooks::*;
