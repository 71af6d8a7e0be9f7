//! Names and label values that are valid, and distinct, for any valid root name.
//!
//! What these functions return is stored in clusters, so it never changes between versions.

use kube::Resource;
use sha2::{Digest, Sha256};

use super::fields::Fields;

/// Holds the root's uid on a child that an owner reference can't reach.
pub(crate) const OWNER_LABEL: &str = "trueup.dev/owner";

/// The annotation on the stand-in for an object that a conversion webhook couldn't convert.
pub const UNCONVERTED: &str = "trueup.dev/unconverted";

/// How many characters follow the prefix in a generated name.
pub(crate) const GENERATED: usize = 5;

/// The longest DNS label, which bounds Service names, host names and label values.
const LONGEST: usize = 63;

/// The longest name from which a controller can still make DNS labels by adding a dash and ten
/// characters: a StatefulSet's revision, a CronJob's time, or an indexed Job's index.
const LONGEST_STEM: usize = 52;

/// A name of up to 63 characters for a root's child, such as a Service, a Pod or a ConfigMap. A
/// StatefulSet, a CronJob or a Job needs [`child_name_for`].
///
/// This is `{root}-{suffix}` where that is a short DNS label. Otherwise it is cut and cleaned, and
/// ends in a hash that tells it from the children of other roots.
///
/// ```
/// use trueup::names::child_name;
///
/// assert_eq!(child_name("shop", "registry"), "shop-registry");
/// assert_ne!(child_name("my.shop", "registry"), child_name("my-shop", "registry"));
/// ```
pub fn child_name(root: &str, suffix: &str) -> String {
    name_within(LONGEST, root, suffix)
}

/// A name for a root's child of kind `K`.
///
/// A StatefulSet, a CronJob or a Job gets at most 52 characters, since longer names are made from
/// theirs. For any other kind, and any name that is short enough, this equals [`child_name`].
///
/// ```
/// use k8s_openapi::api::apps::v1::StatefulSet;
/// use trueup::names::child_name_for;
///
/// assert_eq!(child_name_for::<StatefulSet>("shop", "db"), "shop-db");
/// assert_eq!(child_name_for::<StatefulSet>(&"a".repeat(51), "db").len(), 52);
/// ```
pub fn child_name_for<K: Resource<DynamicType = ()>>(root: &str, suffix: &str) -> String {
    match (&*K::group(&()), &*K::kind(&())) {
        ("apps", "StatefulSet") | ("batch", "CronJob" | "Job") => {
            name_within(LONGEST_STEM, root, suffix)
        }
        _ => child_name(root, suffix),
    }
}

/// A label value that stands for a root: its name, or if that is too long, its start and a hash.
pub fn label_value(root: &str) -> String {
    if is_label_value(root) { root.to_owned() } else { child_name(root, "") }
}

/// Ten characters, valid in any name, that stand for `content`.
pub fn hash(content: impl AsRef<[u8]>) -> String {
    // No vowels, so that no hash spells a word.
    const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz0123456789";
    let letter = |byte: &u8| char::from(ALPHABET[usize::from(*byte) % ALPHABET.len()]);
    Sha256::digest(content).iter().take(10).map(letter).collect()
}

/// The start of `stem`, then a hash of `identity`, in at most 63 characters.
pub(crate) fn with_hash(stem: &str, identity: &str) -> String {
    hashed_within(LONGEST, stem, identity)
}

fn name_within(longest: usize, root: &str, suffix: &str) -> String {
    let whole = if suffix.is_empty() { root.to_owned() } else { format!("{root}-{suffix}") };
    let keep = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let mut clean: String = whole.chars().map(keep).collect();
    if !clean.starts_with(|c: char| c.is_ascii_lowercase()) {
        clean.insert(0, 'x');
    }
    let fits = clean == whole && whole.len() <= longest && is_label_value(&whole);
    if fits { whole } else { hashed_within(longest, &clean, &whole) }
}

fn hashed_within(longest: usize, stem: &str, identity: &str) -> String {
    let hash = hash(identity);
    let stem = &stem[..stem.floor_char_boundary(longest - 1 - hash.len())];
    format!("{}-{hash}", stem.trim_end_matches(['-', '.']))
}

/// A name such as the server would make from `generateName`.
pub(crate) fn generate(prefix: &str, random: &mut fastrand::Rng) -> String {
    const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let suffix = (0..GENERATED).map(|_| char::from(ALPHABET[random.usize(..ALPHABET.len())]));
    stem(prefix).chars().chain(suffix).collect()
}

/// As much of a `generateName` as a name has room for.
pub(crate) fn stem(prefix: &str) -> &str {
    &prefix[..prefix.floor_char_boundary(LONGEST - GENERATED)]
}

pub(crate) fn is_label_value(text: &str) -> bool {
    let inner = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    text.is_empty() || (text.len() <= LONGEST && is_word(text, inner))
}

pub(crate) fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(p, name)| (Some(p), name));
    prefix.is_none_or(is_subdomain) && !name.is_empty() && is_label_value(name)
}

pub(crate) fn is_subdomain(text: &str) -> bool {
    let inner = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    text.len() <= 253 && text.split('.').all(|part| is_word(part, inner))
}

fn is_word(text: &str, inner: impl Fn(char) -> bool) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(edge) && text.ends_with(edge) && text.chars().all(inner)
}

/// The field selector that picks the object of this name, whatever characters it has.
pub fn field_selector(name: &str) -> String {
    let mut fields = Fields::default();
    fields.add("metadata.name", true, name);
    fields.to_string()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use k8s_openapi::api::{
        apps::v1::{Deployment, StatefulSet},
        batch::v1::CronJob,
    };

    use super::*;

    #[test]
    fn awkward_roots_get_valid_and_distinct_names() {
        let long = |tail: &str| format!("{}{tail}", "a".repeat(240));
        let dot_at_the_cut = format!("{}.{}", "a".repeat(51), "b".repeat(30));
        let roots =
            ["a.b".into(), "a-b".into(), "7up".into(), long("x"), long("y"), dot_at_the_cut];
        let names: BTreeSet<_> = roots.iter().map(|root| child_name(root, "registry")).collect();
        let values: BTreeSet<_> = roots.iter().map(|root| label_value(root)).collect();
        assert_eq!((names.len(), values.len()), (roots.len(), roots.len()));
        for name in names {
            assert!(name.len() <= 63 && is_subdomain(&name) && !name.contains('.'), "{name}");
            assert!(name.starts_with(char::is_alphabetic), "{name}");
        }
        assert!(values.iter().all(|value| is_label_value(value)));
        assert!(roots.iter().all(|root| is_subdomain(&with_hash(root, "slot"))));
    }

    #[test]
    fn what_is_stored_in_clusters_never_changes() {
        assert_eq!(hash("shop"), "14ccsv2c96");
        assert_eq!(child_name("7up.shop", "db"), "x7up-shop-db-jljpl5njlj");
        assert_eq!(label_value(&"a".repeat(64)), "a".repeat(52) + "-ts4sds3zxd");
    }

    #[test]
    fn only_kinds_that_need_it_get_a_shorter_name_and_that_never_changes_either() {
        let long = "a".repeat(64);
        assert_eq!(child_name_for::<StatefulSet>(&long, ""), "a".repeat(41) + "-ts4sds3zxd");
        assert_eq!(child_name_for::<Deployment>(&long, ""), child_name(&long, ""));
        assert_eq!(child_name_for::<CronJob>(&long[..49], "db"), child_name(&long[..49], "db"));
        assert_eq!(child_name_for::<CronJob>(&long[..50], "db").len(), 52);
    }
}
