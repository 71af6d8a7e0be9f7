//! Something outside the cluster that a root needs once, as its author describes it.

use std::{any::TypeId, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, to_value};

use crate::Error;

/// Something that is made outside the cluster at most once for each root, and is cleaned up when
/// the root is deleted. Declare it with [`Controller::effect`](crate::Controller::effect), and ask
/// for it with [`Context::once`](crate::Context::once).
///
/// The input and the output are kept in an annotation on the root, so put no secret in them.
pub trait Effect: Send + Sync + 'static {
    /// Tells it from a root's other effects: a valid label value. It is stored, so keep it.
    const NAME: &'static str;

    /// What it is made from. Every retry and the clean-up get the input of the first call.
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

    /// Removes the thing. It may be called again, so one that is gone already is a success.
    fn clean_up(
        &self,
        input: Self::Input,
        output: Self::Output,
    ) -> impl Future<Output = Result<(), Error>> + Send;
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

type Call<'a, T> = BoxFuture<'a, Result<T, Error>>;

/// An [`Effect`] with JSON in place of its types.
pub trait AnyEffect: Send + Sync {
    fn id(&self) -> TypeId;
    fn name(&self) -> &'static str;
    fn remote(&self) -> Remote;
    fn is_output(&self, output: &Value) -> bool;
    fn make<'a>(&'a self, token: &'a str, input: &'a Value) -> Call<'a, Value>;
    fn find<'a>(&'a self, token: &'a str, input: &'a Value) -> Call<'a, Option<Value>>;
    fn clean_up<'a>(&'a self, input: &'a Value, output: &'a Value) -> Call<'a, ()>;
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

    fn clean_up<'a>(&'a self, input: &'a Value, output: &'a Value) -> Call<'a, ()> {
        async move { Effect::clean_up(self, decode(input)?, decode(output)?).await }.boxed()
    }
}

fn decode<T: DeserializeOwned>(value: &Value) -> Result<T, Error> {
    Ok(T::deserialize(value)?)
}
