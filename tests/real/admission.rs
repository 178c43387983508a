//! NATS decides who may join: by certificates, or by a credentials file.

use data_encoding::BASE64URL_NOPAD;
use nkeys::KeyPair;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::support::*;

/// A server with TLS, and a project whose `cert` and `key` both it and its clients use.
fn with_tls(more: &str) -> (Cluster, Project, String) {
    let keys = Project::new();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes \
                   -keyout key -out cert -subj /CN=nats -addext subjectAltName=IP:127.0.0.1 \
                   -addext basicConstraints=critical,CA:FALSE";
    keys.spawn(keys.command("openssl").args(request.split(' '))).finish().expect(0);
    let cert = keys.repo.join("cert");
    let key = keys.repo.join("key");
    let tls = format!("tls {{ cert_file: {cert:?}, key_file: {key:?}, ca_file: {cert:?}{more} }}");
    let cluster = Cluster::with("127.0.0.1", &format!("jetstream {{ store_dir: store }}\n{tls}"));
    let url = format!("tls://{}", cluster.address);
    (cluster, keys, url)
}

#[test]
fn tls_with_a_private_authority_needs_its_certificate() {
    let (_server, keys, url) = with_tls("");
    keys.orchestrate(&["workers", "--nats", &url]).expect(2).says("--nats-ca");
    keys.orchestrate(&["workers", "--nats", &url, "--nats-ca", "cert"]).expect(0);
}

#[test]
fn a_server_that_verifies_its_clients_needs_their_certificate() {
    let (_server, keys, url) = with_tls(", verify: true");
    let trusting = ["workers", "--nats", &url, "--nats-ca", "cert"];
    keys.orchestrate(&trusting).expect(2).says("--nats-cert");
    let proving = [&trusting[..], &["--nats-cert", "cert", "--nats-key", "key"]].concat();
    keys.orchestrate(&proving).expect(0);
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    nats["version"] = json!(2);
    let header = json!({"typ": "JWT", "alg": "ed25519-nkey"});
    let claims =
        json!({"iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats});
    let signed =
        [header, claims].map(|it| BASE64URL_NOPAD.encode(it.to_string().as_bytes())).join(".");
    format!("{signed}.{}", BASE64URL_NOPAD.encode(&issuer.sign(signed.as_bytes()).unwrap()))
}

fn credentials(account: &KeyPair) -> String {
    let user = KeyPair::new_user();
    let token = jwt(account, &user, json!({"type": "user", "subs": -1, "data": -1, "payload": -1}));
    format!(
        "-----BEGIN NATS USER JWT-----\n{token}\n------END NATS USER JWT------\n\n\
         -----BEGIN USER NKEY SEED-----\n{}\n------END USER NKEY SEED------\n",
        user.seed().unwrap()
    )
}

#[test]
fn a_credentials_file_admits_a_worker_and_a_run_and_another_accounts_does_not() {
    let operator = KeyPair::new_operator();
    let system = KeyPair::new_account();
    let team = KeyPair::new_account();
    let unlimited = ["subs", "data", "payload", "conn", "disk_storage", "streams", "consumer"];
    let limits: Value = unlimited.into_iter().map(|limit| (limit, -1)).collect();
    let settings = format!(
        "jetstream {{ store_dir: store }}\noperator: {:?}\nsystem_account: {system_key}\n\
         resolver: MEMORY\nresolver_preload {{ {system_key}: {:?}, {}: {:?} }}",
        jwt(&operator, &operator, json!({"type": "operator"})),
        jwt(&operator, &system, json!({"type": "account"})),
        team.public_key(),
        jwt(&operator, &team, json!({"type": "account", "limits": limits})),
        system_key = system.public_key(),
    );
    let cluster = Cluster::with("127.0.0.1", &settings);
    cluster.beside("team.creds", &credentials(&team));
    cluster.beside("other.creds", &credentials(&KeyPair::new_account()));
    cluster.script(&shell("touch a.txt")).plan(&far("a", ""));

    cluster.run(&[]).expect(2).says("credentials");
    cluster.run(&["--nats-creds", "../other.creds"]).expect(2).says("credentials");
    cluster.run(&["--nats-creds", "../none.creds"]).expect(2).says("none.creds");
    let flag = format!("--nats-creds={}", cluster.top.join("team.creds").display());
    let _worker = cluster.worker("one", &[&flag]);
    cluster.run(&[&flag]).expect(0);
    assert_eq!(cluster.task("a")["worker"], "one");
}

#[test]
fn a_user_who_lacks_one_of_the_subjects_is_told_so() {
    for allowed in ["'$JS.>', '$O.>'", "'$JS.>', 'orchestrate.>'"] {
        let user = format!("user: ci, password: pw, permissions: {{ publish: [{allowed}] }}");
        let settings =
            format!("jetstream {{ store_dir: store }}\nauthorization {{ users: [{{ {user} }}] }}");
        let cluster = Cluster::with("127.0.0.1", &settings);
        let url = format!("ci:pw@{}", cluster.address);
        let worker = ["worker", "--agents", "../agents.toml", "--nats", &url];
        cluster.orchestrate(&worker).expect(2).says("allow this user");
    }
}
