//! Decides each connection of a confined program, and makes it in the program's place. It runs in the supervisor.
//!
//! The supervisor cannot look at an address and then let the call go on, since another thread of the
//! program could change the address in between.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use libc::seccomp_notif;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::net::sockopt::{socket_domain, socket_type};
use rustix::net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketType};
use rustix::process::geteuid;

use super::super::confinement::{Confinement, ConnectionMode};
use super::super::gateway::{
    DestinationKind, GATEWAY_IP, GatewayPorts, connect_permission_request,
};
use super::calling_thread::{CallingThread, Datagram, RawAddress};
use super::seccomp::{CallOutcome, SeccompListener};

/// The most `connect` calls in progress at once. Each has a thread, since it can take long.
const MAX_CONCURRENT_CONNECTS: usize = 512;
/// This is long because the gateway may be asking a person. The gateway's own limit for that is shorter.
const CONNECT_PERMISSION_TIMEOUT: Duration = Duration::from_secs(3600);

/// Sockets that are always open, since they only say who the machine's users are. Those for host lookups stay closed.
const USER_DATABASE_SOCKETS: [&str; 2] = ["/run/systemd/userdb", "/var/lib/sss/pipes/nss"];

struct SocketCallHandler {
    listener: SeccompListener,
    confinement: Confinement,
}

pub fn serve(listener: SeccompListener, confinement: Confinement) {
    listener.enable_sync_wake_up();
    let handler = Arc::new(SocketCallHandler { listener, confinement });
    while let Some(call) = handler.listener.next() {
        if libc::c_long::from(call.data.nr) != libc::SYS_connect {
            handler.listener.respond(&call, handler.send(&call));
            continue;
        }
        let shared = handler.clone();
        let connect = move || shared.listener.respond(&call, shared.connect(&call));
        let has_capacity = Arc::strong_count(&handler) <= MAX_CONCURRENT_CONNECTS;
        if !has_capacity || thread::Builder::new().spawn(connect).is_err() {
            handler.listener.respond(&call, Err(Errno::NOBUFS));
        }
    }
}

impl SocketCallHandler {
    fn connect(&self, call: &seccomp_notif) -> Result<CallOutcome> {
        let (caller, [fd, pointer, length, ..]) =
            (CallingThread(call.pid.cast_signed()), call.data.args);
        let (socket, address) = (caller.socket(fd)?, caller.address(pointer, length)?);
        self.ensure_waiting(call)?;
        match (address.path(), self.ports()) {
            (Some(path), _) => self.connect_to_file(&socket, &caller, path)?,
            (_, Some(ports))
                if is_internet(&socket)? && address.family() != Some(libc::AF_UNSPEC) =>
            {
                net::connect(&socket, &route(&socket, &address, ports)?)?;
            }
            _ => connect_unchanged(&socket, &address)?,
        }
        Ok(CallOutcome::Done(0))
    }

