// Generated from the Rust types by src/server/dashboard_types.rs. Do not edit it, but run:
//   UPDATE_API_TYPES=1 cargo test --lib dashboard_types
// Only the type checker loads this file.
// biome-ignore-all format: the generator lays it out

declare namespace Api {
  /** The result of each read-only method that the page calls. */
  type Answers = {
    whoami: CallerIdentity;
    runs: RunList;
    attention: Attention;
    plans: PlanList;
    task: TaskDetail;
    log: RunLogTails;
    resume_check: ResumeCheck;
    status: StatusReport;
    diff: RunDiff;
    timeline: Timeline;
    results: RunResults;
    artifact: ArtifactContents;
    agents: PoolStatus;
    workers: WorkerList;
    sessions: SessionList;
    mail_summary: MailroomSummary;
    mail_check: InboxContents;
    mail_outbox: Outbox;
    chat_history: ChatMessages;
    queue_list: QueueItems;
    stream_list: Ideas;
  };

  /** What each subscription delivers. */
  type Notifications = {
    changes: ChangeNotice;
    status: LiveStatus;
    transcript: TranscriptUpdate;
  };

  type LiveStatus = StatusReport & StatusUpdate;

  type AgentInRuns = {
    busy_outside: number;
    tokens: number | null;
    token_split: TokenSplit | null;
    cost_usd: number | null;
    cost_is_estimate: boolean;
  };

  type AgentName = string;

  type AgentRow = {
    agent: AgentName;
    tasks: number;
    landed: number;
    passed_first_time: number;
    first_time_share: number | null;
    cost_per_landed_usd: number | null;
    tokens: number | null;
    token_split: TokenSplit | null;
    cost_usd: number | null;
    cost_is_estimate: boolean;
  };

  type AgentState = {
    name: AgentName;
    seats: number | null;
    busy: number;
    idle: number;
    health: string;
    trouble: string | null;
    rests_until: string | null;
    tokens: number | null;
    token_split: TokenSplit | null;
    cost_usd: number | null;
    cost_is_estimate: boolean;
  };

  type Artifact = {
    task: TaskId;
    path: string;
  };

  type ArtifactContents = {
    path: string;
    text: string | null;
    bytes: number;
    is_cut: boolean;
  };

  type Attention = {
    items: Array<AttentionItem>;
  };

  type AttentionItem = {
    run: RunId;
    task: TaskId;
    request?: number;
    kind: AttentionKind;
    text: string;
    can_hear: boolean;
    agents?: Array<AgentName>;
    signal?: string;
  };

  type AttentionKind = "drained" | "no_worker" | RequestKind;

  type BadLine = {
    file: string;
    line: number;
    problem: string;
  };

  type BroadcastResult = {
    run: string;
    recipients: Array<string>;
  };

  type BudgetLimits = {
    usd: number | null;
    tokens: number | null;
    seconds: number | null;
  };

  type CallerIdentity = {
    name: string;
    token: string | null;
    role: TokenRole | null;
    run: string | null;
    task: string | null;
    agent: string | null;
    pods: Array<string>;
    worktree: string | null;
    scope: WritablePaths | null;
    unread: number;
  };

  type ChangeNotice = Record<symbol, never>;

  type ChangedChecks = {
    failing: Array<string>;
    removed: Array<string>;
    files: Array<string>;
    reason: string | null;
  };

  type ChatMessages = {
    messages: Array<Message>;
    total: number;
  };

  type ControlOutcome = {
    run: string;
    status: RunStatus;
    message: string;
    next_step: string | null;
    warnings?: Array<string>;
  };

  type CriticalPathStep = {
    task: TaskId;
    seconds: number;
    queued_seconds: number;
    waiting_seconds: number;
  };

  type DeclineRecord = {
    by: string;
    reason: string;
  };

  type DeliveryMethod = { "via": "prompt", attempt: number, session: string | null, } | { "via": "tool_call", tool: string, };

