use std::{env, fs, path::Path, process::Command, time::Duration};

use trueup_testkit::{ControlPlane, Process, eventually, eventually_within};

/// Not a test: the program that the tests below run as a child.
#[tokio::test]
#[ignore = "runs until it is killed"]
async fn keep_a_control_plane() {
    let _plane = ControlPlane::start().await.unwrap();
    println!("the control plane is up");
    std::future::pending().await
}

fn keeper() -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--ignored", "--exact", "process::keep_a_control_plane", "--nocapture"]);
    command
}

/// How many live processes work in `dir` or below it.
fn working_in(dir: &Path) -> usize {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    processes
        .filter(|process| {
            fs::read_link(process.path().join("cwd")).is_ok_and(|cwd| cwd.starts_with(dir))
        })
        .count()
}

#[tokio::test]
async fn nothing_outlives_a_test_process_that_is_killed() {
    let tmp = tempfile::tempdir().unwrap();
    let mut keeper = Process::spawn(keeper().env("TMPDIR", tmp.path())).unwrap();
    eventually(|| async { keeper.output() }, |output| output.contains("is up")).await.unwrap();
    let left = || async { (working_in(tmp.path()), fs::read_dir(tmp.path()).unwrap().count()) };
    assert!(matches!(left().await, (2.., 1)));

    keeper.kill();
    eventually(left, |left| *left == (0, 0)).await.unwrap();
}

#[tokio::test]
async fn dropping_a_process_ends_its_children_too() {
    let dir = tempfile::tempdir().unwrap();
    let script = "sleep 600 & echo started; wait";
    let process =
        Process::spawn(Command::new("sh").args(["-c", script]).current_dir(dir.path())).unwrap();
    eventually(|| async { process.output() }, |output| output == "started\n").await.unwrap();
    drop(process);
    eventually(|| async { working_in(dir.path()) }, |left| *left == 0).await.unwrap();
}

#[tokio::test]
async fn missing_programs_are_an_error_that_says_what_to_set() {
    let empty = tempfile::tempdir().unwrap();
    let mut keeper = Process::spawn(keeper().env("KUBEBUILDER_ASSETS", empty.path())).unwrap();
    assert!(!keeper.wait().await.unwrap().success());
    let output = keeper.output();
    assert!(
        output.contains("There is no kubectl in") && output.contains("Set KUBEBUILDER_ASSETS"),
        "{output}"
    );
}

#[cfg(feature = "download")]
#[tokio::test]
async fn a_download_that_fails_says_what_to_set_and_leaves_no_half_of_it() {
    // A web proxy that hangs up on everyone stands in for being offline.
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (cache, mut command) = (tempfile::tempdir().unwrap(), keeper());
    command
        .env("ALL_PROXY", format!("http://{}", listener.local_addr().unwrap()))
        .env("XDG_CACHE_HOME", cache.path());
    command.env_remove("NO_PROXY").env_remove("no_proxy").env_remove("KUBEBUILDER_ASSETS");
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });

    let mut keeper = Process::spawn(&command).unwrap();
    assert!(!keeper.wait().await.unwrap().success());
    let output = keeper.output();
    assert!(
        output.contains("Couldn't download") && output.contains("Set KUBEBUILDER_ASSETS"),
        "{output}"
    );
    let left =
        fs::read_dir(cache.path().join("trueup")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(Vec::from_iter(left), ["download.lock"]);
}

#[tokio::test]
async fn a_wait_that_runs_out_shows_the_last_value() {
    let waited = eventually_within(Duration::ZERO, || async { "three pods" }, |_| false).await;
    let error = waited.unwrap_err().to_string();
    assert!(
        error.contains("process.rs") && error.ends_with("last seen: \"three pods\""),
        "{error}"
    );
}

#[tokio::test]
async fn a_variable_whose_name_no_shell_takes_reaches_the_program() {
    let mut command = Command::new("printenv");
    let process = Process::spawn(command.arg("a.b-c").env("a.b-c", "x=y z")).unwrap();
    eventually(|| async { process.output() }, |output| output.trim() == "x=y z").await.unwrap();
}
