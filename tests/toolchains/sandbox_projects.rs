//! A small project for each toolchain, whose test needs a package from the user's mirror.
//!
//! In these texts, `$URL` stands for the mirror, `$TOKEN` for its token, `$HOME` for the user's
//! home, and `$VERSION_OF_…` for the version of a Maven plugin that Debian has.

type Files = &'static [(&'static str, &'static str)];

pub struct Toolchain {
    /// A script that runs in the folder that the mirror serves.
    pub publish: &'static str,
    /// In the user's home.
    pub settings: Files,
    /// Added to those files if the mirror is private.
    pub login: Files,
    pub project: Files,
    /// Writes the lock file.
    pub lock: &'static str,
    /// Downloads all that `test` needs.
    pub install: &'static str,
    /// Without `setup`, `test` downloads what it needs.
    pub needs_setup: bool,
    pub test: &'static str,
}

pub const CARGO: Toolchain = Toolchain {
    publish: r#"
        mkdir -p answer-1.0.0/src cargo/an/sw
        printf '[package]\nname = "answer"\nversion = "1.0.0"\n' >answer-1.0.0/Cargo.toml
        echo 'pub const ANSWER: u8 = 42;' >answer-1.0.0/src/lib.rs
        tar czf answer.crate answer-1.0.0
        echo '{"dl": "$URL/{crate}.crate", "auth-required": $IS_PRIVATE}' >cargo/config.json
        printf '{"name": "answer", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "%s"}' \
            $(sha256sum answer.crate | cut -c-64) >cargo/an/sw/answer"#,
    settings: &[(
        ".cargo/config.toml",
        "alias.t = ['test', '--locked']\nsource.crates-io.replace-with = 'mirror'\n\
         [registries.mirror]\nindex = 'sparse+$URL/cargo/'\ncredential-provider = 'cargo:token'\n",
    )],
    login: &[(".cargo/credentials.toml", "registries.mirror.token = '$TOKEN'\n")],
    project: &[
        (".gitignore", "target\n"),
        ("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\nanswer = '1'\n"),
        ("src/lib.rs", "#[test]\nfn answers() {\n    assert_eq!(answer::ANSWER, 42);\n}\n"),
    ],
    lock: "cargo generate-lockfile",
    install: "cargo fetch",
    needs_setup: false,
    test: "cargo t",
};

pub const NPM: Toolchain = Toolchain {
    publish: r#"
        mkdir package npm
        echo '{"name": "answer", "version": "1.0.0"}' >package/package.json
        echo 'module.exports = 42;' >package/index.js
        tar czf npm/answer-1.0.0.tgz package
        printf '{"name": "answer", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {
            "name": "answer", "version": "1.0.0",
            "dist": {"tarball": "$URL/npm/answer-1.0.0.tgz", "shasum": "%s"}}}}' \
            $(sha1sum npm/answer-1.0.0.tgz | cut -c-40) >npm/answer"#,
    settings: &[(".npmrc", "registry=$URL/npm/\naudit=false\nupdate-notifier=false\n")],
    login: &[(".npmrc", "//packages.test/npm/:_authToken=$TOKEN\n")],
    project: &[
        (".gitignore", "node_modules\n"),
        (
            "package.json",
            r#"{"dependencies": {"answer": "1"}, "scripts": {"test": "node --test"}}"#,
        ),
        (
            "app.test.js",
            "require('node:test')('answers', () => require('node:assert').equal(require('answer'), 42));\n",
        ),
    ],
    lock: "npm install --package-lock-only",
    install: "npm ci",
    needs_setup: true,
    test: "npm test",
};

/// pnpm refuses to install if the store is not the one that `setup` recorded.
pub const PNPM: Toolchain = Toolchain {
    lock: "pnpm install --lockfile-only",
    install: "pnpm install --frozen-lockfile",
    test: "pnpm install --frozen-lockfile && pnpm test",
    ..NPM
};

const PYTHON_TEST: (&str, &str) = (
    "test_app.py",
    "import unittest\nimport answer\n\nclass App(unittest.TestCase):\n    \
     def test_answers(self):\n        self.assertEqual(answer.ANSWER, 42)\n",
);

pub const PIP: Toolchain = Toolchain {
    publish: r#"
        info=answer-1.0.dist-info wheel=answer-1.0-py3-none-any.whl
        mkdir -p $info simple/answer
        echo 'ANSWER = 42' >answer.py
        printf 'Metadata-Version: 2.1\nName: answer\nVersion: 1.0\n' >$info/METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >$info/WHEEL
        printf '%s,,\n' answer.py $info/METADATA $info/WHEEL $info/RECORD >$info/RECORD
        python3 -m zipfile -c $wheel answer.py $info
        echo "<a href='/$wheel'>$wheel</a>" >simple/answer/index.html"#,
    settings: &[(
        ".config/pip/pip.conf",
        "[global]\nindex-url = $URL/simple/\ntrusted-host = packages.test\n\
         disable-pip-version-check = true\n",
    )],
    login: &[(
        ".config/pip/pip.conf",
        "[install]\nindex-url = http://user:$TOKEN@packages.test/simple/\n",
    )],
    project: &[(".gitignore", ".venv\n"), ("requirements.txt", "answer==1.0\n"), PYTHON_TEST],
    lock: "true",
    install: "python3 -m venv --without-pip .venv && pip --python .venv/bin/python install -r requirements.txt",
    needs_setup: true,
    test: ".venv/bin/python -m unittest",
};

