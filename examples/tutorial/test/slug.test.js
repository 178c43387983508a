import assert from "node:assert";
import test from "node:test";
import { slug } from "../slug.js";

test("joins the words with hyphens", () => {
  assert.equal(slug("Hello, World!"), "hello-world");
});