  type DeliveryState = "queued" | "delivered" | "acknowledged" | "undeliverable";

  type DeliveryStatus = {
    state: DeliveryState;
    delivered_at: string | null;
    carrier: DeliveryMethod | null;
    reply: string | null;
    reason: string | null;
  };

  type Escalation = {
    from: Array<AgentName>;
    to: Array<AgentName>;
    failure: Failure;
    ref: string | null;
  };

  type Estimate = {
    tasks_left: number;
    tasks_done: number;
    seconds: number;
    cost_usd: number | null;
    tokens: number | null;
  };

  type Failure = {
    kind: FailureKind;
    message: string;
    detail: string;
    failing_tests?: Array<string>;
  };

  type FailureCause = {
    kind: FailureKind;
    message: string;
    excerpt: string;
    failing_tests: Array<string>;
    tasks: Array<TaskId>;
  };

  type FailureKind = "login" | "quota" | "overload" | "crash" | "timeout" | "refusal" | "check" | "merge" | "review" | "config" | "budget" | "agent" | "system" | "full_disk" | "killed" | "machine" | "full_nats";

  type FinalCheckStatus = {
    commit: Oid | null;
    checks: number;
    failure: Failure | null;
    excerpt: string | null;
    log: string;
  };

  type Idea = {
    number: number;
    id: string;
    from: string;
    by: string | null;
    text: string;
    created_at: string;
    item: string | null;
  };

  type Ideas = {
    ideas: Array<Idea>;
  };

  type InboxContents = {
    messages: Array<ReceivedMessage>;
    bad_lines: Array<BadLine>;
  };

  type MailScope = {
    run: string | null;
    global: boolean;
    dir: string | null;
  };

  type MailroomSummary = {
    name: string;
    task_id: string;
    total: number;
    members: Array<MemberCounts>;
    by_type: { [key in string]: number };
    timeline: Array<Message>;
    open_queries: Array<Message>;
    open_blocks: Array<Message>;
    bad_lines: Array<BadLine>;
  };

  type MemberCounts = {
    name: string;
    sent: number;
    received: number;
    unread: number;
  };

  type MergeQueueState = "queued" | "landing";

  type Merged = "yes" | "partly" | "no";

  type Message = {
    id: string;
    from: string;
    to: string;
    type: string;
    priority: string;
    subject: string;
    body: string;
    task_id: string;
    artifacts: Array<string>;
    created_at: string;
  };

  type OfferedAgent = {
    name: AgentName;
    pods: Array<string>;
    seats: number | null;
    health: string;
  };

  type Oid = string;

  type Outbox = {
    messages: Array<SentMessage>;
    bad_lines: Array<BadLine>;
  };

  type PlanFileState = "same" | "edited" | "invalid" | "missing";

  type PlanList = {
    plans: Array<string>;
  };

  type PoolStatus = {
    jobs: number;
    busy: number;
    agents: Array<AgentState>;
    problem: string | null;
    elsewhere: { [key in AgentName]: Usage };
    in_runs: { [key in AgentName]: AgentInRuns };
  };

  type QueueItem = {
    id: string;
    state: QueueItemState;
    subject: string;
    body: string;
    from: string;
    by: string | null;
    owner_by: string | null;
    created_at: string;
    owner: string | null;
    until: string | null;
    pid: number | null;
    verify: Array<string>;
    needs: Array<string>;
    assigned_by: string | null;
    declines: Array<DeclineRecord>;
    note: string | null;
  };

  type QueueItemState = "open" | "offered" | "claimed" | "task" | "done";

  type QueueItems = {
    items: Array<QueueItem>;
  };

  type RebaseStatus = {
    onto: Oid;
    commits: number;
    replayed: number;
    failure: Failure | null;
  };

