//! Imports point one way: in each folder here, a module may use only those listed before it.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    path::{Path, PathBuf},
};

use proc_macro2::{TokenStream, TokenTree};
use syn::{Attribute, Item, UseTree, visit::Visit};

#[test]
fn runtime() {
    check(
        "crates/trueup/src",
        "types object engine why hub cluster sync pass children controller observe manager guest internals",
    );
}

#[test]
fn race() {
    let check = |folder, order| check(&format!("crates/trueup-testkit/src/race/{folder}"), order);
    check(
        "",
        "ignore injection scenario webhooks operator stored schedule \
         recording effects judge plan run report search builder rehearsal",
    );
    check("judge", "census rewrites gap baseline story");
    check("run", "inventory cluster built_ins observer state settle inject rewind upheave play");
    check("report", "finding timeline outcome html junit");
}

#[test]
fn simulator() {
    let check = |folder, order| check(&format!("crates/trueup-sim/src/{folder}"), order);
    check("", "json model stand_ins network declare run search pass sim internals");
    check(
        "model",
        "refusal call cel handlers schema kinds quantity defaults decode store state webhooks select list watch ownership \
         strategic validate write binding delete scale route",
    );
    check(
        "run",
        "panics blocking clock plan record rest rights stage losses deeds conduct striking directing outside \
 in_order operator upheaval driver",
    );
    check("search", "verdict shrink failure seeds");
}

#[test]
fn webhooks() {
    let check = |folder, order| check(&format!("crates/trueup-webhook/src/{folder}"), order);
    check(
        "",
        "error decode stores serving args admission conversion webhooks certificates server run manifests migrate round_trips direct",
    );
    check("admission", "align patch review verdict wire hook handler scale");
    check("certificates", "current identity state targets wake keeper files");
    check("server", "body metrics reviews routes connection");
}

#[test]
fn bench() {
    check("bench/src", "contender options results fleet replay running workloads report");
    check("bench/src/fleet", "encoded template");
    check("bench/src/replay", "wire query discovery lease pods sets");
    check("bench/src/report", "table plot");
    check(
        "bench/src/workloads",
        "rounds sets percentile ordinary secrets counting walking cold_start replicas faults roots scaling admission shards standby",
    );
}

#[test]
fn each_way_of_pointing_back_is_found() {
    let faults_in = |low: &str, order| {
        let scratch = tempfile::tempdir().unwrap();
        let src = scratch.path().join("src");
        fs::create_dir_all(src.join("low")).unwrap();
        let root = "mod low; mod high; #[cfg(test)] mod tests; struct Own; pub use kube;
                    pub use crate::high::Error; use high::Thing as Other;";
        for (file, text) in [
            ("lib.rs", root),
            ("high.rs", "use crate::low::inner;"),
            ("low/mod.rs", "pub mod inner;"),
            ("low/inner.rs", low),
        ] {
            fs::write(src.join(file), text).unwrap();
        }
        faults(&src, order)
    };
    for wrong in [
        "use crate::high::Thing;",
        "use crate::{high::{self, *}, kube};",
        "use super::super::high as up;",
        "use crate::Error;",
        "fn f() -> crate::Other {}",
        "fn f() { println!(\"{}\", [crate::high::NAME]) }",
        "#[cfg(not(test))] use crate::high;",
    ] {
        assert_eq!(faults_in(wrong, "low high"), ["low::inner imports high"], "{wrong}");
    }
    let nested = "mod deep { use super::super::super::high; }";
    assert_eq!(faults_in(nested, "low high"), ["low::inner::deep imports high"]);
    assert_eq!(faults_in("use crate::Own;", "low high"), ["low::inner imports the root's Own"]);
    assert_eq!(faults_in("use crate::*;", "low high"), ["low::inner imports the root's *"]);
    assert_eq!(faults_in("", "high low"), ["high imports low"]);
    assert_eq!(faults_in("", "low gone"), ["gone is no module", "high isn't listed"]);
    let right = "use crate::kube; use super::high; pub(in crate::low) struct S;
                 #[cfg(test)] mod tests { use crate::high; }
                 impl S { #[cfg(test)] fn f(_: crate::Error) {} }";
    assert_eq!(faults_in(right, "low high"), [""; 0]);
}

/// `folder` starts at the workspace. `order` names each of its modules, with spaces between.
#[track_caller]
fn check(folder: &str, order: &str) {
    let faults = faults(&Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder), order);
    assert!(faults.is_empty(), "in {folder}, whose order is `{order}`:\n{}", faults.join("\n"));
}

/// A name that the folder's root file imports counts as the module that it comes from. The root
/// itself comes after every module, so none may use what it defines.
fn faults(folder: &Path, order: &str) -> Vec<String> {
    let order = Vec::from_iter(order.split_whitespace());
    let rank = |name: &str| order.iter().position(|listed| *listed == name);
    let sources = Sources::read(folder);
    let Sources { root, children, aliases, .. } = &sources;

    let mut faults = BTreeSet::new();
    let unlisted = children.iter().filter(|child| rank(child).is_none());
    faults.extend(unlisted.map(|child| format!("{child} isn't listed")));
    let absent = order.iter().filter(|name| !children.contains(**name));
    faults.extend(absent.map(|name| format!("{name} is no module")));

    for (module, path) in &sources.imports {
        let (Some(from), Some(mut name)) = (sources.inside(module), sources.inside(path)) else {
            continue;
        };
        if let Some(origin) = aliases.get(name).filter(|_| !children.contains(name)) {
            // `use high::Thing` is short for `use self::high::Thing`.
            let bare = origin.first().filter(|first| children.contains(*first));
            let Some(child) = bare.or(sources.inside(origin)) else { continue };
            name = child;
        }
        let importer = module[root.len()..].join("::");
        if !children.contains(name) {
            faults.insert(format!("{importer} imports the root's {name}"));
        } else if rank(from).zip(rank(name)).is_some_and(|(from, to)| from < to) {
            faults.insert(format!("{importer} imports {name}"));
        }
    }
    faults.into_iter().collect()
}

