//! Positions in the journal: the token that users see, and the head that summarizes all records up to a position.

use std::fmt;
use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

use super::codec::{Get, Put, invalid};
use crate::entry::Digest;

/// A position in the journal. It includes part of the hash chain there, so no other journal has the same token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    /// The journal's length at this position, in bytes, counted over all segments that it ever had.
    pub(super) offset: u64,
    proof: [u8; 12],
}

impl Token {
    pub(super) fn at(offset: u64, chain: &Digest) -> Self {
        Self { offset, proof: std::array::from_fn(|index| chain.as_bytes()[index]) }
    }

    /// Parses a token. Returns `None` for text that no ledger of this format can have given out.
    pub fn parse(text: &str) -> Option<Self> {
        let (offset, proof) = text.strip_prefix("t1-")?.split_once('-')?;
        let (offset, proof) = (u64::from_str_radix(offset, 16).ok()?, u128::from_str_radix(proof, 16).ok()?);
        Some(Self { offset, proof: *proof.to_be_bytes().last_chunk()? }).filter(|token| token.to_string() == text)
    }

    pub(super) fn write(self, out: &mut impl Write) -> io::Result<()> {
        out.put_u64(self.offset)?;
        out.write_all(&self.proof)
    }

    pub(super) fn read(input: &mut impl Read) -> io::Result<Self> {
        Ok(Self { offset: input.get_u64()?, proof: input.get_array()? })
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "t1-{:x}-", self.offset)?;
        self.proof.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// A summary of the journal up to and including one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    /// The offset at which that record ends.
    pub(super) end: u64,
    /// The hash chain's value after that record.
    pub(super) chain: Digest,
    /// The position after the last batch of changes. Other records do not move it.
    pub token: Token,
    /// The manifest's digest.
    pub digest: Digest,
    /// How many files the manifest has.
    pub files: u64,
    /// The number of batches that were recorded before any seal.
    pub seq: u64,
    /// The time of the last batch that `seq` counts, in nanoseconds since the Unix epoch.
    pub last_change: Option<i64>,
    /// How many helpers have started.
    pub incarnation: u64,
    /// Whether the last helper that started has no end record yet.
    pub(super) running: bool,
    /// Whether the journal records a seal. The `seal` file shows the same, and either is enough.
    pub sealed: bool,
    /// Whether the journal records a batch after the seal. The `quarantine` file shows the same.
    pub quarantined: bool,
}

impl Head {
    /// Returns the head of an empty journal. The nonce makes its tokens differ from those of every other journal.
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

    /// Returns the position after the last record of any kind.
    pub(super) fn position(&self) -> Token {
        Token::at(self.end, &self.chain)
    }

    pub(super) fn write(&self, out: &mut (impl Write + ?Sized)) -> io::Result<()> {
        let last_change = self.last_change.unwrap_or(0) as u64;
        let numbers = [self.end, self.token.offset, self.files, self.seq, last_change, self.incarnation];
        let flags = u8::from(self.running) | u8::from(self.sealed) << 1 | u8::from(self.quarantined) << 2;
        for number in numbers {
            out.put_u64(number)?;
        }
        out.write_all(&[&self.chain.as_bytes()[..], &self.token.proof, self.digest.as_bytes(), &[flags]].concat())
    }

    pub(super) fn read(input: &mut impl Read) -> io::Result<Self> {
        let mut numbers = [0; 6];
        for number in &mut numbers {
            *number = input.get_u64()?;
        }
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
