//! Where webhooks are served, and with which certificates.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use trueup::{Installation, names::child_name};

pub const PORT: u16 = 9443;
const DAY: Duration = Duration::from_secs(24 * 3600);

/// How one replica serves. Start from [`Serving::new`], and set the fields you need.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Serving {
    /// Where to listen. `127.0.0.1:9443` by default. With `None`, this replica serves nothing.
    pub address: Option<SocketAddr>,
    /// The operator's namespace, which has the Service and the Secret.
    pub namespace: String,
    /// The name of the Service, the Secret and the webhook configurations.
    pub service: String,
    /// The name that it had in the manifests. kustomize leaves that in a CRD.
    pub(crate) printed: Option<String>,
    /// The operator makes its own by default.
    pub certificates: Certificates,
}

/// Where the serving certificate comes from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Certificates {
    /// The replicas make it, keep it in a Secret, rotate it, and have the API server trust it.
    Own(Rotation),
    /// `tls.crt` and `tls.key` in this folder, which are read again each second. Whoever writes them
    /// also looks after each `caBundle`.
    Files(PathBuf),
}

/// The pace at which the operator replaces its own authority and certificate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rotation {
    /// The age at which a certificate's successor is made. 120 days by default. It expires at three
    /// times that, and an hour.
    pub every: Duration,
    /// How long every API server gets to see a new authority before its certificate is served.
    /// 30 seconds by default.
    pub settle: Duration,
    /// How long every replica then gets to switch, before the old authority is dropped. An hour by
    /// default.
    pub overlap: Duration,
}

impl Serving {
    /// For the operator that [`Installation::new`] installs under this name.
    pub fn new(name: &str) -> Self {
        Self::of(&Installation::new(name))
    }

    pub(crate) fn of(installation: &Installation) -> Self {
        Self {
            address: Some((Ipv4Addr::LOCALHOST, PORT).into()),
            namespace: installation.namespace.clone(),
            service: child_name(&installation.name, "webhook"),
            printed: None,
            certificates: Certificates::Own(Rotation::default()),
        }
    }

    /// The name that the API server looks for in the certificate.
    pub(crate) fn host(&self) -> String {
        format!("{}.{}.svc", self.service, self.namespace)
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        for (what, name) in [("namespace", &self.namespace), ("Service", &self.service)] {
            if !(1..=63).contains(&name.len())
                || !name.bytes().all(is_allowed)
                || name.trim_matches('-') != name
            {
                return Err(format!("{name:?} is not a valid name for a {what}"));
            }
        }
        let Certificates::Own(Rotation { every, settle, overlap }) = self.certificates else {
            return Ok(());
        };
        let are_in_range =
            [every, settle, overlap].iter().all(|time| !time.is_zero() && *time <= DAY * 3650);
        if !are_in_range || settle > Duration::from_secs(600) {
            return Err("a rotation's times must be above zero and within ten years, and `settle` within ten minutes".into());
        }
        Ok(())
    }
}

impl Default for Rotation {
    fn default() -> Self {
        Self { every: DAY * 120, settle: Duration::from_secs(30), overlap: DAY / 24 }
    }
}
