//! Checking a request's `expect` against a body, in one pass and without building the JSON.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Write},
    ops::Bound,
};

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::{
    base::secret,
    protocol::record::{Code, Failure},
};

pub fn unmet(expect: &BTreeMap<String, String>, body: &[u8]) -> Option<Failure> {
    let mut json = serde_json::Deserializer::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body));
    let mut scan = Scan { expect, pointer: String::new(), met: BTreeSet::new() };
    if scan.deserialize(&mut json).and_then(|()| json.end()).is_err() {
        return Some(Code::UnexpectedBody.because("The body is not JSON"));
    }
    let pointer = expect.keys().find(|pointer| !scan.met.contains(pointer.as_str()))?;
    Some(
        Code::UnexpectedBody
            .because(format!("The body does not have the expected value at {}", secret::clip(pointer, 100))),
    )
}

struct Scan<'a> {
    expect: &'a BTreeMap<String, String>,
    /// Of the value being read.
    pointer: String,
    met: BTreeSet<&'a str>,
}

impl Scan<'_> {
    fn see<E>(&mut self, value: impl ToString) -> Result<(), E> {
        let expected = self.expect.get_key_value(&self.pointer).filter(|(_, text)| **text == value.to_string());
        self.met.extend(expected.map(|(pointer, _)| pointer.as_str()));
        Ok(())
    }

    /// Reads the member or element at `step` with `read`.
    fn within<T>(&mut self, step: impl fmt::Display, read: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.pointer.len();
        let _ = write!(self.pointer, "/{step}");
        let outcome = read(self);
        self.pointer.truncate(outer);
        outcome
    }
}

impl<'de> DeserializeSeed<'de> for &mut Scan<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        let (expect, here) = (self.expect, self.pointer.as_str());
        let mut from_here =
            expect.range::<str, _>((Bound::Included(here), Bound::Unbounded)).map(|(pointer, _)| pointer);
        if !from_here.next().is_some_and(|pointer| pointer.starts_with(here)) {
            return json.deserialize_ignored_any(IgnoredAny).map(drop);
        }
        // Of two members with one name the last counts, as it does for whoever parses the body later.
        let (first, after) = (format!("{here}/"), format!("{here}0"));
        let beneath: Vec<_> =
            self.met.range::<str, _>((Bound::Included(&*first), Bound::Excluded(&*after))).copied().collect();
        for pointer in beneath.into_iter().chain([here]) {
            self.met.remove(pointer);
        }
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Scan<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.see(value)
    }

    fn visit_i64<E>(self, value: i64) -> Result<(), E> {
        self.see(value)
    }

    fn visit_u64<E>(self, value: u64) -> Result<(), E> {
        self.see(value)
    }

    fn visit_str<E>(self, value: &str) -> Result<(), E> {
        self.see(value)
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        let mut index = 0_usize;
        while self.within(index, |scan| elements.next_element_seed(scan))?.is_some() {
            index += 1;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(name) = members.next_key::<String>()? {
            self.within(name.replace('~', "~0").replace('/', "~1"), |scan| members.next_value_seed(scan))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::{checks::support::for_each_seed, protocol::request::expected_text};

    fn document(random: &mut fastrand::Rng, depth: u8) -> String {
        let mut some = |member: &dyn Fn(&mut fastrand::Rng) -> String| {
            (0..random.usize(..4)).map(|_| member(random)).collect::<Vec<_>>().join(",")
        };
        match (depth, fastrand::u8(..3)) {
            (1.., 0) => format!("[{}]", some(&|random| document(random, depth - 1))),
            (1.., 1) => {
                let name = |random: &mut fastrand::Rng| ["a", "ab", "a/b", "0"][random.usize(..4)];
                format!("{{{}}}", some(&|random| format!("\"{}\":{}", name(random), document(random, depth - 1))))
            }
            _ => ["1", "\"1\"", "1.0", "true", "null"][random.usize(..5)].into(),
        }
    }

    #[test]
    fn a_scan_agrees_with_a_plain_parse() {
        let met = std::cell::Cell::new(0);
        for_each_seed(20_000, |random| {
            fastrand::seed(random.u64(..));
            let text = document(random, 3);
            let mut pointer =
                || (0..random.usize(..3)).map(|_| ["/a", "/ab", "/a~1b", "/0", "/1"][random.usize(..5)]).collect();
            let expect: BTreeMap<String, String> = [pointer(), pointer()].map(|pointer| (pointer, "1".into())).into();
            let json: Value = serde_json::from_str(&text).unwrap();
            let is_met = expect
                .iter()
                .all(|(pointer, text)| json.pointer(pointer).and_then(expected_text).as_ref() == Some(text));
            assert_eq!(unmet(&expect, text.as_bytes()).is_none(), is_met, "{text} {expect:?}");
            met.set(met.get() + u32::from(is_met));
        });
        assert!(met.get() > 100);
    }
}
