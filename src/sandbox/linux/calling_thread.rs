//! Reads the sockets and the memory of a confined thread whose system call waits for the supervisor.
//! `socket_calls` uses it to get the arguments of each call.

use std::ffi::OsStr;
use std::fs;
use std::mem::offset_of;
use std::net::{SocketAddr, SocketAddrV4, SocketAddrV6};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libc::{c_int, cmsghdr, iovec, mmsghdr, msghdr};
use rustix::io::{Errno, Result};
use rustix::process::{Gid, Pid, PidfdFlags, PidfdGetfdFlags, Uid, pidfd_getfd, pidfd_open};
use rustix::thread::{set_thread_res_gid, set_thread_res_uid};

const MAX_ADDRESS_BYTES: usize = size_of::<libc::sockaddr_storage>();
const MAX_DATAGRAM_BYTES: usize = 65_535;

/// The thread that made a filtered call, by its id.
pub struct CallingThread(pub libc::pid_t);

/// A socket address as the caller gave it.
pub struct RawAddress(pub Vec<u8>);

pub struct Datagram {
    pub to: Option<RawAddress>,
    pub data: Vec<u8>,
}

impl CallingThread {
    /// Duplicates the caller's descriptor `fd`, so that what is done to the socket holds for the caller too.
    pub fn socket(&self, fd: u64) -> Result<OwnedFd> {
        let open = |id, flags| pidfd_open(Pid::from_raw(id).ok_or(Errno::SRCH)?, flags);
        // Before Linux 6.9, only a whole process can be opened.
        let pidfd = open(self.0, PidfdFlags::from_bits_retain(libc::PIDFD_THREAD))
            .or_else(|_| open(self.status("Tgid:", 0)?.cast_signed(), PidfdFlags::empty()))?;
        pidfd_getfd(pidfd, fd as c_int, PidfdGetfdFlags::empty())
    }

    /// Gives this thread the caller's effective user and group.
    pub fn adopt_identity(&self) -> Result<()> {
        let (user, group) = (self.status("Uid:", 1)?, self.status("Gid:", 1)?);
        set_thread_res_gid(None, Gid::from_raw(group), None)?;
        set_thread_res_uid(None, Uid::from_raw(user), None)
    }

