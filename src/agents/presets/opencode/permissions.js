// Rewrites OpenCode's permission rules, so that what they deny stays denied and the client is asked
// about the rest. Settings cannot do that, as they are merged key by key with the user's.
//
// OpenCode reads the general rules and then those of its current agent, each in the order of their
// keys. The last rule that matches wins.

/**
 * @typedef {"allow" | "ask" | "deny"} Action
 * @typedef {Action | Record<string, Action>} Rule One action, or one for each pattern.
 * @typedef {Record<string, Rule>} Table The rule for each tool. A key can have wildcards.
 * @typedef {Action | Table} Permission
 * @typedef {{ permission?: Permission, agent?: Record<string, { permission?: Permission }> }} Rules
 * @typedef {[tool: string, rule: Record<string, Action>]} Entry
 */

/** `orchestrate` denies this key, so that nothing runs if the plugin fails to load. */
const DENIED_UNTIL_LOADED = "**";

/**
 * The first two change nothing. The third is an extra question about a path outside the worktree,
 * which the client sees anyway in the question about the read, edit or command.
 */
const UNASKED = ["skill", "todowrite", "external_directory"];

/** The questions of a subagent, and those for the user, never reach the client, and hang a turn. */
const UNAVAILABLE = ["task", "question", "plan_enter", "plan_exit"];

/**
 * @param {Rules} config is changed in place
 * @param {Permission | null} projectPermission
 */
export function askAboutEverything(config, projectPermission) {
  const users = entriesOf(config.permission).filter(([tool]) => tool !== DENIED_UNTIL_LOADED);
  const projects = entriesOf(projectPermission);

  config.agent = { build: {}, plan: {}, ...config.agent };
  for (const agent of Object.values(config.agent)) {
    const own = entriesOf(agent.permission).filter(([tool]) => !UNAVAILABLE.includes(tool));
    agent.permission = Object.fromEntries([
      ...asking(own),
      ...asking(keepingDenials([...users, ...own], projects)).map(underOtherKey),
      ...UNAVAILABLE.map((tool) => [tool, "deny"]),
    ]);
  }

  /** @type {Entry[]} */
  const defaults = ["*", ...UNASKED].map((tool) => [tool, { "*": unlessDenied(tool) }]);
  config.permission = Object.fromEntries([...defaults.map(underOtherKey), ...asking(users)]);
}

/**
 * @param {Permission | null | undefined} permission
 * @returns {Entry[]}
 */
function entriesOf(permission) {
  const table = typeof permission === "string" ? { "*": permission } : (permission ?? {});
  return Object.entries(table).map(([tool, rule]) => [
    tool,
    typeof rule === "string" ? { "*": rule } : rule,
  ]);
}

/**
 * Replaces each action that is not a denial.
 * @param {Entry[]} entries
 * @returns {Entry[]}
 */
function asking(entries) {
  // Our first rule already asks about every tool. Another would undo the `UNASKED` ones.
  const needed = entries.filter(([tool, rule]) => tool !== "*" || hasDenial(rule));
  return needed.map(([tool, rule]) => {
    const actions = Object.entries(rule).map(([pattern, action]) => [
      pattern,
      action === "deny" ? "deny" : unlessDenied(tool),
    ]);
    return [tool, Object.fromEntries(actions)];
  });
}

/**
 * @param {string} tool
 * @returns {Action}
 */
function unlessDenied(tool) {
  return UNASKED.includes(tool) ? "allow" : "ask";
}

/**
 * The project's rules come after the user's, so one that allows could lift a denial of the user's.
 * For a tool that the user restricts, only the project's denials are kept.
 * @param {Entry[]} users
 * @param {Entry[]} projects
 * @returns {Entry[]}
 */
function keepingDenials(users, projects) {
  const restricted = users.filter(([, rule]) => hasDenial(rule)).map(([tool]) => tool);
  return projects.map(([tool, rule]) => {
    if (!restricted.some((other) => mayOverlap(tool, other))) return [tool, rule];
    const denials = Object.entries(rule).filter(([, action]) => action === "deny");
    return [tool, Object.fromEntries(denials)];
  });
}

/** @param {Record<string, Action>} rule */
function hasDenial(rule) {
  return Object.values(rule).includes("deny");
}

/**
 * @param {string} tool
 * @param {string} other
 */
function mayOverlap(tool, other) {
  return tool === other || /[*?]/.test(tool + other);
}

/**
 * Lets a table have a second entry for a tool. A last ` *` may match nothing, so the key `bash *`
 * means the same as `bash`.
 * @param {Entry} entry
 * @returns {Entry}
 */
function underOtherKey([tool, rule]) {
  return [`${tool} *`, rule];
}
