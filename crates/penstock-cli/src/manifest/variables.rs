//! `${NAME}` in a string, which stands for an environment variable and is never shown expanded.

use std::collections::BTreeSet;
use std::env::{self, VarError};

use crate::failure::{Failure, Outcome};

/// Anything shorter is no secret, and would be found inside ordinary words.
const SHORTEST_HIDDEN: usize = 4;

#[derive(Default)]
pub struct Variables {
    /// The value and the name of each that was used.
    used: BTreeSet<(String, String)>,
}

impl Variables {
    pub fn expand(&mut self, mut text: &str) -> Outcome<String> {
        let mut expanded = String::new();
        while let Some((before, rest)) = text.split_once("${") {
            expanded += before;
            if before.ends_with('$') {
                expanded.push('{');
                text = rest;
                continue;
            }
            let (name, after) =
                rest.split_once('}').filter(|it| is_name(it.0)).ok_or_else(|| {
                    Failure::new("${ must be followed by a variable's name and }")
                        .hint("write $${ for those two characters themselves")
                })?;
            let value = value_of(name)?;
            expanded += &value;
            self.used.insert((value, name.to_owned()));
            text = after;
        }
        Ok(expanded + text)
    }

    /// Puts each variable's name back in place of its value.
    pub fn hide(&self, message: &str) -> String {
        let mut used: Vec<_> =
            self.used.iter().filter(|it| it.0.len() >= SHORTEST_HIDDEN).collect();
        used.sort_by_key(|(value, _)| std::cmp::Reverse(value.len()));
        used.into_iter().fold(message.to_owned(), |message, (value, name)| {
            let name = format!("${{{name}}}");
            // An error may quote it escaped, and only its beginning.
            let quoted = penstock_core::limits::quote(value);
            let quoted = quoted.trim_end_matches('.');
            message.replace(value, &name).replace(&quoted[1..quoted.len() - 1], &name)
        })
    }
}

/// The first variable in a string that has no value.
pub fn first_missing(text: &str) -> Option<String> {
    let starts = text.match_indices("${").filter(|(at, _)| !text[..*at].ends_with('$'));
    let names = starts.filter_map(|(at, _)| Some(text[at + 2..].split_once('}')?.0));
    names.filter(|name| is_name(name)).find(|name| value_of(name).is_err()).map(str::to_owned)
}

/// Writes text so that expanding it gives it back.
pub fn escape(text: &str) -> String {
    text.replace("${", "$${")
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn value_of(name: &str) -> Outcome<String> {
    // One that was read from a file often ends with a line break.
    let value = env::var(name).map(|value| value.trim_end_matches(['\r', '\n']).to_owned());
    let problem = match value {
        Ok(value) if !value.is_empty() => return Ok(value),
        // That is how a build system gives a secret that it lacks.
        Ok(_) => "is empty",
        Err(VarError::NotPresent) => "is not set",
        Err(VarError::NotUnicode(_)) => "is not UTF-8",
    };
    Err(Failure::new(format!("the environment variable {name} {problem}")))
}
