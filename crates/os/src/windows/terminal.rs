//! The console, and the standard streams of this process.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::windows::io::{AsRawHandle, IntoRawHandle};
use std::path::Path;

use windows_sys::Win32::Foundation::CloseHandle;
use windows_sys::Win32::System::Console::{
    CONSOLE_MODE, ENABLE_VIRTUAL_TERMINAL_INPUT, FreeConsole, GetConsoleMode, GetStdHandle, STD_ERROR_HANDLE,
    STD_HANDLE, STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, SetConsoleMode, SetStdHandle,
};

use super::checked;
use crate::pid::Pid;

/// What the user types and what they see, even when input and output are redirected.
pub fn keyboard_and_screen() -> Option<(File, File)> {
    let open = |name| File::options().read(true).write(true).open(name).ok();
    open("CONIN$").zip(open("CONOUT$"))
}

/// Whether this process has a console that it may read from now. A build agent's has nobody at it, and gets no output.
pub fn in_foreground() -> bool {
    io::stdin().is_terminal() || io::stderr().is_terminal()
}

/// Restores the console's modes, echo among them, when it is dropped.
pub struct SavedModes(File, CONSOLE_MODE);

impl SavedModes {
    pub fn save() -> Option<Self> {
        let (keyboard, _) = keyboard_and_screen()?;
        let mut modes = 0;
        // SAFETY: the handle is open.
        checked(unsafe { GetConsoleMode(keyboard.as_raw_handle(), &mut modes) }).ok()?;
        Some(Self(keyboard, modes))
    }

    /// Passes every key on as it is typed, Ctrl-C included, and echoes none.
    pub fn make_raw(&self) -> io::Result<()> {
        // SAFETY: the handle is open.
        checked(unsafe { SetConsoleMode(self.0.as_raw_handle(), ENABLE_VIRTUAL_TERMINAL_INPUT) })
    }
}

impl Drop for SavedModes {
    fn drop(&mut self) {
        // SAFETY: the handle is open.
        unsafe { SetConsoleMode(self.0.as_raw_handle(), self.1) };
    }
}

/// Another process's streams cannot be opened here, so this is the console.
pub fn error_stream_of(_: Pid) -> Option<File> {
    keyboard_and_screen().map(|(_, screen)| screen)
}

/// Leaves the console, and sends all output to `log`. Before that, `farewell` writes the last of stdout.
pub fn detach(log: &Path, farewell: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let log = fs_err::File::create(log)?.into_file();
    replace(STD_INPUT_HANDLE, File::open("NUL")?)?;
    replace(STD_ERROR_HANDLE, log.try_clone()?)?;
    farewell()?;
    replace(STD_OUTPUT_HANDLE, log)?;
    // SAFETY: the call takes nothing, and fails harmlessly where there is no console.
    unsafe { FreeConsole() };
    Ok(())
}

fn replace(stream: STD_HANDLE, file: File) -> io::Result<()> {
    // SAFETY: the standard library asks for these handles at each use, so nothing holds the old one.
    unsafe {
        let old = GetStdHandle(stream);
        checked(SetStdHandle(stream, file.into_raw_handle()))?;
        CloseHandle(old);
    }
    Ok(())
}
