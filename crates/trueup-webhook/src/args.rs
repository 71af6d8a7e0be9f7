use std::path::PathBuf;

use trueup::args::{Address, address};

use crate::{Certificates, Serving};

/// The flags of a [`Serving`], to flatten into an operator's command line. The generated manifests
/// pass them. Needs the `args` feature.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct WebhookArgs {
    /// Where to serve webhooks: `host:port`, `:port` for all addresses, or `0` for off
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9443", value_parser = address)]
    webhook_bind_address: Address,
    /// The Service in front of them [default: OPERATOR-system/OPERATOR-webhook]
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = service)]
    webhook_service: Option<(String, String)>,
    /// Give the Service's name the prefix and suffix that a tool has given another name
    #[arg(long, value_name = "OLD=NEW", value_parser = affixes)]
    webhook_renamed: Option<(String, String)>,
    /// Serve tls.crt and tls.key from this folder [default: make and rotate certificates]
    #[arg(long, value_name = "DIR")]
    webhook_cert_path: Option<PathBuf>,
}

impl WebhookArgs {
    /// These choices, for the operator `name`.
    pub fn serving(self, name: &str) -> Serving {
        let default = Serving::new(name);
        let (namespace, service) =
            self.webhook_service.unwrap_or((default.namespace, default.service));
        let certificates = self.webhook_cert_path.map_or(default.certificates, Certificates::Files);
        let (prefix, suffix) = self.webhook_renamed.unwrap_or_default();
        let (printed, service) = (Some(service.clone()), format!("{prefix}{service}{suffix}"));
        Serving { address: self.webhook_bind_address.0, namespace, service, printed, certificates }
    }
}

fn service(text: &str) -> Result<(String, String), &'static str> {
    let (namespace, name) = text.split_once('/').ok_or("expected NAMESPACE/NAME")?;
    Ok((namespace.into(), name.into()))
}

fn affixes(text: &str) -> Result<(String, String), &'static str> {
    let (old, new) = text.split_once('=').ok_or("expected OLD=NEW")?;
    let (prefix, suffix) = new.rsplit_once(old).unwrap_or_default();
    Ok((prefix.into(), suffix.into()))
}
