//! The channels between the dispatcher and a job that it runs, such as an attempt or a landing. Events and questions
//! go up to the dispatcher, and a stop signal comes down.

mod reporter;
mod slow_step;
mod stop_signal;

pub use reporter::{JobReport, PermissionAnswer, PermissionQuestion, Reporter};
pub use slow_step::{SLOW_STEP, when_slow};
pub use stop_signal::{StopLevel, StopSignal};
