//! The source's imports form no circle, so that any file can be understood before those that use it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

/// Each module's text without its tests, by its path such as `crate::worker::life`.
fn read_modules(directory: &Path, path: &str, modules: &mut BTreeMap<String, String>) {
    for entry in directory.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = entry.file_stem().unwrap().to_str().unwrap();
        let module = if ["mod", "lib"].contains(&name) { path.into() } else { format!("{path}::{name}") };
        if entry.is_dir() {
            read_modules(&entry, &module, modules);
        } else if entry.extension().is_some_and(|extension| extension == "rs") {
            let text = std::fs::read_to_string(&entry).unwrap();
            modules.insert(module, text.split("mod tests {").next().unwrap().into());
        }
    }
}

/// The paths that a module's `use` lines name, from `crate` on.
fn imports(module: &str, text: &str) -> Vec<String> {
    let (mut paths, parent) = (Vec::new(), module.rsplit_once("::").map_or("", |(parent, _)| parent));
    for tree in text.split("\nuse ").skip(1).chain(text.split("\npub use ").skip(1)) {
        let tree = tree
            .split(';')
            .next()
            .unwrap()
            .replace("super::", &format!("{parent}::"))
            .replace("self::", &format!("{module}::"));
        let mut prefixes = vec![String::new()];
        for part in format!("{tree},").split_inclusive(['{', '}', ',']) {
            let path = prefixes.last().unwrap().clone() + part[..part.len() - 1].trim();
            if part.ends_with('{') {
                prefixes.push(path);
                continue;
            }
            paths.extend(Some(path).filter(|path| !path.ends_with(':')));
            prefixes.pop_if(|_| part.ends_with('}'));
        }
    }
    paths
}

#[test]
fn no_files_import_each_other() {
    let mut modules = BTreeMap::new();
    read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), "crate", &mut modules);
    let file_of = |path: String| {
        modules
            .keys()
            .filter(|module| format!("{path}::").starts_with(&format!("{module}::")))
            .max_by_key(|module| module.len())
    };
    let mut left: BTreeMap<_, BTreeSet<_>> = modules
        .iter()
        .map(|(module, text)| (module, imports(module, text).into_iter().filter_map(file_of).collect()))
        .collect();
    assert!(left[&"crate::worker::life".to_owned()].contains(&"crate::worker::intake".to_owned()));
    // What imports nothing that is left, or is imported by nothing that is left, is in no circle.
    while let Some(&outer) = left.keys().find(|module| {
        !left[*module].iter().any(|other| left.contains_key(other))
            || !left.values().any(|imported| imported.contains(*module))
    }) {
        left.remove(outer);
    }
    assert_eq!(left.into_keys().collect::<Vec<_>>(), [""; 0]);
}
