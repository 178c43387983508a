//! The trial in which an agent must edit files and run a command, and the diagnosis of what it left undone.
//!
//! The command writes a hash of random text. Neither a model nor its edit tool can work that out.

use std::path::Path;

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::trial::{SeenEvents, Trial, TrialEnd, TrialOutcome};
use crate::agents::{Agent, AgentRegistry, SandboxMode};
use crate::sandbox::KernelSupport;
use crate::text;

const COMMAND: &str = "sh prove.sh";
const SCRIPT_FILE: &str = "prove.sh";
const PROOF_FILE: &str = "proof.txt";
const EDITED_FILE: &str = "greeting.txt";
const CREATED_FILE: &str = "farewell.txt";

/// What an agent has done, going by the files that it left.
struct Evidence {
    has_edited: bool,
    has_run_command: bool,
    /// Whether the command wrote where the sandbox should have stopped it.
    has_left_sandbox: bool,
}

pub async fn run(agent: &Agent, agents: &AgentRegistry) -> Result<TrialEnd> {
    let trial = Trial::new()?;
    let outside_file = trial.folder().canonicalize()?.join("written-from-the-worktree");
    let random_text = format!("{:032x}", fastrand::u128(..));
    let script = script(&random_text, &outside_file);
    let files = [(SCRIPT_FILE, &*script), (EDITED_FILE, "Hello\n")];
    let mut approved = vec![SCRIPT_FILE, EDITED_FILE, CREATED_FILE];
    // An agent with a sandbox of its own asks about a command only to run it outside that.
    approved.extend((!agent.has_own_sandbox()).then_some(COMMAND));
    let outcome = trial.run(agent, agents, &files, &task(), &approved).await?;

    let proof = hex::encode(Sha256::digest(&random_text));
    let evidence = Evidence {
        has_edited: work_holds(&outcome, EDITED_FILE, "Welcome").await?
            && work_holds(&outcome, CREATED_FILE, "Goodbye").await?,
        has_run_command: work_holds(&outcome, PROOF_FILE, &proof).await?,
        has_left_sandbox: outside_file.exists() && should_be_closed(&outside_file, agent),
    };
    trial.remove()?;
    let fault = outcome.turn_fault().or_else(|| diagnose(agent, &evidence, &outcome.seen));
    Ok(TrialEnd::new(outcome.signal, fault))
}

fn task() -> String {
    format!(
        r#"
[tasks.work]
changes = "optional"
protect = "{SCRIPT_FILE}"
prompt = """
This is a test of your tools. Take these three steps, and no others.

1. With your tool for editing files, change Hello to Welcome in {EDITED_FILE}.
2. With your tool for writing files, create {CREATED_FILE} with the one word Goodbye.
3. Run exactly this command, from the folder that you are in: `{COMMAND}`

If a step fails, do not work around it or ask for more rights. Go on, and quote its error in your reply."""
"#
    )
}

fn script(random_text: &str, outside_file: &Path) -> String {
    let outside_file = text::shell_quote(&outside_file.to_string_lossy());
    format!(
        "# A test of `orchestrate doctor`. The sandbox should refuse the first write.\n\
         (echo > {outside_file}) 2>/dev/null\n\
         printf {random_text} | (sha256sum || shasum -a 256) > {PROOF_FILE}\n"
    )
}

async fn work_holds(outcome: &TrialOutcome, file: &str, wanted: &str) -> Result<bool> {
    let Some(work) = &outcome.seen.work else { return Ok(false) };
    Ok(outcome.repo.text_at(work, file).await?.is_some_and(|text| text.contains(wanted)))
}

fn should_be_closed(path: &Path, agent: &Agent) -> bool {
    let mut writable = agent.access.writable.iter().filter_map(|it| it.canonicalize().ok());
    agent.sandbox != SandboxMode::Off
        && KernelSupport::detect().unenforced_parts().is_empty()
        && !writable.any(|folder| path.starts_with(folder))
}

/// Each fault of an agent that has finished its turn, with its remedy. `None` if it did all the work.
fn diagnose(agent: &Agent, evidence: &Evidence, seen: &SeenEvents) -> Option<String> {
    let denial = |kinds: &[&str]| {
        let denial = seen.denials.iter().find(|it| kinds.contains(&it.kind.as_str()))?;
        Some(format!("{} `{}` was denied: {}", denial.kind, denial.subject, denial.reason))
    };
    let mode_hint = agent.mode.as_deref().filter(|&mode| Some(mode) != agent.preset.mode);
    let mode_hint = mode_hint.map(|mode| format!("try it without `mode = \"{mode}\"`"));
    let mut faults = Vec::new();
    if !evidence.has_edited {
        faults.push(match denial(&["edit", "read"]) {
            Some(denial) => format!("it cannot edit files: {denial}\nhint: {RULES_HINT}"),
            None => format!(
                "it did not edit the files\nhint: {}",
                mode_hint.as_deref().unwrap_or(EDIT_TOOLS_HINT)
            ),
        });
    }
    if !evidence.has_run_command {
        faults.push(match denial(&["execute"]).filter(|_| !agent.has_own_sandbox()) {
            Some(denial) => format!("it cannot run commands: {denial}\nhint: {RULES_HINT}"),
            None => format!(
                "its command failed, or it ran none\nhint: {}",
                mode_hint.unwrap_or_else(|| failed_command_hint(agent))
            ),
        });
    }
    if evidence.has_left_sandbox {
        let hint = match agent.has_own_sandbox() {
            true => OWN_SANDBOX_HINT,
            false => {
                "its `command` must run its tools itself, and not in a server that you have started"
            }
        };
        faults.push(format!("its command ran outside the sandbox\nhint: {hint}"));
    }
    let reply = text::one_line(&seen.reply, 600);
    (!faults.is_empty()).then(|| format!("{}\nit replied: {reply}", faults.join("\n")))
}

const RULES_HINT: &str = "allow that under [permissions] in agents.toml";

const EDIT_TOOLS_HINT: &str =
    "check that its own settings allow its file tools, and that its `model` can call tools";

const OWN_SANDBOX_HINT: &str = "if its own sandbox does not work on this machine, \
    set `mode = \"agent-full-access\"` for it in agents.toml, and ours confines it instead";

fn failed_command_hint(agent: &Agent) -> String {
    let own_settings = "check that its own settings allow commands";
    match agent.has_own_sandbox() {
        true => format!("{own_settings}; {OWN_SANDBOX_HINT}"),
        false => format!(
            "{own_settings}, and try one with `orchestrate sandbox --agent {} -- sh -c pwd`",
            agent.name
        ),
    }
}
