//! Each test runner works as a confined check, so that a failure in the other modules means something.

use crate::rig::Rig;

#[test]
fn a_check_can_start_every_runner() {
    let rig = Rig::new();
    rig.commit("test_a.py", "def test_a():\n    pass\n")
        .commit("package.json", r#"{"scripts": {"test": "node --test a.test.js"}}"#)
        .commit("a.test.js", "require('node:test')('a', () => {});\n")
        .commit("Cargo.toml", "[package]\nname = 'a'\nedition = '2021'\n")
        .commit("src/lib.rs", "#[test]\nfn a() {}\n")
        .commit("go.mod", "module a\n\ngo 1.19\n")
        .commit("a_test.go", "package a\n\nimport \"testing\"\n\nfunc TestA(t *testing.T) {}\n")
        .commit(".gitignore", "target\nCargo.lock\n__pycache__\n");
    rig.script("[[turn]]\nsteps = [{ write = 'a.txt', text = 'a' }]");
    rig.plan("[tasks.t]\nprompt = 'p'\nverify = ['pytest', 'npm test', 'cargo test', 'go test .']");
    rig.run(&[]).expect(0);
}
