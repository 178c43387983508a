//! The kinds of failure, and the one table that says how each is handled. `attempt`, `pool`, `schedule` and the
//! `dispatcher` look up their part of it. `docs/failures.md` describes the same table for users.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(strum::EnumIter, ts_rs::TS))]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    Login,
    Quota,
    Overload,
    Crash,
    Timeout,
    Refusal,
    /// The work failed the audit, `outputs` or `verify`, or the command of a `run` task failed.
    Check,
    Merge,
    /// A reviewing agent or a person rejected the work.
    Review,
    /// The agent cannot work as configured, for example with the model that was asked for.
    Config,
    /// The task's own `budget` is used up, or cannot count what its agent spends.
    Budget,
    /// Any other error that the agent reported.
    Agent,
    /// Git, the disk or the workspace's setup failed.
    System,
    FullDisk,
    /// A signal killed a git process that we started, or a `setup`.
    Killed,
    /// The machine is out of file descriptors, processes or memory, or the project's folder is gone.
    Machine,
    /// NATS has no room left.
    FullNats,
}

/// How one kind of failure is handled.
#[derive(Clone, Copy, Debug)]
pub struct FailurePolicy {
    pub source: FailureSource,
    pub response: FailureResponse,
    pub agent: AgentEffect,
    pub ended_turn: EndedTurn,
}

/// What is at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureSource {
    /// The work was rejected by a check, the merge queue or a review.
    Work,
    /// The turn went wrong before its work could be judged.
    Turn,
    /// The agent's account or service.
    Service,
    /// The plan or the agent's settings.
    Settings,
    /// One of our own steps.
    OwnStep,
    /// The machine, which made one of our own steps fail.
    Machine,
}

/// What happens to the task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureResponse {
    /// The author gets another turn, at the cost of a retry.
    Retry,
    /// The author gets another turn. Such turns have a bound of their own, and cost no retry.
    SendBack,
    /// The task gives up its seat, and the next agent in its list may take it. That costs no retry.
    FailOver,
    FailTask,
    /// The task gives up its seat, and the run pauses so that it can be resumed.
    PauseRun,
}

/// What happens to the agent that had the failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgentEffect {
    Unaffected,
    /// Its process is started again. Too many restarts disable it.
    Restart,
    /// It gets no task for a while.
    Rest,
    /// It gets no more tasks.
    Disable,
}

/// Whether a turn that had ended normally before the failure still counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndedTurn {
    Kept,
    /// The failure may have kept the turn from working, so it is taken again.
    Repeated,
}

impl FailureKind {
    pub fn policy(self) -> FailurePolicy {
        use AgentEffect::{Disable, Rest, Restart, Unaffected};
        use EndedTurn::{Kept, Repeated};
        use FailureResponse::{FailOver, FailTask, PauseRun, Retry, SendBack};
        use FailureSource::{Machine, OwnStep, Service, Settings, Turn, Work};

        let (source, response, agent, ended_turn) = match self {
            Self::Check => (Work, Retry, Unaffected, Kept),
            Self::Merge | Self::Review => (Work, SendBack, Unaffected, Kept),
            Self::Timeout | Self::Agent => (Turn, Retry, Unaffected, Kept),
            Self::Crash => (Turn, Retry, Restart, Kept),
            Self::Refusal => (Turn, FailTask, Unaffected, Kept),
            Self::Quota | Self::Overload => (Service, FailOver, Rest, Repeated),
            Self::Login => (Service, FailOver, Disable, Repeated),
            Self::Config => (Settings, FailTask, Disable, Kept),
            Self::Budget => (Settings, FailTask, Unaffected, Kept),
            Self::System => (OwnStep, FailTask, Unaffected, Kept),
            Self::FullDisk => (Machine, PauseRun, Unaffected, Repeated),
            Self::Killed | Self::Machine | Self::FullNats => (Machine, PauseRun, Unaffected, Kept),
        };
        FailurePolicy { source, response, agent, ended_turn }
    }

    /// Whether it shows that an agent did not manage its task, so that another agent may do better.
    pub fn is_failed_attempt(self) -> bool {
        matches!(self.policy().response, FailureResponse::Retry | FailureResponse::SendBack)
    }

    /// Whether the work itself was rejected, by a check, the merge queue or a review.
    pub fn is_work_rejected(self) -> bool {
        self.policy().source == FailureSource::Work
    }
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn the_docs_give_each_kind_the_response_that_it_has() {
        let docs = include_str!("../../docs/failures.md");
        let rows: Vec<Vec<_>> = docs.lines().map(|line| line.split(" | ").collect()).collect();
        for kind in FailureKind::iter() {
            let name = format!("`{}`", serde_json::json!(kind).as_str().unwrap());
            let row = rows.iter().find(|row| row.len() == 4 && row[0].contains(&name));
            let response = row.unwrap_or_else(|| panic!("the docs lack {name}"))[2];
            let documented = match response {
                _ if response.starts_with("fails the task") => FailureResponse::FailTask,
                _ if response.starts_with("pauses the run") => FailureResponse::PauseRun,
                _ if response.contains("moves the task") => FailureResponse::FailOver,
                _ if response.ends_with("costs no retry") => FailureResponse::SendBack,
                _ if response.ends_with(" a retry") => FailureResponse::Retry,
                _ => panic!("the docs give {name} no known response: {response}"),
            };
            assert_eq!(kind.policy().response, documented, "{name}");
        }
    }
}