    /// Reads the number at `position` in the line `field` of the thread's status file.
    fn status(&self, field: &str, position: usize) -> Result<u32> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0)).unwrap_or_default();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap_or_default();
        line.split_whitespace().nth(position).and_then(|it| it.parse().ok()).ok_or(Errno::SRCH)
    }

    /// A path that leads the supervisor where `path` leads the caller.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        let own = PathBuf::from(format!("/proc/{}", self.0));
        match (path.strip_prefix("/proc/self"), path.strip_prefix("/")) {
            (Ok(rest), _) => own.join(rest),
            (_, Ok(rest)) => own.join("root").join(rest),
            _ => own.join("cwd").join(path),
        }
    }

    pub fn address(&self, pointer: u64, length: u64) -> Result<RawAddress> {
        self.read(pointer, (length as u32).into(), MAX_ADDRESS_BYTES).map(RawAddress)
    }

    pub fn data(&self, pointer: u64, length: u64) -> Result<Vec<u8>> {
        self.read(pointer, length, MAX_DATAGRAM_BYTES)
    }

    /// The `msghdr` at `pointer`. Its control data is left out, since that can choose a route.
    pub fn message(&self, pointer: u64) -> Result<Datagram> {
        let header = self.data(pointer, size_of::<msghdr>() as u64)?;
        let control = read_u64(&header, offset_of!(msghdr, msg_control));
        if asks_for_segments(
            &self.data(control, read_u64(&header, offset_of!(msghdr, msg_controllen)))?,
        ) {
            // On this error, a sender splits its data itself.
            return Err(Errno::IO);
        }
        let name = read_u64(&header, offset_of!(msghdr, msg_name));
        let name_length = read_u64(&header, offset_of!(msghdr, msg_namelen));
        let count = read_u64(&header, offset_of!(msghdr, msg_iovlen));
        let length = count.saturating_mul(size_of::<iovec>() as u64);
        let parts = self.data(read_u64(&header, offset_of!(msghdr, msg_iov)), length)?;
        let mut data = Vec::new();
        for part in parts.chunks(size_of::<iovec>()) {
            let base = read_u64(part, offset_of!(iovec, iov_base));
            let length = read_u64(part, offset_of!(iovec, iov_len));
            data.extend(self.read(base, length, MAX_DATAGRAM_BYTES - data.len())?);
        }
        let to = (name != 0).then(|| self.address(name, name_length)).transpose()?;
        Ok(Datagram { to: to.filter(|address| !address.0.is_empty()), data })
    }

    /// Stores in the `mmsghdr` at `pointer` how many bytes were sent.
    pub fn write_sent_length(&self, pointer: u64, bytes: usize) {
        let mut length = (bytes as u32).to_ne_bytes();
        let local = iovec { iov_base: length.as_mut_ptr().cast(), iov_len: length.len() };
        let field = pointer.wrapping_add(offset_of!(mmsghdr, msg_len) as u64);
        let remote = iovec { iov_base: field as *mut _, ..local };
        // SAFETY: `local` is our own array. The kernel checks the other process's address.
        unsafe { libc::process_vm_writev(self.0, &local, 1, &remote, 1, 0) };
    }

    fn read(&self, pointer: u64, length: u64, limit: usize) -> Result<Vec<u8>> {
        let length =
            usize::try_from(length).ok().filter(|it| *it <= limit).ok_or(Errno::MSGSIZE)?;
        let mut bytes = vec![0; length];
        let local = iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: length };
        let remote = iovec { iov_base: pointer as *mut _, iov_len: length };
        // SAFETY: `local` is our own buffer. The kernel checks the other process's address.
        let copied = unsafe { libc::process_vm_readv(self.0, &local, 1, &remote, 1, 0) };
        if copied == length.cast_signed() { Ok(bytes) } else { Err(Errno::FAULT) }
    }
}

/// Whether the control data asks the kernel to cut one message into many datagrams.
fn asks_for_segments(mut control: &[u8]) -> bool {
    let wanted = [libc::SOL_UDP, libc::UDP_SEGMENT].map(c_int::to_ne_bytes).concat();
    while control.len() >= size_of::<cmsghdr>() {
        if control[offset_of!(cmsghdr, cmsg_level)..].starts_with(&wanted) {
            return true;
        }
        let length = read_u64(control, 0).clamp(1, MAX_DATAGRAM_BYTES as u64) as usize;
        control = control.get(length.next_multiple_of(size_of::<usize>())..).unwrap_or_default();
    }
    false
}

fn read_u64(bytes: &[u8], offset: usize) -> u64 {
    u64::from_ne_bytes(*bytes[offset..].first_chunk().expect("the field lies in the struct"))
}

impl RawAddress {
    pub fn family(&self) -> Option<c_int> {
        Some(u16::from_ne_bytes(self.field(0)?).into())
    }

    /// The layouts are those of `sockaddr_in` and `sockaddr_in6`.
    pub fn internet(&self) -> Option<SocketAddr> {
        let port = u16::from_be_bytes(self.field(2)?);
        match self.family()? {
            libc::AF_INET => Some(SocketAddrV4::new(self.field::<4>(4)?.into(), port).into()),
            libc::AF_INET6 => {
                let scope = self.field(24).map_or(0, u32::from_ne_bytes);
                Some(SocketAddrV6::new(self.field::<16>(8)?.into(), port, 0, scope).into())
            }
            _ => None,
        }
    }

    /// The path of the Unix socket that it names. It is `None` for an abstract socket and for other families.
    pub fn path(&self) -> Option<&Path> {
        let name = self.0.get(2..)?.split(|byte| *byte == 0).next()?;
        let is_path = self.family()? == libc::AF_UNIX && !name.is_empty();
        is_path.then(|| Path::new(OsStr::from_bytes(name)))
    }

    fn field<const LENGTH: usize>(&self, offset: usize) -> Option<[u8; LENGTH]> {
        self.0.get(offset..)?.first_chunk().copied()
    }
}
