//! Reading kubeconfig files as client-go does.

use std::{
    env, io,
    path::{self, Path, PathBuf},
};

use http::Uri;
use kube::{
    Config,
    config::{AuthInfo, Cluster, ExecAuthCluster, Kubeconfig, KubeconfigError},
};
use rustls_pki_types::{CertificateDer, pem::PemObject};
use secrecy::{ExposeSecret, SecretString};

use super::{proxy, renewal};
use crate::types::error::BoxError;

/// The cluster of `context`, or of the current one. Without `file`, it comes from the files of
/// `KUBECONFIG`, or else from `~/.kube/config`.
pub fn load(file: Option<&Path>, context: Option<&str>) -> Result<Config, BoxError> {
    let files = file.map_or_else(ambient_files, |file| Ok(vec![file.to_owned()]))?;
    let (mut merged, mut missing) = (None::<Kubeconfig>, Vec::new());
    for file in &files {
        match read(file)? {
            Some(next) => merged = Some(merged.unwrap_or_default().merge(next)?),
            None => missing.push(file.display().to_string()),
        }
    }
    let merged =
        merged.ok_or_else(|| format!("there is no kubeconfig at {}", missing.join(" or ")))?;
    select(merged, context).map_err(|error| {
        let files = Vec::from_iter(files.iter().map(|file| file.display().to_string()));
        format!("kubeconfig {}: {error}", files.join(", ")).into()
    })
}

/// The current context's cluster, from a kubeconfig that someone else wrote. Unless it is `trusted`,
/// it may name no program and no file: either would hand its author this process's own credentials.
pub fn parse(text: &str, name: &str, trusted: bool) -> Result<Config, BoxError> {
    let kubeconfig = Kubeconfig::from_yaml(text).map_err(|error| misread(&error, name))?;
    let is_set = |path: &Option<String>| path.as_ref().is_some_and(|path| !path.is_empty());
    let clusters = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
    let users = kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref());
    let mut fields = clusters
        .map(|cluster| ("certificate-authority", is_set(&cluster.certificate_authority)))
        .chain(users.flat_map(|user| {
            [
                ("exec", user.exec.is_some()),
                ("auth-provider", user.auth_provider.is_some()),
                ("tokenFile", is_set(&user.token_file)),
                ("client-certificate", is_set(&user.client_certificate)),
                ("client-key", is_set(&user.client_key)),
            ]
        }));
    if let Some((field, _)) = fields.find(|(_, is_used)| *is_used && !trusted) {
        return Err(format!("kubeconfig {name} has `{field}`, which only a trusted one may").into());
    }
    drop(fields);
    select(kubeconfig, None).map_err(|error| format!("kubeconfig {name}: {error}").into())
}

fn ambient_files() -> Result<Vec<PathBuf>, KubeconfigError> {
    let list = env::var_os("KUBECONFIG").unwrap_or_default();
    let mut files =
        Vec::from_iter(env::split_paths(&list).filter(|file| !file.as_os_str().is_empty()));
    if files.is_empty() {
        files.push(env::home_dir().ok_or(KubeconfigError::FindPath)?.join(".kube").join("config"));
    }
    Ok(files)
}

/// `None` if the file doesn't exist.
fn read(file: &Path) -> Result<Option<Kubeconfig>, BoxError> {
    match Kubeconfig::read_from(path::absolute(file)?) {
        Ok(mut config) => {
            // kubectl writes an empty one, which must not hide that of a later file.
            config.current_context.take_if(|name| name.is_empty());
            (config.kind, config.api_version) = (None, None);
            Ok(Some(config))
        }
        Err(KubeconfigError::ReadConfig(error, _)) if error.kind() == io::ErrorKind::NotFound => {
            Ok(None)
        }
        Err(error @ KubeconfigError::Parse(_)) => Err(misread(&error, &file.display().to_string())),
        Err(error) => Err(error.into()),
    }
}

fn misread(error: &KubeconfigError, name: &str) -> BoxError {
    let KubeconfigError::Parse(error) = error else {
        return format!("failed to parse kubeconfig {name}").into();
    };
    let place = error.location().map(|at| format!(":{}:{}", at.line(), at.column()));
    let (place, problem) = (place.unwrap_or_default(), error.without_snippet().to_string());
    format!("failed to parse kubeconfig {name}{place}: {}", unquoted(&problem)).into()
}

/// A parser's message, up to where it starts to quote the file: any line may hold a token.
fn unquoted(message: &str) -> &str {
    let marks: &[_] = match message.starts_with("missing field") {
        true => &[" at line "],
        false => &[" at line ", ": ", "`", "\n"],
    };
    let end = marks.iter().filter_map(|mark| message.find(mark)).min();
    message[..end.unwrap_or(message.len())].trim_end()
}

