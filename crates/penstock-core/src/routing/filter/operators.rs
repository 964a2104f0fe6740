//! The operators and methods that take two values. Throughout, `None` is an evaluation error.

use std::cmp::Ordering;

use super::budget::Budget;
use super::time;
use super::tree::{Arithmetic, Binary};
use super::value::{Shared, Value};

/// From here up, a double may have lost the last digits of the number that was written.
const INEXACT_FROM: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

pub(super) fn apply<'a>(
    operator: Binary,
    left: &Value<'a>,
    right: &Value<'a>,
    budget: &mut Budget,
) -> Option<Value<'a>> {
    Some(Value::Bool(match operator {
        Binary::Equal => equal(left, right, budget)?,
        Binary::NotEqual => !equal(left, right, budget)?,
        Binary::Less => compare(left, right, budget)?.is_lt(),
        Binary::LessOrEqual => compare(left, right, budget)?.is_le(),
        Binary::Greater => compare(left, right, budget)?.is_gt(),
        Binary::GreaterOrEqual => compare(left, right, budget)?.is_ge(),
        Binary::In => holds(right, left, budget)?,
        Binary::Contains => {
            budget.read(left.byte_length() + right.byte_length())?;
            left.as_text()?.contains(right.as_text()?)
        }
        Binary::StartsWith => {
            budget.read(right.byte_length())?;
            left.as_text()?.starts_with(right.as_text()?)
        }
        Binary::EndsWith => {
            budget.read(right.byte_length())?;
            left.as_text()?.ends_with(right.as_text()?)
        }
        Binary::Index => return index(left, right, budget),
        Binary::Arithmetic(operator) => return arithmetic(operator, left, right, budget),
        Binary::GetInZone(part) => {
            let Value::Timestamp(time) = left else { return None };
            return part.of_timestamp(*time, time::parse_zone(right.as_text()?)?).map(Value::Int);
        }
    }))
}

/// Values of different types are unequal, so the only error is to run out of steps.
pub(super) fn equal(left: &Value, right: &Value, budget: &mut Budget) -> Option<bool> {
    budget.spend(1)?;
    match (left, right) {
        (Value::Text(left), Value::Text(right)) => {
            budget.read(left.len().min(right.len()))?;
            Some(**left == **right)
        }
        (Value::Null, Value::Null) => Some(true),
        (Value::Type(left), Value::Type(right)) => Some(left == right),
        (Value::List(left), Value::List(right)) if left.len() == right.len() => {
            for (left, right) in left.iter().zip(right.iter()) {
                if !equal(left, right, budget)? {
                    return Some(false);
                }
            }
            Some(true)
        }
        (Value::Map(left), Value::Map(right)) if left.len() == right.len() => {
            for (left, right) in left.iter().zip(right.iter()) {
                if !(equal(&left.0, &right.0, budget)? && equal(&left.1, &right.1, budget)?) {
                    return Some(false);
                }
            }
            Some(true)
        }
        _ => {
            budget.read(left.byte_length().min(right.byte_length()))?;
            Some(order(left, right) == Some(Ordering::Equal))
        }
    }
}

fn compare(left: &Value, right: &Value, budget: &mut Budget) -> Option<Ordering> {
    budget.read(left.byte_length().min(right.byte_length()))?;
    order(left, right)
}

fn order(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::Bool(left), Value::Bool(right)) => Some(left.cmp(right)),
        (Value::Text(left), Value::Text(right)) => Some((**left).cmp(right)),
        (Value::Bytes(left), Value::Bytes(right)) => Some((**left).cmp(right)),
        (Value::Timestamp(left), Value::Timestamp(right)) => Some(left.cmp(right)),
        (Value::Duration(left), Value::Duration(right)) => Some(left.cmp(right)),
        (Value::Double(_), _) | (_, Value::Double(_)) => {
            left.as_double()?.partial_cmp(&right.as_double()?)
        }
        _ => Some(left.as_whole()?.cmp(&right.as_whole()?)),
    }
}

fn holds(holder: &Value, wanted: &Value, budget: &mut Budget) -> Option<bool> {
    let Value::List(items) = holder else {
        budget.read(wanted.byte_length())?;
        return Some(holder.get(wanted)?.is_some());
    };
    for item in items.iter() {
        if equal(item, wanted, budget)? {
            return Some(true);
        }
    }
    Some(false)
}

