//! Translating an FSEvents event into what the engine should do about it.
#![allow(missing_docs, reason = "the flags' names are those of FSEvents.h")]

bitflags::bitflags! {
    /// The bits of `FSEventStreamEventFlags`. Events merge, so one can say that a name was both made and removed.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Flags: u32 {
        const MUST_SCAN_SUB_DIRS = 0x1;
        const USER_DROPPED = 0x2;
        const KERNEL_DROPPED = 0x4;
        const EVENT_IDS_WRAPPED = 0x8;
        const HISTORY_DONE = 0x10;
        const ROOT_CHANGED = 0x20;
        const MOUNT = 0x40;
        const UNMOUNT = 0x80;
        const CREATED = 0x100;
        const REMOVED = 0x200;
        const RENAMED = 0x800;
        const MODIFIED = 0x1000;
        const IS_FILE = 0x1_0000;
        const IS_DIR = 0x2_0000;
        const IS_SYMLINK = 0x4_0000;
        const CLONED = 0x40_0000;
    }
}

bitflags::bitflags! {
    /// What an event claims about a name. The bits are those of the engine's hints.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Claim: u8 {
        /// The name may be a directory's.
        const DIRECTORY = 1;
        /// The name may be that of something other than a directory.
        const FILE = 2;
        /// The name may have appeared.
        const CREATED = 4;
        /// The name may have gone.
        const REMOVED = 8;
        /// A stat would also find the name in another case or Unicode form, so only a listing tells how it is spelled
        /// now.
        const SPELLING_MAY_DIFFER = 128;
    }
}

/// What to do about an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning<'a> {
    /// This path, which is relative to the root, must be checked.
    Changed(&'a [u8], Claim),
    /// The root and everything below it must be checked.
    Rescan,
    /// The event does not concern source.
    Nothing,
}

/// The volume that holds `/Users` and `/private`. A path can be reported with or without this prefix.
const DATA_VOLUME: &[u8] = b"/System/Volumes/Data";

/// Strips the data volume's prefix and any trailing slash.
fn normalized(path: &[u8]) -> &[u8] {
    let path = path.strip_prefix(DATA_VOLUME).filter(|rest| rest.starts_with(b"/")).unwrap_or(path);
    path.strip_suffix(b"/").unwrap_or(path)
}

/// Says what to do about an event for `path`. `root` must be absolute, free of links, and spelled as on the disk.
pub fn translate<'a>(root: &[u8], path: &'a [u8], flags: u32) -> Meaning<'a> {
    let has = |any: Flags| Flags::from_bits_retain(flags).intersects(any);
    let losses = Flags::MUST_SCAN_SUB_DIRS | Flags::USER_DROPPED | Flags::KERNEL_DROPPED;
    // These come before any use of the path, which says nothing about what was lost.
    if has(losses | Flags::ROOT_CHANGED | Flags::MOUNT | Flags::UNMOUNT) {
        return Meaning::Rescan;
    }
    if has(Flags::HISTORY_DONE) {
        return Meaning::Nothing;
    }
    // An event whose path is not below the root must not be lost.
    let Some([b'/', inside @ ..]) = normalized(path).strip_prefix(normalized(root)) else { return Meaning::Rescan };
    let (is_dir, is_other) = (has(Flags::IS_DIR), has(Flags::IS_FILE | Flags::IS_SYMLINK));
    let mut claim = Claim::empty();
    claim.set(Claim::DIRECTORY, is_dir || !is_other);
    claim.set(Claim::FILE, is_other || !is_dir);
    // A rename does not say which of its two names this is.
    claim.set(Claim::CREATED, has(Flags::CREATED | Flags::RENAMED | Flags::CLONED));
    claim.set(Claim::REMOVED, has(Flags::REMOVED | Flags::RENAMED));
    claim.set(Claim::SPELLING_MAY_DIFFER, claim.intersects(Claim::CREATED | Claim::REMOVED));
    Meaning::Changed(inside, claim)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events() {
        use {Claim as C, Flags as F};
        let (written, named) = (F::MODIFIED | F::IS_FILE, C::CREATED | C::REMOVED | C::SPELLING_MAY_DIFFER);
        let changed = |path: &'static str, claim| Meaning::Changed(path.as_bytes(), claim);
        let cases = [
            ("/private/w/a/b", written, changed("a/b", C::FILE)),
            ("/System/Volumes/Data/private/w/a", written, changed("a", C::FILE)),
            ("/private/w/a/", F::empty(), changed("a", C::FILE | C::DIRECTORY)),
            (
                "/private/w/a",
                F::CREATED | F::REMOVED | F::IS_DIR | F::IS_SYMLINK,
                changed("a", named | C::FILE | C::DIRECTORY),
            ),
            ("/private/w/Readme", F::RENAMED | F::IS_FILE, changed("Readme", named | C::FILE)),
            ("/private/w/a", F::CLONED | F::IS_FILE, changed("a", C::CREATED | C::SPELLING_MAY_DIFFER | C::FILE)),
            ("/private/w/target/x", F::MUST_SCAN_SUB_DIRS, Meaning::Rescan),
            ("/", F::KERNEL_DROPPED, Meaning::Rescan),
            ("/private/w/a", F::USER_DROPPED | written, Meaning::Rescan),
            ("/private/w/a", F::MOUNT, Meaning::Rescan),
            ("/private/w/a", F::UNMOUNT, Meaning::Rescan),
            ("/private/w", F::ROOT_CHANGED, Meaning::Rescan),
            ("/private/w", F::IS_DIR, Meaning::Rescan),
            ("/private/wider/a", written, Meaning::Rescan),
            ("/private/W/a", written, Meaning::Rescan),
            ("", F::HISTORY_DONE, Meaning::Nothing),
        ];
        for root in ["/private/w", "/System/Volumes/Data/private/w"] {
            for (path, flags, meaning) in cases {
                assert_eq!(translate(root.as_bytes(), path.as_bytes(), flags.bits()), meaning, "{path} {flags:?}");
            }
        }
        assert_eq!(translate(b"/", b"/a", written.bits()), changed("a", C::FILE));
    }
}
