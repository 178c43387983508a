//! Reads and writes `manifest.yaml`, which says what a mailroom is for and who its members are. It accepts the layouts
//! of other tools. `ops` and the `dispatcher` call it.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use yaml_rust2::{Yaml, YamlEmitter, YamlLoader};

use super::{MailDir, MailLock};
use crate::config::ConfigFile;
use crate::store::replace_file;

/// The keys under which tools list the members.
const MEMBER_LIST_KEYS: [&str; 3] = ["members", "agents", "participants"];
/// The keys that may hold the name of a member that is written as a table.
const MEMBER_NAME_KEYS: [&str; 5] = ["id", "name", "agent", "member", "role"];

#[derive(Default)]
pub struct MailManifest {
    pub task_id: String,
    pub name: String,
    pub members: Vec<String>,
}

impl MailDir {
    pub fn manifest_file(&self) -> PathBuf {
        self.dir.join("manifest.yaml")
    }

    pub fn manifest(&self) -> Result<MailManifest> {
        let top = self.load()?;
        let first = |keys: &[&str]| keys.iter().find_map(|key| scalar(&top[*key]));
        let members = match &top[list_key(&top)] {
            Yaml::Array(members) => members.iter().filter_map(name_of).collect(),
            Yaml::Hash(members) => members.keys().filter_map(scalar).collect(),
            Yaml::String(names) => names.split(',').map(|name| name.trim().into()).collect(),
            _ => bail!("{} has no list of `members`", self.manifest_file().display()),
        };
        let task_id = first(&["task_id", "id"]);
        let name = first(&["name", "task_name", "title"]);
        Ok(MailManifest {
            task_id: task_id.unwrap_or_default(),
            name: name.unwrap_or_default(),
            members,
        })
    }

    pub fn write_manifest(&self, manifest: &MailManifest, _: &MailLock) -> io::Result<()> {
        // A JSON string is also a YAML string, whatever it holds.
        let id = json!(manifest.task_id);
        let name = json!(manifest.name);
        let mut yaml = format!("version: 1\ntask_id: {id}\nname: {name}\nmembers:\n");
        yaml.extend(manifest.members.iter().map(|member| format!("  - {}\n", json!(member))));
        replace_file(&self.manifest_file(), yaml.as_bytes())
    }

    /// Sets the name and adds members. Every field that another tool has written is kept.
    pub fn amend_manifest(&self, name: Option<&str>, joining: &[&str], _: &MailLock) -> Result<()> {
        let mut top = self.load()?;
        let text = |text: &str| Yaml::String(text.into());
        let key = list_key(&top);
        let mut members = match top[key].clone() {
            Yaml::String(_) => {
                Yaml::Array(self.manifest()?.members.iter().map(|it| text(it)).collect())
            }
            members => members,
        };
        match &mut members {
            Yaml::Hash(members) => members.extend(joining.iter().map(|it| (text(it), Yaml::Null))),
            Yaml::Array(members) => {
                let first = members.first().cloned().unwrap_or(Yaml::Null);
                let field = MEMBER_NAME_KEYS.iter().find(|field| scalar(&first[**field]).is_some());
                members.extend(joining.iter().map(|name| match field {
                    Some(field) => Yaml::Hash([(text(field), text(name))].into_iter().collect()),
                    None => text(name),
                }));
            }
            _ => bail!("{} has no list of `members`", self.manifest_file().display()),
        }
        if let Yaml::Hash(top) = &mut top {
            top.replace(text(key), members);
            name.map(|name| top.replace(text("name"), text(name)));
        }
        let mut yaml = String::new();
        YamlEmitter::new(&mut yaml).dump(&top)?;
        let yaml = format!("{}\n", yaml.trim_start_matches("---\n"));
        Ok(replace_file(&self.manifest_file(), yaml.as_bytes())?)
    }

    fn load(&self) -> Result<Yaml> {
        let file = self.manifest_file();
        let documents = YamlLoader::load_from_str(&ConfigFile::read(&file)?.text);
        let documents =
            documents.with_context(|| format!("{} is not valid YAML", file.display()))?;
        let top = documents.into_iter().next().unwrap_or(Yaml::Null);
        ensure!(top.is_hash(), "{} has no list of `members`", file.display());
        Ok(top)
    }
}

fn list_key(top: &Yaml) -> &'static str {
    MEMBER_LIST_KEYS.into_iter().find(|key| !top[*key].is_badvalue()).unwrap_or(MEMBER_LIST_KEYS[0])
}

fn name_of(member: &Yaml) -> Option<String> {
    let only_key = || scalar(member.as_hash().filter(|table| table.len() == 1)?.keys().next()?);
    scalar(member)
        .or_else(|| MEMBER_NAME_KEYS.iter().find_map(|key| scalar(&member[*key])))
        .or_else(only_key)
}

fn scalar(value: &Yaml) -> Option<String> {
    match value {
        Yaml::String(text) | Yaml::Real(text) => Some(text.clone()),
        Yaml::Integer(number) => Some(number.to_string()),
        Yaml::Boolean(flag) => Some(flag.to_string()),
        _ => None,
    }
}
