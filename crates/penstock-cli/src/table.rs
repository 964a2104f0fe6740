//! Aligned columns on stdout, wrapped to the terminal's width.

use std::fmt::Display;

use comfy_table::{ColumnConstraint, ContentArrangement, presets};

use crate::failure::Outcome;
use crate::output::{self, printable};

/// Rows of text in which no control character survives.
pub struct Table(comfy_table::Table);

impl Table {
    /// A table with no heading, for names and their values.
    pub fn fields() -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
        Self(table)
    }

    pub fn new(headings: &[&str]) -> Self {
        let mut table = Self::fields();
        table.0.set_header(headings);
        table
    }

    pub fn row(&mut self, cells: &[&dyn Display]) {
        self.0.add_row(cells.iter().map(|cell| printable(&cell.to_string()).into_owned()));
    }

    pub fn field(&mut self, name: &str, value: impl Display) {
        self.row(&[&name, &value]);
    }

    /// Adds a field if it has a value.
    pub fn optional(&mut self, name: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.field(name, value);
        }
    }

    pub fn print(self) -> Outcome {
        output::line(self.into_text())
    }

    pub fn into_text(mut self) -> String {
        for column in self.0.column_iter_mut() {
            column.set_padding((0, 2));
            // A name that is wrapped cannot be copied.
            if column.index == 0 {
                column.set_constraint(ColumnConstraint::ContentWidth);
            }
        }
        self.0.trim_fmt()
    }
}
