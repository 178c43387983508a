//! A package server on another host. Both hosts are network namespaces, and making those takes root.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::support::Project;

pub const HOST: &str = "packages.test";
pub const TOKEN: &str = "marker-of-the-mirrors-token";

const ADDRESS: [u8; 4] = [192, 0, 2, 2];
/// Debian's Maven plugins and JUnit, which are served under `/maven`.
const MAVEN_REPOSITORY: &str = "/usr/share/maven-repo";

/// Takes a `resolv.conf` and a command.
const WITH_RESOLVER: &str = "mount --bind \"$0\" /etc/resolv.conf && exec \"$@\"";

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Public,
    /// Every request needs [`TOKEN`], alone or as the password of `user`.
    Private,
}

pub struct Registry {
    /// The files that it serves.
    pub folder: PathBuf,
    /// The user's machine, then the server.
    namespaces: [String; 2],
    resolver: PathBuf,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Registry {
    pub fn new(project: &Project, access: Access) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let name = |end| format!("orchestrate-{}-{number}-{end}", std::process::id());
        let registry = Self {
            folder: project.top.join("served"),
            namespaces: ["user", "server"].map(name),
            resolver: project.top.join("resolv.conf"),
            requests: Arc::default(),
        };
        let [user, server] = &registry.namespaces;
        ip(&format!("netns add {user}"));
        ip(&format!("netns add {server}"));
        ip(&format!("-n {user} link add name eth0 type veth peer name eth0 netns {server}"));
        for (namespace, number) in [(user, 1), (server, 2)] {
            ip(&format!("-n {namespace} address add 192.0.2.{number}/24 dev eth0"));
            ip(&format!("-n {namespace} link set eth0 up"));
            ip(&format!("-n {namespace} link set lo up"));
        }
        fs::write(&registry.resolver, "nameserver 192.0.2.2\n").unwrap();
        fs::create_dir(&registry.folder).unwrap();
        std::os::unix::fs::symlink(MAVEN_REPOSITORY, registry.folder.join("maven")).unwrap();

        let namespace = File::open(format!("/run/netns/{server}")).unwrap();
        let bind = move || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            (TcpListener::bind("192.0.2.2:80").unwrap(), UdpSocket::bind("192.0.2.2:53").unwrap())
        };
        let (http, dns) = thread::spawn(bind).join().unwrap();
        thread::spawn(move || serve_names(&dns));
        let (folder, requests) = (registry.folder.clone(), registry.requests.clone());
        thread::spawn(move || {
            for stream in http.incoming().flatten() {
                let (folder, requests) = (folder.clone(), requests.clone());
                thread::spawn(move || serve_file(stream, &folder, access, &requests));
            }
        });
        registry
    }

    /// A program on the user's machine, which reaches no other host than this one.
    pub fn command(&self, project: &Project, program: &str) -> Command {
        let mut command = project.command("nsenter");
        command.arg(format!("--net=/run/netns/{}", self.namespaces[0]));
        command.args(["unshare", "--mount", "sh", "-c", WITH_RESOLVER]);
        command.arg(&self.resolver).arg(program);
        command
    }

    /// The paths that were asked for since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        for namespace in &self.namespaces {
            let _ = Command::new("ip").args(["netns", "delete", namespace]).status();
        }
    }
}

fn ip(words: &str) {
    let status = Command::new("ip").args(words.split(' ')).status();
    assert!(status.is_ok_and(|it| it.success()), "`ip {words}` failed; this test needs root");
}

/// A name server that knows only the IPv4 address of [`HOST`].
fn serve_names(socket: &UdpSocket) {
    const HEADER: usize = 12;
    const TYPE_A: [u8; 2] = [0, 1];
    const NO_SUCH_NAME: u8 = 3;
    let mut query = [0; 512];
    while let Ok((_, client)) = socket.recv_from(&mut query) {
        let name_end = HEADER + query[HEADER..].iter().position(|byte| *byte == 0).unwrap();
        let is_known = query[HEADER..name_end].eq_ignore_ascii_case(b"\x08packages\x04test");
        let has_answer = is_known && query[name_end + 1..name_end + 3] == TYPE_A;
        let code = if is_known { 0 } else { NO_SUCH_NAME };
        let mut reply = query[..name_end + 5].to_vec();
        reply[2..HEADER].copy_from_slice(&[
            0x81,
            0x80 | code,
            0,
            1,
            0,
            has_answer.into(),
            0,
            0,
            0,
            0,
        ]);
        if has_answer {
            reply.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4].into_iter().chain(ADDRESS));
        }
        socket.send_to(&reply, client).unwrap();
    }
}

fn serve_file(mut stream: TcpStream, folder: &Path, access: Access, log: &Mutex<Vec<String>>) {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { return };
    log.lock().unwrap().push(path.to_owned());

    let login = data_encoding::BASE64.encode(format!("user:{TOKEN}").as_bytes());
    let has_token = head.iter().any(|line| line.ends_with(TOKEN) || line.ends_with(&login));
    let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    let (file, kind) = match path.strip_suffix('/') {
        Some(path) => (format!(".{path}/index.html"), "text/html"),
        None => (format!(".{path}"), "application/octet-stream"),
    };
    let (status, body) = match fs::read(folder.join(file)) {
        _ if access == Access::Private && !has_token => ("401 Unauthorized", Vec::new()),
        Ok(body) => ("200 OK", body),
        Err(_) => ("404 Not Found", Vec::new()),
    };
    let mut response = format!(
        "HTTP/1.1 {status}\r\nContent-Length: {}\r\nContent-Type: {kind}\r\n\
         Cache-Control: max-age=31536000, immutable\r\nDate: {}\r\nETag: \"1\"\r\n\
         WWW-Authenticate: Basic realm=\"packages\"\r\nConnection: close\r\n\r\n",
        body.len(),
        jiff::Timestamp::now().strftime("%a, %d %b %Y %T GMT"),
    )
    .into_bytes();
    response.extend(body.into_iter().filter(|_| !head[0].starts_with("HEAD")));
    let _ = stream.write_all(&response);
}
