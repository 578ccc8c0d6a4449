//! A list of patterns, in which the last one that matches decides.
//!
//! A short list is tried pattern by pattern. A long one has an index: each pattern is filed under one *key*, a few
//! bytes that every path it matches must contain, and only the patterns whose keys occur in a path are tried on it.

use std::cmp::Reverse;

use super::glob::for_each_literal;
use super::pattern::{Pattern, Subject, last_byte_of};

/// Lists up to this length have no index, since trying them all costs less than looking up a path's keys.
const MAX_UNINDEXED: usize = 128;
/// The most bytes in a key, which is as many as fit in a word.
const MAX_KEY: usize = 8;
/// About how many pattern matches it costs to look up all the keys in a path.
const LOOKUP_COST: usize = 32;
/// The number of the fullest keys that one path is assumed to contain, in estimating the cost of a verdict.
const ASSUMED_HITS: usize = 8;

/// Patterns in the order in which they were written.
pub(crate) struct PatternList {
    patterns: Box<[Pattern]>,
    index: Option<Box<KeyIndex>>,
}

impl PatternList {
    pub(super) fn new(patterns: Box<[Pattern]>) -> Self {
        let index = (patterns.len() > MAX_UNINDEXED).then(|| Box::new(KeyIndex::of(&patterns)));
        Self { patterns, index }
    }

    pub(super) fn patterns(&self) -> &[Pattern] {
        &self.patterns
    }

    /// Returns about how many pattern matches [`Self::deciding`] may take.
    pub(super) fn match_cost(&self) -> usize {
        self.index.as_ref().map_or(self.patterns.len(), |index| index.match_cost)
    }

    /// Returns the last pattern that matches. This does not allocate.
    #[inline]
    pub(super) fn deciding(&self, subject: Subject<'_>) -> Option<&Pattern> {
        match &self.index {
            None => {
                // This test is made here too, since it saves most of the calls.
                let last_byte = last_byte_of(subject.path);
                let may_match = |pattern: &&Pattern| pattern.last_byte.is_none() || pattern.last_byte == last_byte;
                self.patterns.iter().rev().filter(may_match).find(|pattern| pattern.matches(subject))
            }
            Some(index) => index.deciding(&self.patterns, subject).map(|number| &self.patterns[number as usize]),
        }
    }
}

/// Up to eight lowercased bytes, the last one lowest. No path or pattern holds a zero byte, so lengths cannot be
/// confused.
type Key = u64;

/// A hash table from keys to the numbers of the patterns that are filed under them.
struct KeyIndex {
    /// The entries, grouped by bucket. Within a bucket, later patterns come first.
    entries: Box<[(Key, u32)]>,
    /// The offset in `entries` of each bucket, and then of their end.
    starts: Box<[u32]>,
    /// The base 2 logarithm of the number of buckets.
    bits: u32,
    /// One mask for each key length that is in use, shortest first.
    masks: Box<[Key]>,
    /// The patterns with no literal byte, such as `*` and `[a-z]?`, in order.
    keyless: Box<[u32]>,
    match_cost: usize,
}

impl KeyIndex {
    fn of(patterns: &[Pattern]) -> Self {
        let bits = (patterns.len() * 2).next_power_of_two().ilog2();
        // Generated lists repeat most of their text on each line, so each pattern takes its rarest key.
        let mut frequency = vec![0u32; 1 << bits];
        for pattern in patterns {
            for_each_key(pattern, |key| frequency[bucket(key, bits)] += 1);
        }
        let mut filed = Vec::with_capacity(patterns.len());
        let mut keyless = Vec::new();
        for (pattern, number) in patterns.iter().zip(0u32..) {
            let mut rarest = None;
            for_each_key(pattern, |key| rarest = rarest.max(Some((Reverse(frequency[bucket(key, bits)]), key))));
            match rarest {
                Some((_, key)) => filed.push((key, number)),
                None => keyless.push(number),
            }
        }
        drop(frequency);

        let mut starts = vec![0u32; (1 << bits) + 1];
        let mut is_length_used = [false; MAX_KEY + 1];
        for &(key, _) in &filed {
            starts[bucket(key, bits)] += 1;
            is_length_used[MAX_KEY - key.leading_zeros() as usize / 8] = true;
        }
        let fullest = starts.iter().max().map_or(0, |&count| count as usize);
        for at in 1..starts.len() {
            starts[at] += starts[at - 1];
        }
        // Each bucket is filled from its end, which turns the running totals into starts.
        let mut entries = vec![(0, 0); filed.len()];
        for &(key, number) in &filed {
            let start = &mut starts[bucket(key, bits)];
            *start -= 1;
            entries[*start as usize] = (key, number);
        }
        Self {
            match_cost: LOOKUP_COST + keyless.len() + filed.len().min(fullest * ASSUMED_HITS),
            entries: entries.into(),
            starts: starts.into(),
            bits,
            masks: (1..=MAX_KEY).filter(|&len| is_length_used[len]).map(|len| Key::MAX >> (64 - 8 * len)).collect(),
            keyless: keyless.into(),
        }
    }

