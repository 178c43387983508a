//! Delivery with the real tools that a team's rules involve: Git LFS, gpg and ssh-keygen.

use crate::support::*;

fn sh(project: &Project, command: &str) -> String {
    project.spawn(project.command("sh").args(["-ec", command])).finish().expect(0).stdout
}

#[test]
fn a_remote_gets_the_large_files_of_what_is_pushed() {
    let project = Project::new();
    sh(
        &project,
        "git lfs install --skip-repo; git lfs track '*.bin'; git add .; git commit -qm Track
        git clone -q --bare . ../origin; git remote add origin file://$PWD/../origin",
    );
    project.plan("tasks.a.run = 'echo large > a.bin'").run(&["--remote", "origin"]).expect(0);
    assert_contains(project.landed("a.bin"), "oid sha256:");
    assert_eq!(
        sh(
            &project,
            "git clone -q -b orchestrate/r file://$PWD/../origin ../other; cat ../other/a.bin"
        ),
        "large\n"
    );
    assert_eq!(sh(&project, "git status --porcelain; ls"), "README.md\n");
}

#[test]
fn a_real_key_signs_and_a_locked_one_is_refused_at_once() {
    let ssh = "ssh-keygen -q -t ed25519 -N \"$PASSPHRASE\" -f ~/key
        echo \"test@example.com $(cat ~/key.pub)\" > ~/signers
        git config gpg.format ssh; git config user.signingkey ~/key; git config gpg.ssh.allowedSignersFile ~/signers";
    let gpg = "gpg -q --batch --pinentry-mode loopback --passphrase \"$PASSPHRASE\" --quick-generate-key 'Test <test@example.com>' ed25519
        gpgconf --reload gpg-agent";
    for make_key in [ssh, gpg] {
        for passphrase in ["", "locked"] {
            let project = Project::new();
            sh(
                &project,
                &format!("PASSPHRASE={passphrase}; {make_key}; git config commit.gpgsign true"),
            );
            let output = project.plan("tasks.a.run = 'touch a'").run(&[]);
            if passphrase.is_empty() {
                output.expect(0);
                project.git(&["verify-commit", "orchestrate/r"]);
            } else {
                assert!(!output.expect(2).says("unlock the key").text().contains("did not answer"));
            }
        }
    }
}