/// kube's own selection fails on a `NO_PROXY` that Go accepts, and lets it override `proxy-url`.
fn select(kubeconfig: Kubeconfig, context: Option<&str>) -> Result<Config, BoxError> {
    let Kubeconfig { current_context, contexts, clusters, auth_infos, .. } = kubeconfig;
    let name = context.filter(|name| !name.is_empty()).or(current_context.as_deref());
    let name = name.ok_or(KubeconfigError::CurrentContextNotSet)?;
    let context = (contexts.into_iter().find(|context| context.name == name))
        .and_then(|named| named.context)
        .ok_or_else(|| format!("there is no context {name:?}"))?;
    let mut cluster = (clusters.into_iter().find(|cluster| cluster.name == context.cluster))
        .and_then(|named| named.cluster)
        .ok_or_else(|| format!("there is no cluster {:?}", context.cluster))?;
    let mut user = (auth_infos.into_iter().find(|user| Some(&user.name) == context.user.as_ref()))
        .and_then(|named| named.auth_info)
        .unwrap_or_default();
    tidy(&mut cluster, &mut user);

    let mut config = Config::new(server(&cluster, &user)?);
    // This reads the authority's certificates, from whichever field has them.
    let details = ExecAuthCluster::try_from(&cluster)?;
    config.root_cert = details.certificate_authority_data.as_deref().map(roots).transpose()?;
    if let Some(exec) = user.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some(details);
    }
    config.proxy_url = match &cluster.proxy_url {
        Some(url) => Some(proxy::parse(url)?),
        None => proxy::ambient(&config.cluster_url)?,
    };
    if let Some(namespace) = context.namespace.filter(|namespace| !namespace.is_empty()) {
        config.default_namespace = namespace;
    }
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.disable_compression = cluster.disable_compression.unwrap_or_default();
    config.tls_server_name = cluster.tls_server_name;
    config.auth_info = user;
    Ok(config)
}

/// In Go an empty string is an unset field, and base64 may be broken into lines.
fn tidy(cluster: &mut Cluster, user: &mut AuthInfo) {
    let unbroken = |data: &str| data.replace(['\r', '\n'], "");
    for data in [&mut cluster.certificate_authority_data, &mut user.client_certificate_data] {
        *data = data.as_deref().map(unbroken).filter(|data| !data.is_empty());
    }
    let secret = |text: String| (!text.is_empty()).then(|| SecretString::from(text));
    user.client_key_data =
        user.client_key_data.take().and_then(|key| secret(unbroken(key.expose_secret())));
    user.token = user.token.take().and_then(|token| secret(token.expose_secret().trim().into()));
    for text in [
        &mut cluster.server,
        &mut cluster.proxy_url,
        &mut cluster.tls_server_name,
        &mut user.username,
        &mut user.impersonate,
        &mut user.impersonate_uid,
    ] {
        text.take_if(|text| text.is_empty());
    }
    for file in [
        &mut cluster.certificate_authority,
        &mut user.client_certificate,
        &mut user.client_key,
        &mut user.token_file,
    ] {
        // kube has joined an empty path to the kubeconfig's folder.
        file.take_if(|file| file.is_empty() || file.ends_with(path::is_separator));
    }
    // For a plain kube client, which prefers `token`, and re-reads the file but doesn't trim it.
    if let Some(Ok(content)) = user.token_file.as_ref().map(std::fs::read_to_string)
        && let Some(token) = renewal::token_in(&content)
    {
        user.token = (token != content).then(|| token.into());
    }
}

/// A bare `host:port` means TLS if anything is set that only TLS uses.
fn server(cluster: &Cluster, user: &AuthInfo) -> Result<Uri, KubeconfigError> {
    let server = cluster.server.as_deref().ok_or(KubeconfigError::MissingClusterUrl)?;
    let certificates = [
        &cluster.certificate_authority,
        &cluster.certificate_authority_data,
        &user.client_certificate,
        &user.client_certificate_data,
    ];
    let scheme = match certificates.into_iter().any(Option::is_some) {
        _ if server.contains("://") => "",
        false if cluster.insecure_skip_tls_verify != Some(true) => "http://",
        _ => "https://",
    };
    format!("{scheme}{server}").parse().map_err(KubeconfigError::ParseClusterUrl)
}

fn roots(pem: &[u8]) -> Result<Vec<Vec<u8>>, &'static str> {
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
    let roots =
        Vec::from_iter(CertificateDer::pem_slice_iter(pem).flatten().map(|der| der.to_vec()));
    if roots.is_empty() {
        Err("the certificate authority holds no PEM certificate")
    } else {
        Ok(roots)
    }
}
