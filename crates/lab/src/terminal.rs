//! Runs a program on a real pseudo-terminal, and plays the user at it.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::pty::{Winsize, openpty};

use crate::{Program, lock, wait_for};

pub struct Terminal {
    child: Child,
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
    seen: usize,
}

impl Terminal {
    #[expect(unsafe_code, reason = "std cannot give a child a controlling terminal")]
    pub fn start(program: Program) -> Result<Self> {
        let pty = openpty(&Winsize { ws_row: 50, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 }, None)?;
        for end in [&pty.master, &pty.slave] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
        let stdin = pty.slave.try_clone()?;
        let stdout = pty.slave.try_clone()?;
        let program = program.env("TERM", "xterm").env("NO_COLOR", "1").with(|command| {
            command.stdin(stdin).stdout(stdout).stderr(pty.slave);
            // SAFETY: both calls are async-signal-safe, and TIOCSCTTY takes no pointer.
            unsafe {
                command.pre_exec(|| {
                    nix::unistd::setsid()?;
                    nix::errno::Errno::result(nix::libc::ioctl(0, nix::libc::TIOCSCTTY as _, 0))?;
                    Ok(())
                })
            }
        });
        let child = program.spawn()?;
        let keyboard = File::from(pty.master);
        let screen = Arc::<Mutex<Vec<u8>>>::default();
        let mut output = keyboard.try_clone()?;
        let shown = screen.clone();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                lock(&shown).extend(&buffer[..length]);
            }
        });
        Ok(Self { child, keyboard, screen, seen: 0 })
    }

    pub fn screen(&self) -> String {
        String::from_utf8_lossy(&lock(&self.screen)).into_owned()
    }

    /// Waits for `text` to appear after whatever was last expected.
    pub fn expect(&mut self, text: &str) -> Result<&mut Self> {
        let find =
            || Ok(lock(&self.screen)[self.seen..].windows(text.len()).position(|window| window == text.as_bytes()));
        self.seen += wait_for(text, find).with_context(|| self.screen())? + text.len();
        Ok(self)
    }

    /// Waits until the program has switched echo off, as it does to read a passphrase.
    pub fn expect_silence(&mut self) -> Result<&mut Self> {
        let echoes = || {
            Ok(nix::sys::termios::tcgetattr(&self.keyboard)?.local_flags.contains(nix::sys::termios::LocalFlags::ECHO))
        };
        wait_for("echo to be off", || echoes().map(|echoes: bool| (!echoes).then_some(())))?;
        Ok(self)
    }

    pub fn send(&mut self, keys: &str) -> Result<&mut Self> {
        self.keyboard.write_all(keys.as_bytes())?;
        Ok(self)
    }

    pub fn exits(&mut self, status: i32) -> Result<()> {
        let ended = wait_for("the program to end", || Ok(self.child.try_wait()?)).with_context(|| self.screen())?;
        anyhow::ensure!(ended.code() == Some(status), "expected exit status {status}, got {ended}:\n{}", self.screen());
        Ok(())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
