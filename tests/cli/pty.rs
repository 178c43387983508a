//! A run at a real pseudo-terminal, with the test as the person.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::fs::{Mode, OFlags};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::support::*;

pub struct Pty {
    run: Running,
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Pty {
    /// Starts the plan as the run `r`.
    pub fn start(project: &Project) -> Self {
        Self::running(project, &["run", "../plan.toml", "--id", "r"])
    }

    pub fn running(project: &Project, args: &[&str]) -> Self {
        let mut command = project.command(BINARY);
        command.args(args);
        Self::of(project, command)
    }

    pub fn of(project: &Project, mut command: std::process::Command) -> Self {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        fcntl_setfd(&master, FdFlags::CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let name = ptsname(&master, Vec::new()).unwrap();
        let terminal = rustix::fs::open(name, flags, Mode::empty()).unwrap();
        let size = Winsize { ws_row: 40, ws_col: 160, ws_xpixel: 0, ws_ypixel: 0 };
        tcsetwinsize(&terminal, size).unwrap();

        command.env("TERM", "xterm");
        // SAFETY: the closure only makes system calls.
        unsafe {
            command.pre_exec(move || {
                rustix::process::setsid()?;
                rustix::process::ioctl_tiocsctty(&terminal)?;
                rustix::stdio::dup2_stdin(&terminal)?;
                rustix::stdio::dup2_stdout(&terminal)?;
                Ok(rustix::stdio::dup2_stderr(&terminal)?)
            });
        }
        let run = project.spawn(&mut command);

        let keyboard = File::from(master);
        let screen = Arc::<Mutex<Vec<u8>>>::default();
        let mut output = keyboard.try_clone().unwrap();
        let shown = screen.clone();
        let reader = thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                shown.lock().unwrap().extend(&buffer[..length]);
            }
        });
        Self { run, keyboard, screen, reader }
    }

    /// All that has been written to the terminal, escapes included.
    pub fn screen(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned()
    }

    /// Waits until `text` has been shown this many times.
    #[track_caller]
    pub fn await_text(&mut self, text: &str, times: usize) {
        let is_shown = |pty: &Self| pty.screen().matches(text).count() >= times;
        wait_until(text, || is_shown(self) || self.reader.is_finished());
        assert!(is_shown(self), "{text:?} was not shown {times} times:\n{}", self.screen());
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for this exit code, and gives the screen.
    #[track_caller]
    pub fn finish(self, code: i32) -> String {
        let status = self.run.finish().status;
        wait_until("the terminal to close", || self.reader.is_finished());
        let screen = String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned();
        assert_eq!(status.code(), Some(code), "\n{screen}");
        screen
    }
}
