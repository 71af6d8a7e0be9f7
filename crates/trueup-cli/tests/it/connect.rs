//! Connecting wherever kubectl can.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    time::SystemTime,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use kube::{Client, config::ExecConfig};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;
use trueup::Manager;
use trueup_testkit::{Access, ControlPlane, Fault, Match, Process, eventually};
use trueup_tests::Rig;

use crate::{finish, operate, trueup, tunnel::Tunnel};

/// A name that only the tests' proxy can reach.
const FAR: &str = "api.cluster.invalid:6443";

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let (draft, path) = (self.0.path().join("draft"), self.0.path().join(name));
        fs::write(&draft, content).unwrap();
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o700)).unwrap();
        fs::rename(draft, &path).unwrap();
        path
    }

    /// The kubeconfig of `access`, with another user and some changes to its cluster.
    fn kubeconfig(&self, access: &Access, cluster: Value, user: Value) -> PathBuf {
        let mut config: Value =
            serde_json::from_slice(&fs::read(access.kubeconfig()).unwrap()).unwrap();
        let fields = config["clusters"][0]["cluster"].as_object_mut().unwrap();
        fields.extend(cluster.as_object().unwrap().clone());
        config["users"][0]["user"] = user;
        self.write("kubeconfig", config.to_string())
    }
}

fn trace(kubeconfig: impl AsRef<Path>) -> Command {
    let mut command = trueup(kubeconfig, &["trace", "ns/default"]);
    for name in ["HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"] {
        command.env_remove(name);
    }
    command
}

async fn connects(command: &Command) {
    let process = Process::spawn(command).unwrap();
    let is_decided = |output: &String| output.contains("exists") || output.contains("error");
    let output = eventually(|| async { process.output() }, is_decided).await.unwrap();
    assert!(output.contains("exists"), "{command:?}: {output}");
}

#[tokio::test]
async fn the_proxy_is_the_one_that_kubectl_would_use() {
    let (rig, folder) = (Rig::new().await, Folder::new());
    let access = rig.plane.access();
    let tunnel = Tunnel::to(access.url().trim_start_matches("https://").parse().unwrap()).await;
    let (proxy, user) = (tunnel.address, json!({"token": access.token()}));
    let authorities = [access.certificate_authority(), &tunnel.authority].concat();
    let far = |proxy_url: &str| {
        let cluster = json!({
            "server": format!("https://{FAR}"),
            "tls-server-name": "localhost",
            "certificate-authority-data": BASE64_STANDARD.encode(&authorities),
            "proxy-url": proxy_url,
        });
        folder.kubeconfig(access, cluster, user.clone())
    };
    let connect = format!("CONNECT {FAR}");

    for (name, url) in
        [("HTTPS_PROXY", format!("http://{proxy}")), ("https_proxy", proxy.to_string())]
    {
        connects(trace(far("")).env(name, url).env("NO_PROXY", "10.0.0.0/8, ,.other.invalid,"))
            .await;
        assert!(tunnel.take_greetings().contains(&connect));
    }
    for (url, greeting) in [
        (format!("http://me:p%40ss@{proxy}"), BASE64_STANDARD.encode("me:p@ss")),
        (format!("https://{proxy}"), connect),
        (format!("socks5://{proxy}"), "api.cluster.invalid".into()),
        (format!("socks5://me:p%40ss@{proxy}"), "p@ss".into()),
    ] {
        connects(trace(far(&url)).env("NO_PROXY", "*")).await;
        assert!(tunnel.take_greetings().contains(&greeting), "{url}");
    }
    operate(&far(&format!("http://{proxy}")), &["-n", &rig.namespace]).await;

    let bystander = Tunnel::to(tunnel.address).await;
    connects(trace(access.kubeconfig()).env("HTTPS_PROXY", bystander.address.to_string())).await;
    assert_eq!(bystander.take_greetings(), "");
}

#[tokio::test]
async fn kubeconfigs_are_read_as_kubectl_reads_them() {
    let (rig, folder) = (Rig::new().await, Folder::new());
    let (access, token) = (rig.plane.access(), rig.plane.access().token());
    let authority = access.certificate_authority();
    folder.write("token", format!("{token}\r\n"));
    folder.write("bare", token);
    folder.write("empty", "");
    folder.write("ca.pem", format!("\u{feff}{}", authority.replace('\n', "\r\n")));
    let status = json!({"status": {"token": token}});
    folder.write("plugin", format!("echo '{status}'"));
    let plugin = folder.0.path().join("plugin");
    let mut wrapped = BASE64_STANDARD.encode(authority);
    wrapped.insert(76, '\n');
    for (cluster, user) in [
        (json!({}), json!({"tokenFile": "token"})),
        (json!({}), json!({"tokenFile": "bare", "token": "stale"})),
        (json!({}), json!({"tokenFile": "missing", "token": token})),
        (json!({}), json!({"tokenFile": "empty", "token": token})),
        (json!({}), json!({"token": "", "exec": {"command": "sh", "args": [plugin]}})),
        (json!({"certificate-authority-data": wrapped}), json!({"token": format!("{token}\n")})),
        (
            json!({"certificate-authority": "ca.pem", "certificate-authority-data": "", "tls-server-name": ""}),
            json!({"token": token, "client-certificate": "", "client-key-data": "", "as": ""}),
        ),
        (json!({"server": access.url().replace("https://", "")}), json!({"token": token})),
    ] {
        println!("{cluster} {user}");
        connects(&trace(folder.kubeconfig(access, cluster, user))).await;
    }

    let text = fs::read_to_string(access.kubeconfig()).unwrap().replace('\n', "\r\n");
    let files = [
        folder.0.path().join("missing"),
        folder.0.path().join("empty"),
        folder.write("unset", "current-context: \"\"\nclusters: null\n"),
        folder.write("windows", format!("\u{feff}{text}")),
    ];
    connects(&trace(std::env::join_paths(files).unwrap())).await;
}

