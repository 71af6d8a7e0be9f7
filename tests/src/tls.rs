//! TLS for the tests' own servers.

use std::sync::Arc;

use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto::ring, pki_types::PrivateKeyDer},
};

/// An acceptor for loopback, and the certificate that its clients must trust, in PEM.
pub fn self_signed() -> (TlsAcceptor, String) {
    let names = ["127.0.0.1".into(), "localhost".into()];
    let identity = rcgen::generate_simple_self_signed(names).unwrap();
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    #[allow(deprecated, reason = "ring is the provider that kube uses")]
    let config = ServerConfig::builder_with_provider(Arc::new(ring::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key)
        .unwrap();
    (Arc::new(config).into(), identity.cert.pem())
}
