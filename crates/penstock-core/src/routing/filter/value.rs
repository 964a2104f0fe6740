//! The values of a filter. Any of them is cloned in constant time.

use std::borrow::Cow;
use std::ops::Deref;
use std::rc::Rc;

use jiff::civil::DateTime;

#[derive(Debug, Clone)]
pub(in crate::routing) enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    Text(Shared<'a, str>),
    Bytes(Shared<'a, [u8]>),
    Type(&'static str),
    /// In UTC.
    Timestamp(DateTime),
    /// In nanoseconds.
    Duration(i64),
    List(Rc<Vec<Value<'a>>>),
    /// In the order of its keys, which are distinct.
    Map(Rc<Vec<(Value<'a>, Value<'a>)>>),
}

/// What can be a key of a map. Numbers that are equal are one key, whatever their types.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key<'a> {
    Bool(bool),
    Number(i128),
    Text(&'a str),
}

/// Text or bytes that are a part of the message or the filter, or were made from them.
#[derive(Debug)]
pub(in crate::routing) enum Shared<'a, T: ?Sized> {
    Borrowed(&'a T),
    Made(Rc<T>),
}

impl<T: ?Sized> Clone for Shared<'_, T> {
    fn clone(&self) -> Self {
        match self {
            Self::Borrowed(borrowed) => Self::Borrowed(borrowed),
            Self::Made(made) => Self::Made(made.clone()),
        }
    }
}

impl<T: ?Sized> Deref for Shared<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        match self {
            Self::Borrowed(borrowed) => borrowed,
            Self::Made(made) => made,
        }
    }
}

impl<'a> Value<'a> {
    #[inline]
    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(match text.into() {
            Cow::Borrowed(text) => Shared::Borrowed(text),
            Cow::Owned(text) => Shared::Made(text.into()),
        })
    }

    pub fn text_or_null(text: Option<&'a str>) -> Self {
        text.map_or(Self::Null, Self::text)
    }

    pub fn list(items: Vec<Self>) -> Self {
        Self::List(Rc::new(items))
    }

    /// A map in which the last of the entries with one key wins.
    pub fn map(mut entries: Vec<(Self, Self)>) -> Self {
        entries.reverse();
        entries.sort_by(|a, b| a.0.key().cmp(&b.0.key()));
        entries.dedup_by(|a, b| a.0.key() == b.0.key());
        Self::Map(Rc::new(entries))
    }

    /// A map as CEL makes one: `None` if a key repeats, or is of a type that keys cannot have.
    pub fn checked_map(entries: Vec<(Self, Self)>) -> Option<Self> {
        let count = entries.len();
        if entries.iter().any(|(key, _)| matches!(key, Self::Double(_)) || key.key().is_none()) {
            return None;
        }
        let map = Self::map(entries);
        matches!(&map, Self::Map(entries) if entries.len() == count).then_some(map)
    }

    /// A map's value for a key. `None` is an error, and `Some(None)` is a map that lacks the key.
    pub fn get(&self, key: &Value) -> Option<Option<&Self>> {
        let Self::Map(entries) = self else { return None };
        let wanted = key.key();
        if wanted.is_none() {
            return matches!(key, Value::Double(_)).then_some(None);
        }
        let place = entries.binary_search_by(|(other, _)| other.key().cmp(&wanted));
        Some(place.ok().map(|place| &entries[place].1))
    }

    /// A list's items, or a map's keys.
    pub fn items(&self) -> Option<impl Iterator<Item = Self>> {
        let (items, entries) = match self {
            Self::List(items) => (&items[..], &[][..]),
            Self::Map(entries) => (&[][..], &entries[..]),
            _ => return None,
        };
        Some(items.iter().chain(entries.iter().map(|(key, _)| key)).cloned())
    }

    fn key(&self) -> Option<Key<'_>> {
        match self {
            Self::Bool(value) => Some(Key::Bool(*value)),
            Self::Text(text) => Some(Key::Text(text)),
            _ => self.as_whole().map(Key::Number),
        }
    }

    /// The length of text or bytes, and 0 for any other value.
    pub fn byte_length(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            _ => 0,
        }
    }

    /// An integer, or a double that has no fraction.
    pub fn as_whole(&self) -> Option<i128> {
        match *self {
            Self::Int(number) => Some(number.into()),
            Self::Uint(number) => Some(number.into()),
            Self::Double(number) => (number.fract() == 0.0).then_some(number as i128),
            _ => None,
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// A number as the nearest double, which is how an integer is compared with a double.
    pub fn as_double(&self) -> Option<f64> {
        match *self {
            Self::Int(number) => Some(number as f64),
            Self::Uint(number) => Some(number as f64),
            Self::Double(number) => Some(number),
            _ => None,
        }
    }
}
