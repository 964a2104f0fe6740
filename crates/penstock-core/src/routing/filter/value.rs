//! The values of a filter. Any of them is cloned in constant time.

use std::borrow::Cow;
use std::ops::Deref;
use std::rc::Rc;

#[derive(Debug, Clone)]
pub(in crate::routing) enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    Text(Shared<'a, str>),
    List(Rc<Vec<Value<'a>>>),
    /// In the order of its keys, which are distinct.
    Map(Rc<Vec<(Value<'a>, Value<'a>)>>),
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
        entries.sort_by(|a, b| a.0.as_text().cmp(&b.0.as_text()));
        entries.dedup_by(|a, b| a.0.as_text() == b.0.as_text());
        Self::Map(Rc::new(entries))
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