  type Receipt = {
    summary: string;
    files: Array<string>;
    more_files: number;
    open_questions: Array<string>;
    verified: Array<string>;
    claims: Array<string>;
    proved_by: string | null;
    approved_by: string | null;
    skipped_by?: string;
    pointers: Array<[string, boolean]>;
    changed_checks?: ChangedChecks;
    known_failures?: Array<string>;
    sandbox?: SandboxRecord;
  };

  type ReceivedMessage = {
    inbox: string;
    read: boolean;
    id: string;
    from: string;
    to: string;
    type: string;
    priority: string;
    subject: string;
    body: string;
    task_id: string;
    artifacts: Array<string>;
    created_at: string;
  };

  type RequestKind = "permission" | "approval" | "review" | "blocked" | "signal";

  type RequestStatus = {
    next_step: string;
    id: number | null;
    kind: RequestKind;
    text: string;
  };

  type ResumeCheck = {
    plan_file: string;
    plan: PlanFileState;
    plan_problem: string | null;
    moved_base: string | null;
    used_up_budget: string | null;
    tasks_over_budget: Array<TaskId>;
    is_live: boolean;
  };

  type RunAccepted = {
    id: string;
    status: string;
    warnings?: Array<string>;
  };

  type RunDiff = {
    patch: string;
    is_cut: boolean;
    since_request: string | null;
    test_files: Array<string>;
  };

  type RunId = string;

  type RunList = {
    runs: Array<RunListing>;
  };

  type RunListing = {
    id: RunId;
    status: RunStatus;
    reason: string | null;
    name: string;
    plan_file: string;
    branch: string | null;
    merged: Merged | null;
    started_at: string;
    tasks: number;
    done: number;
    tokens: number | null;
    token_split: TokenSplit | null;
    cost_usd: number | null;
    cost_is_estimate: boolean;
  };

  type RunLogTails = {
    merge: string;
    deliver: string;
  };

  type RunResults = {
    branch: string | null;
    task_branches: Array<TaskBranch>;
    summary: string;
    artifacts: Array<Artifact>;
  };

  type RunStatus = "running" | "done" | "failed" | "paused" | "cancelled";

  type SandboxRecord = {
    policy: string;
    allowed_hosts: Array<string>;
    refused_hosts: Array<string>;
  };

  type SeatPurpose = "work" | "list" | "plan" | "review" | "recheck" | "skip_check" | "consult";

  type SeatSpan = {
    task: TaskId;
    agent: AgentName | null;
    seat: number;
    duty: SeatPurpose;
    start: string;
    end: string | null;
  };

  type SentMessage = {
    state: DeliveryState;
    delivered_at: string | null;
    carrier: DeliveryMethod | null;
    reply: string | null;
    reason: string | null;
    id: string;
    from: string;
    to: string;
    type: string;
    priority: string;
    subject: string;
    body: string;
    task_id: string;
    artifacts: Array<string>;
    created_at: string;
  };

  type SessionInfo = {
    run: RunId;
    task: TaskId;
    agent: AgentName | null;
    session: string;
    folder: string;
    worker: string | null;
    is_live: boolean;
  };

  type SessionList = {
    sessions: Array<SessionInfo>;
  };

  type StatusReport = {
    version: number;
    id: RunId;
    status: RunStatus;
    reason: string | null;
    name: string;
    branch: string | null;
    base: Oid | null;
    left_out: number;
    seconds: number;
    agents: Array<AgentRow>;
    budget: BudgetLimits;
    estimate: Estimate | null;
    failures: Array<FailureCause>;
    final_check: FinalCheckStatus | null;
    is_in_final_check: boolean;
    warnings: Array<string>;
    queue: Array<QueueItem>;
    started_by: string | null;
    tasks: Array<TaskStatus>;
    round: number | null;
    earlier_tasks: Array<TaskStatus>;
    rebase: RebaseStatus | null;
    moved_base: string | null;
    time: TimeBreakdown;
    critical_path: Array<CriticalPathStep>;
    tokens: number | null;
    token_split: TokenSplit | null;
    cost_usd: number | null;
    cost_is_estimate: boolean;
  };

