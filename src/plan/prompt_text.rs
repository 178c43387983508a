//! The text of a task's prompt. That of an item is filled in each time it is read, so that a group of many items
//! holds its prompt only once.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::template::{TemplateValues, count_placeholders};

/// It is stored, hashed and shown as its whole text.
#[derive(Clone)]
pub enum PromptText {
    Plain(Arc<str>),
    OfItem { prompt: Arc<GroupPrompt>, item: Arc<Value> },
}

/// What the prompts of a group's items share.
#[derive(Debug, PartialEq)]
pub struct GroupPrompt {
    template: String,
    vars: BTreeMap<String, String>,
    /// How often the template has each placeholder.
    placeholders: BTreeMap<String, usize>,
}

impl GroupPrompt {
    pub(super) fn new(template: &str, vars: &BTreeMap<String, String>) -> Arc<Self> {
        let placeholders = count_placeholders(template);
        let used =
            placeholders.keys().filter_map(|name| vars.get_key_value(name.strip_prefix("vars.")?));
        let vars = used.map(|(name, value)| (name.clone(), value.clone())).collect();
        Arc::new(Self { template: template.into(), vars, placeholders })
    }

    /// Fails if the template cannot be filled in with `item`.
    pub(super) fn for_item(self: &Arc<Self>, item: &Value) -> Result<PromptText, String> {
        TemplateValues::new(&self.vars, Some(item)).size_of_values(&self.placeholders)?;
        Ok(PromptText::OfItem { prompt: self.clone(), item: Arc::new(item.clone()) })
    }
}

impl PromptText {
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Plain(text) => Cow::Borrowed(text),
            Self::OfItem { prompt, item } => TemplateValues::new(&prompt.vars, Some(item))
                .text(&prompt.template)
                .expect("the item was checked when its prompt was made")
                .into(),
        }
    }
}

impl<Text: Into<Arc<str>>> From<Text> for PromptText {
    fn from(text: Text) -> Self {
        Self::Plain(text.into())
    }
}

impl PartialEq for PromptText {
    fn eq(&self, other: &Self) -> bool {
        let has_same_parts = matches!(
            (self, other),
            (Self::OfItem { prompt, item }, Self::OfItem { prompt: other_prompt, item: other_item })
                if prompt == other_prompt && item == other_item
        );
        has_same_parts || self.text() == other.text()
    }
}

impl fmt::Debug for PromptText {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.text().fmt(out)
    }
}

impl Serialize for PromptText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text())
    }
}

impl<'de> Deserialize<'de> for PromptText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}
