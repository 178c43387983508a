//! The operations as one catalog, which every door offers under the same names.

use std::rc::Rc;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokio::sync::oneshot;

use super::{Access, Desk, Refusal, ops};
use crate::event::text;

/// Its fields are the parameters, and their comments are both `--help` and a tool's description.
pub trait Operation: Serialize + DeserializeOwned + JsonSchema + 'static {
    const NAME: &str;
    const ACCESS: Access;
    type Output: Serialize;

    /// The caller has [`Self::ACCESS`].
    async fn perform(self, desk: &Desk) -> Result<Self::Output>;
}

pub struct Listing {
    pub name: &'static str,
    pub access: Access,
    /// The JSON schema of its parameters, with its description.
    pub schema: LazyLock<Map<String, Value>>,
    perform: fn(Rc<Desk>, Value) -> LocalBoxFuture<'static, Result<Value>>,
}

impl Listing {
    pub(super) const fn of<O: Operation>() -> Self {
        Self {
            name: O::NAME,
            access: O::ACCESS,
            schema: LazyLock::new(schema_of::<O>),
            perform: |desk, params| {
                async move {
                    let operation: O = serde_json::from_value(params)
                        .with_context(|| format!("the parameters of `{}` are wrong", O::NAME))?;
                    Ok(serde_json::to_value(operation.perform(&desk).await?)?)
                }
                .boxed_local()
            },
        }
    }

    /// A misspelt key would otherwise be ignored, and a value of the wrong type not be named.
    fn check_keys(&self, params: &Value) -> Result<()> {
        let Some(given) = params.as_object() else { bail!("parameters are given by name") };
        let known = &self.schema["properties"];
        for (key, value) in given {
            let Some(property) = known.get(key) else {
                let names = text::list(known.as_object().into_iter().flat_map(Map::keys), 30);
                bail!(
                    "`{}` has no parameter `{}`\nhint: it has {names}",
                    self.name,
                    text::line(key, 100)
                );
            };
            let wanted = match property["type"].as_str() {
                _ if value.is_null() => continue,
                Some("array") if !value.is_array() => "a list",
                Some("object") if !value.is_object() => "an object",
                Some("string") if !value.is_string() => "a string",
                Some("boolean") if !value.is_boolean() => "true or false",
                Some("integer") if !value.is_u64() => "a whole number",
                _ => continue,
            };
            bail!("the parameter `{key}` of `{}` must be {wanted}", self.name);
        }
        Ok(())
    }
}

impl Desk {
    /// For a door that serves one caller.
    pub async fn perform<O: Operation>(&self, operation: O) -> Result<O::Output> {
        self.caller.require(O::ACCESS)?;
        operation.perform(self).await
    }

    /// For a door that serves many. An operation reads files and takes locks, so it gets a thread
    /// of its own. Dropping this future ends it at its next wait.
    pub async fn perform_named(self, name: &str, params: Value) -> Result<Value> {
        let listing =
            ops::CATALOG.iter().find(|listing| listing.name == name).ok_or_else(|| {
                Refusal::NotFound
                    .because(format!("there is no operation `{}`", text::line(name, 100)))
            })?;
        self.caller.require(listing.access)?;
        let params = if params.is_null() { json!({}) } else { params };
        listing.check_keys(&params)?;
        aside(move || (listing.perform)(Rc::new(self), params)).await
    }
}

/// Runs a future on another thread, for as long as this one is polled.
pub async fn aside<T: Send + 'static, F: Future<Output = Result<T>>>(
    work: impl FnOnce() -> F + Send + 'static,
) -> Result<T> {
    let (_wanted, unwanted) = oneshot::channel::<()>();
    let runtime = tokio::runtime::Handle::current();
    let working = move || {
        runtime.block_on(tokio::task::LocalSet::new().run_until(async {
            tokio::select! {
                outcome = work() => outcome,
                _ = unwanted => bail!("nobody waits for the answer"),
            }
        }))
    };
    tokio::task::spawn_blocking(working).await?
}

/// Without what a model would pay for and not need.
fn schema_of<O: JsonSchema>() -> Map<String, Value> {
    let settings =
        schemars::generate::SchemaSettings::draft07().with(|it| it.inline_subschemas = true);
    let schema = settings.into_generator().into_root_schema_for::<O>();
    let mut schema = schema.as_object().cloned().unwrap_or_default();
    schema.retain(|key, _| key != "$schema" && key != "title");
    let properties = schema.entry("properties").or_insert(json!({}));
    for property in properties.as_object_mut().into_iter().flat_map(Map::values_mut) {
        let Some(property) = property.as_object_mut() else { continue };
        property.retain(|key, _| !["default", "format", "minimum"].contains(&key.as_str()));
        if let Some(first) = property.get("type").and_then(|types| types.get(0)).cloned() {
            property["type"] = first;
        }
        if let Some(Value::Array(choices)) = property.get_mut("enum") {
            choices.retain(|choice| !choice.is_null());
        }
    }
    schema
}
