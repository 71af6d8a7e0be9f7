//! An address and the credentials for it.

use std::{
    fmt,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::{Client, Config};
use serde_json::json;

use crate::{Result, plane::credentials::Credentials, scratch::Scratch};

/// One user's way to a control plane, directly or through a proxy.
#[derive(Clone)]
pub struct Access {
    pub(crate) address: SocketAddr,
    pub(crate) credentials: Arc<Credentials>,
    pub(crate) scratch: Arc<Scratch>,
    pub(crate) namespace: String,
    token: String,
    kubeconfig: PathBuf,
}

impl Access {
    /// The server's address, such as `https://127.0.0.1:23456`.
    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// The user's bearer token.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// The certificate of the authority that signed the server's, in PEM.
    pub fn certificate_authority(&self) -> &str {
        &self.credentials.authority_pem
    }

    /// A kubeconfig file that holds all of the above.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// The same for kube-rs, with its automatic retries off so that a test sees every answer.
    pub fn config(&self) -> Config {
        let mut config =
            Config::new(self.url().parse().expect("a socket address makes a valid URL"));
        config.default_namespace.clone_from(&self.namespace);
        config.root_cert = Some(vec![self.credentials.authority.to_vec()]);
        config.auth_info.token = Some(self.token.clone().into());
        config.default_retry = false;
        config
    }

    /// A new client, which lives on the calling Tokio runtime.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn client(&self) -> Client {
        Client::try_from(self.config()).expect("the kit's own configuration is valid")
    }

    pub(crate) fn admin(
        address: SocketAddr,
        credentials: Arc<Credentials>,
        scratch: Arc<Scratch>,
    ) -> Result<Self> {
        let token = credentials.admin_token.clone();
        Self {
            address,
            credentials,
            scratch,
            token,
            namespace: "default".into(),
            kubeconfig: PathBuf::new(),
        }
        .saved()
    }

    pub(crate) fn at(&self, address: SocketAddr) -> Result<Self> {
        Self { address, ..self.clone() }.saved()
    }

    pub(crate) fn as_user(&self, token: String, namespace: &str) -> Result<Self> {
        Self { token, namespace: namespace.into(), ..self.clone() }.saved()
    }

    fn saved(mut self) -> Result<Self> {
        let authority = BASE64_STANDARD.encode(self.certificate_authority());
        let context = json!({"cluster": "trueup", "user": "trueup", "namespace": self.namespace});
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "trueup",
            "contexts": [{"name": "trueup", "context": context}],
            "clusters": [{"name": "trueup", "cluster": {"server": self.url(), "certificate-authority-data": authority}}],
            "users": [{"name": "trueup", "user": {"token": self.token}}],
        });
        self.kubeconfig = self.scratch.write("kubeconfig", &format!("{kubeconfig:#}\n"))?;
        Ok(self)
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access")
            .field("address", &self.address)
            .field("kubeconfig", &self.kubeconfig)
            .finish()
    }
}
