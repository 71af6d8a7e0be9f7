//! `trueup race`, as a user runs it.

use std::{fs, process::Command};

use serde_json::Value;
use tempfile::TempDir;
use trueup_testkit::eventually;

const TRUEUP: &str = env!("CARGO_BIN_EXE_trueup");
const PODSET: &str =
    "apiVersion: trueup.dev/v1alpha1\nkind: PodSet\nmetadata: {name: web}\nspec: {replicas: 2}\n";

/// A user's working folder, with `crds.yaml` and `web.yaml` in it.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("crds.yaml", Command::new(TRUEUP).arg("crds").output().unwrap().stdout);
        folder.write("web.yaml", PODSET);
        folder
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn command(&self, options: &str, operator: &[&str]) -> Command {
        let mut command = Command::new(TRUEUP);
        command.current_dir(&self.0).arg("race").args(options.split(' ')).arg("--").args(operator);
        command
    }

    /// Checks the exit status, and returns all that was printed.
    #[track_caller]
    fn race(&self, options: &str, operator: &[&str], status: i32) -> String {
        let output = self.command(options, operator).output().unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(status), "{printed}");
        printed
    }
}

#[test]
fn kube_rs_is_convicted_under_lag_and_the_schedule_replays_without_the_manifests() {
    let (folder, operator) = (Folder::new(), [TRUEUP, "kube-rs-podset", "{kubeconfig}"]);
    let outputs = "--report out/race.html --json out/race.json --junit out/race.xml";
    let printed = folder.race(
        &format!("--setup crds.yaml --step web.yaml --faults lag {outputs}"),
        &operator,
        1,
    );
    for part in [
        "Race under lag on pods",
        "created, not 2",
        "is one too many",
        "Fix: ",
        "trueup-race/lag.json",
    ] {
        assert!(printed.contains(part), "{part} is missing from:\n{printed}");
    }
    let json: Value = serde_json::from_str(&folder.read("out/race.json")).unwrap();
    assert!(
        json["runs"]
            .as_array()
            .unwrap()
            .iter()
            .any(|run| run["fault"] == "lag" && run["outcome"] == "race")
    );
    assert!(folder.read("out/race.xml").contains("<failure message=\"pods of PodSet web: "));
    assert!(folder.read("out/race.html").contains("<h2>Race under lag on pods"));

    folder.write("web.yaml", "");
    assert!(
        folder
            .race("--replay trueup-race/lag.json", &operator, 1)
            .contains("Race under lag on pods")
    );
}

#[test]
fn podset_is_cleared_under_lag() {
    let run = "run --controllers podset --kubeconfig {kubeconfig} --metrics-bind-address 0 --health-probe-bind-address 0";
    let operator: Vec<_> = [TRUEUP].into_iter().chain(run.split(' ')).collect();
    let printed =
        Folder::new().race("--setup crds.yaml --step web.yaml --faults lag", &operator, 0);
    assert!(
        printed.contains("clear    lag on pods ") && printed.contains("clear    lag on podsets "),
        "{printed}"
    );
}

#[test]
fn podset_survives_each_upheaval_and_kube_rs_is_convicted_of_a_restore_that_replays() {
    let run = "run --controllers podset --kubeconfig {kubeconfig} --metrics-bind-address 0 --health-probe-bind-address 0";
    let (folder, ours) =
        (Folder::new(), Vec::from_iter([TRUEUP].into_iter().chain(run.split(' '))));
    let printed = folder.race(
        "--setup crds.yaml --step web.yaml --faults restore,move,replace,orphan",
        &ours,
        0,
    );
    for fault in ["restore", "move", "replace", "orphan"] {
        assert!(printed.contains(&format!("clear    {fault} after step 1")), "{printed}");
    }
    let theirs = [TRUEUP, "kube-rs-podset", "{kubeconfig}"];
    for options in
        ["--setup crds.yaml --step web.yaml --faults restore", "--replay trueup-race/restore.json"]
    {
        let printed = folder.race(options, &theirs, 1);
        assert!(printed.contains("its owner ends as none, not the root"), "{printed}");
    }
}

#[tokio::test]
async fn an_operator_that_exits_is_reported_with_its_output_and_leaves_no_child() {
    let folder = Folder::new();
    let script = r#"sleep 600 & echo $! >child; cmp "$KUBECONFIG" ~/.kube/config && printf 'oh\033]0;no\n'; exit 3"#;
    let printed = folder.race("--step web.yaml", &["sh", "-c", script], 2);
    assert!(
        printed.contains("ended (exit status: 3)") && printed.ends_with(" oh\\u{1b}]0;no\n"),
        "{printed}"
    );

    let child = format!("/proc/{}/cwd", folder.read("child").trim());
    eventually(|| async { fs::read_link(&child) }, Result::is_err).await.unwrap().unwrap_err();
}

#[test]
fn an_operator_that_never_connects_is_told_how_to() {
    let printed = Folder::new().race("--step web.yaml --timeout 1s", &["sleep", "600"], 2);
    assert!(
        printed.contains("made no request in 1s") && printed.contains("KUBECONFIG"),
        "{printed}"
    );
}

#[test]
fn bad_input_is_refused_before_anything_starts() {
    let folder = Folder::new();
    folder.write("broken.yaml", format!("{PODSET}---\nkind: [\n"));
    folder.write("out/file", "");
    for (options, expected) in [
        ("--step broken.yaml", "broken.yaml:6: "),
        ("--step missing.yaml", "missing.yaml: No such file"),
        ("--step web.yaml --faults lag,fire", "choose among lag, lost-reply"),
        ("--step web.yaml --budget 5", "with a unit"),
        ("--step web.yaml --quiet-period 1m", "at most the timeout"),
        ("--step web.yaml --report out", "it is a folder"),
        ("--replay web.yaml", "web.yaml:1: not a schedule"),
    ] {
        // Without its programs, a control plane that did start would fail with another message.
        let output = folder
            .command(options, &["true"])
            .env("KUBEBUILDER_ASSETS", "nowhere")
            .output()
            .unwrap();
        let printed = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(2) && printed.contains(expected),
            "{options}: {printed}"
        );
    }
}
