//! trueup-kube: that it agrees with kube-runtime, what it adds, and the path from one to the other.

mod gains;
mod moving;

/// The same scenarios, with the same expected values, on each runtime.
macro_rules! on {
    ($name:ident, $($setup:item)*) => {
        mod $name {
            $($setup)*
            include!("scenarios.rs");
        }
    };
}

on! {
    on_kube_runtime,
    use kube::runtime;

    fn connect(rig: &Rig) -> (Client, impl Sized) {
        (rig.proxy.client(), Some(()))
    }

    fn for_stream(_: &Client, roots: impl Stream<Item = watcher::Result<Root>> + Send + 'static, store: Store<Root>) -> Controller<Root> {
        Controller::for_stream(roots, store)
    }

    fn for_shared_stream(_: &Client, roots: impl Stream<Item = Arc<Root>> + Send + 'static, store: Store<Root>) -> Controller<Root> {
        Controller::for_shared_stream(roots, store)
    }
}

on! {
    on_trueup,
    use trueup_kube as runtime;
    use super::connect;

    fn for_stream(client: &Client, roots: impl Stream<Item = watcher::Result<Root>> + Send + 'static, store: Store<Root>) -> Controller<Root> {
        Controller::for_stream(client, roots, store)
    }

    fn for_shared_stream(client: &Client, roots: impl Stream<Item = Arc<Root>> + Send + 'static, store: Store<Root>) -> Controller<Root> {
        Controller::for_shared_stream(client, roots, store)
    }
}

use trueup_tests::{Operator, Rig};

fn connect(rig: &Rig) -> (kube::Client, Operator) {
    connect_with(rig.proxy.config(), rig.settings())
}

fn connect_with(config: kube::Config, settings: trueup::Settings) -> (kube::Client, Operator) {
    let mut client = None;
    let operator = Operator::build(config, settings, |manager| {
        client = Some(manager.client());
        manager
    });
    (client.unwrap(), operator)
}