    /// Returns the number of the last pattern that matches.
    fn deciding(&self, patterns: &[Pattern], subject: Subject<'_>) -> Option<u32> {
        let matches = |number: u32| patterns[number as usize].matches(subject);
        let mut last = self.keyless.iter().rev().copied().find(|&number| matches(number));
        // This remembers recent keys, so that a path which repeats itself does not try the same patterns over and over.
        let mut tried: [Key; 64] = [0; _];
        let mut window: Key = 0;
        for byte in subject.path {
            window = window << 8 | Key::from(byte.to_ascii_lowercase());
            for mask in &self.masks {
                let key = window & mask;
                let at = bucket(key, self.bits);
                let entries = &self.entries[self.starts[at] as usize..self.starts[at + 1] as usize];
                if entries.is_empty() || std::mem::replace(&mut tried[at % 64], key) == key {
                    continue;
                }
                let mut later = entries.iter().take_while(|&&(_, number)| Some(number) > last);
                if let Some(&(_, number)) = later.find(|&&(filed_under, number)| filed_under == key && matches(number))
                {
                    last = Some(number);
                }
            }
        }
        last
    }
}

fn bucket(key: Key, bits: u32) -> usize {
    ((key ^ key >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - bits)) as usize
}

/// Visits the keys that a pattern could be filed under: each short literal whole, and each window of a long one.
fn for_each_key(pattern: &Pattern, mut visit: impl FnMut(Key)) {
    for_each_literal(pattern.body(), |literal| {
        let mut window: Key = 0;
        for (byte, len) in literal.iter().zip(1..) {
            window = window << 8 | Key::from(byte.to_ascii_lowercase());
            if len >= literal.len().min(MAX_KEY) {
                visit(window);
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::path::file_name;

    fn parsed(lines: impl IntoIterator<Item = String>) -> Box<[Pattern]> {
        lines.into_iter().zip(1..).filter_map(|(line, number)| Pattern::new(line.as_bytes(), number, false)).collect()
    }

    #[test]
    fn a_verdict_tries_few_of_many_generated_patterns() {
        for shape in ["**/dir#/**/*.tmp", "**/generated/module_#/**", "**/a*#*b", "*.#", "/third_party/#/build/"] {
            let list = PatternList::new(parsed((0..50_000).map(|n| shape.replace('#', &n.to_string()))));
            assert!(list.match_cost() < 1000, "{shape}: {}", list.match_cost());
        }
    }

    proptest! {
        #[test]
        fn the_index_agrees_with_trying_every_pattern(
            lines in vec(r"!?(a|b|A|abababab|/|/|\*|\*\*/|/\*\*|\?|\[ab\]|\[!/\]|\\a|\\/|\[|\\){1,5}", 1..40),
            paths in vec(("(a|b|B|abababab){1,3}(/(a|b|A|abababab){1,3}){0,3}", any::<bool>(), any::<bool>()), 50),
        ) {
            let patterns = parsed(lines);
            prop_assume!(!patterns.is_empty());
            let index = KeyIndex::of(&patterns);
            for (path, is_dir, ignore_case) in paths {
                let subject = Subject { path: path.as_bytes(), name: file_name(path.as_bytes()), is_dir, ignore_case };
                let plain = patterns.iter().rposition(|pattern| pattern.matches(subject));
                prop_assert_eq!(index.deciding(&patterns, subject).map(|number| number as usize), plain, "{}", path);
            }
        }
    }
}
