//! Parses a filter with the `cel` crate, and says where a syntax error is.

use cel::parser::PrattParser;
use cel::{IdedExpr, ParseErrors};

use super::tokens::{self, error_at};
use crate::api::{Error, Result};

const MOST_BYTES: usize = 2048;

pub(super) fn parse(source: &str) -> Result<IdedExpr> {
    if source.len() > MOST_BYTES {
        let length = source.len();
        return Err(Error::invalid(format!(
            "a filter may be {MOST_BYTES} bytes long, not {length}"
        )));
    }
    tokens::check(source)?;
    let parser = PrattParser::new().error_recovery_limit(0).enable_ident_escape_syntax(true);
    parser.parse(source).map_err(|errors| syntax_error(source, &errors))
}

fn syntax_error(source: &str, errors: &ParseErrors) -> Error {
    // The parser gives a line and a column in bytes. Line 0 marks its note that it gave up.
    let Some(error) = errors.errors.iter().find(|error| error.pos.0 > 0) else {
        return error_at(source, source.len(), "the expression is incomplete");
    };
    let earlier_lines = source.split_inclusive('\n').take(error.pos.0 as usize - 1);
    let offset = earlier_lines.map(str::len).sum::<usize>() + error.pos.1.max(1) as usize - 1;
    let problem = error.msg.trim_start_matches("Syntax error: ").replace(char::is_control, " ");
    error_at(source, offset, &problem[..problem.floor_char_boundary(200)])
}
