use std::fs;

use serde_json::{Value, json};
use trueup_testkit::race::{Manifests, Schedule};

const A: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n";
const B: &str = r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "b"}}"#;

/// The place and the name of each object in a file of these bytes, or the error.
fn read(bytes: impl AsRef<[u8]>) -> String {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("m.yaml"), bytes).unwrap();
    let shown = Manifests::read(dir.path().join("m.yaml"))
        .map_or_else(|error| error.to_string(), |read| list(&read));
    shown.replace(&format!("{}/", dir.path().display()), "")
}

fn list(manifests: &Manifests) -> String {
    let line = |(place, object): (&str, &Value)| {
        format!("{place} {}", object["metadata"]["name"].as_str().unwrap())
    };
    Vec::from_iter(manifests.iter().map(line)).join(", ")
}

#[test]
fn manifests_are_read_as_people_write_them() {
    assert_eq!(
        read(format!("# one\n---\n{A}---\n# nothing\n---\n{B}\n---\n")),
        "m.yaml:3 a, m.yaml:10 b"
    );
    assert_eq!(read(format!("\u{feff}{}", A.replace('\n', "\r\n"))), "m.yaml:1 a");
    assert_eq!(read(format!("{B}\n\n{B}")), "m.yaml:1 b, m.yaml:3 b");
    assert_eq!(read(format!("apiVersion: v1\nkind: List\nitems:\n- {B}\n")), "m.yaml:1 (item 1) b");
    assert_eq!(read(format!("[{B}]")), "m.yaml:1 (item 1) b");
    assert_eq!(
        read(Vec::from_iter(format!("\u{feff}{A}").encode_utf16().flat_map(u16::to_le_bytes))),
        "m.yaml:1 a"
    );
}

#[test]
fn scalars_mean_what_they_do_to_kubectl_and_another_clusters_identity_is_dropped() {
    let text = format!(
        "{A}  uid: abc\n  resourceVersion: '7'\nspec: {{mode: 0644, flag: yes, text: '0644', port: 80}}"
    );
    let manifests = Manifests::parse("m", &text).unwrap();
    let (_, object) = manifests.iter().next().unwrap();
    assert_eq!(object["metadata"], json!({"name": "a"}));
    assert_eq!(object["spec"], json!({"mode": 420, "flag": true, "text": "0644", "port": 80}));
}

#[test]
fn a_folder_gives_its_manifests_in_order_of_name() {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in [("2.json", B), ("1.yml", A), ("README.md", "# no")] {
        fs::write(dir.path().join(name), text).unwrap();
    }
    let listed = list(&Manifests::read(dir.path()).unwrap());
    assert_eq!(listed.replace(&format!("{}/", dir.path().display()), ""), "1.yml:1 a, 2.json:1 b");
}

#[test]
fn joined_files_and_many_aliases_are_ordinary() {
    let bom = '\u{feff}';
    assert_eq!(
        read(format!("{bom}{A}---\n{bom}{A}{bom}---\n{A}")),
        "m.yaml:1 a, m.yaml:6 a, m.yaml:11 a"
    );
    assert_eq!(read(format!("{bom}{B}{bom}{B}\n{bom}{B}")), "m.yaml:1 b, m.yaml:1 b, m.yaml:2 b");
    let aliases = String::from_iter((0..500).map(|n| format!("  k{n}: *same\n")));
    assert_eq!(read(format!("{A}data:\n  first: &same x\n{aliases}")), "m.yaml:1 a");
}

#[test]
fn a_kustomize_folder_is_built() {
    let dir = tempfile::tempdir().unwrap();
    let kustomization = dir.path().join("kustomization.yaml");
    fs::write(dir.path().join("a.yaml"), A).unwrap();
    fs::write(dir.path().join("unlisted.json"), B).unwrap();
    fs::write(&kustomization, "namePrefix: my-\nresources: [a.yaml]").unwrap();
    for path in [dir.path(), &kustomization] {
        assert_eq!(
            list(&Manifests::read(path).unwrap()),
            format!("{} (ConfigMap my-a) my-a", path.display())
        );
    }
    fs::write(&kustomization, "resources: [missing.yaml]").unwrap();
    let error = Manifests::read(dir.path()).unwrap_err().to_string();
    assert!(
        error.contains("kustomize couldn't build it") && error.contains("missing.yaml"),
        "{error}"
    );
}

#[test]
fn a_large_object_is_packed_in_a_schedule_and_opens_whole() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut schedule: Value =
        serde_json::from_str(include_str!("../schedules/format-1.json")).unwrap();
    schedule["format"] = 2.into();
    schedule["steps"][0]["objects"][0]["object"]["spec"]["text"] = "moo ".repeat(100_000).into();
    let reopen = |text: String| fs::write(&file, text).map(|()| Schedule::read(&file)).unwrap();
    let plain = reopen(schedule.to_string()).unwrap();
    assert!(plain.to_json().len() < 10_000);
    assert_eq!(format!("{:?}", reopen(plain.to_json()).unwrap()), format!("{plain:?}"));
    let damaged = reopen(plain.to_json().replace("H4sI", "H5sI")).unwrap_err();
    assert!(damaged.to_string().contains("packed objects are damaged"), "{damaged}");
}

#[test]
fn a_broken_manifest_is_refused_with_its_file_and_line() {
    for (text, expected) in [
        (format!("{A}---\nkind: Pod\n"), "m.yaml:6: the object has no apiVersion"),
        (format!("{A} data: x\n"), "m.yaml:5: "),
        (format!("{A}kind: Secret\n"), "m.yaml:5: duplicate"),
        (format!("{A}hash: 1234e567\n"), "m.yaml:5: a value looks like a number that is too large"),
        (A.replace("name: a", "name: 7"), "m.yaml:1: metadata.name must be a string"),
        (A.replace("name: a", "name: a/../b"), "m.yaml:1: \"a/../b\" is not a valid metadata.name"),
        ("just words".into(), "m.yaml:1: expected a Kubernetes object"),
        ("# nothing\n".into(), "m.yaml: holds no objects"),
    ] {
        assert!(read(&text).starts_with(expected), "{}", read(&text));
    }
    assert!(read(b"a: 1\nb: \xe9\n").starts_with("m.yaml:2: is not UTF-8"));
}

#[test]
fn an_absurd_manifest_is_refused() {
    let laughs = (0..12)
        .map(|n| format!("k{}: &k{0} [{}]\n", n + 1, format!("*k{n},").repeat(9)))
        .collect::<String>();
    let nested =
        (0..200).map(|n| format!("k{}: &k{0} {}*k{n}{}\n", n + 1, "[".repeat(20), "]".repeat(20)));
    let tower = format!("{A}k0: &k0 ha\n{}", nested.collect::<String>());
    for text in
        [tower, "[".repeat(100_000), "{\"a\":".repeat(100_000), format!("{A}k0: &k0 ha\n{laughs}")]
    {
        let error = read(&text);
        assert!(
            error.starts_with("m.yaml:") && (error.contains("limit") || error.contains("large")),
            "{error}"
        );
    }
    assert_eq!(read(vec![b' '; 33 << 20]), "m.yaml: is larger than 32 MiB");
}

#[test]
fn a_schedule_of_another_format_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, r#"{"format": 4}"#).unwrap();
    assert!(
        Schedule::read(&file)
            .unwrap_err()
            .to_string()
            .ends_with("has format 4; this version reads up to 3")
    );
}
