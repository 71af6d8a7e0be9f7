//! Answering a query of `/why`.

use std::collections::{BTreeSet, HashMap};

use http::StatusCode;
use smol_str::SmolStr;

use crate::{
    Key,
    controller::Controllers,
    hub::Hub,
    pass::Declaration,
    why::{Report, history::Root},
};

pub fn reports(
    controllers: &Controllers,
    query: &str,
) -> Result<Vec<Report>, (StatusCode, String)> {
    let query: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
    let (Some(kind), Some(name)) = (query.get("kind"), query.get("name")) else {
        return Err((StatusCode::BAD_REQUEST, "the query needs a kind and a name".into()));
    };
    if controllers.registry.term.fence.is_standby() {
        return Err((
            StatusCode::SERVICE_UNAVAILABLE,
            "this process is a standby: ask the leader".into(),
        ));
    }
    let (hub, running) = (&controllers.registry.hub, controllers.running());
    let named = Vec::from_iter(running.iter().filter(|declaration| answers_to(declaration, kind)));
    if named.is_empty() {
        let kinds =
            Vec::from_iter(running.iter().map(|declaration| &*declaration.roots().resource.kind));
        let message =
            format!("no controller here reconciles {kind:?}; the kinds are {}", kinds.join(", "));
        return Err((StatusCode::NOT_FOUND, message));
    }
    let wanted = |(cluster, key): (&SmolStr, &Key)| {
        let is_wanted = key.name() == name
            && key.namespace().zip(query.get("namespace")).is_none_or(|(own, asked)| own == asked)
            && query.get("cluster").is_none_or(|asked| asked == cluster.as_str());
        is_wanted.then(|| (cluster.clone(), key.clone()))
    };
    let reports = named.into_iter().flat_map(|declaration| {
        let history = declaration.history.lock();
        let mut roots: BTreeSet<Root> =
            history.keys().filter_map(|(cluster, key)| wanted((cluster, key))).collect();
        drop(history);
        hub.with(|engine| roots.extend(engine.keys_of(declaration.id).filter_map(wanted)));
        roots.into_iter().map(|root| report(hub, declaration, &root))
    });
    Ok(reports.collect())
}

fn report(hub: &Hub, declaration: &Declaration, of: &Root) -> Report {
    let (cluster, key) = of;
    let root = format!("{} {key}", declaration.roots().resource.kind);
    let (mut depends_on, mut absorbed_events) = (BTreeSet::new(), 0);
    if let Some(dependencies) = hub.with(|engine| engine.dependencies(declaration.id, cluster, key))
    {
        absorbed_events = dependencies.absorbed;
        depends_on.insert(format!("{root}: itself"));
        depends_on.extend(dependencies.reads);
    }
    Report {
        controller: declaration.name.clone(),
        root,
        cluster: (!cluster.is_empty()).then(|| cluster.to_string()),
        passes: declaration.history.lock().passes_of(of),
        depends_on: depends_on.into_iter().collect(),
        absorbed_events,
    }
}

/// Whether `kind` is the controller's name, or its root's kind or plural, with or without group.
fn answers_to(declaration: &Declaration, kind: &str) -> bool {
    let resource = &declaration.roots().resource;
    let bare = kind.strip_suffix(&format!(".{}", resource.group)).unwrap_or(kind);
    [&declaration.name, &resource.kind, &resource.plural]
        .iter()
        .any(|name| name.eq_ignore_ascii_case(bare))
}
