//! The seccomp filter, which hands a program's connections to the supervisor and forbids the other
//! ways to the network. The supervisor installs it, and `socket_calls` answers the calls that it hands over.

use std::io;
use std::mem::{offset_of, zeroed};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W,
    SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_USER_NOTIF, c_int, c_long, seccomp_data,
    seccomp_notif, seccomp_notif_resp, sock_filter,
};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::super::confinement::ConnectionMode;

/// The kernel's `AUDIT_ARCH_*` for this program. Both are little-endian, which the filter assumes.
pub const ARCHITECTURE: Option<u32> = if cfg!(target_arch = "x86_64") {
    Some(0xC000_003E)
} else if cfg!(all(target_arch = "aarch64", target_endian = "little")) {
    Some(0xC000_00B7)
} else {
    None
};

/// The x32 ABI numbers its calls from here.
const FIRST_X32_CALL: u32 = 0x4000_0000;
/// The bits of a socket's type that are no flags.
const SOCKET_TYPE_MASK: u32 = 0xf;

type BpfProgram = Vec<sock_filter>;

pub fn filter(connections: &ConnectionMode) -> BpfProgram {
    use libc::{AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, ENOSYS, EPERM};

    // Another ABI has other numbers for the same calls.
    let mut code = [
        load(offset_of!(seccomp_data, arch)),
        unless_one_of(&[ARCHITECTURE.unwrap_or_default().cast_signed()], fail(ENOSYS)),
        load(offset_of!(seccomp_data, nr)),
        when(BPF_JGE, FIRST_X32_CALL, fail(ENOSYS)),
        on_call(libc::SYS_connect, [notify()]),
        // With io_uring, a program connects and sends with no system call to filter.
        on_call(libc::SYS_io_uring_setup, [fail(ENOSYS)]),
        // The kernel's keyrings hold Kerberos tickets and other logins.
        on_call(libc::SYS_keyctl, [fail(ENOSYS)]),
        on_call(libc::SYS_request_key, [fail(ENOSYS)]),
        on_call(libc::SYS_add_key, [fail(ENOSYS)]),
        // The supervisor cannot look at the calls of a process that is not dumpable.
        on_call(libc::SYS_prctl, [argument(0), if_one_of(&[libc::PR_SET_DUMPABLE], fail(0))]),
    ]
    .concat();
    if matches!(connections, ConnectionMode::Gateway(_)) {
        let socket = [
            argument(0),
            if_one_of(&[AF_UNIX, AF_NETLINK], allow()),
            unless_one_of(&[AF_INET, AF_INET6], fail(libc::EAFNOSUPPORT)),
            argument(1),
            vec![statement(BPF_ALU | BPF_AND, SOCKET_TYPE_MASK)],
            unless_one_of(&[libc::SOCK_STREAM, libc::SOCK_DGRAM], fail(EPERM)),
            argument(2),
            unless_one_of(&[0, libc::IPPROTO_TCP, libc::IPPROTO_UDP], fail(libc::EPROTONOSUPPORT)),
        ];
        // With this flag, a send also connects.
        let no_fast_open = |position| {
            let refuse = when(BPF_JSET, libc::MSG_FASTOPEN.cast_unsigned(), fail(libc::EOPNOTSUPP));
            [argument(position), refuse].concat()
        };
        // An address of length 0 is none, and the message goes where the socket is connected.
        let send_to = [no_fast_open(3), argument(5), unless_one_of(&[0], notify())];
        code.extend(on_call(libc::SYS_socket, socket));
        code.extend(on_call(libc::SYS_sendto, send_to));
        code.extend(on_call(libc::SYS_sendmsg, [no_fast_open(2), notify()]));
        code.extend(on_call(libc::SYS_sendmmsg, [no_fast_open(3), notify()]));
    }
    [code, allow()].concat()
}

/// Runs `steps` for the system call `number`, and allows the call if they do not decide it.
fn on_call(number: c_long, steps: impl IntoIterator<Item = BpfProgram>) -> BpfProgram {
    when(BPF_JEQ, number as u32, steps.into_iter().flatten().chain(allow()).collect())
}

fn when(test: u32, value: u32, then: BpfProgram) -> BpfProgram {
    [vec![jump(test, value, 0, then.len())], then].concat()
}

fn if_one_of(values: &[c_int], then: BpfProgram) -> BpfProgram {
    values.iter().flat_map(|value| when(BPF_JEQ, value.cast_unsigned(), then.clone())).collect()
}