pub const UV: Toolchain = Toolchain {
    settings: &[(".config/uv/uv.toml", "pip.index-url = '$URL/simple/'\n")],
    login: &[(".config/uv/uv.toml", "index-url = 'http://user:$TOKEN@packages.test/simple/'\n")],
    project: &[
        (".gitignore", ".venv\n"),
        (
            "pyproject.toml",
            "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.8'\ndependencies = ['answer']\n",
        ),
        PYTHON_TEST,
    ],
    lock: "uv lock --default-index $URL/simple/",
    install: "uv sync --frozen",
    needs_setup: false,
    test: "uv run --frozen python -m unittest",
    ..PIP
};

/// Go sends a login only over TLS, which this mirror lacks.
pub const GO: Toolchain = Toolchain {
    publish: r#"
        module=example.test/Answer@v1.0.0 served=go/example.test/!answer/@v
        mkdir -p $module $served
        echo 'module example.test/Answer' | tee $module/go.mod >$served/v1.0.0.mod
        printf 'package answer\nconst Answer = 42\n' >$module/answer.go
        echo '{"Version": "v1.0.0"}' >$served/v1.0.0.info
        python3 -c 'import sys, zipfile
with zipfile.ZipFile(sys.argv[1], "w") as archive:
    for path in sys.argv[2:]: archive.write(path)' $served/v1.0.0.zip $module/*"#,
    settings: &[(".config/go/env", "GOPROXY=$URL/go\nGOSUMDB=off\n")],
    login: &[],
    project: &[
        ("go.mod", "module app\n\ngo 1.19\n\nrequire example.test/Answer v1.0.0\n"),
        (
            "app_test.go",
            "package app\n\nimport (\n\t\"testing\"\n\n\tanswer \"example.test/Answer\"\n)\n\n\
             func TestAnswers(t *testing.T) {\n\tif answer.Answer != 42 {\n\t\tt.Fail()\n\t}\n}\n",
        ),
    ],
    lock: "go mod tidy",
    install: "go mod download",
    needs_setup: false,
    test: "go test ./...",
};

/// The JVM that runs it finds a temp folder and a home that it can write.
const JAVA_TEST: (&str, &str) = (
    "src/test/java/AppTest.java",
    r#"import java.io.File;

public class AppTest {
    @org.junit.Test
    public void writes() throws Exception {
        File.createTempFile("app", null);
        File.createTempFile("app", null, new File(System.getProperty("user.home")));
    }
}
"#,
);

pub const MAVEN: Toolchain = Toolchain {
    publish: "true",
    settings: &[(
        ".m2/settings.xml",
        "<settings><localRepository>$HOME/.m2/repository</localRepository>\
         <mirrors><mirror><id>m</id><mirrorOf>*</mirrorOf><url>$URL/maven</url></mirror></mirrors>\
         </settings>",
    )],
    login: &[(
        ".m2/settings.xml",
        "<servers><server><id>m</id><username>user</username><password>$TOKEN</password></server></servers>",
    )],
    project: &[
        (".gitignore", "target\n"),
        (".mvn/jvm.config", "-XX:TieredStopAtLevel=1\n"),
        (
            "pom.xml",
            "<project><modelVersion>4.0.0</modelVersion>
<groupId>test.example</groupId><artifactId>app</artifactId><version>1</version>
<properties><maven.compiler.release>11</maven.compiler.release></properties>
<dependencies><dependency>
<groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version>
</dependency></dependencies>
<build><plugins>
<plugin><artifactId>maven-resources-plugin</artifactId><version>$VERSION_OF_RESOURCES</version></plugin>
<plugin><artifactId>maven-compiler-plugin</artifactId><version>$VERSION_OF_COMPILER</version></plugin>
<plugin><artifactId>maven-surefire-plugin</artifactId><version>$VERSION_OF_SUREFIRE</version></plugin>
</plugins></build></project>
",
        ),
        JAVA_TEST,
    ],
    lock: "true",
    install: "mvn --batch-mode --quiet test",
    needs_setup: false,
    test: "mvn --batch-mode --quiet test -DfailIfNoTests",
};

pub const GRADLE: Toolchain = Toolchain {
    publish: "true",
    settings: &[(".gradle/gradle.properties", "mirror=$URL/maven\n")],
    login: &[(".gradle/gradle.properties", "mirrorPassword=$TOKEN\n")],
    project: &[
        (".gitignore", "build\n.gradle\n"),
        ("gradle.properties", "org.gradle.jvmargs=-XX:TieredStopAtLevel=1 -XX:+UseSerialGC\n"),
        ("settings.gradle", "rootProject.name = 'app'\n"),
        (
            "build.gradle",
            "apply plugin: 'java'
repositories.maven { repository ->
    repository.url = mirror
    repository.allowInsecureProtocol = true
    if (project.hasProperty('mirrorPassword')) {
        repository.credentials.username = 'user'
        repository.credentials.password = mirrorPassword
    }
}
dependencies { testImplementation 'junit:junit:4.x' }
",
        ),
        JAVA_TEST,
    ],
    lock: "true",
    install: "gradle test",
    needs_setup: false,
    test: "gradle cleanTest test",
};
