//! Holds the imports in `src/` to the layers that `docs/architecture.md` states.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use petgraph::algo::tarjan_scc;
use petgraph::graph::DiGraph;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// What the page's table says of one module.
struct Rule {
    layer: u32,
    does_not_import: Vec<String>,
}

fn documented_rules() -> BTreeMap<String, Rule> {
    let page = fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    let names =
        |cell: &str| cell.split('`').skip(1).step_by(2).map(str::to_owned).collect::<Vec<_>>();
    let mut rules = BTreeMap::new();
    for row in page.lines().map(|line| line.split('|').collect::<Vec<_>>()) {
        if let ["", layer, modules, _, forbidden, ""] = row[..]
            && let Ok(layer) = layer.trim().parse()
        {
            for module in names(modules) {
                rules.insert(module, Rule { layer, does_not_import: names(forbidden) });
            }
        }
    }
    rules
}

/// The modules in `folder`, by name. Each is a file or a folder.
fn modules_in(folder: &Path) -> BTreeMap<String, PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.join("mod.rs").exists() || path.extension() == Some("rs".as_ref()))
        .map(|path| (path.file_stem().unwrap().to_str().unwrap().to_owned(), path))
        .filter(|(name, _)| !["mod", "lib", "main", "tests"].contains(&name.as_str()))
        .collect()
}

/// A file's code, without its comments and its unit tests.
fn code_of(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    code.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

/// The code of a module and of all the modules in it.
fn all_code_of(module: &Path) -> String {
    if module.is_file() {
        return code_of(module);
    }
    let children = modules_in(module).into_values().map(|child| all_code_of(&child));
    children.chain([code_of(&module.join("mod.rs"))]).collect()
}

/// The first segment of each path in `code` that starts with `prefix`, braces included.
fn names_after(prefix: &str, code: &str) -> BTreeSet<String> {
    let is_in_name = |letter: char| letter.is_alphanumeric() || letter == '_';
    let first_segment = |path: &str| path.trim().chars().take_while(|it| is_in_name(*it)).collect();
    let prefix = format!("{prefix}::");
    let starts = code.match_indices(&prefix).map(|(start, _)| start);
    starts
        .filter(|start| !code[..*start].ends_with(|letter| is_in_name(letter) || letter == ':'))
        .map(|start| &code[start + prefix.len()..])
        .flat_map(|rest| match rest.strip_prefix('{') {
            Some(list) => list.split('}').next().unwrap().split(',').collect(),
            None => vec![rest],
        })
        .map(first_segment)
        .collect()
}

fn cycles(imports: &BTreeMap<String, BTreeSet<String>>) -> Vec<Vec<&str>> {
    let mut graph = DiGraph::<&str, ()>::new();
    let nodes: BTreeMap<_, _> = imports.keys().map(|name| (name, graph.add_node(name))).collect();
    for (module, used) in imports {
        graph.extend_with_edges(used.iter().map(|name| (nodes[module], nodes[name])));
    }
    let groups = tarjan_scc(&graph).into_iter().filter(|group| group.len() > 1);
    groups.map(|group| group.into_iter().map(|node| graph[node]).collect()).collect()
}

fn top_level_imports() -> BTreeMap<String, BTreeSet<String>> {
    let modules = modules_in(&Path::new(ROOT).join("src")).into_iter();
    modules.map(|(name, path)| (name, names_after("crate", &all_code_of(&path)))).collect()
}

/// The cycles among the modules in `folder`, and in every folder below it.
fn sibling_cycles(folder: &Path) -> Vec<String> {
    let siblings = modules_in(folder);
    // A file can name a sibling's item through the parent, as `super::Item`.
    let parent = code_of(&folder.join("mod.rs"));
    let defines = |sibling: &String, item: &String| {
        sibling == item || names_after(sibling, &parent).contains(item)
    };
    let imports_of = |path: &PathBuf| {
        let file = if path.is_dir() { path.join("mod.rs") } else { path.clone() };
        let items = names_after("super", &code_of(&file));
        let used = siblings.keys().filter(|name| items.iter().any(|item| defines(name, item)));
        used.cloned().collect()
    };
    let imports = siblings.iter().map(|(name, path)| (name.clone(), imports_of(path))).collect();
    let own = cycles(&imports).into_iter().map(|cycle| format!("{}: {cycle:?}", folder.display()));
    let below = siblings.values().filter(|path| path.is_dir()).flat_map(|it| sibling_cycles(it));
    own.chain(below).collect()
}

#[test]
fn every_module_has_a_layer_and_imports_only_what_it_may() {
    let (rules, imports) = (documented_rules(), top_level_imports());
    assert_eq!(rules.keys().collect::<Vec<_>>(), imports.keys().collect::<Vec<_>>());
    assert!(imports["cli"].contains("ops"), "the imports were not found");
    let forbidden: Vec<String> = imports
        .iter()
        .flat_map(|(module, all)| all.iter().map(move |used| (module, used)))
        .filter(|(module, used)| {
            rules[*used].layer < rules[*module].layer
                || rules[*module].does_not_import.contains(used)
        })
        .map(|(module, used)| format!("{module} imports {used}"))
        .collect();
    assert_eq!(forbidden, [""; 0]);
}

#[test]
fn no_modules_import_each_other_in_a_cycle() {
    assert_eq!(cycles(&top_level_imports()), Vec::<Vec<&str>>::new());
    let folders = modules_in(&Path::new(ROOT).join("src")).into_values().filter(|it| it.is_dir());
    assert_eq!(folders.flat_map(|folder| sibling_cycles(&folder)).collect::<Vec<_>>(), [""; 0]);
}
