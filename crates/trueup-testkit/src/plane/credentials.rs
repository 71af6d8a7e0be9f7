//! The keys and tokens of one control plane, which no other shares.

use std::{io, sync::Arc};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer},
};

pub(crate) struct Credentials {
    pub authority: CertificateDer<'static>,
    pub authority_pem: String,
    /// For the API server and its proxies alike.
    pub serving: rcgen::Certificate,
    pub serving_key: KeyPair,
    pub service_account_key: KeyPair,
    pub admin_token: String,
}

impl Credentials {
    pub fn generate() -> io::Result<Self> {
        let admin_token = format!("{:016x}{:016x}", random()?, random()?);
        Self::with_token(admin_token).map_err(io::Error::other)
    }

    fn with_token(admin_token: String) -> Result<Self, rcgen::Error> {
        let Serving { authority, certificate, key } = Serving::new([])?;
        Ok(Self {
            serving: certificate,
            serving_key: key,
            authority: authority.der().clone(),
            authority_pem: authority.pem(),
            service_account_key: KeyPair::generate()?,
            admin_token,
        })
    }

    pub fn server_tls(&self) -> Result<ServerConfig, rustls::Error> {
        let key = PrivateKeyDer::Pkcs8(self.serving_key.serialize_der().into());
        let mut config = ServerConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![self.serving.der().clone()], key)?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(config)
    }

    pub fn client_tls(&self) -> Result<ClientConfig, rustls::Error> {
        let mut roots = RootCertStore::empty();
        roots.add(self.authority.clone())?;
        Ok(ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth())
    }
}

/// A server's certificate, from an authority of its own.
pub(crate) struct Serving {
    pub authority: CertifiedIssuer<'static, KeyPair>,
    pub certificate: rcgen::Certificate,
    pub key: KeyPair,
}

impl Serving {
    /// For loopback and `hosts`.
    pub fn new(hosts: impl IntoIterator<Item = String>) -> Result<Self, rcgen::Error> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "trueup-testkit");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;

        let local = ["127.0.0.1".into(), "localhost".into()];
        let mut params = CertificateParams::new(Vec::from_iter(local.into_iter().chain(hosts)))?;
        params.distinguished_name.push(DnType::CommonName, "localhost");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 and later refuse a certificate without it.
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok(Self { certificate: params.signed_by(&key, &authority)?, authority, key })
    }
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum algorithms, but kube uses it, and it builds in seconds"
)]
pub(crate) fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(super) fn random() -> io::Result<u64> {
    getrandom::u64().map_err(|error| io::Error::other(error.to_string()))
}
