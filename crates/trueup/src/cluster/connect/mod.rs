//! Reaching a cluster wherever kubectl can.
//!
//! kube makes the connections. This module decides what kube is given, because its own reading of
//! the same files, variables and plugins differs from client-go's.

pub mod kubeconfig;
mod multiplex;
mod plugin;
pub mod proxy;
mod renewal;

use http::header::USER_AGENT;
use hyper_util::client::legacy::{
    self,
    connect::{Connect, HttpConnector},
};
use kube::{
    Client, Config,
    client::{AuthError, Body, ClientBuilder, ConfigExt},
};
use secrecy::ExposeSecret;
use tower::{ServiceBuilder, layer::layer_fn};

pub use self::multiplex::Multiplexed;
use crate::{text::describe, types::error::BoxError};

/// The cluster of the ambient kubeconfig, or failing that, the one that this pod runs in.
pub fn infer() -> Result<Config, BoxError> {
    let mut config = kubeconfig::load(None, None).or_else(|kubeconfig| {
        let kubeconfig = describe(&*kubeconfig);
        Config::incluster().map_err(|error| format!("{kubeconfig}; not in a cluster: {error}"))
    })?;
    config.apply_debug_overrides();
    Ok(config)
}

/// Gives a configuration a user agent that names `program`, unless it has one. The server takes what comes
/// before the slash, which is returned, as the field manager of writes that name none.
pub fn identify(config: &mut Config, program: Option<&str>) -> String {
    if config.headers.iter().all(|(name, _)| name != USER_AGENT) {
        let agent =
            program.map(|program| format!("{program}/trueup-{}", env!("CARGO_PKG_VERSION")));
        config.headers.extend(agent.and_then(|agent| Some((USER_AGENT, agent.try_into().ok()?))));
    }
    let agent = config.headers.iter().find(|(name, _)| name == USER_AGENT);
    let agent = agent.and_then(|(_, agent)| agent.to_str().ok()).unwrap_or_default();
    agent.split('/').next().unwrap_or_default().into()
}

/// A client that renews its credentials, and never sends a request twice.
pub fn client(mut config: Config) -> Result<Client, BoxError> {
    // kube would re-send a create on 503 and 504, behind the write layer's back.
    config.default_retry = false;
    config.proxy_url = config.proxy_url.map(|url| proxy::parse(&url.to_string())).transpose()?;
    renewal::client(config)
}

/// A client with the credentials as they are now.
fn build(config: Config) -> Result<Client, BoxError> {
    // kube panics on such a token.
    if let Some(token) = &config.auth_info.token
        && http::HeaderValue::from_str(token.expose_secret()).is_err()
    {
        return Err("the token holds a line break or another control character".into());
    }
    let client = proxy::socks_client(&config).unwrap_or_else(|| {
        let lanes = multiplex::Lanes::new(config.clone());
        Ok(ClientBuilder::try_from(config)?
            .with_layer(&layer_fn(|inner| lanes.beside(inner)))
            .build())
    });
    Ok(client.map_err(without_credentials)?)
}

/// A client on connections of a sort that kube can't make.
fn on_connections<C>(config: &Config, connections: legacy::Client<C, Body>) -> kube::Result<Client>
where
    C: Connect + Clone + Send + Sync + 'static,
{
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(connections);
    Ok(Client::new(service, &config.default_namespace))
}

fn tcp(config: &Config) -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(config.connect_timeout);
    // HTTP/2 writes small frames, and waits for the answers to some.
    tcp.set_nodelay(true);
    tcp
}

/// kube quotes the output of an `auth-provider`'s failed command, which may hold a token.
fn without_credentials(error: kube::Error) -> kube::Error {
    let error = match error {
        kube::Error::Auth(error) => error,
        // A failure to refresh the token comes like this, though the request never left.
        kube::Error::Service(error) => match error.downcast() {
            Ok(error) => *error,
            Err(other) => return kube::Error::Service(other),
        },
        other => return other,
    };
    kube::Error::Auth(match error {
        AuthError::AuthExecRun { cmd, out } => {
            AuthError::AuthExec(format!("{cmd} failed with {}", out.status))
        }
        other => other,
    })
}