fn index<'a>(holder: &Value<'a>, key: &Value, budget: &mut Budget) -> Option<Value<'a>> {
    budget.read(key.byte_length())?;
    match holder {
        Value::List(items) => items.get(usize::try_from(key.as_whole()?).ok()?).cloned(),
        _ => holder.get(key)?.cloned(),
    }
}

fn arithmetic<'a>(
    operator: Arithmetic,
    left: &Value<'a>,
    right: &Value<'a>,
    budget: &mut Budget,
) -> Option<Value<'a>> {
    use Arithmetic::{Add, Divide, Multiply, Remainder, Subtract};
    match (operator, left, right) {
        // CEL has no remainder of doubles, but JSON may write a whole number as `10.0`.
        (Remainder, Value::Double(_), _) => arithmetic(operator, &exact(left)?, right, budget),
        (Remainder, _, Value::Double(_)) => arithmetic(operator, left, &exact(right)?, budget),
        // CEL refuses `10.5 + 1`, but a filter cannot know whether a price will be `10` or `10.5`.
        (_, Value::Double(_), _) | (_, _, Value::Double(_)) => {
            let left = left.as_double()?;
            let right = right.as_double()?;
            Some(Value::Double(match operator {
                Add => left + right,
                Subtract => left - right,
                Multiply => left * right,
                Divide => left / right,
                Remainder => return None,
            }))
        }
        (_, &Value::Int(left), &Value::Int(right)) => match operator {
            Add => left.checked_add(right),
            Subtract => left.checked_sub(right),
            Multiply => left.checked_mul(right),
            Divide => left.checked_div(right),
            Remainder => left.checked_rem(right),
        }
        .map(Value::Int),
        (_, &Value::Uint(left), &Value::Uint(right)) => match operator {
            Add => left.checked_add(right),
            Subtract => left.checked_sub(right),
            Multiply => left.checked_mul(right),
            Divide => left.checked_div(right),
            Remainder => left.checked_rem(right),
        }
        .map(Value::Uint),
        (Add, _, _) => add(left, right, budget),
        (Subtract, _, _) => subtract_times(left, right),
        _ => None,
    }
}

fn exact(double: &Value) -> Option<Value<'static>> {
    let number = double.as_double()?;
    (number.fract() == 0.0 && number.abs() < INEXACT_FROM).then_some(Value::Int(number as i64))
}

fn add<'a>(left: &Value<'a>, right: &Value<'a>, budget: &mut Budget) -> Option<Value<'a>> {
    match (left, right) {
        (Value::Text(left), Value::Text(right)) => {
            budget.make_text(left.len() + right.len())?;
            Some(Value::text([&**left, &**right].concat()))
        }
        (Value::Bytes(left), Value::Bytes(right)) => {
            budget.make_text(left.len() + right.len())?;
            Some(Value::Bytes(Shared::Made([&**left, &**right].concat().into())))
        }
        (Value::List(left), Value::List(right)) => {
            budget.make_items(left.len() + right.len())?;
            Some(Value::list([&left[..], &right[..]].concat()))
        }
        (Value::Duration(left), Value::Duration(right)) => {
            left.checked_add(*right).map(Value::Duration)
        }
        (Value::Timestamp(time), Value::Duration(nanos))
        | (Value::Duration(nanos), Value::Timestamp(time)) => {
            time::shift(*time, *nanos).map(Value::Timestamp)
        }
        _ => None,
    }
}

fn subtract_times(left: &Value, right: &Value) -> Option<Value<'static>> {
    match (left, right) {
        (Value::Duration(left), Value::Duration(right)) => {
            left.checked_sub(*right).map(Value::Duration)
        }
        (Value::Timestamp(time), Value::Duration(nanos)) => {
            time::shift(*time, nanos.checked_neg()?).map(Value::Timestamp)
        }
        (Value::Timestamp(left), Value::Timestamp(right)) => {
            left.duration_since(*right).as_nanos().try_into().ok().map(Value::Duration)
        }
        _ => None,
    }
}
