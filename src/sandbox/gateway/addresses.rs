//! Classifies the addresses that a sandboxed process connects to, for `proxy` and for the supervisor.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};

use serde::{Deserialize, Serialize};

/// Every gateway listens here. Loopback is open, but this address is not, so that no process can use
/// a gateway that allows more than its own.
pub const GATEWAY_IP: Ipv4Addr = Ipv4Addr::new(127, 79, 82, 67);

/// The address that the proxy variables name. It is the same for every command, so that no build cache sees a
/// change. The supervisor redirects connections to the real port.
pub const PROXY_ADDRESS: SocketAddrV4 = SocketAddrV4::new(GATEWAY_IP, 3128);

const DNS_PORT: u16 = 53;

/// The real ports of one gateway, and the local ports that are redirected to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GatewayPorts {
    pub proxy: u16,
    pub dns: u16,
    /// The user's own proxies on this machine, which would lead to any host. A tool's settings may name them.
    pub users_proxies: Vec<u16>,
}

/// What kind of destination an address is.
#[derive(Debug, PartialEq, Eq)]
pub enum DestinationKind {
    Proxy,
    /// Any DNS server. Even one on loopback forwards queries, so a name could carry data out.
    NameServer,
    Closed,
    ThisMachine,
    OtherHost,
}

impl GatewayPorts {
    /// `is_own` says whether an address is one of this machine's.
    pub fn classify(
        &self,
        address: SocketAddr,
        is_own: impl Fn(IpAddr) -> bool,
    ) -> DestinationKind {
        let (ip, port) = (address.ip().to_canonical(), address.port());
        match port {
            _ if ip == GATEWAY_IP && port == PROXY_ADDRESS.port() => DestinationKind::Proxy,
            _ if ip == GATEWAY_IP => DestinationKind::Closed,
            DNS_PORT => DestinationKind::NameServer,
            _ if !ip.is_loopback() && !ip.is_unspecified() && !is_own(ip) => {
                DestinationKind::OtherHost
            }
            _ if self.users_proxies.contains(&port) => DestinationKind::Proxy,
            _ => DestinationKind::ThisMachine,
        }
    }

    /// Like [`Self::classify`], for the addresses that this machine has.
    pub fn classify_on_this_machine(&self, address: SocketAddr) -> DestinationKind {
        self.classify(address, is_own_address)
    }
}

/// Connecting a UDP socket sends nothing, and shows the address that the kernel would send from.
fn is_own_address(ip: IpAddr) -> bool {
    let any: IpAddr = if ip.is_ipv4() { [0; 4].into() } else { [0u8; 16].into() };
    let source = std::net::UdpSocket::bind((any, 0))
        .and_then(|socket| socket.connect((ip, 9)).and_then(|()| socket.local_addr()));
    source.is_ok_and(|source| source.ip() == ip)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_open_apart_from_the_ways_out() {
        let ports = GatewayPorts { proxy: 4000, dns: 4001, users_proxies: vec![8118] };
        for (address, expected) in [
            ("127.0.0.1:5432", DestinationKind::ThisMachine),
            ("[::1]:5432", DestinationKind::ThisMachine),
            ("0.0.0.0:3000", DestinationKind::ThisMachine),
            ("192.0.2.1:3000", DestinationKind::ThisMachine),
            ("192.0.2.2:3000", DestinationKind::OtherHost),
            ("[::ffff:192.0.2.2]:443", DestinationKind::OtherHost),
            ("127.79.82.67:3128", DestinationKind::Proxy),
            ("[::ffff:127.79.82.67]:4002", DestinationKind::Closed),
            ("127.0.0.1:8118", DestinationKind::Proxy),
            ("192.0.2.1:8118", DestinationKind::Proxy),
            ("127.0.0.53:53", DestinationKind::NameServer),
        ] {
            let is_own = |ip| ip == Ipv4Addr::new(192, 0, 2, 1);
            assert_eq!(ports.classify(address.parse().unwrap(), is_own), expected, "{address}");
        }
    }
}
