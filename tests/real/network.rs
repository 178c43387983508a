//! Hosts that are network namespaces. Making those takes root.

use std::fs::File;
use std::os::fd::AsFd;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

pub const HUB: &str = "hub";

/// The hosts share a bridge in the hub, which is 192.0.2.1, and reach nothing else.
pub struct Network {
    prefix: String,
    hosts: &'static [&'static str],
}

impl Network {
    pub fn new(hosts: &'static [&'static str]) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let network =
            Self { prefix: format!("orchestrate-{}-{number}", std::process::id()), hosts };
        let hub = network.name(HUB);
        ip(&format!("netns add {hub}"));
        for step in [
            "link add br0 type bridge",
            "address add 192.0.2.1/24 dev br0",
            "link set br0 up",
            "link set lo up",
        ] {
            ip(&format!("-n {hub} {step}"));
        }
        for (host, number) in hosts.iter().zip(2..) {
            let name = network.name(host);
            ip(&format!("netns add {name}"));
            ip(&format!("-n {hub} link add name to-{host} type veth peer name eth0 netns {name}"));
            ip(&format!("-n {hub} link set to-{host} master br0 up"));
            for step in [
                &format!("address add 192.0.2.{number}/24 dev eth0"),
                "link set eth0 up",
                "link set lo up",
            ] {
                ip(&format!("-n {name} {step}"));
            }
        }
        network
    }

    fn name(&self, host: &str) -> String {
        format!("{}-{host}", self.prefix)
    }

    /// What `work` starts or connects to is on that host.
    pub fn on<T: Send>(&self, host: &str, work: impl FnOnce() -> T + Send) -> T {
        let namespace = File::open(format!("/run/netns/{}", self.name(host))).unwrap();
        let inside = || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
                .map(|()| work())
        };
        std::thread::scope(|threads| threads.spawn(inside).join().unwrap().unwrap())
    }

    pub fn plug(&self, host: &str, state: &str) {
        ip(&format!("-n {} link set to-{host} {state}", self.name(HUB)));
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        for host in self.hosts.iter().chain([&HUB]) {
            let _ = Command::new("ip").args(["netns", "delete", &self.name(host)]).status();
        }
    }
}

fn ip(words: &str) {
    assert!(
        Command::new("ip").args(words.split(' ')).status().unwrap().success(),
        "`ip {words}` failed; this test needs root"
    );
}
