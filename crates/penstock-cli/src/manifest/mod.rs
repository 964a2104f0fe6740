//! The TOML file of `apply`. Its keys are those of the HTTP API.

mod blame;
mod export;
mod settings;
mod source;
mod variables;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use penstock_client::{Applied, ChangeAction, Difference, Manifest};
use serde_json::Value;

use crate::failure::{Failure, Outcome};
use crate::{input, output};
pub use export::to_toml;
use source::Source;
use variables::Variables;

const TOPICS: &str = "topics";
const SUBSCRIPTIONS: &str = "subscriptions";
const SOURCES: &str = "sources";
const SECTIONS: [&str; 3] = [TOPICS, SUBSCRIPTIONS, SOURCES];
/// A file is longer than its request, which has no comments, layout or defaults.
const MOST_MIB: usize = 16;

pub struct ManifestFile {
    pub manifest: Manifest,
    /// The path, or `stdin`. Either way, a schema's path begins at its parent.
    path: PathBuf,
    /// As it is written, with no variable expanded.
    source: Source,
    variables: Variables,
    /// Whether a secret whose variable is missing is left as the bus has it.
    may_lack_secrets: bool,
}

impl ManifestFile {
    /// Reads a file, or stdin for `-`, and checks its syntax, names and types. The bus checks the
    /// rest.
    pub fn read(path: &Path) -> Outcome<Self> {
        Self::read_with(path, false)
    }

    /// The same for a job that only looks for drift, and so need not be given the secrets.
    pub fn read_to_compare(path: &Path) -> Outcome<Self> {
        Self::read_with(path, true)
    }

    fn read_with(path: &Path, may_lack_secrets: bool) -> Outcome<Self> {
        let (path, text) = if path == Path::new("-") {
            if io::stdin().is_terminal() {
                output::status("Type the settings as TOML; Ctrl-D ends.");
            }
            (Path::new("stdin"), input::read_all_text(io::stdin(), MOST_MIB))
        } else {
            let file = File::open(path).map_err(Failure::new);
            (path, file.and_then(|file| input::read_all_text(file, MOST_MIB)))
        };
        let in_file = |failure: Failure| failure.at(path.display());
        let text = text.map_err(in_file)?;
        let is_export = export::check_complete(&text).map_err(in_file)?;
        let source = Source::parse(&text).map_err(in_file)?;
        let (manifest, variables) = Default::default();
        let mut file =
            Self { manifest, path: path.to_owned(), source, variables, may_lack_secrets };
        file.manifest = file.read_tables()?;
        // The export of a bus that has nothing is known to be whole.
        if file.manifest == Manifest::default() && !is_export {
            let failure = Failure::new("the file has no topic or subscription");
            return Err(in_file(failure.hint(settings::LAYOUT)));
        }
        Ok(file)
    }

    /// Names the file and the line of a value.
    fn locate(&self, keys: &[String], failure: Failure) -> Failure {
        let failure = failure.reworded(|message| self.variables.hide(message));
        failure.on_line(self.source.line(keys)).at(self.path.display())
    }

    /// Takes out of a report whatever may be secret, beyond what the bus has redacted.
    pub fn conceal(&self, applied: &mut Applied) {
        applied.warnings.iter_mut().for_each(|it| *it = self.variables.hide(it));
        let changes = [&mut applied.topics, &mut applied.subscriptions, &mut applied.sources];
        for (section, changes) in SECTIONS.into_iter().zip(changes) {
            for change in changes {
                change.warnings.iter_mut().for_each(|it| *it = self.variables.hide(it));
                let written = &self.source.tree[section][&change.name];
                let is_new = change.action == ChangeAction::Create;
                change.differences.iter_mut().for_each(|it| conceal(it, written, is_new));
            }
        }
    }
}

fn conceal(Difference { setting, from, to, .. }: &mut Difference, table: &Value, is_new: bool) {
    const REDACTED: &str = penstock_client::WebhookSettings::REDACTED;
    let written = setting.split('.').fold(table, |value, key| &value[key]);
    let has_variable = setting != "schema" && written.to_string().contains("${");
    if has_variable && to != REDACTED {
        *to = written.clone();
    }
    if has_variable && !is_new && !from.is_null() {
        *from = REDACTED.into();
    } else if let ("webhook.url" | "notify_url", Value::String(url)) = (setting.as_str(), from) {
        // The old one may have come from a variable, and a URL's path is often its password.
        let old = url.parse::<http::Uri>().unwrap_or_default();
        let (scheme, authority) = (old.scheme_str(), old.authority().map(|it| it.as_str()));
        *url = format!("{}://{}/...", scheme.unwrap_or_default(), authority.unwrap_or_default());
    }
}
