//! The help beyond what clap derives from `args`: the list of all commands, and each command's examples. `cli::main`
//! parses the arguments with [`command`].

use anyhow::{Result, ensure};
use clap::{Command, CommandFactory};

use super::args::Cli;

const ALL_COMMANDS: &str = include_str!("all_commands.txt");
const EXAMPLES: &str = include_str!("examples.txt");

/// The whole command line, with its examples.
pub fn command() -> Command {
    Cli::command().mut_subcommands(|command| with_examples(command, ""))
}

/// What `help` prints: the list of `all` commands, or else the help of the command that `words` name.
pub fn text(words: &[String], all: bool) -> Result<String> {
    if all {
        return Ok(ALL_COMMANDS.into());
    }
    let top = command();
    ensure!(
        words.iter().try_fold(&top, |command, word| command.find_subcommand(word)).is_some(),
        "there is no command `{}`\nhint: orchestrate help --all",
        words.join(" ")
    );
    let line =
        ["orchestrate"].into_iter().chain(words.iter().map(String::as_str)).chain(["--help"]);
    let help = top.try_get_matches_from(line).expect_err("clap returns the help as an error");
    Ok(help.render().ansi().to_string())
}

/// `parents` are the words before the command's name, each followed by a space.
fn with_examples(command: Command, parents: &str) -> Command {
    let name = format!("{parents}{}", command.get_name());
    let mut examples = examples_of(&name);
    if examples.is_empty() {
        let first =
            |it: &Command| examples_of(&format!("{name} {}", it.get_name())).into_iter().next();
        examples = command.get_subcommands().filter_map(first).collect();
    }
    let command = command.mut_subcommands(|command| with_examples(command, &format!("{name} ")));
    match examples[..] {
        [] => command,
        [only] => command.after_help(format!("Example:\n{only}")),
        _ => command.after_help(format!("Examples:\n{}", examples.join("\n"))),
    }
}

fn examples_of(name: &str) -> Vec<&'static str> {
    let from_here = EXAMPLES.lines().skip_while(|line| *line != name).skip(1);
    from_here.take_while(|line| line.starts_with(' ')).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Splits an example as a shell would. Examples use only double quotes.
    fn words(example: &str) -> Vec<&str> {
        let line = example.trim().split("  ").next().unwrap();
        let mut words = Vec::new();
        for (position, part) in line.split('"').enumerate() {
            match position % 2 {
                0 => words.extend(part.split_whitespace()),
                _ => words.push(part),
            }
        }
        words
    }

    fn assert_has_examples(parent: &Command, parents: &str) {
        for subcommand in parent.get_subcommands().filter(|it| !it.is_hide_set()) {
            let name = format!("{parents} {}", subcommand.get_name());
            let help =
                subcommand.get_after_help().unwrap_or_else(|| panic!("`{name}` has no example"));
            for example in help.to_string().lines().skip(1) {
                assert!(format!("{example} ").starts_with(&format!("  {name} ")), "{example}");
                if let Err(error) = command().try_get_matches_from(words(example)) {
                    panic!("{example}\n{error}");
                }
            }
            assert_has_examples(subcommand, &name);
        }
    }

    #[test]
    fn every_command_has_an_example_that_parses() {
        assert_has_examples(&command(), "orchestrate");
    }

    #[test]
    fn the_full_list_has_every_command() {
        command().debug_assert();
        for command in command().get_subcommands().filter(|command| !command.is_hide_set()) {
            let name = command.get_name();
            assert!(ALL_COMMANDS.contains(&format!("\n  {name} ")), "{name}");
        }
    }
}
