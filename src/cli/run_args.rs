//! The arguments that name a run. A command takes its run as its first word, as `--run`, or by default. `args` declares
//! them, and `dispatch` asks which run and task they mean. The doc comments on the arguments are the text of `--help`.

use anyhow::{Result, bail};
use clap::Args;

use crate::daemon::parse_run_id;
use crate::ids::{RequestId, RunId, TaskId};
use crate::ops::OpClient;
use crate::project::{Project, load_schedule};

#[derive(Args)]
#[group(skip)]
pub struct RunFlag {
    /// The run, as a flag
    #[arg(long = "run", id = "run_flag", value_name = "RUN")]
    pub value: Option<RunId>,
}

// For a command that takes no other word.
#[derive(Args)]
#[group(skip)]
pub struct RunArg {
    /// [default: the latest run]
    #[arg(conflicts_with = "run_flag")]
    run: Option<RunId>,
    #[command(flatten)]
    flag: RunFlag,
}

// For a command about a whole run, or about one of its tasks.
#[derive(Args)]
#[group(skip)]
pub struct RunAndTask {
    /// [default: the latest run]
    run: Option<String>,
    /// Only this task
    #[arg(allow_hyphen_values = true)]
    task: Option<String>,
    #[command(flatten)]
    flag: RunFlag,
}

// For a command that answers what a task asks.
#[derive(Args)]
#[group(skip)]
pub struct RequestTarget {
    /// [default: the only run that is going]
    run: Option<String>,
    #[arg(allow_hyphen_values = true)]
    task: Option<String>,
    #[command(flatten)]
    flag: RunFlag,
    /// The request that this answers, as `status` shows it; refused if that is no longer open
    #[arg(long, value_name = "ID")]
    pub request: Option<RequestId>,
}

/// The words of a command line, with the run taken out of them.
pub struct RunAndWords {
    pub run: Option<RunId>,
    pub words: std::vec::IntoIter<String>,
}

impl RunFlag {
    /// Finds the run among a command's `words`, the first of which is the place for it. That word is the run unless
    /// `--run` is given, or the words are too few for a run and all that is `required` after it.
    pub fn split(&self, words: &[Option<String>], required: &[&str]) -> Result<RunAndWords> {
        let mut given: Vec<_> = words.iter().flatten().cloned().collect();
        if let Some(missing) = required.get(given.len()) {
            bail!("the {missing} is missing\nhint: give [RUN] {}", required.join(" "));
        }
        let run = match &self.value {
            Some(_) if given.len() == words.len() => {
                bail!("there is a word too many\nhint: with --run, leave out RUN")
            }
            None if given.len() > required.len() => Some(parse_run_id(&given.remove(0))?),
            run => run.clone(),
        };
        Ok(RunAndWords { run, words: given.into_iter() })
    }
}

impl RunAndWords {
    /// The run that was named, or else the only one that is going. `None` for a task, which means its own.
    pub fn named_or_only_live(&self, client: &OpClient) -> Result<Option<String>> {
        Ok(match &self.run {
            Some(run) => Some(run.to_string()),
            None if client.is_inside_run() => None,
            None => Some(client.context.project.only_live_run()?.id.to_string()),
        })
    }

    /// The next of the words that [`RunFlag::split`] was told are required.
    pub fn required_word(&mut self) -> String {
        self.words.next().expect("`split` has counted the words")
    }
}

impl RunArg {
    pub fn run(self) -> Option<RunId> {
        self.run.or(self.flag.value)
    }
}

impl RunAndTask {
    pub fn resolve(&self) -> Result<(Option<RunId>, Option<String>)> {
        let mut split = self.flag.split(&[self.run.clone(), self.task.clone()], &[])?;
        Ok((split.run, split.words.next()))
    }

    /// Like [`Self::resolve`], for a command that only reads. A single word that names no run may then name a task of
    /// the latest run.
    pub fn resolve_for_reading(
        &self,
        project: &Project,
    ) -> Result<(Option<RunId>, Option<TaskId>)> {
        let is_run = |word: &str| word.parse().is_ok_and(|id| project.find_run(Some(&id)).is_ok());
        let is_in_latest = |task: &TaskId| {
            let latest = project.find_run(None).ok().and_then(|dir| load_schedule(&dir).ok());
            latest.is_some_and(|schedule| schedule.entry(task).is_some())
        };
        if let (Some(word), None, None) = (&self.run, &self.task, &self.flag.value)
            && !is_run(word)
            && is_in_latest(&TaskId::new(word))
        {
            return Ok((None, Some(TaskId::new(word))));
        }
        self.resolve().map(|(run, task)| (run, task.as_deref().map(TaskId::new)))
    }
}

impl RequestTarget {
    /// `more` is the place for the command's own word after the task, if it has one.
    pub fn split(&self, more: &[Option<String>], required: &[&str]) -> Result<RunAndWords> {
        self.flag.split(&[&[self.run.clone(), self.task.clone()], more].concat(), required)
    }
}
