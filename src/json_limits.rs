//! Limits on JSON that comes from outside, so that parsing it takes little memory and storing it loses nothing.

use serde_json::Value;

/// For a request or a line of an inbox. A parsed value takes some 100 bytes, however short its text is.
pub const MAX_VALUES: usize = 100_000;
/// For what is large by nature: an agent's frame, and the items of `for_each`.
pub const MAX_BULK_VALUES: usize = 1_000_000;
/// The parser reads 127 levels, and an event puts a few of its own around a value.
const MAX_STORED_DEPTH: usize = 100;
pub const MAX_READABLE_DEPTH: usize = 127;

/// What a JSON text would parse into.
#[derive(Debug, Default, PartialEq)]
pub struct JsonSize {
    /// An upper bound on its values, apart from the outermost.
    pub values: usize,
    pub depth: usize,
}

impl JsonSize {
    /// Measures `json` without parsing it. It need not be valid.
    pub fn of(json: &str) -> Self {
        let (bytes, mut position) = (json.as_bytes(), 0);
        let (mut size, mut depth) = (Self::default(), 0_usize);
        while let Some(byte) = bytes.get(position) {
            position += 1;
            match byte {
                b'"' => position = string_end(bytes, position),
                b',' => size.values += 1,
                b'[' | b'{' => {
                    depth += 1;
                    size = Self { values: size.values + 1, depth: size.depth.max(depth) };
                }
                b']' | b'}' => depth = depth.saturating_sub(1),
                _ => {}
            }
        }
        size
    }
}

/// The position after the quote that ends the string in which `position` is.
fn string_end(bytes: &[u8], mut position: usize) -> usize {
    while let Some(offset) = bytes.get(position..).and_then(|it| memchr::memchr2(b'"', b'\\', it)) {
        if bytes[position + offset] == b'"' {
            return position + offset + 1;
        }
        position += offset + 2;
    }
    bytes.len()
}

/// Whether `json` may hold more than `limit` values. Most texts are too short to be looked at.
pub fn has_more_values_than(json: &str, limit: usize) -> bool {
    json.len() > limit && JsonSize::of(json).values > limit
}

/// Fails if `value` could not be read back from an event. The error completes a sentence about the value.
pub fn check_storable(value: &Value) -> Result<(), &'static str> {
    fn check(value: &Value, levels_left: usize) -> Result<(), &'static str> {
        let inner = |value| check(value, levels_left - 1);
        match value {
            Value::Array(_) | Value::Object(_) if levels_left == 0 => {
                Err("is nested more than 100 levels deep, which is the limit")
            }
            Value::Array(items) => items.iter().try_for_each(inner),
            // The parser gives such a key a meaning of its own.
            Value::Object(fields) if fields.keys().any(|it| it.starts_with("$serde_json::")) => {
                Err("has a key that starts with `$serde_json::`, which cannot be stored")
            }
            Value::Object(fields) => fields.values().try_for_each(inner),
            _ => Ok(()),
        }
    }
    check(value, MAX_STORED_DEPTH)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_inside_a_string_does_not_count() {
        let size = JsonSize::of(r#"{"a": [1, "x,[{\",\\"], "b,": {"c": 2}}"#);
        assert_eq!(size, JsonSize { values: 5, depth: 2 });
        assert_eq!(JsonSize::of(r#"["never closed,\"#), JsonSize { values: 1, depth: 1 });
    }
}
