//! The flags for labels, and for narrowing a list, that `topic` and `sub` share.

use std::collections::BTreeMap;

use penstock_client::{ListFilter, parse_labels};
use serde_json::{Map, Value};

use crate::failure::{Failure, Outcome};
use crate::patch::Patch;
use crate::table::Table;

#[derive(clap::Args)]
pub struct Labels {
    /// A label to add or change; repeat it for more
    #[arg(long, value_name = "NAME=VALUE")]
    label: Vec<String>,
}

impl Labels {
    /// `removed` are the names of labels to take away.
    pub fn add_to(self, patch: &mut Patch, removed: Vec<String>) -> Outcome {
        let given = parse_labels(&self.label).map_err(Failure::usage)?;
        let mut labels = Map::from_iter(given.into_iter().map(|(name, it)| (name, it.into())));
        for name in removed {
            if name.contains('=') {
                return Err(Failure::usage("--remove-label takes a label's name, with no value"));
            }
            if labels.insert(name, Value::Null).is_some_and(|set| !set.is_null()) {
                return Err(Failure::usage("--label and --remove-label name the same label"));
            }
        }
        patch.set("labels", Some(labels).filter(|labels| !labels.is_empty()));
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Narrowing {
    /// Only those whose names begin with this
    #[arg(long, value_name = "TEXT")]
    prefix: Option<String>,
    /// Only those with this label; repeat it for those with each of several
    #[arg(long, value_name = "NAME=VALUE")]
    label: Vec<String>,
}

impl Narrowing {
    pub fn into_filter(self) -> Outcome<ListFilter> {
        let mut filter = ListFilter::default();
        filter.prefix = self.prefix;
        filter.labels = parse_labels(&self.label).map_err(Failure::usage)?;
        Ok(filter)
    }
}

pub fn show(table: &mut Table, labels: &BTreeMap<String, String>) {
    for (name, value) in labels {
        table.field("Label", format_args!("{name}={value}"));
    }
}
