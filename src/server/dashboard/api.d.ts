// The parts of the server's answers that the page reads. Only the type checker loads this file.

declare namespace Api {
  type Role = "viewer" | "operator" | "admin";
  type RunState = "running" | "done" | "failed" | "paused" | "cancelled";
  type TaskState =
    "pending" | "running" | "waiting" | "done" | "failed" | "blocked" | "skipped" | "cancelled";

  interface Identity {
    name: string;
    token: string | null;
    role: Role;
  }

  interface Usage {
    tokens: number | null;
    cost_usd: number | null;
  }

  interface RunListing {
    id: string;
    status: RunState;
    name: string;
    branch: string | null;
    started_at: string;
    tasks: number;
    done: number;
  }

  interface Run extends Usage {
    id: string;
    status: RunState;
    reason: string | null;
    name: string;
    branch: string | null;
    seconds: number;
    started_by: string | null;
    tasks: Task[];
    activities: Record<string, string>;
    age: number;
    is_whole: boolean;
  }

  interface Task extends Usage {
    id: string;
    status: TaskState;
    agent: string | null;
    worker: string | null;
    attempts: number;
    commit: string | null;
    ref: string | null;
    error: string | null;
    seconds: number;
    can_hear: boolean;
    unchecked: boolean;
    changed_checks: ChangedChecks | null;
    needs: string[];
    group: string | null;
    branch: string | null;
    waiting_for: string | null;
  }

  interface TaskDetail extends Task {
    title: string | null;
    prompt: string;
    outputs: string[];
    receipt: Receipt | null;
    checks: Check[];
    log_tail: string | null;
  }

  interface Receipt {
    summary: string;
    files: string[];
    more_files: number;
    open_questions: string[];
    verified: string[];
    claims: string[];
    proved_by: string | null;
    approved_by: string | null;
    pointers: [string, boolean][];
    known_failures?: string[];
  }

  interface ChangedChecks {
    failing: string[];
    removed: string[];
    files: string[];
    reason: string | null;
  }

  interface Check {
    at: string;
    command: string;
    passed: boolean;
    flaky: boolean;
    millis: number;
  }

  interface Remark {
    at: string | null;
    kind: "prompt" | "reply" | "thought" | "tool" | "output";
    text: string;
    call?: string;
    status?: string;
  }

  interface AttentionItem {
    run: string;
    task: string;
    request?: number;
    kind: "permission" | "approval" | "review" | "signal" | "blocked";
    text: string;
    signal?: string;
  }

  interface Span {
    task: string;
    agent: string | null;
    seat: number;
    duty: string;
    start: string;
    end: string | null;
  }

  interface Agent extends Usage {
    name: string;
    seats: number | null;
    busy: number;
    idle: number;
    health: "ready" | "resting" | "draining" | "logged_out" | "broken" | "missing";
    trouble: string | null;
    rests_until: string | null;
  }

  interface Worker {
    name: string;
    state: "ready" | "draining";
    jobs: number;
    busy: number;
    agents: Pick<Agent, "name" | "health">[];
  }

  interface Session {
    run: string;
    task: string;
    agent: string | null;
    session: string | null;
    folder: string;
    worker: string | null;
    is_live: boolean;
  }

  interface Message {
    id: string;
    from: string;
    by?: string;
    to: string;
    type: string;
    subject: string;
    body: string;
    created_at: string;
    /** Present if it only repeats an event of the run. */
    derived?: string;
  }

  interface Item {
    id: string;
    state: "open" | "offered" | "claimed" | "task" | "done";
    body: string;
    from: string;
    by: string | null;
    created_at: string;
    owner: string | null;
    owner_by: string | null;
    note: string | null;
    declines: { by: string; reason: string }[];
  }

  interface Idea {
    number: number;
    id: string;
    from: string;
    by: string | null;
    text: string;
    created_at: string;
    item: string | null;
  }

  interface Diff {
    patch: string;
    is_cut: boolean;
  }

  /** Which mailroom is meant: a run's, or the project's. */
  type Mailroom = { run: string } | { global: true };

  /** The result of each read-only method. */
  interface Answers {
    runs: { runs: RunListing[] };
    attention: { items: AttentionItem[] };
    plans: { plans: string[] };
    task: TaskDetail;
    diff: Diff;
    timeline: { spans: Span[] };
    results: {
      branch: string | null;
      summary: string;
      artifacts: { task: string; path: string }[];
    };
    artifact: { path: string; text: string | null; bytes: number; is_cut: boolean };
    agents: {
      jobs: number;
      busy: number;
      agents: Agent[];
      problem: string | null;
      elsewhere: Record<string, Usage>;
    };
    workers: { workers: Worker[]; warnings: string[] };
    sessions: { sessions: Session[] };
    mail_summary: { members: { name: string }[]; total: number; timeline: Message[] };
    chat_history: { messages: Message[] };
    queue_list: { items: Item[] };
    stream_list: { ideas: Idea[] };
  }

  /** What the page reads of the answer to a method that changes something. */
  interface Outcome {
    id?: string;
    message?: string;
    reason?: string | null;
    next_step?: string | null;
    recipients?: string[];
  }

  interface Notifications {
    changes: object;
    status: Run;
    transcript: { remarks: Remark[] };
  }
}
