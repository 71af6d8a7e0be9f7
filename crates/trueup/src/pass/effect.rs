//! Something outside the cluster that a root needs once, as its author describes it.

use std::{any::TypeId, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use kube::core::DynamicObject;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, to_value};

use crate::Error;

/// Something that is made outside the cluster at most once for each root, and is cleaned up when
/// the root is deleted. Declare it with [`Controller::effect`](crate::Controller::effect), and ask
/// for it with [`Context::once`](crate::AnyContext::once).
///
/// The input and the output are kept on the root, so put no secret in them.
pub trait Effect: Send + Sync + 'static {
    /// Tells it from a root's other effects: a valid label value. It is stored, so keep it.
    const NAME: &'static str;

    /// What it is made from.
    type Input: Serialize + DeserializeOwned + Send + 'static;

    /// What identifies the thing that was made.
    type Output: Serialize + DeserializeOwned + Send + 'static;

    /// What the other side offers, which decides what follows a call whose outcome is unknown.
    fn remote(&self) -> Remote;

    /// Makes the thing. `token` is 32 hexadecimal digits, the same for every call for one root.
    ///
    /// An [`Error::permanent`] says that this call made nothing, and ends the attempts until the
    /// input changes. After any other error the thing may exist.
    fn make(
        &self,
        token: &str,
        input: Self::Input,
    ) -> impl Future<Output = Result<Self::Output, Error>> + Send;

    /// Looks for what was made with `token`. A [`Remote::Searchable`] needs this, and no other does.
    fn find(
        &self,
        token: &str,
        input: Self::Input,
    ) -> impl Future<Output = Result<Option<Self::Output>, Error>> + Send {
        _ = (token, input);
        let message =
            format!("the effect {} is searchable, so it must implement `find`", Self::NAME);
        std::future::ready(Err(Error::permanent("Failed", message)))
    }

    /// Says whether `output` exists and was made for the root whose reconciler gives this `input`.
    ///
    /// It is asked in each pass of a root that has inherited its record, as in a restore. Anyone who
    /// may edit the root may have written `output`, so put the root's key in the input, tag the thing
    /// with it, and compare that here. Without this method, a person must answer.
    fn check(
        &self,
        input: Self::Input,
        output: Self::Output,
    ) -> impl Future<Output = Result<Presence, Error>> + Send {
        _ = (input, output);
        std::future::ready(Ok(Presence::Unknown))
    }

    /// Brings the thing into line with a changed input, and returns its output. It may be called again.
    ///
    /// An [`Error::permanent`] says that this call changed nothing. Without this method, the root
    /// says that the change wasn't carried out.
    fn update(
        &self,
        input: Self::Input,
        output: Self::Output,
    ) -> impl Future<Output = Result<Self::Output, Error>> + Send {
        _ = (input, output);
        std::future::ready(Err(Error::permanent("Failed", "it can't be changed once it is made")))
    }

    /// Removes the thing. It may be called again, so one that is gone already is a success.
    fn clean_up(
        &self,
        input: Self::Input,
        output: Self::Output,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    /// Decides what becomes of the thing when its root is deleted. `root` is as it is then, so a
    /// field such as "keep my backups" can be set late. The default is to [`clean_up`](Self::clean_up).
    fn on_delete(
        &self,
        root: DynamicObject,
        token: &str,
        input: Self::Input,
        output: Self::Output,
    ) -> impl Future<Output = Result<(), Error>> + Send {
        _ = (root, token);
        self.clean_up(input, output)
    }
}

/// What can be done after a crash, or a call of [`Effect::make`] that lost its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remote {
    /// A second call with the same token returns what the first made. So it is called again.
    HonoursToken,
    /// [`Effect::find`] finds a thing by its token. It is adopted if found, and otherwise made.
    Searchable {
        /// The longest that a call can take to land and to show in a search.
        delay: Duration,
    },
    /// It is never called again. The root's `Reconciled` condition and an Event say how a person
    /// settles the matter.
    Neither,
}

/// What [`Effect::check`] has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// It exists, and is for a root of this name. The root uses it, and doesn't change or remove it.
    Present,
    /// It doesn't exist, or is another root's. A new one is made.
    Gone,
    /// Nobody can tell. The root says so, and isn't `Reconciled`.
    Unknown,
}

type Call<'a, T> = BoxFuture<'a, Result<T, Error>>;

/// An [`Effect`] with JSON in place of its types.
pub trait AnyEffect: Send + Sync {
    fn id(&self) -> TypeId;
    fn name(&self) -> &'static str;
    fn remote(&self) -> Remote;
    fn is_output(&self, output: &Value) -> bool;
    fn make<'a>(&'a self, token: &'a str, input: &'a Value) -> Call<'a, Value>;
    fn find<'a>(&'a self, token: &'a str, input: &'a Value) -> Call<'a, Option<Value>>;
    fn check<'a>(&'a self, input: &'a Value, output: &'a Value) -> Call<'a, Presence>;
    fn update<'a>(&'a self, input: &'a Value, output: &'a Value) -> Call<'a, Value>;
    fn on_delete<'a>(
        &'a self,
        root: Value,
        token: &'a str,
        input: &'a Value,
        output: &'a Value,
    ) -> Call<'a, ()>;
}

impl<E: Effect> AnyEffect for E {
    fn id(&self) -> TypeId {
        TypeId::of::<E>()
    }

    fn name(&self) -> &'static str {
        E::NAME
    }

    fn remote(&self) -> Remote {
        Effect::remote(self)
    }

    fn is_output(&self, output: &Value) -> bool {
        E::Output::deserialize(output).is_ok()
    }

    fn make<'a>(&'a self, token: &'a str, input: &'a Value) -> Call<'a, Value> {
        async move { Ok(to_value(Effect::make(self, token, decode(input)?).await?)?) }.boxed()
    }

    fn find<'a>(&'a self, token: &'a str, input: &'a Value) -> Call<'a, Option<Value>> {
        let find = async move {
            Ok(Effect::find(self, token, decode(input)?).await?.map(to_value).transpose()?)
        };
        find.boxed()
    }

    fn check<'a>(&'a self, input: &'a Value, output: &'a Value) -> Call<'a, Presence> {
        async move { Effect::check(self, decode(input)?, decode(output)?).await }.boxed()
    }

    fn update<'a>(&'a self, input: &'a Value, output: &'a Value) -> Call<'a, Value> {
        async move { Ok(to_value(Effect::update(self, decode(input)?, decode(output)?).await?)?) }
            .boxed()
    }

    fn on_delete<'a>(
        &'a self,
        root: Value,
        token: &'a str,
        input: &'a Value,
        output: &'a Value,
    ) -> Call<'a, ()> {
        async move {
            Effect::on_delete(self, decode(&root)?, token, decode(input)?, decode(output)?).await
        }
        .boxed()
    }
}

fn decode<T: DeserializeOwned>(value: &Value) -> Result<T, Error> {
    Ok(T::deserialize(value)?)
}
