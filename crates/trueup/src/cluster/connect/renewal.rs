//! Keeping credentials current, beneath the client that the runtime holds.
//!
//! A certificate belongs to connections, so a renewal makes a whole new client. Requests and
//! watches that are under way finish on the old one. Nothing is sent again: the caller gets the
//! 401, and its next request has the new credentials.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use http::{Request, Response, StatusCode};
use jiff::{SignedDuration, Timestamp};
use kube::{Client, Config, client::Body, config::AuthInfo};
use secrecy::ExposeSecret;
use tokio::{sync::Mutex, task::spawn_blocking, time::Instant};

use super::{build, plugin, without_credentials};
use crate::{text::describe, types::error::BoxError};

/// How long a token file's content is trusted, as in client-go.
const TOKEN_LIFE: SignedDuration = SignedDuration::from_mins(1);
/// A plugin's credentials are renewed this long before they expire, or a tenth of their life.
const LONGEST_MARGIN: SignedDuration = SignedDuration::from_mins(1);
/// So that credentials which stay refused don't run a plugin for each request.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

/// A client that asks again for whichever of its credentials come from a file or a plugin.
pub fn client(mut source: Config) -> Result<Client, BoxError> {
    let (config, renew_at) = resolve(&mut source)?;
    let (given, client) = (config.auth_info.clone(), build(config)?);
    let AuthInfo { exec, auth_provider, token_file, client_certificate, .. } = &source.auth_info;
    let has_file = token_file.is_some() || client_certificate.is_some();
    if !has_file && exec.is_none() && auth_provider.is_none() {
        return Ok(client);
    }
    let namespace = source.default_namespace.clone();
    let (refused, checked) = (Arc::default(), Instant::now());
    let session =
        Arc::new(Mutex::new(Session { source, given, client, refused, checked, renew_at }));
    Ok(Client::new(tower::service_fn(move |request| send(session.clone(), request)), namespace))
}

/// The token in a token file's content. A file is empty for a moment while it is rewritten.
pub fn token_in(content: &str) -> Option<&str> {
    Some(content.trim_start_matches('\u{feff}').trim()).filter(|token| !token.is_empty())
}

struct Session {
    /// Says where the credentials come from.
    source: Config,
    /// The credentials that `client` has.
    given: AuthInfo,
    client: Client,
    /// Whether the server has answered `client` with 401.
    refused: Arc<AtomicBool>,
    checked: Instant,
    renew_at: Option<Timestamp>,
}

async fn send(
    session: Arc<Mutex<Session>>,
    request: Request<Body>,
) -> Result<Response<Body>, BoxError> {
    let mut session = session.lock_owned().await;
    if session.is_due() {
        // The thread holds the lock, so one plugin runs at a time even if this caller gives up.
        let renew = move || {
            if let Err(error) = session.renew() {
                tracing::warn!(error = describe(&*error), "cannot renew the credentials");
            }
            session.checked = Instant::now();
            session
        };
        session = spawn_blocking(renew).await?;
    }
    let (client, refused) = (session.client.clone(), session.refused.clone());
    drop(session);
    let response = client.send(request).await.map_err(without_credentials)?;
    if response.status() == StatusCode::UNAUTHORIZED {
        refused.store(true, Ordering::Relaxed);
    }
    Ok(response)
}

impl Session {
    fn is_due(&self) -> bool {
        let is_old = self.renew_at.is_some_and(|time| time <= Timestamp::now());
        (is_old || self.refused.load(Ordering::Relaxed)) && self.checked.elapsed() >= SHORTEST_PAUSE
    }

    /// After a failure the old client stays, since the server may still accept it.
    fn renew(&mut self) -> Result<(), BoxError> {
        let (config, renew_at) = resolve(&mut self.source)?;
        // kube reads a certificate's files itself, so a refusal is all that tells of a new one.
        if self.refused.load(Ordering::Relaxed)
            || identity(&config.auth_info) != identity(&self.given)
        {
            (self.given, self.client) = (config.auth_info.clone(), build(config)?);
            self.refused = Arc::default();
        }
        self.renew_at = renew_at;
        Ok(())
    }
}

fn identity(user: &AuthInfo) -> [Option<&str>; 2] {
    [user.token.as_ref().map(ExposeSecret::expose_secret), user.client_certificate_data.as_deref()]
}

/// `source` with its token file read or its plugin run, and when to do that again. It blocks.
fn resolve(source: &mut Config) -> Result<(Config, Option<Timestamp>), BoxError> {
    read_token(&mut source.auth_info)?;
    let mut config = source.clone();
    let user = &mut config.auth_info;
    let has_password = user.username.is_some() && user.password.is_some();
    let is_known = user.token.is_some() || has_password || user.auth_provider.is_some();
    let renew_at = match (user.token_file.take(), user.exec.take()) {
        (Some(_), _) => Some(Timestamp::now() + TOKEN_LIFE),
        (None, Some(exec)) if !is_known => plugin::run(&exec, user)?.map(|end| {
            let life = end.duration_since(Timestamp::now());
            end - (life / 10).clamp(SignedDuration::ZERO, LONGEST_MARGIN)
        }),
        (None, _) => None,
    };
    Ok((config, renew_at))
}

/// A token file wins over `token`, which serves while the file can't be read. So does the token
/// that was last read, as some programs remove the file once they have started.
fn read_token(user: &mut AuthInfo) -> Result<(), BoxError> {
    let Some(file) = &user.token_file else { return Ok(()) };
    match fs::read_to_string(file).as_deref().map(token_in) {
        Ok(Some(token)) => user.token = Some(token.into()),
        _ if user.token.is_some() => {}
        Ok(None) => return Err(format!("the token file {file} is empty").into()),
        Err(error) => return Err(format!("cannot read the token file {file}: {error}").into()),
    }
    Ok(())
}
