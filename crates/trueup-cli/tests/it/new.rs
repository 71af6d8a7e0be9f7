//! `trueup new`. `.ci/scaffold` builds, lints and runs what it writes.

use std::{fs, path::Path};

use crate::{finish, trueup};

async fn new(folder: &Path, args: &[&str]) -> (Option<i32>, String) {
    finish(trueup("unused", &["new"]).args(args).current_dir(folder)).await
}

#[tokio::test]
async fn a_project_says_where_the_library_is_and_is_never_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let read = |path: &str| fs::read_to_string(folder.path().join(path)).unwrap();
    let url = r#"https://example.com/a"b\{{ c }}"#;
    let (code, output) =
        new(folder.path(), &["My_Shop", "--kind", "Website", "--trueup-git", url]).await;
    assert_eq!(code, Some(0), "{output}");
    let manifest = read("My_Shop/Cargo.toml");
    assert!(manifest.contains(r#"name = "my-shop""#), "{manifest}");
    assert!(
        manifest.contains(r#"trueup = { git = "https://example.com/a\"b\\{{ c }}", "#),
        "{manifest}"
    );
    assert!(!read("My_Shop/Dockerfile").contains("--from=trueup"));
    for dockerfile in [&read("My_Shop/Dockerfile"), include_str!("../../../../Dockerfile")] {
        assert!(
            dockerfile
                .rsplit("FROM ")
                .next()
                .unwrap()
                .contains("/etc/ssl/certs/ca-certificates.crt")
        );
    }

    let (code, output) = new(folder.path(), &["My_Shop", "--kind", "Other"]).await;
    assert!(code == Some(1) && output.contains("is not empty"), "{output}");
    assert_eq!(read("My_Shop/Cargo.toml"), manifest);

    fs::create_dir(folder.path().join("here")).unwrap();
    let library = concat!(env!("CARGO_MANIFEST_DIR"), "/../trueup");
    let (code, output) =
        new(&folder.path().join("here"), &[".", "--kind", "A", "--trueup-path", library]).await;
    assert_eq!(code, Some(0), "{output}");
    let library = Path::new(library).canonicalize().unwrap();
    assert!(read("here/Cargo.toml").contains(&format!("path = {library:?},")));
}

#[tokio::test]
async fn bad_input_is_named_and_nothing_is_written() {
    let folder = tempfile::tempdir().unwrap();
    for (args, expected) in [
        (&["7up", "--kind", "Website"][..], "start with a letter"),
        (&["a b", "--kind", "Website"], "start with a letter"),
        (&["build", "--kind", "Website"], "Cargo has a use"),
        (&["shop", "--kind", "website"], "starts with a capital"),
        (&["shop", "--kind", "Web\"site"], "starts with a capital"),
        (&["shop", "--kind", "Option"], "has a use for that name"),
        (&["shop", "--kind", "Website", "--group", "shop"], "a domain in lower case"),
        (&["shop", "--kind", "Website", "--group", "orchard.k8s.io"], "Kubernetes has approved"),
        (&["shop", "--kind", "Website", "--group", "kubernetes.io"], "Kubernetes has approved"),
        (&["shop", "--kind", "Website", "--trueup-path", "nowhere"], "is not a checkout"),
    ] {
        let (code, output) = new(folder.path(), args).await;
        assert!(code != Some(0) && output.contains(expected), "{args:?}: {output}");
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}
