//! A file imports another if a `use` of its own leads there, through any re-exports.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use hub_tests::repository;

/// A path from the crate's root.
type Name = Vec<String>;

/// A `use` at the top level of a file.
struct Use {
    path: Name,
    is_public: bool,
}

/// Every path that `a::{b, c::d}` names.
fn expand(tree: &str) -> Vec<String> {
    let Some((prefix, rest)) = tree.split_once('{') else { return vec![tree.to_owned()] };
    let mut depth = 0;
    let is_between_branches = |character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        depth == 0 && character == ','
    };
    let branches = rest.strip_suffix('}').unwrap().split(is_between_branches).filter(|it| !it.is_empty());
    branches.flat_map(expand).map(|branch| format!("{prefix}{branch}")).collect()
}

fn uses_in(module: &Name, source: &str) -> Vec<Use> {
    let mut uses = Vec::new();
    for (at, _) in source.match_indices("use ") {
        let before = source[..at].rsplit('\n').next().unwrap();
        let is_visibility = before == "pub " || (before.starts_with("pub(") && before.ends_with(") "));
        if !before.is_empty() && !is_visibility {
            continue;
        }
        let tree =
            String::from_iter(source[at + "use ".len()..].split(';').next().unwrap().split_whitespace());
        for written in expand(&tree) {
            let mut path = module.clone();
            for part in written.split("::") {
                match part {
                    "crate" => path.clear(),
                    "super" => _ = path.pop(),
                    "self" => {}
                    name => path.push(name.into()),
                }
            }
            uses.push(Use { path, is_public: !before.is_empty() });
        }
    }
    uses
}

fn read_modules(path: &Path, name: Name, modules: &mut BTreeMap<Name, Vec<Use>>) {
    for entry in fs::read_dir(path).unwrap().map(Result::unwrap) {
        let stem = entry.path().file_stem().unwrap().to_str().unwrap().to_owned();
        let mut module = name.clone();
        module.extend(Some(stem).filter(|stem| stem != "mod" && stem != "main"));
        if entry.path().is_dir() {
            read_modules(&entry.path(), module, modules);
        } else {
            let uses = uses_in(&module, &fs::read_to_string(entry.path()).unwrap());
            modules.insert(module, uses);
        }
    }
}

/// The file that defines a name, or `None` if it is another crate's or comes through a `*`.
fn home(path: &[String], modules: &BTreeMap<Name, Vec<Use>>) -> Option<Name> {
    if modules.contains_key(path) {
        return Some(path.to_vec());
    }
    let (item, module) = path.split_last()?;
    let uses = modules.get(module)?;
    match uses.iter().find(|it| it.path.last() == Some(item) && it.path != path) {
        Some(passed_on) => home(&passed_on.path, modules),
        None => Some(module.to_vec())
            .filter(|_| !uses.iter().any(|it| it.is_public && it.path.contains(&"*".into()))),
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    assert_eq!(expand("a::{b,c::{d,e},}"), ["a::b", "a::c::d", "a::c::e"]);
    let mut modules = BTreeMap::new();
    read_modules(&repository().join("hub/src"), Vec::new(), &mut modules);
    let mut imports = BTreeMap::new();
    for (module, uses) in &modules {
        let homes = uses.iter().filter(|it| !it.is_public).filter_map(|it| home(&it.path, &modules));
        imports.insert(module.clone(), BTreeSet::from_iter(homes.filter(|home| home != module)));
    }
    assert!(imports.values().flatten().count() > 500, "the imports were not found");

    // What is left, once every file that cannot be in a circle is taken away, is in one or between two.
    loop {
        let before = imports.clone();
        let imported = BTreeSet::from_iter(before.values().flatten());
        imports.retain(|module, homes| {
            imported.contains(module) && homes.iter().any(|home| before.contains_key(home))
        });
        if imports.len() == before.len() {
            break;
        }
    }
    assert_eq!(Vec::from_iter(imports.keys().map(|module| module.join("/"))), [] as [String; 0]);
}
