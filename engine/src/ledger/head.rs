//! Places in the journal.

use std::fmt;
use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

use super::codec::{Get, Put, invalid};
use crate::entry::Digest;

/// A place in the journal, with enough of the hash chain there that no other history has the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    /// The journal's length there, in bytes, over all its segments.
    pub(super) offset: u64,
    proof: [u8; 12],
}

impl Token {
    pub(super) fn at(offset: u64, chain: &Digest) -> Self {
        Self { offset, proof: std::array::from_fn(|index| chain.as_bytes()[index]) }
    }

    /// `None` for text that no ledger of this format gave out.
    pub fn parse(text: &str) -> Option<Self> {
        let (offset, proof) = text.strip_prefix("t1-")?.split_once('-')?;
        let (offset, proof) = (u64::from_str_radix(offset, 16).ok()?, u128::from_str_radix(proof, 16).ok()?);
        Some(Self { offset, proof: *proof.to_be_bytes().last_chunk()? }).filter(|token| token.to_string() == text)
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "t1-{:x}-", self.offset)?;
        self.proof.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// The sum of a journal up to one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub(super) end: u64,
    pub(super) chain: Digest,
    /// The place of the last batch of changes. Other records do not move it.
    pub token: Token,
    /// The manifest's digest.
    pub digest: Digest,
    /// How many files the manifest has.
    pub files: u64,
    /// How many batches came before any seal.
    pub seq: u64,
    /// When the last of those was recorded, in nanoseconds since the Unix epoch.
    pub last_change: Option<i64>,
    /// How many helpers have started.
    pub incarnation: u64,
    /// The last of them has not said goodbye.
    pub(super) running: bool,
    /// A seal has been recorded. Its file says so too, and either is enough.
    pub sealed: bool,
    /// The same for a late batch.
    pub quarantined: bool,
}

impl Head {
    /// The start of a history. `nonce` makes it unlike any other.
    pub(super) fn first(nonce: &[u8], digest: Digest, files: u64) -> Self {
        let chain = Digest::of(&[nonce, digest.as_bytes()].concat());
        let token = Token::at(0, &chain);
        Self {
            end: 0,
            chain,
            token,
            digest,
            files,
            seq: 0,
            last_change: None,
            incarnation: 0,
            running: false,
            sealed: false,
            quarantined: false,
        }
    }

    /// The place of the very last record.
    pub(super) fn place(&self) -> Token {
        Token::at(self.end, &self.chain)
    }

    pub(super) fn write(&self, out: &mut (impl Write + ?Sized)) -> io::Result<()> {
        let last_change = self.last_change.unwrap_or(0) as u64;
        let numbers = [self.end, self.token.offset, self.files, self.seq, last_change, self.incarnation];
        let flags = u8::from(self.running) | u8::from(self.sealed) << 1 | u8::from(self.quarantined) << 2;
        numbers.into_iter().try_for_each(|number| out.put_u64(number))?;
        out.write_all(&[&self.chain.as_bytes()[..], &self.token.proof, self.digest.as_bytes(), &[flags]].concat())
    }

    pub(super) fn read(input: &mut impl Read) -> io::Result<Self> {
        let mut numbers = [0; 6];
        numbers.iter_mut().try_for_each(|number| input.get_u64().map(|read| *number = read))?;
        let [end, offset, files, seq, last_change, incarnation] = numbers;
        let (chain, token) = (input.get_digest()?, Token { offset, proof: input.get_array()? });
        let last_change = (last_change != 0).then_some(last_change as i64);
        let (digest, [flags]) = (input.get_digest()?, input.get_array()?);
        let [running, sealed, quarantined] = [1, 2, 4].map(|bit| flags & bit != 0);
        let head =
            Self { end, chain, token, digest, files, seq, last_change, incarnation, running, sealed, quarantined };
        if flags < 8 { Ok(head) } else { Err(invalid()) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_token_has_one_spelling(offset: u64, chain: [u8; 32], other in "t1-[0-9a-fA+]{0,18}-[0-9a-f]{22,34}") {
            let token = Token::at(offset, &Digest::from_bytes(chain));
            prop_assert_eq!(Token::parse(&token.to_string()), Some(token));
            prop_assert!(Token::parse(&other).is_none_or(|token| token.to_string() == other));
        }
    }
}