fn unless_one_of(values: &[c_int], then: BpfProgram) -> BpfProgram {
    let skip_rest = |(position, value): (usize, &c_int)| {
        jump(BPF_JEQ, value.cast_unsigned(), values.len() - 1 - position + then.len(), 0)
    };
    values.iter().enumerate().map(skip_rest).chain(then.clone()).collect()
}

/// Loads the low half of an argument.
fn argument(position: usize) -> BpfProgram {
    load(offset_of!(seccomp_data, args) + position * size_of::<u64>())
}

fn load(offset: usize) -> BpfProgram {
    vec![statement(BPF_LD | BPF_W | BPF_ABS, offset as u32)]
}

fn allow() -> BpfProgram {
    vec![statement(BPF_RET, SECCOMP_RET_ALLOW)]
}

fn notify() -> BpfProgram {
    vec![statement(BPF_RET, SECCOMP_RET_USER_NOTIF)]
}

/// Fails the call with `errno`. With 0, the call is skipped and seems to succeed.
fn fail(errno: c_int) -> BpfProgram {
    vec![statement(BPF_RET, SECCOMP_RET_ERRNO | errno.cast_unsigned())]
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn jump(test: u32, value: u32, if_true: usize, if_false: usize) -> sock_filter {
    let distance = |steps: usize| steps.try_into().expect("a rule has few instructions");
    sock_filter {
        jt: distance(if_true),
        jf: distance(if_false),
        ..statement(BPF_JMP | test, value)
    }
}

/// Applies the filter to this thread, and to all that it starts, permanently.
pub fn install(code: &[sock_filter]) -> io::Result<SeccompListener> {
    rustix::thread::set_no_new_privs(true)?;
    let program = libc::sock_fprog { len: code.len() as u16, filter: code.as_ptr().cast_mut() };
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
        // Without this, a signal would restart a call that the supervisor is already making.
        | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
        // Some kernels would otherwise turn on a costly defence that has no use here.
        | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: `program` points at `code`, which the kernel copies.
    match unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
    } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the call has returned a new descriptor, which nothing else owns.
        fd => Ok(SeccompListener(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })),
    }
}

/// The descriptor on which the filtered calls arrive.
pub struct SeccompListener(OwnedFd);

pub enum CallOutcome {
    /// The supervisor has made the call, with this result.
    Done(usize),
    /// The kernel makes the call as the program asked.
    Continue,
}

impl SeccompListener {
    pub fn raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// Asks the kernel to switch straight to us on a call. That shortens the time in which a signal can interrupt it.
    pub fn enable_sync_wake_up(&self) {
        const SYNC_WAKE_UP: u64 = 1;
        // SAFETY: this request takes a number. Before Linux 6.6 it fails, and calls only take longer.
        unsafe { libc::ioctl(self.raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
    }

    /// Waits for the next call. Returns `None` once no filtered process is left.
    pub fn next(&self) -> Option<seccomp_notif> {
        loop {
            let mut ready = [PollFd::new(&self.0, PollFlags::IN)];
            if poll(&mut ready, None).is_ok() && !ready[0].revents().contains(PollFlags::IN) {
                return None;
            }
            // SAFETY: all zeros is a valid value, and the one that the kernel asks for.
            let mut call: seccomp_notif = unsafe { zeroed() };
            // SAFETY: this request fills in a `seccomp_notif`. It fails if the caller has gone.
            if unsafe { libc::ioctl(self.raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) } == 0
            {
                return Some(call);
            }
        }
    }

    /// Whether the caller still waits, and so whether its process id is still its own.
    pub fn is_waiting(&self, call: &seccomp_notif) -> bool {
        // SAFETY: this request reads one `u64`.
        unsafe { libc::ioctl(self.raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &call.id) == 0 }
    }

    pub fn respond(&self, call: &seccomp_notif, outcome: Result<CallOutcome, Errno>) {
        let mut response = seccomp_notif_resp { id: call.id, val: 0, error: 0, flags: 0 };
        match outcome {
            Ok(CallOutcome::Done(result)) => response.val = result as i64,
            Ok(CallOutcome::Continue) => {
                response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32
            }
            Err(errno) => response.error = -errno.raw_os_error(),
        }
        // SAFETY: this request reads a `seccomp_notif_resp`. It fails if the caller has gone.
        unsafe { libc::ioctl(self.raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
    }
}
