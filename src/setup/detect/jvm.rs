//! Detects Maven and Gradle. At the root of a build with several modules, both test all of them.

use super::toolchain::Toolchain;
use super::tree::Folder;

const GRADLE_FILES: [&str; 4] =
    ["build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"];

pub(super) fn detect(folder: &Folder) -> Option<Toolchain> {
    if folder.has("pom.xml") {
        Some(maven(folder))
    } else {
        GRADLE_FILES.iter().any(|name| folder.has(name)).then(|| gradle(folder))
    }
}

fn maven(module: &Folder) -> Toolchain {
    // A module cannot be built without the siblings that it depends on, so Maven starts at the top. It tests
    // every module, since no `dir` then shows which one the settings are for.
    let lists_modules = |folder: &Folder| folder.text("pom.xml").contains("<module>");
    let root = module.and_above().filter(lists_modules).last().unwrap_or(module.clone());
    let wrapper = wrapper(&root, "mvnw");
    let maven = format!("{} --batch-mode", wrapper.as_deref().unwrap_or("mvn"));
    Toolchain {
        name: "Maven",
        program: wrapper.is_none().then_some("mvn"),
        setup_dir: root.path.clone(),
        // `dependency:go-offline` would look for a sibling module in the registry.
        setup: vec![format!("{maven} test-compile")],
        dir: root.path.clone(),
        verify: vec![format!("{maven} test")],
        is_locked: false,
        inputs: &["pom.xml"],
        test_report: Some("**/target/surefire-reports/TEST-*.xml"),
        agent_commands: &["mvn *", "./mvnw *"],
    }
}

fn gradle(folder: &Folder) -> Toolchain {
    let wrapper = wrapper(folder, "gradlew");
    // A daemon would be ended with its command anyway.
    let gradle = format!("{} --no-daemon", wrapper.as_deref().unwrap_or("gradle"));
    Toolchain {
        name: "Gradle",
        program: wrapper.is_none().then_some("gradle"),
        setup_dir: folder.path.clone(),
        setup: vec![format!("{gradle} testClasses")],
        dir: folder.path.clone(),
        // Gradle skips tests that are up to date, and then writes no report.
        verify: vec![format!("{gradle} cleanTest test")],
        is_locked: false,
        inputs: &["*.gradle", "*.gradle.kts", "*.versions.toml"],
        test_report: Some("**/build/test-results/test/*.xml"),
        agent_commands: &["gradle *", "./gradlew *"],
    }
}

/// The path of the nearest committed script `name`, which downloads the version of the tool that the project wants.
fn wrapper(folder: &Folder, name: &str) -> Option<String> {
    Some(folder.and_above().find(|it| it.has_committed(name))?.path_from(folder, name))
}
