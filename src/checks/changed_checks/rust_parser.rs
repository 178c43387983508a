//! Finds the tests and documentation examples in a Rust source file by its tokens, for `rust_inline_tests`.
//! Does no I/O.

use std::ops::Range;

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};

const MAX_MODULE_DEPTH: usize = 16;

#[derive(Default)]
pub struct RustFile {
    /// The items that exist only for tests, in order.
    pub items: Vec<TestItem>,
    /// Each module that is not only for tests, by its path, with where its contents end.
    pub modules: Vec<(String, usize)>,
    /// The macros that it defines to write tests.
    test_macros: Vec<String>,
}

/// An item under `#[cfg(test)]`, or a test function outside one.
pub struct TestItem {
    pub module: String,
    pub range: Range<usize>,
    pub functions: Vec<TestFunction>,
    /// The tokens of each helper, import and attribute in it.
    pub support: Vec<String>,
    pub is_module: bool,
}

pub struct TestFunction {
    pub name: String,
    pub range: Range<usize>,
    /// Its tokens without its name, so that it is recognized after a rename.
    pub fingerprint: String,
}

/// The tokens of one item, attributes first.
#[derive(Clone, Copy)]
struct ItemTokens<'a>(&'a [TokenTree]);

impl RustFile {
    /// `None` if the text is not made of Rust tokens.
    pub fn parse(text: &str) -> Option<Self> {
        let mut file = Self::default();
        let parsed = text.parse().map(|tokens| file.read_module(tokens, "", text.len(), 0));
        // The library keeps every text that it has read, to give positions in it.
        proc_macro2::extra::invalidate_current_thread_spans();
        parsed.ok().map(|()| file)
    }

    pub fn functions(&self) -> impl Iterator<Item = &TestFunction> {
        self.items.iter().flat_map(|item| &item.functions)
    }

    fn read_module(&mut self, tokens: TokenStream, path: &str, end: usize, depth: usize) {
        self.modules.push((path.into(), end));
        for item in items(&Vec::from_iter(tokens)) {
            if let Some(name) = item.test_macro() {
                self.test_macros.push(name);
            }
            let uses_test_macro = item.0.windows(2).any(|pair| {
                let is_called =
                    |name: &String| is_ident(&pair[0], name) && pair[1].to_string() == "!";
                self.test_macros.iter().any(is_called)
            });
            if item.is_test_function()
                || item.test_macro().is_some()
                || uses_test_macro
                || item.attributes().any(|it| is_only_for_tests(&it))
            {
                let (module, range, is_module) =
                    (path.into(), item.range(), item.name_after("mod").is_some());
                let mut found = TestItem {
                    module,
                    range,
                    is_module,
                    functions: Vec::new(),
                    support: Vec::new(),
                };
                found.read(item, depth);
                self.items.push(found);
            } else if let Some((name, body)) =
                item.inline_module().filter(|_| depth < MAX_MODULE_DEPTH)
            {
                let end = body.span_close().byte_range().start;
                self.read_module(body.stream(), &format!("{path}::{name}"), end, depth + 1);
            }
        }
    }
}

impl TestItem {
    fn read(&mut self, item: ItemTokens, depth: usize) {
        if let Some(name) = item.name_after("fn").filter(|_| item.is_test_function()) {
            let unnamed = item.0.iter().filter(|token| !is_ident(token, &name));
            let fingerprint = normalized_text(unnamed);
            self.functions.push(TestFunction { name, range: item.range(), fingerprint });
        } else if let Some((_, body)) = item.inline_module().filter(|_| depth < MAX_MODULE_DEPTH) {
            self.support.extend(item.attributes());
            items(&Vec::from_iter(body.stream())).for_each(|inner| self.read(inner, depth + 1));
        } else {
            self.support.push(normalized_text(item.0.iter()));
        }
    }
}