type Segments = Vec<String>;

/// The paths in a folder's modules, outside `#[cfg(test)]`.
#[derive(Default)]
struct Sources {
    /// The folder's own module, from `crate` on.
    root: Segments,
    children: BTreeSet<String>,
    /// Where each name that the root imports comes from.
    aliases: HashMap<String, Segments>,
    /// Each path, after the module in which it stands.
    imports: Vec<(Segments, Segments)>,
    /// The module being read, and the folder of its children.
    module: Segments,
    folder: PathBuf,
}

impl Sources {
    fn read(folder: &Path) -> Self {
        let names = folder.iter().rev().map(|name| name.to_string_lossy().into_owned());
        let mut root = Vec::from_iter(names.take_while(|name| name != "src"));
        root.push("crate".into());
        root.reverse();
        let mut sources =
            Self { module: root.clone(), root, folder: folder.into(), ..Self::default() };
        sources.read_module();
        sources
    }

    fn read_module(&mut self) {
        let within = ["lib.rs", "main.rs", "mod.rs"].map(|name| self.folder.join(name));
        let mut files = [self.folder.with_extension("rs")].into_iter().chain(within);
        let file = files.find(|file| file.is_file());
        let file = file.unwrap_or_else(|| panic!("{} has no source", self.folder.display()));
        let parsed = syn::parse_file(&fs::read_to_string(&file).unwrap());
        self.visit_file(&parsed.unwrap_or_else(|error| panic!("{}: {error}", file.display())));
    }

    /// The name in the root that `path` goes through, if any.
    fn inside<'a>(&self, path: &'a [String]) -> Option<&'a String> {
        path.strip_prefix(&self.root[..])?.first()
    }

    /// Returns the path, with a leading `self` or `super` spelled out.
    fn add(&mut self, path: &[String]) -> Segments {
        let relative = path.first().is_some_and(|first| first == "self" || first == "super");
        let mut full = if relative { self.module.clone() } else { Vec::new() };
        for segment in path {
            match &**segment {
                "self" => {}
                "super" => drop(full.pop()),
                _ => full.push(segment.clone()),
            }
        }
        self.imports.push((self.module.clone(), full.clone()));
        full
    }

    fn add_use(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |name: String| [prefix, &[name]].concat();
        let (name, alias) = match tree {
            UseTree::Path(path) => return self.add_use(&with(path.ident.to_string()), &path.tree),
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(prefix, tree));
            }
            UseTree::Glob(_) => return drop(self.add(&with("*".into()))),
            UseTree::Name(leaf) => (&leaf.ident, &leaf.ident),
            UseTree::Rename(leaf) => (&leaf.ident, &leaf.rename),
        };
        let origin = self.add(&with(name.to_string()));
        if self.module == self.root {
            self.aliases.insert(alias.to_string(), origin);
        }
    }

    /// A macro's arguments have no grammar, so any run of `a::b` is taken for a path.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Segments::new(), 0);
        for token in tokens {
            if matches!(&token, TokenTree::Punct(punct) if punct.as_char() == ':') {
                colons += 1;
                continue;
            }
            if std::mem::take(&mut colons) != 2 {
                self.add(&std::mem::take(&mut path));
            }
            match token {
                TokenTree::Ident(name) => path.push(name.to_string()),
                TokenTree::Group(group) => self.add_tokens(group.stream()),
                _ => {}
            }
        }
        self.add(&path);
    }
}

impl Visit<'_> for Sources {
    fn visit_item(&mut self, item: &Item) {
        let attributes = match item {
            Item::Const(item) => &item.attrs[..],
            Item::Enum(item) => &item.attrs,
            Item::Fn(item) => &item.attrs,
            Item::Impl(item) => &item.attrs,
            Item::Macro(item) => &item.attrs,
            Item::Mod(item) => &item.attrs,
            Item::Static(item) => &item.attrs,
            Item::Struct(item) => &item.attrs,
            Item::Trait(item) => &item.attrs,
            Item::Type(item) => &item.attrs,
            Item::Use(item) => &item.attrs,
            _ => &[],
        };
        if !is_for_tests(attributes) {
            syn::visit::visit_item(self, item);
        }
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        if !is_for_tests(&method.attrs) {
            syn::visit::visit_impl_item_fn(self, method);
        }
    }

    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        let name = module.ident.to_string();
        if self.module == self.root {
            self.children.insert(name.clone());
        }
        self.folder.push(&name);
        self.module.push(name);
        match &module.content {
            Some((_, items)) => items.iter().for_each(|item| self.visit_item(item)),
            None => self.read_module(),
        }
        self.module.pop();
        self.folder.pop();
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add(&Vec::from_iter(path.segments.iter().map(|segment| segment.ident.to_string())));
        syn::visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_tokens(call.tokens.clone());
    }

    /// `pub(in crate::race)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        attribute.path().is_ident("cfg")
            && attribute.parse_args::<syn::Ident>().is_ok_and(|condition| condition == "test")
    })
}
