//! The operations that read a run and change nothing in it.

mod ask_wake;
mod attention;
mod results;
mod sessions;
mod status;
mod task_detail;
mod timeline;
mod transcripts;
mod view;
mod whoami;

pub use attention::*;
pub use results::*;
pub use sessions::*;
pub use status::*;
pub use task_detail::*;
pub use timeline::*;
pub use transcripts::*;
pub use view::*;
pub use whoami::*;
