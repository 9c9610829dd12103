//! Security identifiers (SIDs) and access lists.

use std::ffi::c_void;
use std::os::windows::io::{AsRawHandle, RawHandle};
use std::{io, ptr};

use windows_sys::Win32::Foundation::{ERROR_SUCCESS, LocalFree};
use windows_sys::Win32::Security::Authorization::{
    ConvertSidToStringSidW, ConvertStringSecurityDescriptorToSecurityDescriptorW, GetSecurityInfo, SDDL_REVISION_1,
    SE_FILE_OBJECT,
};
use windows_sys::Win32::Security::{
    GetTokenInformation, OWNER_SECURITY_INFORMATION, PSID, SECURITY_ATTRIBUTES, TOKEN_INFORMATION_CLASS, TOKEN_QUERY,
    TokenOwner, TokenUser,
};
use windows_sys::Win32::System::Threading::{OpenProcessToken, PROCESS_QUERY_LIMITED_INFORMATION};

use super::process;
use super::{checked, owned, wide};
use crate::pid::Pid;

/// Memory that a system call has allocated for its caller.
struct Allocated(*mut c_void);

impl Drop for Allocated {
    fn drop(&mut self) {
        // SAFETY: the calls that fill it say to free it in this way. Null is allowed.
        unsafe { LocalFree(self.0) };
    }
}

/// The SID of the user that a process runs as.
pub(super) fn user_of(pid: Pid) -> io::Result<String> {
    token_sid(pid, TokenUser)
}

/// The SID that owns the files that a process creates. For an elevated one it is that of Administrators.
pub(super) fn default_owner_of(pid: Pid) -> io::Result<String> {
    token_sid(pid, TokenOwner)
}

fn token_sid(pid: Pid, class: TOKEN_INFORMATION_CLASS) -> io::Result<String> {
    let process = process::open(pid, PROCESS_QUERY_LIMITED_INFORMATION)?;
    let mut token = ptr::null_mut();
    // For both classes the answer starts with a pointer to a SID of at most 68 bytes, which follows it.
    let mut answer: [PSID; 32] = [ptr::null_mut(); 32];
    let size = size_of_val(&answer) as u32;
    // SAFETY: the handles are open, the token's is new, and `answer` is as large as stated and outlives the SID's use.
    unsafe {
        checked(OpenProcessToken(process.as_raw_handle(), TOKEN_QUERY, &mut token))?;
        let token = owned(token)?;
        checked(GetTokenInformation(token.as_raw_handle(), class, answer.as_mut_ptr().cast(), size, &mut 0))?;
        to_text(answer[0])
    }
}

pub(super) fn owner_of_file(file: RawHandle) -> io::Result<String> {
    let mut owner = ptr::null_mut();
    let mut descriptor = Allocated(ptr::null_mut());
    let wanted = OWNER_SECURITY_INFORMATION;
    // SAFETY: null stands for each part that is not wanted. `owner` points into `descriptor`, which outlives its use.
    unsafe {
        let (group, access, audit) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        match GetSecurityInfo(file, SE_FILE_OBJECT, wanted, &mut owner, group, access, audit, &mut descriptor.0) {
            ERROR_SUCCESS => to_text(owner),
            code => Err(io::Error::from_raw_os_error(code.cast_signed())),
        }
    }
}

/// # Safety
///
/// `sid` must be null or point to a SID.
unsafe fn to_text(sid: PSID) -> io::Result<String> {
    let mut text = ptr::null_mut();
    // SAFETY: on success the call has allocated a string that ends with a zero.
    unsafe {
        checked(ConvertSidToStringSidW(sid, &mut text))?;
        let _allocated = Allocated(text.cast());
        let length = (0..).take_while(|index| *text.add(*index) != 0).count();
        Ok(String::from_utf16_lossy(std::slice::from_raw_parts(text, length)))
    }
}

/// Calls `create` with attributes that admit only this user and the system, and inherit nothing from a folder above.
pub(super) fn with_private_access<T>(create: impl FnOnce(&mut SECURITY_ATTRIBUTES) -> io::Result<T>) -> io::Result<T> {
    let user = user_of(crate::pid::current())?;
    let rules = wide(format!("D:P(A;OICI;FA;;;{user})(A;OICI;FA;;;SY)"));
    let mut descriptor = Allocated(ptr::null_mut());
    // SAFETY: `rules` ends with a zero, and the descriptor's size is not asked for.
    checked(unsafe {
        ConvertStringSecurityDescriptorToSecurityDescriptorW(
            rules.as_ptr(),
            SDDL_REVISION_1,
            &mut descriptor.0,
            ptr::null_mut(),
        )
    })?;
    create(&mut SECURITY_ATTRIBUTES {
        nLength: size_of::<SECURITY_ATTRIBUTES>() as u32,
        lpSecurityDescriptor: descriptor.0,
        bInheritHandle: 0,
    })
}
