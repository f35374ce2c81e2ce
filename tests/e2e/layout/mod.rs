//! The hub's folders import each other in one direction, and its files in no circle.

mod circles;

use std::{fs, path::Path};

use hub_tests::repository;

/// A folder may import only those after it. docs/architecture.md says what each holds.
const FOLDERS: &str = "cli dev console api service periodic ops dispatch ingest parts catalog wakeups sink plugin \
                       platform kafka store telemetry config manifest subscription event tenant net time memory";

/// The first name of each path from the crate's root, with those of `crate::{a, b::c}`.
fn imports(source: &str) -> Vec<String> {
    let name = |text: &str| String::from_iter(text.trim_start().chars().take_while(|c| c.is_alphabetic()));
    let mut names = Vec::new();
    for path in source.split("crate::").skip(1) {
        names.push(name(path));
        let mut depth = 0;
        for (at, character) in path.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (..=0, _) => break,
                (1, '{' | ',') => names.push(name(&path[at + 1..])),
                _ => {}
            }
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

fn banned_imports(path: &Path, banned: &[&str]) -> Vec<String> {
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .flat_map(|entry| banned_imports(&entry.unwrap().path(), banned))
            .collect();
    }
    let found =
        imports(&fs::read_to_string(path).unwrap()).into_iter().filter(|name| banned.contains(&&**name));
    found.map(|name| format!("{} imports {name}", path.display())).collect()
}

#[test]
fn no_folder_imports_one_above_it() {
    assert_eq!(imports("use crate::{a::{b, c}, d};\nlet e = crate::f::g({h, i});"), ["a", "d", "f"]);
    let (root, folders) = (repository().join("hub/src"), Vec::from_iter(FOLDERS.split(' ')));
    for entry in fs::read_dir(&root).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(name == "main.rs" || folders.contains(&&*name), "{name} has no place in FOLDERS");
    }
    let upward =
        folders.iter().enumerate().flat_map(|(at, name)| banned_imports(&root.join(name), &folders[..at]));
    assert_eq!(Vec::from_iter(upward), [] as [String; 0]);
}

/// Whatever went round the services would also go round their checks of the caller's rights.
#[test]
fn the_api_and_the_console_act_only_through_the_services() {
    let behind = ["store", "periodic", "dispatch", "wakeups", "ingest", "parts", "catalog", "sink", "plugin"];
    let faces = ["api", "console"].map(|name| repository().join("hub/src").join(name));
    assert_eq!(faces.map(|face| banned_imports(&face, &behind)).concat(), [] as [String; 0]);
}
