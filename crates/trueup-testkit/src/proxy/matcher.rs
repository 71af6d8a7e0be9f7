//! Choosing requests.

use std::{fmt, sync::Arc};

use super::{Request, Verb};

/// Which requests to fault or to count. Each method narrows the choice.
///
/// A resource is named as in RBAC: `pods` is the pod itself, `pods/status` its status, and `pods/*`
/// the pod with all of its subresources.
///
/// ```
/// use trueup_testkit::Match;
///
/// let every_seventh_pod = Match::create("pods").every(7);
/// let second_page = Match::list("pods").continued().first(1);
/// let any_write_to_web = Match::writes().resource("podsets/*").name("web");
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Match {
    tests: Vec<Arc<Test>>,
    turns: Turns,
    description: String,
}

type Test = dyn Fn(&Request) -> bool + Send + Sync;

#[derive(Clone, Copy, Debug, Default)]
enum Turns {
    #[default]
    Always,
    First(usize),
    Nth(usize),
    Every(usize),
}

impl Match {
    /// Every request.
    pub fn any() -> Self {
        Self::default()
    }

    /// Creates, updates, patches and deletes.
    pub fn writes() -> Self {
        Self::any().and("writes", |request| request.verb.is_write())
    }

    /// Gets of one object of `resource`.
    pub fn get(resource: &str) -> Self {
        Self::any().verb(Verb::Get).resource(resource)
    }

    /// Lists of `resource`; each page is one.
    pub fn list(resource: &str) -> Self {
        Self::any().verb(Verb::List).resource(resource)
    }

    /// Watches of `resource`.
    pub fn watch(resource: &str) -> Self {
        Self::any().verb(Verb::Watch).resource(resource)
    }

    /// Creates of `resource`.
    pub fn create(resource: &str) -> Self {
        Self::any().verb(Verb::Create).resource(resource)
    }

    /// Updates of `resource`.
    pub fn update(resource: &str) -> Self {
        Self::any().verb(Verb::Update).resource(resource)
    }

    /// Patches of `resource`.
    pub fn patch(resource: &str) -> Self {
        Self::any().verb(Verb::Patch).resource(resource)
    }

    /// Deletes of `resource`.
    pub fn delete(resource: &str) -> Self {
        Self::any().verb(Verb::Delete).resource(resource)
    }

    /// With this verb.
    pub fn verb(self, verb: Verb) -> Self {
        self.and(&verb.to_string(), move |request| request.verb == verb)
    }

    /// For this resource, such as `pods`, `pods/status` or `pods/*`.
    pub fn resource(self, resource: &str) -> Self {
        let (plural, sub) = resource.split_once('/').unwrap_or((resource, ""));
        let (plural, sub) = (plural.to_owned(), sub.to_owned());
        self.and(resource, move |request| {
            request.resource == plural && (sub == "*" || request.subresource == sub)
        })
    }

    /// In this namespace.
    pub fn namespace(self, namespace: &str) -> Self {
        let wanted = namespace.to_owned();
        self.and(&format!("in {namespace}"), move |request| request.namespace == wanted)
    }

    /// For the object of this name.
    pub fn name(self, name: &str) -> Self {
        let wanted = name.to_owned();
        self.and(&format!("named {name}"), move |request| request.name == wanted)
    }

    /// With a path that contains `part`.
    pub fn path(self, part: &str) -> Self {
        let wanted = part.to_owned();
        self.and(&format!("under {part}"), move |request| request.uri.path().contains(&wanted))
    }

    /// For a page after the first.
    pub fn continued(self) -> Self {
        self.and("continued", |request| {
            request.query("continue").is_some_and(|token| !token.is_empty())
        })
    }

    /// That `test` accepts. It must not call the proxy.
    pub fn when(self, test: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Self {
        self.and("passing a test", test)
    }

    /// Only the first `n` of them.
    pub fn first(self, n: usize) -> Self {
        Self { turns: Turns::First(n), ..self }
    }

    /// Only the `n`th of them, counting from 1.
    pub fn nth(self, n: usize) -> Self {
        Self { turns: Turns::Nth(n), ..self }
    }

    /// Only every `n`th of them.
    pub fn every(self, n: usize) -> Self {
        Self { turns: Turns::Every(n), ..self }
    }

    /// Whether `request` is chosen, given how many have passed the tests before it.
    pub(super) fn chooses(&self, request: &Request, passed: &mut usize) -> bool {
        if !self.tests.iter().all(|test| test(request)) {
            return false;
        }
        *passed += 1;
        match self.turns {
            Turns::Always => true,
            Turns::First(n) => *passed <= n,
            Turns::Nth(n) => *passed == n,
            Turns::Every(n) => passed.is_multiple_of(n),
        }
    }

    pub(super) fn select<'a>(&'a self, log: &'a [Request]) -> impl Iterator<Item = &'a Request> {
        let mut passed = 0;
        log.iter().filter(move |request| self.chooses(request, &mut passed))
    }

    fn and(mut self, words: &str, test: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Self {
        self.description = format!("{}{words}, ", self.description);
        self.tests.push(Arc::new(test));
        self
    }
}

impl fmt::Debug for Match {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Match({}{:?})", self.description, self.turns)
    }
}