#[tokio::test]
async fn no_error_shows_a_credential() {
    let (rig, folder) = (Rig::new().await, Folder::new());
    let refused = async |kubeconfig: PathBuf, complaint: &str| {
        let (code, output) = finish(&trace(kubeconfig)).await;
        assert!(code == Some(1) && output.contains(complaint), "{output}");
        assert!(!output.contains("hunter2"), "{output}");
    };
    for (text, place) in [
        ("users:\n- name: a\n  user:\n    token: hunter2\n   oops: [\n", "broken:5:"),
        ("users:\n- name: a\n  user: hunter2\n", "broken:"),
        ("users:\n- name: a\n  user: {exec: {interactiveMode: hunter2}}\n", "broken:"),
        ("users:\n- name: a\n  user: {hunter2, hunter2}\n", "broken:3:"),
        ("hunter2", "broken:1:"),
    ] {
        refused(folder.write("broken", text), place).await;
    }
    let script = |script: &str| json!({"exec": {"command": "sh", "args": ["-c", script]}});
    for (cluster, user, complaint) in [
        (json!({}), script("echo hunter2; exit 3"), "exit status: 3"),
        (json!({}), script("echo '{token: hunter2'"), "didn't print an ExecCredential"),
        (json!({}), json!({"token": "hunter2\nhunter2"}), "line break"),
        (json!({}), json!({"tokenFile": "missing"}), "cannot read the token file"),
        (json!({"proxy-url": "ftp://me:hunter2@127.0.0.1"}), json!({}), "scheme must be"),
    ] {
        refused(folder.kubeconfig(rig.plane.access(), cluster, user), complaint).await;
    }
}

/// The status of a request that takes an administrator.
async fn status(client: &Client) -> u16 {
    let request = http::Request::get("/api/v1/namespaces/default").body(Vec::new().into());
    client.send(request.unwrap()).await.unwrap().status().as_u16()
}

async fn until_accepted(client: &Client) {
    eventually(|| status(client), |status| *status == 200).await.unwrap();
}

#[tokio::test]
async fn a_refused_token_is_read_again_and_no_write_is_sent_twice() {
    let (rig, folder) = (Rig::new().await, Folder::new());
    let mut config = rig.proxy.config();
    config.default_retry = true;
    config.auth_info.token_file = Some(folder.write("token", "old\n").display().to_string());
    let client = Manager::new(config).unwrap().client();
    assert_eq!(status(&client).await, 401);
    folder.write("token", format!("{}\n", rig.plane.access().token()));
    until_accepted(&client).await;

    let _refusal = rig.proxy.inject(Match::create("configmaps"), Fault::Status(401));
    let create = http::Request::post(format!("/api/v1/namespaces/{}/configmaps", rig.namespace));
    let body = json!({"metadata": {"name": "once"}}).to_string().into_bytes();
    assert_eq!(client.send(create.body(body.into()).unwrap()).await.unwrap().status(), 401);
    assert_eq!(rig.proxy.count(Match::create("configmaps")), 1);
}

#[tokio::test]
async fn a_certificate_is_renewed_when_it_expires_or_is_refused() {
    let folder = Folder::new();
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let flag = format!("--client-ca-file={}", folder.write("ca", authority.pem()).display());
    let plane = ControlPlane::builder().api_server_flag(flag).start().await.unwrap();

    let (now, hour) = (Timestamp::now(), SignedDuration::from_hours(1));
    let issue = |group: &str, valid_until: Timestamp, said_until: Option<Timestamp>| {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, "operator");
        params.distinguished_name.push(DnType::OrganizationName, group);
        params.not_after = SystemTime::from(valid_until).into();
        let (certificate, key) =
            (params.signed_by(&key, &authority).unwrap().pem(), key.serialize_pem());
        folder.write("pem", format!("{key}{certificate}"));
        let status = json!({"clientCertificateData": certificate, "clientKeyData": key, "expirationTimestamp": said_until});
        folder.write("credential", json!({"status": status}).to_string());
    };
    let path = |name: &str| folder.0.path().join(name).display().to_string();
    let mut from_plugin = plane.config();
    from_plugin.auth_info.token = None;
    let mut from_files = from_plugin.clone();
    let script = format!("echo >> {}; cat {}", path("runs"), path("credential"));
    let (command, args) = (Some("sh".into()), Some(vec!["-c".into(), script]));
    from_plugin.auth_info.exec = Some(ExecConfig { command, args, ..ExecConfig::default() });
    from_files.auth_info.client_certificate = Some(path("pem"));
    from_files.auth_info.client_key = Some(path("pem"));

    issue("system:masters", now + hour, Some(now + hour));
    let client = Manager::new(from_plugin.clone()).unwrap().client();
    assert_eq!([status(&client).await, status(&client).await], [200, 200]);
    assert_eq!(fs::read_to_string(path("runs")).unwrap(), "\n");

    // The last is never refused with 401, so only its stated end can renew it.
    for (config, valid_until, said_until, before) in [
        (&from_plugin, now - hour, None, 401),
        (&from_files, now - hour, None, 401),
        (&from_plugin, now + hour, Some(now), 403),
    ] {
        issue("strangers", valid_until, said_until);
        let client = Manager::new(config.clone()).unwrap().client();
        assert_eq!(status(&client).await, before);
        issue("system:masters", now + hour, None);
        until_accepted(&client).await;
    }
}
