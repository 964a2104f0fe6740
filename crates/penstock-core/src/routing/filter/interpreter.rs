//! Runs the `cel` crate on a message.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use cel::common::ast::{CallExpr, operators};
use cel::common::types::{
    CelBool, CelDouble, CelInt, CelMap, CelNull, CelString, CelUInt, DYN_TYPE,
};
use cel::common::value::{CowVal, Val};
use cel::{Context, Env, ExecutionError, IdedExpr, Value};

use super::syntax::Uses;
use super::{FilterInput, json};

/// The functions, which are costly to register. Each message gets a scope inside this one.
static ROOT: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    for (_, name, function) in ARITHMETIC {
        env.add_overload(name, name, vec![DYN_TYPE, DYN_TYPE], function)
            .expect("no standard function has this name");
    }
    Context::with_env(Arc::new(env))
});

type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;
type Function = for<'b, 'v> fn(Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v>;

/// Operators, and the functions that stand in for them.
const ARITHMETIC: [(&str, &str, Function); 4] = [
    (operators::ADD, "@add", |both| mixed(both, |a, b| a.as_adder()?.add(b).ok())),
    (operators::SUBSTRACT, "@subtract", |both| mixed(both, |a, b| a.as_subtractor()?.sub(b).ok())),
    (operators::MULTIPLY, "@multiply", |both| mixed(both, |a, b| a.as_multiplier()?.mul(b).ok())),
    (operators::DIVIDE, "@divide", |both| mixed(both, |a, b| a.as_divider()?.div(b).ok())),
];

/// CEL refuses `10.5 + 1`, but JSON has one kind of number, and a filter cannot know whether a
/// price will arrive as `10` or `10.5`. This points an operator at a function that takes both.
pub(super) fn allow_mixed_numbers(call: &mut CallExpr) {
    if let Some((_, name, _)) = ARITHMETIC.iter().find(|(operator, ..)| *operator == call.func_name)
    {
        call.func_name = (*name).into();
    }
}

fn mixed<'b, 'v>(
    mut operands: Vec<CowVal<'b, 'v>>,
    operation: impl for<'a> Fn(&'a (dyn Val + 'v), &(dyn Val + 'v)) -> Option<CowVal<'a, 'v>>,
) -> Outcome<'b, 'v> {
    if operands.iter().any(|operand| operand.downcast_ref::<CelDouble>().is_some()) {
        for operand in &mut operands {
            let signed = operand.downcast_ref::<CelInt>().map(|int| *int.inner() as f64);
            let unsigned = operand.downcast_ref::<CelUInt>().map(|int| *int.inner() as f64);
            if let Some(number) = signed.or(unsigned) {
                *operand = CowVal::owned(CelDouble::from(number));
            }
        }
    }
    let [left, right] = &operands[..] else { return Err(ExecutionError::MissingArgumentOrTarget) };
    let result =
        operation(left.as_ref(), right.as_ref()).ok_or(ExecutionError::MissingArgumentOrTarget)?;
    Ok(CowVal::Owned(result.into_owned()))
}

/// A scope with the variables that a filter uses. A payload that is not JSON is left out, which
/// makes each use of it an error.
pub(super) fn bind<'v>(uses: &Uses, input: &'v impl FilterInput) -> Context<'v, 'v> {
    let root: &'v Context<'v, 'v> = &ROOT;
    let mut scope = root.new_inner_scope();
    for name in &uses.variables {
        let value = match &**name {
            "topic" => Some(text(Some(input.topic()))),
            "key" => Some(text(input.key())),
            "event_type" => Some(text(input.event_type())),
            "headers" => Some(headers(input)),
            "payload" => input.json_payload().and_then(|payload| {
                json::read(payload, (!uses.whole_payload).then_some(&uses.payload_fields))
            }),
            _ => None,
        };
        if let Some(value) = value {
            scope.add_variable_as_val(name, value);
        }
    }
    scope
}

pub(super) fn evaluate(tree: &IdedExpr, scope: &Context) -> Option<bool> {
    Value::resolve_val(tree, scope).ok()?.downcast_ref::<CelBool>().map(|verdict| *verdict.inner())
}

fn text<'v>(text: Option<&'v str>) -> Box<dyn Val + 'v> {
    match text {
        Some(text) => Box::new(CelString::from(text)),
        None => Box::new(CelNull),
    }
}

fn headers<'v>(input: &'v impl FilterInput) -> Box<dyn Val + 'v> {
    let entries = input.headers().map(|(name, value)| (name.into(), text(Some(value))));
    Box::new(CelMap::from(entries.collect::<HashMap<_, _>>()))
}
