//! etcd and kube-apiserver.

use std::{
    fs, io,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use super::{
    credentials::{Credentials, random},
    services::Services,
};
use crate::{Access, Error, Process, Result, assets::Assets, error::During, scratch::Scratch};

/// etcd listens on Unix sockets in the scratch folder: they can't clash, and other users can't reach
/// them. It wants their names to look like `host:port`.
pub(super) const ETCD_CLIENTS: &str = "etcd-client:0";
const ETCD_PEERS: &str = "etcd-peer:0";
const ETCD_DATA: &str = "etcd";

#[derive(Debug)]
pub(super) struct Servers {
    api_server: Process,
    etcd: Process,
    api_server_command: Command,
    assets: Assets,
    pub admin: Access,
    pub services: Arc<Services>,
}

impl Servers {
    pub async fn start(assets: &Assets, flags: &[String]) -> Result<Self> {
        let scratch = Arc::new(Scratch::new()?);
        let credentials = Arc::new(Credentials::generate().during("generate keys")?);
        let etcd = start_etcd(assets, &scratch).await?;
        let (services, mut clashes) = (Arc::new(Services::start(&scratch)?), 0);
        loop {
            let address = free_address().during("find a free port")?;
            let admin = Access::admin(address, credentials.clone(), scratch.clone())?;
            services.look_up_with(admin.config());
            let mut command = api_server_command(assets, &admin)?;
            command.args(flags);
            match start_api_server(&command, &admin).await {
                // Another program took the port between our look and the server's bind.
                Err(Error::Exited { output, .. })
                    if output.contains("address already in use") && clashes < 5 =>
                {
                    clashes += 1;
                }
                started => {
                    let assets = assets.clone();
                    return Ok(Self {
                        api_server: started?,
                        etcd,
                        api_server_command: command,
                        assets,
                        admin,
                        services,
                    });
                }
            }
        }
    }

    pub async fn restart_api_server(&mut self) -> Result<()> {
        self.api_server.kill();
        self.api_server = start_api_server(&self.api_server_command, &self.admin).await?;
        Ok(())
    }

    /// The files of a frozen etcd are what a crash would leave, which it knows how to start from.
    pub fn snapshot(&mut self, to: &Path) -> Result<()> {
        self.etcd.freeze();
        let copied = copy_dir(&self.data_dir(), to);
        self.etcd.thaw();
        copied.during("copy etcd's data")
    }

    pub async fn restore(&mut self, from: &Path) -> Result<()> {
        self.api_server.kill();
        self.etcd.kill();
        let data = self.data_dir();
        fs::remove_dir_all(&data)
            .and_then(|()| copy_dir(from, &data))
            .during("replace etcd's data")?;
        self.etcd = start_etcd(&self.assets, &self.admin.scratch).await?;
        self.restart_api_server().await
    }

    fn data_dir(&self) -> PathBuf {
        self.admin.scratch.path().join(ETCD_DATA)
    }
}

async fn start_etcd(assets: &Assets, scratch: &Arc<Scratch>) -> Result<Process> {
    let socket = scratch.path().join(ETCD_CLIENTS);
    let _ = fs::remove_file(&socket);
    let mut command = Command::new(assets.program("etcd")?);
    command.current_dir(scratch.path()).args([
        format!("--data-dir={ETCD_DATA}"),
        format!("--listen-client-urls=unix://{ETCD_CLIENTS}"),
        format!("--advertise-client-urls=unix://{ETCD_CLIENTS}"),
        format!("--listen-peer-urls=unix://{ETCD_PEERS}"),
    ]);
    command.args([
        "--unsafe-no-fsync",
        "--enable-grpc-gateway=false",
        "--quota-backend-bytes=8589934592",
    ]);
    // A lone member still waits out an election before it serves.
    command.args(["--heartbeat-interval=20", "--election-timeout=100"]);
    // etcd reads these as flags, and refuses to start when one repeats a flag of ours.
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"ETCD_"))
    {
        command.env_remove(name);
    }
    let mut etcd = Process::spawn_in(scratch.clone(), &command)?;
    etcd.until("to listen", || async { socket.exists() }).await?;
    Ok(etcd)
}

fn api_server_command(assets: &Assets, admin: &Access) -> Result<Command> {
    let Access { scratch, credentials, .. } = admin;
    let mut command = Command::new(assets.program("kube-apiserver")?);
    for (flag, content) in [
        ("tls-cert-file", credentials.serving.pem()),
        ("tls-private-key-file", credentials.serving_key.serialize_pem()),
        ("service-account-key-file", credentials.service_account_key.public_key_pem()),
        ("service-account-signing-key-file", credentials.service_account_key.serialize_pem()),
        ("egress-selector-config-file", Services::egress()),
        ("token-auth-file", format!("{},admin,admin,system:masters\n", credentials.admin_token)),
    ] {
        command.arg(format!("--{flag}")).arg(scratch.write(flag, &content)?);
    }
    command.current_dir(scratch.path()).args([
        &format!("--etcd-servers=unix://{ETCD_CLIENTS}"),
        &format!("--secure-port={}", admin.address.port()),
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-cluster-ip-range=10.96.0.0/16",
        // These wait for controllers that don't run here: for a default account, and to untaint a node.
        "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
    ]);
    if assets.pinned {
        // It needs a newer etcd, and logs an error every minute for each resource without one.
        command.arg("--feature-gates=SizeBasedListCostEstimate=false");
    }
    Ok(command)
}

async fn start_api_server(command: &Command, admin: &Access) -> Result<Process> {
    let mut server = Process::spawn_in(admin.scratch.clone(), command)?;
    let client = admin.client();
    for path in ["/readyz", "/api/v1/namespaces/default"] {
        let answers = || async {
            let request =
                http::Request::get(path).body(Vec::new()).expect("a constant path is valid");
            // kube logs an error for every connection that is refused.
            tokio::net::TcpStream::connect(admin.address).await.is_ok()
                && client
                    .send(request.map(Into::into))
                    .await
                    .is_ok_and(|reply| reply.status().is_success())
        };
        server.until("to be ready", answers).await?;
    }
    Ok(server)
}

/// A port below those that the system hands to outgoing connections, so that none of them takes it
/// while the server restarts.
pub(crate) fn free_address() -> io::Result<SocketAddr> {
    let mut attempts = 0;
    loop {
        let port = 20_000 + (random()? % 12_000) as u16;
        match TcpListener::bind((Ipv4Addr::LOCALHOST, port)) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && attempts < 100 => {
                attempts += 1
            }
            bound => return bound?.local_addr(),
        }
    }
}

fn copy_dir(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if entry.file_type()?.is_dir() {
            copy_dir(&from, &to)?;
        } else if from.extension().is_none_or(|extension| extension != "tmp") {
            fs::copy(from, to)?;
        }
    }
    Ok(())
}