    fn connect_to_file(&self, socket: &OwnedFd, caller: &CallingThread, path: &Path) -> Result<()> {
        // Open the file first, so that the file that is checked is the one that is connected to.
        let file =
            rustix::fs::open(caller.resolve(path), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let link = format!("/proc/self/fd/{}", file.as_raw_fd());
        let real = fs::read_link(&link).map_err(|_| Errno::ACCESS)?;
        let is_open = self.confinement.writable.iter().any(|open| real.starts_with(open))
            || USER_DATABASE_SOCKETS.iter().any(|open| real.starts_with(open));
        if !is_open {
            return Err(Errno::ACCESS);
        }
        // A server may authenticate by who connects, as PostgreSQL does. This thread ends with the call.
        if geteuid().is_root() {
            caller.adopt_identity()?;
        }
        net::connect(socket, &SocketAddrUnix::new(link)?)
    }

    /// Handles a send call. Only a UDP message has a destination of its own to check, so other sends continue.
    fn send(&self, call: &seccomp_notif) -> Result<CallOutcome> {
        let (caller, args) = (CallingThread(call.pid.cast_signed()), call.data.args);
        let socket = caller.socket(args[0])?;
        if !is_internet(&socket)? || socket_type(&socket)? != SocketType::DGRAM {
            return Ok(CallOutcome::Continue);
        }
        let number = libc::c_long::from(call.data.nr);
        let Datagram { to, data } = match number {
            libc::SYS_sendmmsg if args[2] as u32 == 0 => return Ok(CallOutcome::Done(0)),
            libc::SYS_sendto => Datagram {
                to: (args[4] != 0).then(|| caller.address(args[4], args[5])).transpose()?,
                data: caller.data(args[1], args[2])?,
            },
            _ => caller.message(args[1])?,
        };
        self.ensure_waiting(call)?;
        // Waiting here would hold up every other call.
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let sent = match to.zip(self.ports()) {
            Some((to, ports)) => net::sendto(&socket, &data, flags, &route(&socket, &to, ports)?)?,
            None => net::send(&socket, &data, flags)?,
        };
        if number != libc::SYS_sendmmsg {
            return Ok(CallOutcome::Done(sent));
        }
        // The call may stop after one message, and the caller then sends the rest.
        caller.write_sent_length(args[1], sent);
        Ok(CallOutcome::Done(1))
    }

    fn ports(&self) -> Option<&GatewayPorts> {
        match &self.confinement.connections {
            ConnectionMode::Gateway(ports) => Some(ports),
            ConnectionMode::Unchecked | ConnectionMode::AnyHost => None,
        }
    }

    fn ensure_waiting(&self, call: &seccomp_notif) -> Result<()> {
        if self.listener.is_waiting(call) { Ok(()) } else { Err(Errno::SRCH) }
    }
}

/// Returns the address that a TCP connection or a UDP message is really sent to, or the error that refuses it.
fn route(socket: &OwnedFd, address: &RawAddress, ports: &GatewayPorts) -> Result<SocketAddr> {
    let address = address.internet().ok_or(Errno::AFNOSUPPORT)?;
    let gateway = |port| match address {
        SocketAddr::V4(_) => SocketAddr::from((GATEWAY_IP, port)),
        SocketAddr::V6(_) => SocketAddr::from((GATEWAY_IP.to_ipv6_mapped(), port)),
    };
    match (ports.classify_on_this_machine(address), socket_type(socket)?) {
        (DestinationKind::ThisMachine, _) => Ok(with_specified_ip(address)),
        (DestinationKind::Proxy, SocketType::STREAM) => Ok(gateway(ports.proxy)),
        (DestinationKind::NameServer, SocketType::DGRAM) => Ok(gateway(ports.dns)),
        (DestinationKind::OtherHost, SocketType::STREAM) => match ask_gateway(address, ports) {
            Ok(true) => Ok(address),
            Ok(false) | Err(_) => Err(Errno::ACCESS),
        },
        // Programs connect a UDP socket just to see which routes exist, and this error means that there is no route.
        (DestinationKind::OtherHost, _) => Err(Errno::NETUNREACH),
        _ => Err(Errno::ACCESS),
    }
}

/// Linux reads 0.0.0.0 as the address that the socket is bound to, which could be the gateways'.
fn with_specified_ip(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        mapped if mapped.to_canonical().is_unspecified() => {
            Ipv4Addr::LOCALHOST.to_ipv6_mapped().into()
        }
        ip => ip,
    });
    address
}

fn ask_gateway(address: SocketAddr, ports: &GatewayPorts) -> io::Result<bool> {
    let mut gateway = TcpStream::connect((GATEWAY_IP, ports.proxy))?;
    gateway.set_read_timeout(Some(CONNECT_PERMISSION_TIMEOUT))?;
    gateway.write_all(connect_permission_request(address.ip()).as_bytes())?;
    let mut status = *b"HTTP/1.0 000";
    gateway.read_exact(&mut status)?;
    Ok(status.ends_with(b"200"))
}

fn is_internet(socket: &OwnedFd) -> Result<bool> {
    Ok([AddressFamily::INET, AddressFamily::INET6].contains(&socket_domain(socket)?))
}

fn connect_unchanged(socket: &OwnedFd, RawAddress(bytes): &RawAddress) -> Result<()> {
    // SAFETY: the kernel reads no more than the length that it is given.
    match unsafe { libc::connect(socket.as_raw_fd(), bytes.as_ptr().cast(), bytes.len() as u32) } {
        0 => Ok(()),
        _ => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
    }
}

#[cfg(test)]
mod tests {
    use super::with_specified_ip;

    #[test]
    fn an_unspecified_address_is_loopback_whatever_the_socket_is_bound_to() {
        for (given, expected) in [
            ("0.0.0.0:80", "127.0.0.1:80"),
            ("[::]:80", "[::1]:80"),
            ("[::ffff:0.0.0.0]:80", "[::ffff:127.0.0.1]:80"),
            ("127.0.0.2:80", "127.0.0.2:80"),
        ] {
            assert_eq!(with_specified_ip(given.parse().unwrap()).to_string(), expected);
        }
    }
}
