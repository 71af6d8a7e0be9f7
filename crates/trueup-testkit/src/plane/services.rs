//! The API server's way to Services, which a cluster with no nodes lacks.
//!
//! The server is told to reach the cluster's network through this proxy, which leads only to loopback.
//! It has a thread of its own, since a control plane outlives the runtime that started it.

use std::{
    collections::HashMap,
    io,
    net::{Ipv4Addr, SocketAddr},
    os::unix::{fs::symlink, net},
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use k8s_openapi::api::core::v1::Service;
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpSocket, TcpStream, UnixListener, UnixStream},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Result, error::During, scratch::Scratch};

/// In the scratch folder, where the server runs.
const SOCKET: &str = "services";

#[derive(Debug)]
pub(super) struct Services {
    routes: Arc<Mutex<Routes>>,
    _stop: DropGuard,
}

#[derive(Debug, Default)]
struct Routes {
    /// Set once the server has an address.
    admin: Option<kube::Config>,
    /// By namespace and name. The first gets the next connection.
    endpoints: HashMap<(String, String), Vec<SocketAddr>>,
    reservations: Vec<TcpSocket>,
}

impl Services {
    pub fn start(scratch: &Scratch) -> Result<Self> {
        let (routes, stop) = (Arc::<Mutex<Routes>>::default(), CancellationToken::new());
        let start = || {
            let listener = listen(scratch.path())?;
            listener.set_nonblocking(true)?;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let serving = stop.clone().run_until_cancelled_owned(serve(listener, routes.clone()));
            std::thread::Builder::new()
                .name("services".into())
                .spawn(move || runtime.block_on(serving))
        };
        start().during("start the proxy for Services")?;
        Ok(Self { routes, _stop: stop.drop_guard() })
    }

    /// The content of the server's `--egress-selector-config-file`.
    pub fn egress() -> String {
        let connection =
            json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": SOCKET}}});
        let selections = json!([{"name": "cluster", "connection": connection}]);
        json!({"apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration", "egressSelections": selections}).to_string()
    }

    pub fn look_up_with(&self, admin: kube::Config) {
        lock(&self.routes).admin = Some(admin);
    }

    pub fn endpoint(&self, namespace: &str, name: &str) -> io::Result<SocketAddr> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let (address, mut routes) = (socket.local_addr()?, lock(&self.routes));
        routes.endpoints.entry((namespace.into(), name.into())).or_default().push(address);
        // Linux gives nobody else a port that is bound, and lets a server listen on it all the same.
        routes.reservations.extend(cfg!(target_os = "linux").then_some(socket));
        Ok(address)
    }
}

fn listen(folder: &Path) -> io::Result<net::UnixListener> {
    match net::UnixListener::bind(folder.join(SOCKET)) {
        // A socket's path has only about a hundred bytes.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
            let link = tempfile::Builder::new().make_in("/tmp", |link| symlink(folder, link))?;
            net::UnixListener::bind(link.path().join(SOCKET))
        }
        bound => bound,
    }
}

async fn serve(listener: net::UnixListener, routes: Arc<Mutex<Routes>>) -> io::Result<()> {
    let listener = UnixListener::from_std(listener)?;
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(tunnel(stream, routes.clone()))),
            Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
        }
    }
}

async fn tunnel(stream: UnixStream, routes: Arc<Mutex<Routes>>) -> io::Result<()> {
    let (mut server, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") && server.read_line(&mut head).await? > 0 {}
    let asked = head.split(' ').nth(1).and_then(|address| address.parse().ok());
    let addresses = match asked {
        Some(asked) => behind(asked, &routes).await.unwrap_or_default(),
        None => Vec::new(),
    };
    // One that refuses is passed over, as a pod that isn't ready would be.
    let Ok(mut endpoint) = TcpStream::connect(&addresses[..]).await else {
        let refusal =
            format!("HTTP/1.1 502 nothing listens behind the Service, at {addresses:?}\r\n\r\n");
        return server.write_all(refusal.as_bytes()).await;
    };
    endpoint.set_nodelay(true)?;
    server.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    tokio::io::copy_bidirectional(&mut server, &mut endpoint).await.map(drop)
}

/// The addresses to try for a Service's cluster IP and port.
async fn behind(asked: SocketAddr, routes: &Mutex<Routes>) -> Option<Vec<SocketAddr>> {
    let client = kube::Client::try_from(lock(routes).admin.clone()?).ok()?;
    let (services, ip) =
        (Api::<Service>::all(client).list(&Default::default()).await.ok()?, asked.ip().to_string());
    let service = services
        .into_iter()
        .find(|service| service.spec.iter().any(|spec| spec.cluster_ip.as_ref() == Some(&ip)))?;
    if let Some(endpoints) =
        lock(routes).endpoints.get_mut(&(service.namespace()?, service.name_any()))
    {
        endpoints.rotate_left(1);
        return Some(endpoints.clone());
    }
    let port =
        service.spec?.ports?.into_iter().find(|port| port.port == i32::from(asked.port()))?;
    let target = serde_json::from_value::<u16>(json!(port.target_port)).ok()?;
    Some(vec![(Ipv4Addr::LOCALHOST, target).into()])
}

fn lock(routes: &Mutex<Routes>) -> MutexGuard<'_, Routes> {
    routes.lock().unwrap_or_else(PoisonError::into_inner)
}