impl ItemTokens<'_> {
    fn range(self) -> Range<usize> {
        self.0[0].span().byte_range().start..self.0[self.0.len() - 1].span().byte_range().end
    }

    /// The item's attributes without spaces, such as `cfg(test)`.
    fn attributes(self) -> impl Iterator<Item = String> {
        self.0.chunks(2).map_while(|pair| match pair {
            [TokenTree::Punct(mark), TokenTree::Group(group)] if mark.as_char() == '#' => {
                Some(group.stream().to_string().replace(' ', ""))
            }
            _ => None,
        })
    }

    fn is_test_function(self) -> bool {
        self.attributes().any(|attribute| {
            let path = attribute.split(['(', '=']).next().unwrap_or_default();
            path.ends_with("test") || path.ends_with("test_case")
        })
    }

    fn test_macro(self) -> Option<String> {
        let start = self.0.iter().position(|token| is_ident(token, "macro_rules"))?;
        let writes_tests = self.0.last()?.to_string().replace(' ', "").contains("test]");
        writes_tests.then(|| self.0.get(start + 2).map(ToString::to_string))?
    }

    fn name_after(self, keyword: &str) -> Option<String> {
        Some(self.0.iter().skip_while(|token| !is_ident(token, keyword)).nth(1)?.to_string())
    }

    fn inline_module(self) -> Option<(String, Group)> {
        let TokenTree::Group(body) = self.0.last()? else { return None };
        Some((self.name_after("mod")?, body.clone()))
    }
}

/// Splits `tokens` into items. An item ends with a semicolon, or with braces that no semicolon follows.
/// An inner attribute is an item by itself.
fn items(tokens: &[TokenTree]) -> impl Iterator<Item = ItemTokens<'_>> {
    let is_punct = |token: Option<&TokenTree>, wanted| matches!(token, Some(TokenTree::Punct(it)) if it.as_char() == wanted);
    let mut start = 0;
    (0..tokens.len()).filter_map(move |at| {
        let is_end = match &tokens[at] {
            TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => {
                !is_punct(tokens.get(at + 1), ';')
            }
            TokenTree::Group(_) => {
                at == start + 2
                    && is_punct(tokens.get(start), '#')
                    && is_punct(tokens.get(start + 1), '!')
            }
            token => is_punct(Some(token), ';'),
        };
        (is_end || at + 1 == tokens.len())
            .then(|| ItemTokens(&tokens[std::mem::replace(&mut start, at + 1)..=at]))
    })
}

fn is_only_for_tests(attribute: &str) -> bool {
    attribute == "cfg(test)"
        || (attribute.starts_with("cfg(all(")
            && ["(test,", ",test)", ",test,"].iter().any(|it| attribute.contains(it))
            && !attribute.contains("any("))
}

fn is_ident(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident == word)
}

/// The tokens as text, without the layout and trailing commas that a formatter changes.
fn normalized_text<'a>(tokens: impl Iterator<Item = &'a TokenTree>) -> String {
    let text = tokens.map(ToString::to_string).collect::<Vec<_>>().join(" ");
    [")", "]", " }"].iter().fold(text, |text, end| text.replace(&format!(" ,{end}"), end))
}

/// The examples in a file's documentation that run as tests, each as its lines.
pub fn doc_examples(text: &str) -> Vec<String> {
    let (mut examples, mut current) = (Vec::new(), None::<String>);
    for line in text.lines().map(str::trim_start) {
        let Some(line) = line.strip_prefix("///").or(line.strip_prefix("//!")) else {
            current = None;
            continue;
        };
        let is_fence = line.trim_start().starts_with("```");
        match &mut current {
            Some(example) => {
                *example += &format!("///{}\n", line.trim_end());
                examples.extend(current.take_if(|_| is_fence));
            }
            None if is_fence => current = Some(format!("///{}\n", line.trim_end())),
            None => {}
        }
    }
    examples.retain(|example| {
        let language =
            example.lines().next().unwrap_or_default().trim_start_matches(['/', ' ', '`']);
        language
            .split(',')
            .all(|word| ["", "rust", "should_panic", "compile_fail"].contains(&word.trim()))
    });
    examples
}
