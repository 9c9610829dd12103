//! Job objects, which stand in for process groups. A member stays in its job when its parent has exited.

use std::os::windows::io::{AsRawHandle, OwnedHandle, RawHandle};
use std::sync::Mutex;
use std::{io, ptr};

use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, IsProcessInJob, JOBOBJECT_BASIC_ACCOUNTING_INFORMATION,
    JobObjectBasicAccountingInformation, QueryInformationJobObject, TerminateJobObject,
};
use windows_sys::Win32::System::Threading::PROCESS_QUERY_LIMITED_INFORMATION;

use super::process;
use super::{checked, owned};
use crate::lock;
use crate::pid::{self, Pid};

/// Those that this process has made. Closing one ends nothing, since Terraform must never be killed unawares.
static JOBS: Mutex<Vec<Job>> = Mutex::new(Vec::new());

struct Job {
    leader: Pid,
    handle: OwnedHandle,
}

impl Job {
    fn is_empty(&self) -> bool {
        let mut counts = JOBOBJECT_BASIC_ACCOUNTING_INFORMATION::default();
        let size = size_of_val(&counts) as u32;
        let class = JobObjectBasicAccountingInformation;
        // SAFETY: `counts` has the type that this class of information asks for.
        let read = unsafe {
            QueryInformationJobObject(
                self.handle.as_raw_handle(),
                class,
                (&raw mut counts).cast(),
                size,
                ptr::null_mut(),
            )
        };
        read != 0 && counts.ActiveProcesses == 0
    }

    fn has(&self, process: &OwnedHandle) -> bool {
        let mut is_member = 0;
        // SAFETY: both handles are open.
        unsafe { IsProcessInJob(process.as_raw_handle(), self.handle.as_raw_handle(), &mut is_member) };
        is_member != 0
    }
}

pub(super) fn create(leader: Pid, process: RawHandle) -> io::Result<()> {
    // SAFETY: null asks for the defaults, and the handle is new.
    let handle = unsafe { owned(CreateJobObjectW(ptr::null(), ptr::null())) }?;
    // SAFETY: a handle that is not a process's only makes the call fail.
    checked(unsafe { AssignProcessToJobObject(handle.as_raw_handle(), process) })?;
    let mut jobs = lock(&JOBS);
    jobs.retain(|job| job.leader != leader && !job.is_empty());
    jobs.push(Job { leader, handle });
    Ok(())
}

/// Returns whether `leader` has a job.
pub(super) fn terminate(leader: Pid, status: u32) -> bool {
    let jobs = lock(&JOBS);
    let job = jobs.iter().find(|job| job.leader == leader);
    // SAFETY: the handle is open.
    job.is_some_and(|job| unsafe { TerminateJobObject(job.handle.as_raw_handle(), status) } != 0)
}

/// The leader of its job, or 0 if it is in none of ours.
pub(crate) fn group_of(pid: Pid) -> Option<Pid> {
    let process = process::open(pid, PROCESS_QUERY_LIMITED_INFORMATION).ok();
    let leader = process.and_then(|process| Some(lock(&JOBS).iter().find(|job| job.has(&process))?.leader));
    leader.or(Some(pid::pid(0)))
}
