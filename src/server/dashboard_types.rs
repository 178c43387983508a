//! Generates `dashboard/api.d.ts` from the types that the server sends, and tests that the committed file is current.
//! Only tests compile it.
//!
//! ts-rs reads serde's attributes, with two gaps. An `Option` with `skip_serializing_if` also needs `ts(optional)`,
//! and a `Timestamp` needs `ts(as = "String")`.

use std::collections::BTreeMap;

use ts_rs::{Config, TS, TypeVisitor};

use crate::daemon::{ChangeNotice, StatusUpdate, TranscriptUpdate};
use crate::ops::{self, Operation};
use crate::report::StatusReport;

const PATH: &str = "src/server/dashboard/api.d.ts";
const REWRITE_COMMAND: &str = "UPDATE_API_TYPES=1 cargo test --lib dashboard_types";

#[test]
fn the_committed_file_is_current() {
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(PATH);
    let generated = generate();
    if std::env::var_os("UPDATE_API_TYPES").is_some() {
        std::fs::write(&path, &generated).unwrap();
    }
    assert!(
        std::fs::read_to_string(&path).is_ok_and(|committed| committed == generated),
        "{PATH} does not match the Rust types\nhint: rewrite it with `{REWRITE_COMMAND}`"
    );
}

fn generate() -> String {
    let mut types =
        Declarations { config: Config::new().with_large_int("number"), by_name: BTreeMap::new() };
    let answers = [
        types.answer::<ops::WhoAmI>(),
        types.answer::<ops::ListRuns>(),
        types.answer::<ops::GetAttention>(),
        types.answer::<ops::ListPlans>(),
        types.answer::<ops::GetTask>(),
        types.answer::<ops::GetLog>(),
        types.answer::<ops::CheckResume>(),
        types.answer::<ops::GetStatus>(),
        types.answer::<ops::GetDiff>(),
        types.answer::<ops::GetTimeline>(),
        types.answer::<ops::GetResults>(),
        types.answer::<ops::GetArtifact>(),
        types.answer::<ops::ListAgents>(),
        types.answer::<ops::ListWorkers>(),
        types.answer::<ops::ListSessions>(),
        types.answer::<ops::MailSummary>(),
        types.answer::<ops::MailCheck>(),
        types.answer::<ops::MailOutbox>(),
        types.answer::<ops::ChatHistory>(),
        types.answer::<ops::QueueList>(),
        types.answer::<ops::StreamList>(),
    ]
    .join("\n");
    let changes = types.declare::<ChangeNotice>();
    let report = types.declare::<StatusReport>();
    let update = types.declare::<StatusUpdate>();
    let transcript = types.declare::<TranscriptUpdate>();
    // The page also reads these in the answers to methods that change something.
    types.visit::<ops::ControlOutcome>();
    types.visit::<ops::DeliveryStatus>();
    types.visit::<ops::RunAccepted>();
    types.visit::<ops::BroadcastResult>();
    // The parameters that choose a mailroom.
    types.visit::<ops::MailScope>();
    let declarations = types.by_name.into_values().collect::<Vec<_>>().join("\n\n");
    format!(
        "\
// Generated from the Rust types by src/server/dashboard_types.rs. Do not edit it, but run:
//   {REWRITE_COMMAND}
// Only the type checker loads this file.
// biome-ignore-all format: the generator lays it out

declare namespace Api {{
  /** The result of each read-only method that the page calls. */
  type Answers = {{
{answers}
  }};

  /** What each subscription delivers. */
  type Notifications = {{
    changes: {changes};
    status: LiveStatus;
    transcript: {transcript};
  }};

  type LiveStatus = {report} & {update};

{declarations}
}}
"
    )
}

/// Collects the TypeScript declarations of some types, and of every type that they contain.
struct Declarations {
    config: Config,
    by_name: BTreeMap<String, String>,
}

impl Declarations {
    /// Declares a type, and returns its name.
    fn declare<T: TS + 'static>(&mut self) -> String {
        self.visit::<T>();
        T::name(&self.config)
    }

    /// Declares an operation's output, and returns its line in `Answers`.
    fn answer<O: Operation<Output: TS>>(&mut self) -> String {
        format!("    {}: {};", O::NAME, self.declare::<O::Output>())
    }
}

impl TypeVisitor for Declarations {
    fn visit<T: TS + 'static + ?Sized>(&mut self) {
        // Built-in types such as `String` and `Vec` have no path, and need no declaration.
        if T::output_path().is_none() {
            return;
        }
        let name = T::name(&self.config);
        let declaration = format!("  type {name} = {};", lay_out(&T::inline(&self.config)));
        if self.by_name.insert(name, declaration).is_none() {
            T::visit_dependencies(self);
        }
    }
}

/// Puts each field of an object type on its own line, so that diffs are readable. Doc comments are dropped, so that
/// rewording one does not make the file stale.
fn lay_out(definition: &str) -> String {
    let mut parts = definition.split("\n/**");
    let mut text = parts.next().unwrap_or_default().to_owned();
    text.extend(parts.map(|part| part.split_once("*/\n").expect("a comment has an end").1));
    let Some(fields) = text.strip_prefix("{ ").and_then(|rest| rest.strip_suffix(", }")) else {
        return text;
    };
    // A union of objects stays on one line.
    if fields.contains("} | {") {
        return text;
    }
    let mut depth = 0;
    let fields = fields.split(|character| {
        match character {
            '{' | '[' | '<' => depth += 1,
            '}' | ']' | '>' => depth -= 1,
            _ => {}
        }
        character == ',' && depth == 0
    });
    let lines: Vec<_> = fields.map(str::trim).collect();
    format!("{{\n    {};\n  }}", lines.join(";\n    "))
}
