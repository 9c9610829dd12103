//! What every system must do. These need no other program, so that they run wherever kreach is built.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::locked_folder::{self, LockedFolder};
use crate::process::{self, Pid};
use crate::signal::Signal;
use crate::{child, files, ipc, paths, socket};

const SLEEPER: &str = "KREACH_TEST_SLEEPER";

/// This executable again, waiting until its input ends.
pub(crate) struct Sleeper(Child);

impl Sleeper {
    pub(crate) fn start() -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "tests::a_child_is_found_with_how_it_was_started", "--nocapture"]);
        let mut child = command.env(SLEEPER, "a=b").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains("asleep")));
        Self(child)
    }

    pub(crate) fn pid(&self) -> Pid {
        process::pid(self.0.id())
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn eventually(condition: impl Fn() -> bool) -> bool {
    (0..1000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        condition()
    })
}

#[test]
fn a_child_is_found_with_how_it_was_started() {
    if std::env::var_os(SLEEPER).is_some() {
        println!("asleep");
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        return;
    }
    let sleeper = Sleeper::start();
    let pid = sleeper.pid();
    assert!(process::ids().unwrap().contains(&pid));
    assert_eq!(process::ancestors(pid).take(2).collect::<Vec<_>>(), [process::current(), process::parent()]);
    let name = paths::program_name(&std::env::current_exe().unwrap());
    assert_eq!(process::program_name(pid), name);
    assert_eq!(process::short_name(pid), name[..15]);
    let launch = process::launch(pid).unwrap();
    assert_eq!(launch.arguments[1], "--exact");
    assert_eq!(launch.environment[std::ffi::OsStr::new(SLEEPER)], "a=b");
    assert_eq!(launch.folder.canonicalize().unwrap(), Path::new(".").canonicalize().unwrap());
}

#[test]
fn a_child_is_suspended_resumed_and_killed() {
    let mut sleeper = Sleeper::start();
    let pid = sleeper.pid();
    let is_suspended = || process::find(pid).unwrap().unwrap().is_suspended;
    assert!(Signal::SUSPEND.send(pid) && Signal::SUSPEND.send(pid) && eventually(is_suspended));
    assert!(Signal::RESUME.send(pid) && eventually(|| !is_suspended()));
    assert!(Signal::KILL.send(pid) && eventually(|| process::has_exited(pid)));
    assert_eq!(child::exit_code(sleeper.0.wait().unwrap()), 137);
}

#[tokio::test]
async fn a_shell_runs_a_line_and_no_failure_becomes_a_success() {
    let status = child::in_shell("exit 3").status().await.unwrap();
    assert_eq!(child::exit_code(status), 3);
    if cfg!(windows) {
        assert_eq!(child::exit_code(child::in_shell("exit 256").status().await.unwrap()), 1);
    }
}

#[tokio::test]
async fn the_holder_of_a_connection_is_found() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let _client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let (served, _) = listener.accept().await.unwrap();
    let owner = socket::peer_owner(&served).unwrap();
    assert!(owner.user.is_current() && process::holds_socket(process::current(), owner.inode));
    assert!(!process::holds_socket(process::parent(), owner.inode));
}

#[tokio::test]
async fn a_shared_listener_keeps_its_port() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let _copy = socket::share(&listener).unwrap();
    drop(listener);
    TcpStream::connect(address).await.unwrap();
}

#[tokio::test]
async fn a_private_socket_serves_one_client_after_another() {
    let folder = LockedFolder::create().unwrap();
    let path = folder.path().join("socket");
    let listener = ipc::listen(&path).unwrap();
    assert!(path.exists() && ipc::listen(&path).is_err());
    for byte in 0..3 {
        let mut client = ipc::connect(&path).await.unwrap();
        let (mut served, _) = listener.accept().await.unwrap();
        ipc::check_peer(&client).and(ipc::check_peer(&served)).unwrap();
        served.write_u8(byte).await.unwrap();
        drop(served);
        assert_eq!(client.read_u8().await.unwrap(), byte);
    }
}

#[test]
fn a_folder_is_swept_only_once_it_is_unlocked() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join(format!("{}one", paths::RUN_FOLDER_PREFIX));
    let lock = crate::system::folders::create_locked(&folder).unwrap();
    locked_folder::sweep(parent.path());
    assert!(folder.exists());
    drop(lock);
    // A child that another test is starting may hold the lock for an instant.
    assert!(eventually(|| {
        locked_folder::sweep(parent.path());
        !folder.exists()
    }));
}

#[test]
fn a_private_file_is_replaced_whole_and_is_ours() {
    let parent = tempfile::tempdir().unwrap();
    let file = parent.path().join("a/b/file");
    paths::create_private_folder(file.parent().unwrap()).unwrap();
    for content in ["a longer one", "short"] {
        paths::write_durably(&file, content.as_bytes()).unwrap();
        assert_eq!(std::fs::read_to_string(&file).unwrap(), content);
    }
    assert!(files::owner(&file).unwrap().is_current());
}
