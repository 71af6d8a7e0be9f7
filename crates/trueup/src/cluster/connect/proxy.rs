//! Choosing a proxy by Go's rules, which are the ones that clusters' `NO_PROXY` is written for.

use std::{env, net::IpAddr};

use http::{Uri, uri::Scheme};
use hyper_util::{
    client::legacy::{self, connect::proxy::SocksV5},
    rt::TokioExecutor,
};
use ipnet::IpNet;
use kube::{Client, Config, client::ConfigExt};
use percent_encoding::percent_decode_str;

use super::{on_connections, tcp};
use crate::types::error::BoxError;

/// The proxy that the environment names for `server`.
pub fn ambient(server: &Uri) -> Result<Option<Uri>, BoxError> {
    let proxy = variable("HTTPS_PROXY").filter(|_| !is_direct(server, &no_proxy()));
    Ok(proxy.map(|url| parse(&url)).transpose().map_err(|error| format!("HTTPS_PROXY: {error}"))?)
}

/// Drops a proxy that kube took from the environment, if Go would not have.
pub fn reconsider(config: &mut Config) {
    let ambient = variable("HTTPS_PROXY").and_then(|url| url.parse::<Uri>().ok());
    if config.proxy_url == ambient && is_direct(&config.cluster_url, &no_proxy()) {
        config.proxy_url = None;
    }
}

/// Fills in the scheme and the port. No error quotes the URL, which may hold a password.
pub fn parse(url: &str) -> Result<Uri, BoxError> {
    let (scheme, rest) = url.trim().split_once("://").unwrap_or(("http", url.trim()));
    let scheme = scheme.to_ascii_lowercase();
    let default_port = match scheme.as_str() {
        "http" => 80,
        "https" => 443,
        "socks5" | "socks5h" => 1080,
        _ => return Err("a proxy's scheme must be http, https or socks5".into()),
    };
    let invalid = |error| format!("the proxy's URL is invalid: {error}");
    let url: Uri = format!("{scheme}://{rest}").parse().map_err(invalid)?;
    // A password may hold an `@` of its own, and kube would split there.
    let login = login(&url).map(|login| login.replace('@', "%40") + "@").unwrap_or_default();
    let (host, port) = (url.host().unwrap_or_default(), url.port_u16().unwrap_or(default_port));
    Ok(format!("{scheme}://{login}{host}:{port}").parse().map_err(invalid)?)
}

/// A client for a SOCKS proxy that wants a password, which kube's own client doesn't send.
pub fn socks_client(config: &Config) -> Option<kube::Result<Client>> {
    let proxy = config.proxy_url.as_ref()?;
    let login =
        login(proxy).filter(|_| matches!(proxy.scheme_str(), Some("socks5" | "socks5h")))?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let [user, password] =
        [user, password].map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned());
    let socks = SocksV5::new(proxy.clone(), tcp(config)).with_auth(user, password);
    Some(config.rustls_https_connector_with_connector(socks).and_then(|connector| {
        on_connections(config, legacy::Client::builder(TokioExecutor::new()).build(connector))
    }))
}

fn login(url: &Uri) -> Option<&str> {
    Some(url.authority()?.as_str().rsplit_once('@')?.0)
}

fn variable(name: &str) -> Option<String> {
    let set = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
    set(name).or_else(|| set(&name.to_lowercase()))
}

fn no_proxy() -> String {
    variable("NO_PROXY").unwrap_or_default()
}

/// Neither kube's matcher nor hyper's agrees with Go's on ports, subdomains and loopback.
fn is_direct(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let (port, address) = (server.port_u16().unwrap_or(443), address(&host));
    let covers = |entry: &str| {
        if let Ok(network) = entry.parse::<IpNet>() {
            return address.is_some_and(|address| network.contains(&address));
        }
        let (name, only_port) = split_port(entry);
        let same_host = match (address, name.strip_prefix("*.").or(name.strip_prefix('.'))) {
            (Some(_), _) => address == self::address(name),
            (None, Some(domain)) => host.ends_with(&format!(".{domain}")),
            (None, None) => host == name || host.ends_with(&format!(".{name}")),
        };
        entry == "*"
            || !name.is_empty()
                && same_host
                && only_port.is_none_or(|only| only.parse() == Ok(port))
    };
    server.scheme() != Some(&Scheme::HTTPS)
        || host == "localhost"
        || address.is_some_and(|address| address.is_loopback())
        || no_proxy.to_lowercase().split(',').map(str::trim).any(covers)
}

fn address(host: &str) -> Option<IpAddr> {
    host.parse().ok().map(|address: IpAddr| address.to_canonical())
}

fn split_port(entry: &str) -> (&str, Option<&str>) {
    let (host, port) = match entry.rsplit_once(':') {
        // The colons of an IPv6 address without brackets are all its own.
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port)),
        _ => (entry, None),
    };
    (host.trim_matches(['[', ']']), port.filter(|port| !port.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_means_what_it_means_to_go() {
        for (server, no_proxy, direct) in [
            ("api.example.com", "", false),
            ("api.example.com", "*", true),
            ("api.example.com", "a, ,b c,*,", true),
            ("api.example.com", " API.Example.com ", true),
            ("api.example.com", "example.com", true),
            ("api.example.com", ".example.com", true),
            ("api.example.com", "*.example.com", true),
            ("example.com", ".example.com,*.example.com", false),
            ("example.com.", ",", false),
            ("badexample.com", "example.com", false),
            ("example.com", "example.com:443", true),
            ("example.com:6443", "example.com:443", false),
            ("10.1.2.3:6443", "10.0.0.0/8", true),
            ("10.1.2.3:6443", "10.1.2.3:6443", true),
            ("10.1.2.3:6443", "10.1.2.3:443,10.2.0.0/16,2.3,.3", false),
            ("[fd00::1]:6443", "fd00::/8", true),
            ("[fd00::1]:6443", "fd00:0::1", true),
            ("[fd00::1]:6443", "[fd00::1]:6443", true),
            ("[fd00::1]:6443", "[fd00::1]:443", false),
            ("localhost:6443", "", true),
            ("127.9.9.9", "", true),
            ("[::1]", "", true),
        ] {
            let url = format!("https://{server}").parse().unwrap();
            assert_eq!(is_direct(&url, no_proxy), direct, "{server} under {no_proxy:?}");
        }
        assert!(is_direct(&Uri::from_static("http://example.com"), ""));
    }

    #[test]
    fn a_proxy_gets_a_scheme_and_a_port() {
        for (url, whole) in [
            ("proxy:3128", "http://proxy:3128/"),
            ("HTTPS://proxy/", "https://proxy:443/"),
            ("socks5://me:p@ss@[fd00::1]", "socks5://me:p%40ss@[fd00::1]:1080/"),
        ] {
            assert_eq!(parse(url).unwrap().to_string(), whole);
        }
    }
}
