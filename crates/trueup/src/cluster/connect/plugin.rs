//! Running a kubeconfig's exec plugin.
//!
//! kube runs a plugin three times for each client, goes on without a certificate if the second run
//! fails, and quotes the plugin's output in its errors.

use std::{
    io::{self, IsTerminal},
    process::{Command, Stdio},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;

use crate::types::error::BoxError;

#[derive(Deserialize)]
struct ExecCredential {
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    expiration_timestamp: Option<Timestamp>,
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
}

/// Puts the plugin's credentials in `user`, and returns when they expire. It blocks.
pub fn run(plugin: &ExecConfig, user: &mut AuthInfo) -> Result<Option<Timestamp>, BoxError> {
    let program = plugin.command.as_deref().ok_or("the exec plugin has no command")?;
    let output = command(program, plugin).output().map_err(|error| {
        let hint = plugin.install_hint.as_ref().map(|hint| format!("\n{hint}"));
        format!("cannot run the exec plugin {program}: {error}{}", hint.unwrap_or_default())
    })?;
    if !output.status.success() {
        return Err(format!("the exec plugin {program} failed with {}", output.status).into());
    }
    // JSON or YAML. The parser's error would quote it.
    let ExecCredential { status } = serde_saphyr::from_slice(&output.stdout)
        .map_err(|_| format!("the exec plugin {program} didn't print an ExecCredential"))?;

    let [token, certificate, key] =
        [status.token, status.client_certificate_data, status.client_key_data]
            .map(|text| text.filter(|text| !text.is_empty()));
    user.token = token.map(|token| token.trim().into());
    match certificate.zip(key) {
        Some((certificate, key)) => {
            user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
            user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
        }
        None if user.token.is_some() => {}
        None => {
            let lack = "neither a token nor a certificate and its key";
            return Err(format!("the exec plugin {program} gave {lack}").into());
        }
    }
    Ok(status.expiration_timestamp)
}

fn command(program: &str, plugin: &ExecConfig) -> Command {
    let interactive = match plugin.interactive_mode {
        Some(ExecInteractiveMode::Never) => false,
        Some(ExecInteractiveMode::Always) => true,
        Some(ExecInteractiveMode::IfAvailable) | None => io::stdin().is_terminal(),
    };
    let mut spec = json!({"interactive": interactive});
    if plugin.provide_cluster_info {
        spec["cluster"] = json!(plugin.cluster);
    }
    let request = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec});
    let variables = plugin.env.iter().flatten();

    let mut command = Command::new(program);
    command
        .args(plugin.args.iter().flatten())
        .envs(variables.filter_map(|variable| variable.get("name").zip(variable.get("value"))))
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
        .stderr(Stdio::inherit());
    for name in plugin.drop_env.iter().flatten() {
        command.env_remove(name);
    }
    command
}