  type StatusUpdate = {
    activities: { [key in TaskId]: string };
    age: number;
    is_whole: boolean;
  };

  type TaskBranch = {
    task: TaskId;
    branch: string;
  };

  type TaskDetail = {
    title: string;
    prompt: string;
    outputs: Array<string>;
    receipt: Receipt | null;
    checks: Array<TimedCheck>;
    log_tail: string;
    id: TaskId;
    label?: string;
    status: TaskState;
    merge_queue?: MergeQueueState;
    agent: AgentName | null;
    worker: string | null;
    attempts: number;
    escalations: Array<Escalation>;
    commit: Oid | null;
    ref: string | null;
    error: string | null;
    error_kind: FailureKind | null;
    error_excerpt?: string;
    seconds: number;
    can_hear: boolean;
    unchecked: boolean;
    changed_checks: ChangedChecks | null;
    open_questions: Array<string>;
    log: string | null;
    needs: Array<TaskId>;
    group: TaskId | null;
    branch: string | null;
    waiting_for: string | null;
    next_step: string | null;
    requests: Array<RequestStatus>;
    tokens: number | null;
    token_split: TokenSplit | null;
    cost_usd: number | null;
    cost_is_estimate: boolean;
  };

  type TaskId = string;

  type TaskState = "pending" | "running" | "waiting" | "done" | "failed" | "blocked" | "skipped" | "cancelled" | "dropped";

  type TaskStatus = {
    id: TaskId;
    label?: string;
    status: TaskState;
    merge_queue?: MergeQueueState;
    agent: AgentName | null;
    worker: string | null;
    attempts: number;
    escalations: Array<Escalation>;
    commit: Oid | null;
    ref: string | null;
    error: string | null;
    error_kind: FailureKind | null;
    error_excerpt?: string;
    seconds: number;
    can_hear: boolean;
    unchecked: boolean;
    changed_checks: ChangedChecks | null;
    open_questions: Array<string>;
    log: string | null;
    needs: Array<TaskId>;
    group: TaskId | null;
    branch: string | null;
    waiting_for: string | null;
    next_step: string | null;
    requests: Array<RequestStatus>;
    tokens: number | null;
    token_split: TokenSplit | null;
    cost_usd: number | null;
    cost_is_estimate: boolean;
  };

  type TimeBreakdown = {
    agents: number;
    checks: number;
    setup: number;
    waiting: number;
    orchestrate: number;
  };

  type TimedCheck = {
    at: string;
    command: string;
    passed: boolean;
    flaky: boolean;
    millis: number;
    known_failures?: Array<string>;
    output?: string;
  };

  type Timeline = {
    spans: Array<SeatSpan>;
  };

  type TokenRole = "viewer" | "operator" | "admin";

  type TokenSplit = {
    input: number;
    cached_input: number;
    output: number;
  };

  type TranscriptItem = {
    at: string | null;
    kind: TranscriptItemKind;
    text: string;
    call?: string;
    status?: string;
  };

  type TranscriptItemKind = "prompt" | "reply" | "thought" | "tool" | "output";

  type TranscriptUpdate = {
    remarks: Array<TranscriptItem>;
  };

  type Usage = {
    tokens: number | null;
    token_split: TokenSplit | null;
    cost_usd: number | null;
    cost_is_estimate: boolean;
  };

  type WorkerList = {
    workers: Array<WorkerState>;
    warnings: Array<string>;
  };

  type WorkerState = {
    name: string;
    state: string;
    version: string;
    jobs: number;
    busy: number;
    queued: number;
    agents: Array<OfferedAgent>;
  };

  type WritablePaths = {
    writes: Array<string> | null;
    protect: Array<string>;
  };
}
