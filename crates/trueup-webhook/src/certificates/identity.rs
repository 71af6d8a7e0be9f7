//! A certificate with its key, and an authority that signed nothing else.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::{
    RootCertStore, ServerConfig,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
};
use serde::{Deserialize, Serialize};

/// How far the API server's clock may be from ours.
const SKEW: Duration = Duration::from_secs(3600);

/// The first three are in PEM. The authority's key is never kept.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Identity {
    pub authority: String,
    pub certificate: String,
    pub key: String,
    pub made: Timestamp,
    pub expires: Timestamp,
}

impl Identity {
    /// One that is to be replaced at the age of `every`.
    pub fn new(host: &str, now: Timestamp, every: Duration) -> Result<Self, rcgen::Error> {
        let expires = now + every * 3 + SKEW;
        let params = |hosts: Vec<String>, name: String| {
            let mut params = CertificateParams::new(hosts)?;
            params.distinguished_name.push(DnType::CommonName, name);
            params.not_before = SystemTime::from(now - SKEW).into();
            params.not_after = SystemTime::from(expires).into();
            Ok::<_, rcgen::Error>(params)
        };
        let mut authority =
            params(Vec::new(), format!("trueup webhook authority {}", now.as_millisecond()))?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let (mut leaf, key) =
            (params(vec![host.into()], "trueup webhook".into())?, KeyPair::generate()?);
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        let certificate = leaf.signed_by(&key, &authority)?.pem();
        Ok(Self {
            authority: authority.pem(),
            certificate,
            key: key.serialize_pem(),
            made: now,
            expires,
        })
    }

    /// Past this it is old, whatever pace is asked for now.
    pub fn half_life(&self) -> Timestamp {
        self.made + self.expires.duration_since(self.made) / 2
    }

    /// Whether a caller that trusts its authority would have accepted it for `host` when it was made.
    pub fn is_sound(&self, host: &str) -> bool {
        let verify = || {
            let [authority, leaf] = [&self.authority, &self.certificate]
                .map(|pem| CertificateDer::from_pem_slice(pem.as_bytes()).ok());
            let mut roots = RootCertStore::empty();
            roots.add(authority?).ok()?;
            let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider());
            let made = UnixTime::since_unix_epoch(self.made.as_duration().try_into().ok()?);
            verifier
                .build()
                .ok()?
                .verify_server_cert(&leaf?, &[], &host.try_into().ok()?, &[], made)
                .ok()
        };
        self.tls().is_ok() && verify().is_some()
    }

    pub fn tls(&self) -> Result<Arc<ServerConfig>, String> {
        tls(&self.certificate, &self.key)
    }
}

/// It fails unless the key is the certificate's. The error quotes neither.
pub fn tls(chain: &str, key: &str) -> Result<Arc<ServerConfig>, String> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(chain.as_bytes()).collect();
    let chain =
        chain.ok().filter(|chain| !chain.is_empty()).ok_or("the certificate is not in PEM")?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .map_err(|_| "the key is not in PEM, or is encrypted")?;
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| format!("the certificate and the key can't be used together: {error}"))?;
    // It is what the API server speaks to a Service, so that its calls spread over the replicas.
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(config.into())
}

#[allow(deprecated, reason = "ring is the provider that kube uses")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
