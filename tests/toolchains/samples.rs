//! One small project for each runner. Each has the functions `add` and `mul`, and a test of each.

use crate::rig::Rig;

pub struct Sample {
    pub files: &'static [(&'static str, &'static str)],
    pub verify: &'static str,
    /// A command that makes `add` wrong.
    pub breaks_add: &'static str,
    /// What the test of `add` is called in reports.
    pub add_test: &'static str,
}

pub const PYTHON: Sample = Sample {
    files: &[
        ("calc.py", "def add(a, b):\n    return a + b\n\n\ndef mul(a, b):\n    return a * b\n"),
        ("pyproject.toml", "[project]\nname = 'calc'\nversion = '1'\n"),
        ("tests/sum.txt", "5\n"),
        (
            "tests/test_calc.py",
            "import pytest\nfrom calc import add, mul\n\n\n\
             def test_add():\n    assert add(2, 3) == int(open('tests/sum.txt').read())\n\n\n\
             @pytest.mark.parametrize('n', [1, 2])\ndef test_mul(n):\n    assert mul(n, 1) == n\n",
        ),
        ("Makefile", "test:\n\tpython3 -m pytest -q\n"),
        (".gitignore", "__pycache__\n"),
    ],
    verify: "python3 -m pytest -q",
    breaks_add: "sed -i 's/a + b/a - b/' calc.py",
    add_test: "tests/test_calc.py::test_add",
};

pub const NODE: Sample = Sample {
    files: &[
        ("calc.js", "exports.add = (a, b) => a + b;\nexports.mul = (a, b) => a * b;\n"),
        ("package.json", "{\"name\": \"calc\", \"scripts\": {\"test\": \"node --test\"}}\n"),
        ("test/sum.json", "5\n"),
        (
            "test/calc.test.js",
            "const { test } = require('node:test');\nconst assert = require('node:assert');\n\
             const { add, mul } = require('../calc.js');\n\
             test('adds', () => { assert.equal(add(2, 3), require('./sum.json')); });\n\
             test('multiplies', () => { assert.equal(mul(2, 3), 6); });\n",
        ),
    ],
    verify: "npm test",
    breaks_add: "sed -i 's/a + b/a - b/' calc.js",
    add_test: "adds",
};

pub const RUST: Sample = Sample {
    files: &[
        ("Cargo.toml", "[package]\nname = \"calc\"\nversion = \"0.1.0\"\nedition = \"2021\"\n"),
        (
            "src/lib.rs",
            "pub fn add(a: i32, b: i32) -> i32 { a + b }\n\n\
             /// ```\n/// assert_eq!(calc::mul(4, 5), 20);\n/// ```\n\
             pub fn mul(a: i32, b: i32) -> i32 { a * b }\n\n\
             #[cfg(test)]\nmod tests {\n    use super::*;\n\n    \
             #[test] fn adds() { assert_eq!(add(2, 3), 5); }\n}\n",
        ),
        ("tests/products.rs", "#[test] fn multiplies() { assert_eq!(calc::mul(2, 2), 4); }\n"),
        (".gitignore", "target\nCargo.lock\n"),
    ],
    verify: "cargo test -q",
    breaks_add: "sed -i 's/a + b/a - b/' src/lib.rs",
    add_test: "tests::adds",
};

pub const GO: Sample = Sample {
    files: &[
        ("go.mod", "module calc\n\ngo 1.19\n"),
        (
            "calc.go",
            "package calc\n\nfunc Add(a, b int) int { return a + b }\nfunc Mul(a, b int) int { return a * b }\n",
        ),
        (
            "calc_test.go",
            "package calc\n\nimport \"testing\"\n\n\
             func TestAdd(t *testing.T) { if Add(2, 3) != 5 { t.Fatal(\"wrong sum\") } }\n\
             func TestMul(t *testing.T) { if Mul(2, 3) != 6 { t.Fatal(\"wrong product\") } }\n",
        ),
    ],
    verify: "go test ./...",
    breaks_add: "sed -i 's/a + b/a - b/' calc.go",
    add_test: "calc.TestAdd",
};

impl Sample {
    /// The project, committed after `command` has run in it.
    pub fn commit_after(&self, command: &str) -> Rig {
        let rig = Rig::new();
        for (path, text) in self.files {
            rig.write(path, text);
        }
        rig.spawn(rig.command("sh").args(["-ec", command])).finish().expect(0);
        rig.git(&["add", "--all"]);
        rig.git(&["commit", "--quiet", "-m", "Add the project"]);
        rig
    }
}

/// Writes a plan with a task for each row, whose agent runs that command in its first turn.
pub fn plan_tasks(rig: &Rig, head: &str, rows: &[(&str, String)]) {
    let (mut plan, mut script) = (format!("[defaults]\nprompt = 'p'\n{head}\n"), String::new());
    script += "[[turn]]\nwhen = 'Finding:'\nsteps = [{ say = 'Summary: as before' }]\n";
    for (id, command) in rows {
        plan += &format!("[tasks.{id}]\n");
        script +=
            &format!("[[turn]]\ntask = '{id}'\nsteps = [{{ shell = '''set -e; {command} ''' }}]\n");
    }
    rig.plan(&plan).script(&script);
}
