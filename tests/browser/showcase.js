// A scripted run that has tasks in most states, for pictures of the page.

import { hold, Project } from "./project.js";

const PLAN = `name = "checkout"
[defaults]
verify = "git diff --check"

[tasks]
schema = { prompt = "Design the orders table.", agent = "backend", outputs = "db/orders.sql" }
pricing = { prompt = "Work out totals and tax.", agent = "backend", needs = "schema" }
cart-api = { prompt = "Implement /cart.", agent = "backend", needs = "schema" }
payments = { prompt = "Charge a card, once only.", agent = "backend", needs = ["pricing", "cart-api"] }
cart-page = { prompt = "Build the cart page.", agent = "frontend", needs = "cart-api" }
api-docs = { prompt = "Document /cart.", agent = "frontend", needs = "cart-api" }
receipts = { prompt = "Mail a receipt.", agent = "backend", needs = "payments" }
pay-page = { prompt = "Build the payment page.", agent = "frontend", needs = ["payments", "cart-page"] }
end-to-end = { prompt = "Test a whole purchase.", agent = "frontend", needs = ["receipts", "pay-page"] }`;

const AGENTS = `[agents]
backend = { preset = "scripted", script = "script.toml", seats = 2 }
frontend = { preset = "scripted", script = "script.toml" }
[permissions]
allow = "execute:git *"
ask = "execute:npm install*"`;

const SCRIPT = `[[turn]]
task = "schema"
steps = [
  { sleep = 2 },
  { write = "db/orders.sql", text = "CREATE TABLE orders (\\n  id INTEGER PRIMARY KEY,\\n  charge_key TEXT UNIQUE\\n);\\n" },
  { tokens = 18400, usd = 0.21 },
  { say = "Summary: Each order has a unique charge key." },
]

[[turn]]
task = "payments"
steps = [
  { say = "I will read what the earlier tasks have landed before I write anything." },
  { read = "db/orders.sql" },
  { read = "src/pricing.js" },
  { read = "src/cart-api.js" },
  { say = "Orders already have a unique charge key. If I pass it to the provider as the idempotency key, a request that is repeated cannot charge the card twice." },
  { write = "src/payments.js", text = "export function charge() {}\\n" },
  { write = "test/payments.test.js", text = "import '../src/payments.js';\\n" },
  { run = "git diff --check" },
  { say = "A charge and a repeated charge are covered. Next is the case where the provider times out after it has taken the money." },
  { update = { sessionUpdate = "tool_call", toolCallId = "last", title = "edit src/payments.js", status = "in_progress" } },
  ${hold("never")},
]

[[turn]]
task = "cart-page"
steps = [{ read = "src/cart-api.js" }, { run = "npm install dinero.js" }]

[[turn]]
steps = [
  { sleep = 3 },
  { write = "src/{task}.js", text = "export const name = '{task}';\\n" },
  { tokens = 31200, usd = 0.37 },
  { say = "Summary: {task} is written." },
]`;

export async function startShowcase() {
  const project = new Project({ "plan.toml": PLAN, "agents.toml": AGENTS, "script.toml": SCRIPT });
  await project.serve();
  await project.call("run_start", { plan: "plan.toml" });
  return project;
}
