//! Folders that kustomize builds.

use std::{
    path::{self, Path},
    process::Command,
};

use crate::assets::Assets;
use crate::{Error, Result};

const FILES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// The folder to build, if `path` is a kustomization or has one in it.
pub(crate) fn folder(path: &Path) -> Option<&Path> {
    if FILES.iter().any(|file| path.join(file).is_file()) {
        return Some(path);
    }
    let parent = path
        .parent()
        .filter(|_| FILES.iter().any(|file| path.ends_with(file)) && path.is_file())?;
    Some(if parent == "" { Path::new(".") } else { parent })
}

/// What `kubectl apply -k` would send, as YAML. The kubectl is the control plane's.
pub(crate) fn build(folder: &Path) -> Result<String> {
    let failed = |reason: &dyn std::fmt::Display| {
        Error::input(folder.display(), format_args!("kustomize couldn't build it: {reason}"))
    };
    // A relative path could pass for a flag, or for the address of a repository.
    let absolute = path::absolute(folder).map_err(|error| failed(&error))?;
    let mut kubectl = Command::new(Assets::find_blocking()?.program("kubectl")?);
    let output = kubectl.arg("kustomize").arg(absolute).env("KUBECONFIG", "/dev/null").output();
    let output = output.map_err(|error| failed(&error))?;
    if !output.status.success() {
        let errors = String::from_utf8_lossy(&output.stderr);
        // Warnings come first, and after the reason may come the text of a patch or a Secret.
        let reason = errors.lines().find(|line| !line.starts_with('#')).unwrap_or_default();
        return Err(failed(
            &reason.trim_start_matches("error: ").split(['[', '{']).next().unwrap_or_default(),
        ));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
